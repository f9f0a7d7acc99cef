"""Which sites' pages may post events. Reads have rules of their own, in guards.py."""

from collections.abc import Iterable

from fastapi import HTTPException, Request
from fastapi.responses import Response
from starlette.datastructures import Headers, MutableHeaders
from starlette.middleware.cors import CORSMiddleware
from starlette.types import Message, Receive, Scope, Send

from tallystream.project.streams import Http

EVENTS, SEGMENT = "/api/v1/events/", "/v1/"


def takes_events(path: str) -> bool:
    return path.startswith((EVENTS, SEGMENT))


def check_origin(request: Request, settings: Iterable[Http]) -> None:
    """A browser sends `Origin` with every post, also with one that needs no preflight."""
    origin = request.headers.get("origin")
    own = [f"{scheme}://{request.headers.get('host')}" for scheme in ("http", "https")]
    if origin is None or origin in own:
        return
    if not any({origin, "*"} & set(each.origins) for each in settings):
        raise HTTPException(
            403, f"Pages from {origin!r} may not post here. Add it to the stream's `http.origins`."
        )


def preflight(request: Request) -> Response:
    headers = {
        "Access-Control-Allow-Methods": "POST",
        "Access-Control-Allow-Headers": request.headers.get("access-control-request-headers", ""),
        "Access-Control-Max-Age": "7200",
    }
    return Response(status_code=204, headers=headers)


class Cors(CORSMiddleware):
    """Applies its settings to reads. A page may always read the answer to its own post."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not takes_events(scope["path"]):
            await (super().__call__ if self.allow_all_origins else self.app)(scope, receive, send)
            return
        origin = Headers(scope=scope).get("origin")

        async def with_origin(message: Message) -> None:
            if origin and message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers["Access-Control-Allow-Origin"] = origin
                # A beacon always asks for this. No route reads a cookie.
                headers["Access-Control-Allow-Credentials"] = "true"
                headers["Access-Control-Expose-Headers"] = "Retry-After"
                headers.add_vary_header("Origin")
            await send(message)

        await self.app(scope, receive, with_origin)
