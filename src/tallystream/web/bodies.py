"""Reads a request's body within limits of size, time and the memory that all requests share."""

import asyncio
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

from tallystream.errors import UsageError
from tallystream.sources.http.posts import TooLarge
from tallystream.web.read_limit import Busy

MAX_BYTES = 10 * 2**20
"""Of a body as it is sent, and again once it is decompressed."""
MAX_HELD_BYTES = 128 * 2**20
"""Of all the requests that have no answer yet."""
REQUEST_BYTES, EVENT_BYTES = 2**14, 100
"""About what a request, and each of its events, takes in memory besides its text."""
MAX_SECONDS = 60
SMALL_BYTES = 2**14
"""A larger body is worked on in a thread, so that other requests are still answered."""

_GZIP = b"\x1f\x8b"
_TOO_LARGE = (
    f"The body is larger than {MAX_BYTES // 2**20} MiB{{}}. Send the events in several requests."
)


class Memory:
    """For one event loop."""

    def __init__(self) -> None:
        self.held = 0

    @contextmanager
    def share(self) -> Iterator["Share"]:
        share = Share(self)
        try:
            share.grow_to(0)
            yield share
        finally:
            self.held -= share.size


class Share:
    """One request's part of the memory."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self.size = 0

    def grow_to(self, size: int, events: int = 0) -> None:
        more = max(0, REQUEST_BYTES + size + EVENT_BYTES * events - self.size)
        if more and self._memory.held + more > MAX_HELD_BYTES:
            raise Busy("Events come faster than they are stored, and none of these was. Try again.")
        self._memory.held += more
        self.size += more


async def read_body(request: Request, share: Share) -> bytes:
    """Decompressed. A browser's beacon cannot say that it is gzipped, so its first bytes do."""
    encoding = request.headers.get("content-encoding", "").strip().lower() or "identity"
    if encoding not in ("identity", "gzip", "x-gzip"):
        raise HTTPException(415, "This Content-Encoding is not supported. Use gzip, or none.")
    if int(request.headers.get("content-length", 0)) > MAX_BYTES:
        raise TooLarge(_TOO_LARGE.format(""))
    body = await _receive(request, share)
    if not body.startswith(_GZIP):
        if body and encoding != "identity":
            raise UsageError("The body is not gzip, though Content-Encoding says so.")
        return body
    body = await asyncio.to_thread(_decompress, body)
    share.grow_to(len(body))
    return body


async def _receive(request: Request, share: Share) -> bytes:
    body = bytearray()
    try:
        async with asyncio.timeout(MAX_SECONDS):
            async for piece in request.stream():
                body += piece
                if len(body) > MAX_BYTES:
                    raise TooLarge(_TOO_LARGE.format(""))
                share.grow_to(len(body))
    except TimeoutError:
        message = f"The body did not arrive within {MAX_SECONDS} seconds. Nothing was stored."
        raise HTTPException(408, message, {"Connection": "close"}) from None
    except ClientDisconnect:
        raise UsageError("The sender left before the body's end.") from None
    return bytes(body)


def _decompress(packed: bytes) -> bytes:
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(packed)) as file:
            body = file.read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error):
        raise UsageError("The body's gzip is damaged or cut short. Nothing was stored.") from None
    if len(body) > MAX_BYTES:
        raise TooLarge(_TOO_LARGE.format(" once decompressed"))
    return body
