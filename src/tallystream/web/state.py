"""The route that says whether the figures are current. Pages poll it."""

import asyncio
import threading
import time
from concurrent.futures import Future
from dataclasses import asdict

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse, Response

from tallystream.errors import Error, Unavailable
from tallystream.monitoring.state import State, for_facts, read_state, store_failed
from tallystream.rendering import plain
from tallystream.storage.database import Database
from tallystream.web.deps import Caller, KnownParameters, context_of
from tallystream.web.failures import FAILURES

REUSE_SECONDS = 1.0
TIMEOUT_SECONDS = 5.0

router = APIRouter(tags=["health"], responses=FAILURES)


class SharedState:
    """One reading at a time serves all callers, so neither they nor a hung store cost threads."""

    def __init__(self) -> None:
        self._reading: Future[State] | None = None
        self._started_at = 0.0
        self._last: State | None = None

    async def get(self, db: Database) -> State:
        if not self._reading or (
            self._reading.done() and time.monotonic() - self._started_at >= REUSE_SECONDS
        ):
            self._reading, self._started_at = Future(), time.monotonic()
            self._reading.set_running_or_notify_cancel()
            reader = threading.Thread(target=_read, args=(db, self._reading), name="state")
            # A server that hangs must not keep the process from ending.
            reader.daemon = not db.store.exclusive
            reader.start()
        reading = self._reading
        try:
            if not reading.done():
                left = self._started_at + TIMEOUT_SECONDS - time.monotonic()
                await asyncio.wait_for(asyncio.wrap_future(reading), left)
            self._last = reading.result()
        except TimeoutError:
            silent = Unavailable(f"The store has not answered for {TIMEOUT_SECONDS:.0f} seconds.")
            return store_failed(db.project, silent, self._last)
        except Error as error:
            return store_failed(db.project, error, self._last)
        return self._last


def _read(db: Database, reading: Future[State]) -> None:
    try:
        reading.set_result(read_state(db))
    except Exception as error:
        reading.set_exception(error)


@router.get(
    "/api/v1/state",
    response_model=State,
    dependencies=[KnownParameters],
    summary="Say whether the figures are current",
)
async def read_current_state(request: Request, scope: Caller) -> Response:
    """It answers 200 also while the store does not. A tenant gets no `cause` and no `streams`."""
    db = context_of(request).current()
    state: State = await request.app.state.shared_state.get(db)
    if not scope.is_operator:
        facts = [name for name, fact in db.project.facts.items() if fact.tenant]
        state = for_facts(state, db.project, facts)
    return JSONResponse(plain(asdict(state)))
