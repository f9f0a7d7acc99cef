"""The routes that take events: Tallystream's own, and those of Segment's HTTP tracking API."""

import asyncio
import base64
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from fastapi import APIRouter, Depends, HTTPException, Request
from fastapi.responses import JSONResponse, Response
from pydantic import BaseModel, Field

from tallystream.errors import UsageError
from tallystream.project.model import Project
from tallystream.project.streams import Http
from tallystream.runtime.intake import UNCERTAIN
from tallystream.sources.http.bodies import read_post
from tallystream.sources.http.posts import Inbox, NotStored, Post, Receipt, TooLarge
from tallystream.sources.http.segment import CALLS, read_calls
from tallystream.storage.database import Database
from tallystream.web import bodies
from tallystream.web.deps import BEARER, context_of
from tallystream.web.failures import Failure
from tallystream.web.origins import EVENTS, SEGMENT, check_origin, preflight
from tallystream.web.tokens import BadToken, WrongToken, writable_stream

T = TypeVar("T")

MAX_WAIT_SECONDS = 30
MAX_KEY_BYTES = 255


class Outcomes(BaseModel):
    accepted: int
    skipped: int
    rejected: int
    parked: int
    redelivered: int = Field(description="How many of these had been sent before.")
    rejects: list[dict[str, Any]] = Field(description="The first ten, each with its `index`.")
    first_offset: int | None = Field(None, description="For `trace`. Only without a secret.")


@dataclass(frozen=True)
class Intakes:
    inbox: Callable[[str], Inbox] | None
    """None in a process that only reads."""
    memory: bodies.Memory = field(default_factory=bodies.Memory)


_RESPONSES: dict[int | str, dict[str, Any]] = {
    200: {"model": Outcomes, "description": "Every event is durable, with these outcomes."},
    "4XX": {
        "model": Failure,
        "description": "Nothing was stored. 400: the body cannot be read. 401, 403: no write token "
        "of this stream, or a site that may not post. 404: no such stream. 413: too large. "
        "422: the key came with other events. 429: too many events at once; try again.",
    },
    503: {"model": Failure, "description": "Not confirmed. Try again, with the same key."},
}
_REQUEST = {
    "requestBody": {"required": True, "content": {"application/json": {"schema": {}}}},
    "parameters": [
        {
            "name": "Idempotency-Key",
            "in": "header",
            "description": "A request that repeats it counts once.",
            "schema": {"type": "string", "maxLength": MAX_KEY_BYTES},
        }
    ],
}
router = APIRouter(tags=["events"], responses=_RESPONSES, dependencies=[Depends(BEARER)])


@router.post(EVENTS + "{stream}", summary="Store events", openapi_extra=_REQUEST)
async def post_events(request: Request, stream: str) -> Response:
    """Takes an object, an array or JSON Lines, gzipped or not."""
    secret = context_of(request).secret
    if secret and writable_stream(secret, _required(_write_key(request))) != stream:
        raise WrongToken("This token writes to another stream.")
    check_origin(request, [await _settings(request, stream)])
    inbox, key = _inbox(request, stream), _idempotency_key(request)
    with _intakes(request).memory.share() as share:
        body = await bodies.read_body(request, share)
        post = await _parsing(len(body), lambda: read_post(body, key))
        return JSONResponse(await _store(request, stream, inbox, post, share))


@router.post(SEGMENT + "{call}", summary="Store Segment's calls", openapi_extra=_REQUEST)
async def post_segment(request: Request, call: str) -> Response:
    """`batch`, `track`, `identify`, `page`, `screen`, `group` or `alias`.

    The write key is the write token: the user of basic authentication, or the body's `writeKey`.
    """
    if call not in CALLS:
        raise HTTPException(404)
    # A key in the header is checked before the body is read.
    stream = await _segment_stream(request, given) if (given := _write_key(request)) else None
    key = _idempotency_key(request)
    with _intakes(request).memory.share() as share:
        body = await bodies.read_body(request, share)
        post, given = await _parsing(len(body), lambda: read_calls(call, body, key))
        stream = stream or await _segment_stream(request, given)
        outcomes = await _store(request, stream, _inbox(request, stream), post, share)
        return JSONResponse({"success": True, **outcomes})


@router.options(EVENTS + "{stream}", include_in_schema=False)
async def allow_events(request: Request, stream: str) -> Response:
    # Anyone may ask, so an unknown stream is refused as any other is.
    settings = _project(request).streams.get(stream)
    check_origin(request, [settings.http] if settings and settings.http else [])
    return preflight(request)


@router.options(SEGMENT + "{call}", include_in_schema=False)
async def allow_segment(request: Request, call: str) -> Response:
    check_origin(request, _segment_streams(_project(request)).values())
    return preflight(request)


