"""Decide whom the server answers, before any route sees the request."""

import secrets
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_UPLOAD_BYTES = 50_000_000
_TOO_LARGE = f"The upload is past the limit of {MAX_UPLOAD_BYTES // 1_000_000} MB. Send a smaller copy."
_HEADERS = {
    "content-security-policy": (
        "default-src 'self'; img-src 'self' blob: data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "cross-origin-resource-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-cache",
}


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Guard:
    """Without a token, the Host must be loopback: a site that points its own name at this machine is refused.

    With one, any Host will do, since such a site has neither the token nor its cookie.
    """

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        received = 0

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > MAX_UPLOAD_BYTES:
                raise HTTPException(413, _TOO_LARGE)
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        answer = self._intercept(Request(scope)) or self._app
        await answer(scope, receive_within_limit, send_with_headers)

    def _intercept(self, request: Request) -> Response | None:
        headers, host = request.headers, request.headers.get("host", "")
        if not self._token and not is_loopback(_name_in(host)):
            return _refusal(403, "This server answers only to a loopback name, such as localhost.")
        home = request.method == "GET" and request.scope["path"] == "/"
        foreign = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        if (foreign and not home) or headers.get("origin") not in (None, f"http://{host}", f"https://{host}"):
            return _refusal(403, "Requests from other sites are refused.")
        # Browsers share cookies between the ports of a host, so each server names its own.
        cookie = f"imshard-{(request.scope.get('server') or ('', 0))[1]}"
        if self._token and home and self._is_token(request.query_params.get("token")):
            welcome = RedirectResponse("/", 303)
            welcome.set_cookie(cookie, self._token, httponly=True, samesite="lax")
            return welcome
        offered = (request.cookies.get(cookie), headers.get("authorization", "").removeprefix("Bearer "))
        if self._token and not any(map(self._is_token, offered)):
            return _refusal(401, "Open /?token=TOKEN, or send the header `Authorization: Bearer TOKEN`.")
        length = headers.get("content-length", "")
        return _refusal(413, _TOO_LARGE) if length.isdecimal() and int(length) > MAX_UPLOAD_BYTES else None

    def _is_token(self, offered: str | None) -> bool:
        return bool(offered and self._token and secrets.compare_digest(offered.encode(), self._token.encode()))


def _name_in(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _refusal(status: int, detail: str) -> Response:
    return JSONResponse({"detail": detail}, status)
