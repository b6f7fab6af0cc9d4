"""Who may come in: the two logins, the slowing of wrong guesses, and signing out."""

import asyncio
import hmac
import os
import secrets
import time
from typing import Literal

from starlette.requests import HTTPConnection, Request
from starlette.responses import RedirectResponse, Response

from studio.errors import InputError
from studio.ui.gradio_internals import end_login, has_logins, signed_in_as

Role = Literal["owner", "viewer"]
ROLES: tuple[Role, ...] = ("owner", "viewer")

SIGN_OUT = "/diptych/sign-out"
SHORTEST_PASSWORD = 10
FIRST_DELAY, LONGEST_DELAY = 0.5, 8.0


def _password(role: Role) -> str:
    # From the environment, because other users of a computer can read a command line.
    variable = f"DIPTYCH_{role.upper()}_PASSWORD"
    if (own := os.environ.get(variable)) and len(own) < SHORTEST_PASSWORD:
        raise InputError(f"{variable} needs at least {SHORTEST_PASSWORD} characters. Unset it to have one made.")
    return own or secrets.token_urlsafe(15)


def _role_named(name: str | None) -> Role | None:
    """A phone's keyboard starts a word with a capital, and ends it with a space."""
    return next((role for role in ROLES if role == (name or "").strip().lower()), None)


class Logins:
    def __init__(self) -> None:
        self.passwords: dict[str, str] = {role: _password(role) for role in ROLES}
        if len(set(self.passwords.values())) == 1:
            raise InputError("DIPTYCH_OWNER_PASSWORD and DIPTYCH_VIEWER_PASSWORD must differ.")
        self._turns = {name: asyncio.Lock() for name in self.passwords}
        self._delays = dict.fromkeys(self.passwords, 0.0)
        self._last_failure = dict.fromkeys(self.passwords, 0.0)

    async def check(self, name: str, password: str) -> bool:
        """Tries at one login take turns, so guessing in parallel gains nothing.

        They are not told apart by address: through a tunnel, all come from loopback.
        """
        if not (name := _role_named(name) or ""):
            return False
        async with self._turns[name]:
            await asyncio.sleep(self._last_failure[name] + self._delays[name] - time.monotonic())
            right = hmac.compare_digest(
                password.encode(errors="replace"), self.passwords[name].encode(errors="replace")
            )
            self._last_failure[name] = time.monotonic()
            self._delays[name] = 0 if right else min(LONGEST_DELAY, max(FIRST_DELAY, 2 * self._delays[name]))
            return right


def role_of(request: HTTPConnection) -> Role | None:
    """None for a stranger. Without logins, the only user is the one at this computer."""
    if not has_logins(request):
        return "owner"
    return _role_named(signed_in_as(request))


def sign_out(request: Request) -> Response:
    """Ends this browser's login and no other: all guests share one name."""
    end_login(request, response := RedirectResponse("/", 303))
    return response
