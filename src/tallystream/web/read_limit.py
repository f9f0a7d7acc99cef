"""Bounds the reads that run at once, so that ingestion and other callers keep their share."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from tallystream.errors import Error
from tallystream.query.model import Scope

MAX_RUNNING = 4
MAX_RUNNING_PER_SCOPE = 3
MAX_WAITING_PER_SCOPE = 100
MAX_WAIT_SECONDS = 30


class Busy(Error):
    """Too many reads are running or waiting."""


class ReadLimit:
    """For one event loop. A request that waits holds no thread."""

    def __init__(self) -> None:
        self._all = asyncio.Semaphore(MAX_RUNNING)
        self._shares: dict[Scope, asyncio.Semaphore] = {}
        self._present: Counter[Scope] = Counter()

    @asynccontextmanager
    async def take(self, scope: Scope) -> AsyncIterator[None]:
        if self._present[scope] >= MAX_RUNNING_PER_SCOPE + MAX_WAITING_PER_SCOPE:
            raise Busy(f"{MAX_WAITING_PER_SCOPE} of your queries are waiting. Try again shortly.")
        share = self._shares.setdefault(scope, asyncio.Semaphore(MAX_RUNNING_PER_SCOPE))
        self._present[scope] += 1
        try:
            async with asyncio.timeout(MAX_WAIT_SECONDS) as waiting, share, self._all:
                waiting.reschedule(None)
                yield
        except TimeoutError:
            if not waiting.expired():
                raise
            raise Busy(
                f"Other queries kept this one waiting for {MAX_WAIT_SECONDS} seconds. Try again."
            ) from None
        finally:
            self._present[scope] -= 1
            if not self._present[scope]:
                del self._present[scope], self._shares[scope]
