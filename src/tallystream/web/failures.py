"""Every failure as one JSON shape: {"error": "what is wrong, and what to do"}."""

from collections.abc import Mapping
from typing import Any

import structlog
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from tallystream.errors import Error, OutOfRange, Unavailable, UsageError
from tallystream.query.access import WrongTenant
from tallystream.query.model import UnknownName
from tallystream.sources.http.posts import KeyReused, NotStored, TooLarge
from tallystream.storage.database import SchemaChanged
from tallystream.web.read_limit import Busy
from tallystream.web.store_watch import StoreHangs
from tallystream.web.tokens import BadToken, WrongToken

log = structlog.get_logger()
_RETRY = {"Retry-After": "5"}


class Failure(BaseModel):
    error: str


FAILURES: dict[int | str, dict[str, Any]] = {
    status: {"model": Failure, "description": description}
    for status, description in {
        "4XX": "400: a wrong parameter, or a query past a limit. 401: no valid token. "
        "403: not for this caller. 404: an unknown name. 429: too many queries at once.",
        "503": "The store is unreachable, or a change is being applied. Try again.",
    }.items()
}
"""For a router's `responses`."""


def failure(status: int, message: str, headers: Mapping[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"error": message}, status, headers)


def handle_failures(app: FastAPI) -> None:
    for kind in (Error, HTTPException, RequestValidationError, Exception):
        app.add_exception_handler(kind, _reply)


async def _reply(request: Request, error: Exception) -> JSONResponse:
    match error:
        case BadToken():
            return failure(401, str(error), {"WWW-Authenticate": "Bearer"})
        case WrongTenant() | WrongToken():
            return failure(403, str(error))
        case UnknownName():
            return failure(404, str(error))
        case UsageError():
            return failure(400, str(error))
        case RequestValidationError():
            return failure(400, " ".join(map(_invalid, error.errors())))
        case TooLarge():
            return failure(413, str(error))
        case KeyReused():
            return failure(422, str(error))
        case NotStored():
            return failure(503, str(error), {"Retry-After": "1"})
        case Busy():
            return failure(429, str(error), _RETRY)
        case HTTPException(status_code=404, detail="Not Found"):
            return failure(404, "There is no such route. /docs lists them.")
        case HTTPException():
            return failure(error.status_code, error.detail, error.headers)
        case OutOfRange():
            return failure(500, str(error))
        case SchemaChanged():
            return failure(503, "A change to the project is being applied. Try again.", _RETRY)
    # The caller may be a tenant, and these texts can name servers. The route is its template.
    route = getattr(request.scope.get("route"), "path", None)
    if isinstance(error, Unavailable):
        log.warning("request failed", route=route, error=str(error))
        unreachable = "The store cannot answer now. Try again."
        return failure(503, str(error) if isinstance(error, StoreHangs) else unreachable, _RETRY)
    cause = {"error": str(error)} if isinstance(error, Error) else {"exc_info": error}
    log.error("request failed", route=route, **cause)
    # The server drops the connection after an unexpected error, so the caller must not reuse it.
    return failure(500, "The server could not answer. Its log says why.", {"Connection": "close"})


def _invalid(error: Mapping[str, Any]) -> str:
    name = error["loc"][1]
    if error["type"] == "missing":
        return f"`{name}` is missing."
    return f"`{name}` is {error['input']!r}. {error['msg']}."
