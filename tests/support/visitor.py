import json
import re

import httpx


class Visitor:
    """A client of the studio under test, over real HTTP, that sends whatever it is told to."""

    def __init__(self, site, role=None):
        # The server closes a connection after five idle seconds, and httpx does not retry a request that meets this.
        fresh = httpx.Limits(max_keepalive_connections=0)
        self.http = httpx.Client(base_url=site.address, trust_env=False, timeout=120, limits=fresh)
        if role and site.logins:
            self.sign_in(role, site.logins.passwords[role]).raise_for_status()
        components = self.http.get("config").json()["components"] if role else [{"id": 1, "type": "html"}]
        self.component = next(one["id"] for one in components if one["type"] == "html")

    def sign_in(self, name, password):
        return self.http.post("login", data={"username": name, "password": password})

    def send(self, message, **options):
        body = {"component_id": self.component, "fn_name": "ask", "session_hash": "s", "data": message}
        return self.http.post("gradio_api/component_server", json=body, **options)

    def fire(self, listener):
        """One of Gradio's events, by its listener's number."""
        return self.http.post("gradio_api/queue/join", json={"fn_index": listener, "data": [], "session_hash": "s"})

    def outcome(self):
        lines = self.http.get("gradio_api/queue/data", params={"session_hash": "s"}).text.splitlines()
        return next(json.loads(line.removeprefix("data:"))["output"] for line in lines if "process_completed" in line)

    def ask(self, action=None, arguments=None, **state):
        """The reply, once any job that the action began has ended."""
        reply = self.send({"action": action, "arguments": arguments, "state": state}).raise_for_status().json()
        while reply["state"]["jobs"]:
            reply = self.send({"state": reply["state"]}).json()
        return reply


def errors(reply):
    return " ".join(message["text"] for message in reply["messages"] if message["kind"] == "error")


def page_of(reply):
    return "".join(view["html"] for view in reply["views"].values())


def links_in(reply):
    return set(re.findall(r"/diptych/file/\w+", page_of(reply)))
