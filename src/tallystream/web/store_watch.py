"""Ends the requests that wait for a store that hangs, and lets a slow query go on."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from tallystream.clickhouse.limits import MAX_SECONDS
from tallystream.errors import Unavailable
from tallystream.storage.database import Database

CHECK_EVERY_SECONDS = 2
SILENCE_SECONDS = 5
LONGEST_READ_SECONDS = MAX_SECONDS + 10
"""The store ends a query itself before this, unless that one connection is dead."""


class StoreHangs(Unavailable):
    """Its message names no server, so any caller may read it."""


class StoreWatch:
    """For one event loop. An ended request's thread waits on, until `store.timeout` at most."""

    def __init__(self, current: Callable[[], Database]) -> None:
        self._current = current
        self._check: asyncio.Task[None] | None = None
        self._checked_at = 0.0
        self._silent = False

    @asynccontextmanager
    async def while_store_answers(self) -> AsyncIterator[None]:
        silent = f"The store has not answered for {SILENCE_SECONDS} seconds. Try again."
        # No further read starts on a silent store, so waiting threads do not pile up.
        if self._silent and await self._is_silent():
            raise StoreHangs(silent)
        async with _ended_with(silent, None) as limit:
            watching = asyncio.create_task(self._watch(limit))
            try:
                yield
            finally:
                watching.cancel()

    @asynccontextmanager
    async def within_longest_read(self) -> AsyncIterator[None]:
        late = f"The store has not answered this query in {LONGEST_READ_SECONDS} seconds."
        async with _ended_with(f"{late} Try again.", LONGEST_READ_SECONDS):
            yield

    async def _watch(self, limit: asyncio.Timeout) -> None:
        while True:
            await asyncio.sleep(CHECK_EVERY_SECONDS)
            if await self._is_silent():
                return limit.reschedule(0)

    async def _is_silent(self) -> bool:
        """All requests share one check, and its answer for a while."""
        old = time.monotonic() - self._checked_at >= CHECK_EVERY_SECONDS
        if not self._check or (self._check.done() and old):
            self._check = asyncio.create_task(self._ask())
        await asyncio.shield(self._check)
        return self._silent

    async def _ask(self) -> None:
        self._silent = await asyncio.to_thread(self._current().store.is_silent, SILENCE_SECONDS)
        self._checked_at = time.monotonic()


@asynccontextmanager
async def _ended_with(message: str, seconds: float | None) -> AsyncIterator[asyncio.Timeout]:
    try:
        async with asyncio.timeout(seconds) as limit:
            yield limit
    except TimeoutError:
        if not limit.expired():
            raise
        raise StoreHangs(message) from None