async def _store(
    request: Request, stream: str, inbox: Inbox, post: Post, share: bodies.Share
) -> dict[str, Any]:
    receipt = Receipt()
    if post.events:
        post.headers = _declared_headers(request, stream)
        headers = sum(len(name) + len(value) for name, value in post.headers) * len(post.events)
        if headers > bodies.MAX_BYTES:
            raise TooLarge("The headers are copied to each event, and are too large for so many.")
        share.grow_to(sum(map(len, post.events)) + headers, len(post.events))
        receipt = await _receipt(inbox, post)
    reply = dict(vars(receipt))
    if context_of(request).secret:
        # It tells how many events the stream has had, which a write token must not learn.
        del reply["first_offset"]
    return reply


async def _receipt(inbox: Inbox, post: Post) -> Receipt:
    # A running future cannot be cancelled, so its thread can still answer after the timeout.
    post.receipt.set_running_or_notify_cancel()
    inbox.put(post)
    try:
        async with asyncio.timeout(MAX_WAIT_SECONDS):
            return await asyncio.wrap_future(post.receipt)
    except TimeoutError:
        waited = f"The events waited {MAX_WAIT_SECONDS} seconds, and none was stored. Try again."
        raise NotStored(waited if inbox.remove(post) else UNCERTAIN) from None


async def _parsing(size: int, parse: Callable[[], T]) -> T:
    return parse() if size <= bodies.SMALL_BYTES else await asyncio.to_thread(parse)


def _intakes(request: Request) -> Intakes:
    intakes: Intakes = request.app.state.intakes
    return intakes


def _project(request: Request) -> Project:
    return context_of(request).current().project


def _inbox(request: Request, stream: str) -> Inbox:
    if not (inbox_of := _intakes(request).inbox):
        raise NotStored("This process only reads, as with --no-consume. Post to another.")
    if (inbox := inbox_of(stream)).refusal:
        raise NotStored(inbox.refusal)
    return inbox


async def _check_current(db: Database) -> None:
    """Before a stream is refused as unknown: if `apply` has just added it, senders must retry."""
    await asyncio.to_thread(db.check_current)


async def _settings(request: Request, stream: str) -> Http:
    db = context_of(request).current()
    settings = db.project.streams.get(stream)
    if not (settings and settings.http):
        await _check_current(db)
        raise HTTPException(
            404, f"No stream {stream!r} takes events. A stream does once it has `http: true`."
        )
    return settings.http


def _segment_streams(project: Project) -> dict[str, Http]:
    streams = project.streams.items()
    return {name: it.http for name, it in streams if it.http and it.http.protocol == "segment"}


async def _segment_stream(request: Request, write_key: str | None) -> str:
    """Without a secret, the write key is the stream's name, or anything if there is only one."""
    db = context_of(request).current()
    streams = _segment_streams(db.project)
    if secret := context_of(request).secret:
        stream = writable_stream(secret, _required(write_key))
        if stream not in streams:
            await _check_current(db)
            raise WrongToken(f"This token is for {stream!r}, which has no `http: segment`.")
    elif not streams:
        await _check_current(db)
        raise HTTPException(404, "No stream takes Segment's calls. Give one `http: segment`.")
    elif write_key in streams or len(streams) == 1:
        stream = write_key if write_key in streams else next(iter(streams))
    else:
        raise UsageError("Several streams have `http: segment`. Use one's name as the write key.")
    check_origin(request, [streams[stream]])
    return stream


def _write_key(request: Request) -> str | None:
    scheme, _, given = request.headers.get("authorization", "").strip().partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(given).decode().partition(":")[0].strip()
    return given.strip() if scheme.lower() == "bearer" else None


def _required(write_key: str | None) -> str:
    if not write_key:
        raise BadToken(
            "Send a token from `tallystream token --write STREAM` as `Authorization: Bearer "
            "TOKEN`, or as Segment's write key."
        )
    return write_key


def _idempotency_key(request: Request) -> bytes | None:
    given = set(request.headers.getlist("idempotency-key"))
    if not given:
        return None
    # The header's standard has it in quotes, and most senders leave them out.
    key = given.pop().encode("latin-1").removeprefix(b'"').removesuffix(b'"')
    if given or not 0 < len(key) <= MAX_KEY_BYTES:
        raise UsageError(f"Give one Idempotency-Key, of 1 to {MAX_KEY_BYTES} characters.")
    return key


def _declared_headers(request: Request, stream: str) -> list[tuple[str, bytes]]:
    """Only headers that a field reads are kept, and never the token."""
    slots = context_of(request).current().plans[stream].contract.slots
    names = {name for slot in slots if (name := slot.field.header)}
    return [
        (name, value.encode("latin-1"))
        for name in sorted(names)
        for value in request.headers.getlist(name)
        if name.lower() != "authorization"
    ]
