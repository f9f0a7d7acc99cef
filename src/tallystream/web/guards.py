"""Refuses other sites' requests to a server with no secret, and sets the security headers."""

import ipaddress
import re
from collections.abc import Callable

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tallystream.web.failures import failure
from tallystream.web.origins import takes_events
from tallystream.web.tokens import VARIABLE

# Plotly and Swagger UI set styles inline. Neither needs inline scripts or eval.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data:; connect-src 'self'; base-uri 'none'; form-action 'none'"
)
_HOST = re.compile(r"(?:\[([^\]]+)\]|([^:]+))(?::\d+)?")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Guards:
    """With a secret a request has no authority but its token, so any site may send one."""

    def __init__(self, app: ASGIApp, has_secret: bool, embedders: Callable[[], list[str]]) -> None:
        """`embedders` lists the sites that may frame a page."""
        self._embedders = embedders
        self._app = app
        self._has_secret = has_secret
        self._headers = {
            "Cache-Control": "no-store",
            "Referrer-Policy": "no-referrer",
            "X-Content-Type-Options": "nosniff",
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in self._headers.items():
                    headers.setdefault(name, value)
                is_page = headers.get("content-type", "").startswith("text/html")
                sites = self._embedders() if is_page and self._has_secret else []
                ancestors = " ".join(sites) or "'none'"
                headers["Content-Security-Policy"] = f"{_POLICY}; frame-ancestors {ancestors}"
            await send(message)

        guarded = scope["type"] == "http" and not self._has_secret
        why = _foreign(Headers(scope=scope), scope["path"]) if guarded else None
        app = failure(403, f"{why} Set {VARIABLE} to allow it.") if why else self._app
        await app(scope, receive, with_headers)


def _foreign(headers: Headers, path: str) -> str | None:
    """Why a request seems not to be the local user's own."""
    host = headers.get("host", "")
    # A site can point its own name at loopback, and the browser then lets it read the reply.
    if not ((match := _HOST.fullmatch(host)) and is_loopback(match[1] or match[2])):
        return f"This server answers as localhost only, not as {host!r}."
    if takes_events(path):
        # Those routes allow the sites in `http.origins`, and give nothing to read.
        return None
    if (origin := headers.get("origin")) not in (None, f"http://{host}"):
        return f"This server does not answer pages from {origin!r}."
    # Images and scripts are fetched with no Origin. A link to a page is harmless.
    link = headers.get("sec-fetch-dest") == "document" and not path.startswith("/api/")
    if headers.get("sec-fetch-site") in ("cross-site", "same-site") and not link:
        return "This server does not answer other sites' pages."
    return None
