"""Makes the redirect from `/health/` to `/health` relative, so that it works behind a proxy."""

from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send


class RelativeRedirects:
    """The router would name this server's own scheme and host, and drop the proxy's prefix."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def made_relative(message: Message) -> None:
            if message["type"] == "http.response.start" and message["status"] == 307:
                headers = MutableHeaders(scope=message)
                target = urlsplit(headers["location"])
                root = "../" * (scope["raw_path"].count(b"/") - 1) or "./"
                query = f"?{target.query}" if target.query else ""
                headers["location"] = f"{root}{target.path[1:]}{query}"
            await send(message)

        await self._app(scope, receive, made_relative)
