"""Puts the routes, the pages and the guards together."""

from collections.abc import Callable
from importlib.metadata import version

from fastapi import FastAPI
from starlette.middleware.gzip import GZipMiddleware

from tallystream.sources.http.posts import Inbox
from tallystream.storage.database import Database
from tallystream.web import api, events, health, pages, state
from tallystream.web.deps import Context
from tallystream.web.failures import handle_failures
from tallystream.web.guards import Guards
from tallystream.web.origins import Cors
from tallystream.web.redirects import RelativeRedirects


def create_app(
    current: Callable[[], Database],
    ready: Callable[[], list[str]],
    secret: bytes | None,
    inbox: Callable[[str], Inbox] | None = None,
) -> FastAPI:
    app = FastAPI(
        title="Tallystream",
        summary="Exact, live product metrics.",
        version=version("tallystream"),
        # FastAPI's own pages load their scripts from other hosts.
        docs_url=None,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        # FastAPI's spans and logs would carry the callers' filter values.
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    app.state.context = Context(current, ready, secret)
    app.state.intakes = events.Intakes(inbox)
    app.state.shared_state = state.SharedState()
    for router in (events.router, api.router, state.router, health.router, pages.router):
        app.include_router(router)
    handle_failures(app)
    app.add_middleware(GZipMiddleware, compresslevel=1)
    app.add_middleware(Cors, allow_origins=["*"] if secret else [], allow_headers=["Authorization"])
    app.add_middleware(RelativeRedirects)
    app.add_middleware(
        Guards, has_secret=bool(secret), embedders=lambda: current().project.embed.origins
    )
    return app
