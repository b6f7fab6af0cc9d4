"""Keeps other web pages in the user's browser from driving a studio that has no login."""

from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

_LOOPBACK = ("127.0.0.1", "localhost", "::1")


def is_foreign(headers: Headers, method: str, path: str, shared: bool) -> bool:
    host = headers.get("host", "")
    # A hostile name that resolves to 127.0.0.1 would make its pages same-origin with the studio.
    if not shared and urlsplit(f"//{host}").hostname not in _LOOPBACK:
        return True
    if method == "GET" and path == "/" and headers.get("sec-fetch-dest", "document") == "document":
        return False  # following a link to the studio is harmless
    origin = headers.get("origin")
    hosts = (host, headers.get("x-forwarded-host")) if shared else (host,)
    from_elsewhere = headers.get("sec-fetch-site") in ("cross-site", "same-site")
    return from_elsewhere or (origin is not None and urlsplit(origin).netloc not in hosts)


class SameOriginOnly:
    def __init__(self, app: ASGIApp, shared: bool) -> None:
        self.app, self.shared = app, shared

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refuse = scope["type"] == "http" and is_foreign(
            Headers(scope=scope), scope["method"], scope["path"], self.shared
        )
        answer = PlainTextResponse("Open the studio at the address that it printed.", 403) if refuse else self.app
        await answer(scope, receive, send)
