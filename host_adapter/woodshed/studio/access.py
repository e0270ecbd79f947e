"""Who may talk to the studio: only whoever was given its address, and only from its own pages."""

import re
import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .peers import is_this_user

LOOPBACK = "127.0.0.1"
MAX_HEAD_BYTES = 64 * 2**10  # of a request's address and headers
MAX_BODY_BYTES = 2**20

_OWN_FILES = "; ".join(f"{kind}-src 'self'" for kind in ("script", "style", "img", "media", "connect"))
_HEADERS = {
    "content-security-policy": f"default-src 'none'; {_OWN_FILES}; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}
# On any port, since an ssh tunnel may begin at another than the studio's own.
_THIS_COMPUTER = re.compile(r"(127\.0\.0\.1|localhost|\[::1\]):(?P<port>[0-9]{1,5})")
_NO_TOKEN = "This needs the studio's token. Open the whole address that `woodshed studio` printed when it last started."


def _cookie_name(request: Request) -> str:
    """By the port that the browser sees, since it keeps one set of cookies for all of a host's ports."""
    return f"woodshed-{request.headers.get('host', '').rpartition(':')[2]}"


class Access:
    """Judges every request before anything else sees it, and adds the protective headers to every response."""

    def __init__(self, app: ASGIApp, token: str, port: int, ticket: str | None) -> None:
        """`ticket` stands in for the token on the browser's command line, which other users can read."""
        self._app = app
        self._token = token
        self._ticket = ticket
        self._port = port

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        refusal = self._refusal(request)
        cookie = _cookie_name(request)

        async def send_protected(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
                if not refusal and not self._is_token(request.cookies.get(cookie)):
                    headers.append("set-cookie", f"{cookie}={self._token}; Path=/; HttpOnly; SameSite=Strict")
            await send(message)

        await (refusal or self._app)(scope, receive, send_protected)

    def _refusal(self, request: Request) -> Response | None:
        head = [request.scope["raw_path"], request.scope["query_string"], *map(b"".join, request.headers.raw)]
        if sum(map(len, head)) > MAX_HEAD_BYTES:
            return PlainTextResponse(f"A request's address and headers may hold {MAX_HEAD_BYTES:,} bytes.", 431)
        host = request.headers.get("host", "")
        if not _THIS_COMPUTER.fullmatch(host):  # another site's name can be made to resolve to this computer
            return PlainTextResponse(f"The studio answers only as {LOOPBACK}:{self._port}, or through a tunnel.", 403)
        # A page on another port counts as the same site, so the browser would lend it the cookie.
        from_another_port = request.headers.get("sec-fetch-site") == "same-site"
        if from_another_port or request.headers.get("origin") not in (None, f"http://{host}"):
            return PlainTextResponse("The studio answers only its own pages.", 403)
        given = (request.query_params.get("token"), request.cookies.get(_cookie_name(request)))
        if self._redeem_ticket(request) or any(map(self._is_token, given)):
            return None
        return PlainTextResponse(_NO_TOKEN, 403)

    def _redeem_ticket(self, request: Request) -> bool:
        """It works once, and only for this user, since another could read it and ask before the browser does."""
        given = request.query_params.get("ticket", "")
        if self._ticket is None or not secrets.compare_digest(given.encode(), self._ticket.encode()):
            return False
        if not is_this_user(request.scope["client"], request.scope["server"]):
            return False
        self._ticket = None
        return True

    def _is_token(self, given: str | None) -> bool:
        return given is not None and secrets.compare_digest(given.encode(), self._token.encode())
