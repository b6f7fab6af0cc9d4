"""The gate in front of every route, Gradio's own included. What is not listed here is closed."""

import re
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from studio.ui import gradio_internals
from studio.ui.access import SIGN_OUT, Role, role_of

LOOPBACK = ("127.0.0.1", "localhost", "::1")

_ANYONE = f"{gradio_internals.LOGIN_ROUTES}|POST {SIGN_OUT}"  # a login that has lapsed is led to the form too
_VIEWER = f"{gradio_internals.PAGE_ROUTES}|GET /diptych/.+"
_OWNER = gradio_internals.UPLOAD_AND_API_ROUTES
_ROUTES = {
    role: re.compile(f"(?:{'|'.join(allowed)})/?")
    for role, allowed in {None: [_ANYONE], "viewer": [_ANYONE, _VIEWER], "owner": [_ANYONE, _VIEWER, _OWNER]}.items()
}

# The browser itself then refuses any outside host, and any page that would frame the studio.
_POLICY = b"default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; frame-ancestors 'none'"


def is_foreign(headers: Headers, method: str, path: str, has_logins: bool) -> bool:
    """Whether another web page in the user's browser is making the request."""
    host = headers.get("host", "")
    # A hostile name that resolves to 127.0.0.1 would make its pages same-origin with the studio.
    if not has_logins and urlsplit(f"//{host}").hostname not in LOOPBACK:
        return True
    if method == "GET" and path == "/" and headers.get("sec-fetch-dest", "document") == "document":
        return False  # following a link to the studio is harmless
    origin = headers.get("origin")
    hosts = (host, headers.get("x-forwarded-host")) if has_logins else (host,)
    from_elsewhere = headers.get("sec-fetch-site") in ("cross-site", "same-site")
    return from_elsewhere or (origin is not None and urlsplit(origin).netloc not in hosts)


def _refusal(request: HTTPConnection, role: Role | None) -> PlainTextResponse | None:
    method, path = request.scope.get("method", "SOCKET"), request.scope["path"]
    if is_foreign(request.headers, method, path, gradio_internals.has_logins(request)):
        return PlainTextResponse("Open the studio at the address that it printed.", 403)
    # Gradio would spool a form's files to disk before any handler could refuse them.
    sends_files = request.headers.get("content-type", "").startswith("multipart/") and path.rstrip("/") != "/login"
    if _ROUTES[role].fullmatch(f"{method} {path}") and (role == "owner" or not sends_files):
        return None
    return PlainTextResponse(*(("That is not open to this login.", 403) if role else ("Sign in first.", 401)))


class Gate:
    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", []), (b"content-security-policy", _POLICY)]
            await send(message)

        refusal = None if scope["type"] == "lifespan" else _refusal(request := HTTPConnection(scope), role_of(request))
        await (refusal or self.app)(scope, receive, send_with_policy)
