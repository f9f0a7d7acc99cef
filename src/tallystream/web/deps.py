"""The routes' dependencies: the caller's scope, checks of a request, the database, readiness."""

from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from tallystream.errors import UsageError, suggest
from tallystream.query.latest import ConsistentReads
from tallystream.query.model import Scope
from tallystream.runtime.workspace import reopen_for_reading
from tallystream.storage.database import Database
from tallystream.web.read_limit import Busy, ReadLimit
from tallystream.web.store_watch import StoreWatch
from tallystream.web.tokens import VARIABLE, BadToken, verify

BEARER = HTTPBearer(
    scheme_name="token",
    bearerFormat="JWT",
    description=f"From `tallystream token`. Leave it out when the server has no {VARIABLE}.",
    auto_error=False,
)


@dataclass(frozen=True)
class Context:
    current: Callable[[], Database]
    ready: Callable[[], list[str]]
    secret: bytes | None = field(repr=False)
    read_limit: ReadLimit = field(default_factory=ReadLimit)

    @cached_property
    def store_watch(self) -> StoreWatch:
        return StoreWatch(self.current)


def context_of(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


async def caller(
    request: Request, bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(BEARER)]
) -> Scope:
    """The one place where a request gets its scope."""
    secret = context_of(request).secret
    if secret and bearer:
        return verify(secret, bearer.credentials)
    if secret:
        raise BadToken("Send a token from `tallystream token` as `Authorization: Bearer TOKEN`.")
    # Whoever sends a tenant's token counts on getting no more than that tenant's rows.
    if "authorization" in request.headers:
        raise BadToken(f"This server cannot check a token, as it has no {VARIABLE}. Send none.")
    return Scope.operator()


Caller = Annotated[Scope, Depends(caller)]


async def operator_only(scope: Caller) -> None:
    if not scope.is_operator:
        raise HTTPException(403, "This needs an operator's token, and yours is a tenant's.")


async def known_parameters(request: Request, _: Caller) -> None:
    """Refuses any other, since a misspelt filter would widen the answer without an error."""
    operation = request.app.openapi()["paths"][request.scope["route"].path]["get"]
    parameters = [each for each in operation.get("parameters", []) if each["in"] == "query"]
    types = {each["name"]: each["schema"].get("type") for each in parameters}
    for name in request.query_params:
        if name not in types:
            raise UsageError(f"There is no parameter {name!r}. {suggest(name, types)}")
        if len(request.query_params.getlist(name)) > 1 and types[name] != "array":
            raise UsageError(f"`{name}` is given more than once. Give one value.")


async def limit_read(request: Request, scope: Caller) -> AsyncIterator[None]:
    """For every route that reads the store."""
    watch, limit = context_of(request).store_watch, context_of(request).read_limit
    async with watch.while_store_answers(), limit.take(scope), watch.within_longest_read():
        if await request.is_disconnected():
            raise Busy("The caller left while the query waited.")
        yield


LimitedRead = Depends(limit_read, scope="function")
"""It ends before the reply is sent, so a slow reader keeps nobody waiting."""
OperatorOnly = Depends(operator_only)
KnownParameters = Depends(known_parameters)


def _database(request: Request, _: Caller) -> Database:
    return context_of(request).current()


def _latest(request: Request, _: Caller) -> ConsistentReads:
    return ConsistentReads(context_of(request).current(), reopen_for_reading)


def _readiness(request: Request) -> list[str]:
    return context_of(request).ready()


CurrentDatabase = Annotated[Database, Depends(_database)]
"""Only a caller with a scope gets it."""
LatestDatabase = Annotated[ConsistentReads, Depends(_latest)]
"""The same, for reads of metrics, which must not see half of a swap."""
Readiness = Annotated[list[str], Depends(_readiness)]
"""The reasons for not being ready."""
