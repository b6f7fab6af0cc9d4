"""The browser face of the service.

Gradio serves the page, the tabs, uploads, the login and the tunnel. Each tab's content is HTML that
the server renders from the workspace and the browser patches in, so nothing lives only in a page.
"""
