"""Finishes the batches of posted events that a worker began and did not end.

Their senders got no answer, but may never send them again, so some rows would have no outcome.
Taking over from a worker that is only slow does no harm.
"""

import math
import time
from datetime import UTC, datetime

import numpy as np
import structlog

from tallystream.batch import outcomes
from tallystream.clickhouse.errors import reason
from tallystream.errors import Error
from tallystream.ingest.pipeline import Pipeline
from tallystream.runtime.incomplete_posts import WATCHED_FOR, IncompletePosts, among
from tallystream.sources.http import positions_at
from tallystream.sources.originals import originals
from tallystream.storage.database import Database, SchemaChanged
from tallystream.storage.messages import arrivals
from tallystream.storage.raw import RAW
from tallystream.storage.reservations import (
    Reservation,
    open_reservations,
    reserved_end,
    write_reservations,
)

log = structlog.get_logger()

LOOK_SECONDS = 20
"""A reservation that is open at two looks in a row is taken over."""
FULL_LOOKS = 100
"""One in this many reads all reservations, since a retry can open old offsets again."""


class InterruptedPosts:
    """For one stream."""

    def __init__(self, stream: str) -> None:
        self._stream = stream
        self._looks = self._since = 0
        self._looked_at = -math.inf
        self._seen: dict[int, int] = {}
        """For each open reservation, how many of its events were last taken over."""
        self._incomplete = IncompletePosts(stream)

    def look(self, db: Database, pipeline: Pipeline) -> None:
        """Does nothing if it is too soon. A failure is logged, and the next look tries again."""
        if time.monotonic() < self._looked_at + LOOK_SECONDS:
            return
        try:
            end = reserved_end(db.store, self._stream, self._since)
            since = self._since if self._looks % FULL_LOOKS else 0
            found = open_reservations(db.store, self._stream, since)
            watched = self._incomplete.look(db, since)
            self._since = min([end, *(each.first for each in found), *(it.start for it in watched)])
            seen, self._seen = self._seen, {each.id: self._seen.get(each.id, 0) for each in found}
            # An embedded store seldom has a second worker, so a restart need not wait for one.
            has_restarted = not (self._looks or db.project.store.url)
            for each in found:
                if each.id in seen or has_restarted:
                    self._take_over(db, pipeline, each)
        except SchemaChanged:
            raise
        except Error as error:
            why = reason(error, db.plans[self._stream].private)
            log.warning("cannot finish an interrupted batch", stream=self._stream, why=why)
        self._looks, self._looked_at = self._looks + 1, time.monotonic()

    def _take_over(self, db: Database, pipeline: Pipeline, reservation: Reservation) -> None:
        stream, offsets = self._stream, np.arange(reservation.first, reservation.until)
        is_old = datetime.now(UTC) - reservation.at > WATCHED_FOR
        missing = _without_outcome(db, stream, offsets)
        # Rows are written only after raw is. Those of an old batch may have outlived it.
        begun = missing if is_old else among(db, arrivals(RAW, stream, "true"), stream, missing)
        if len(begun) not in (0, self._seen[reservation.id]):
            if stored := store_from_raw(db, pipeline, stream, begun):
                log.info("finished an interrupted batch", stream=stream, messages=stored)
            self._incomplete.record(db, reservation.offsets, begun)
            self._seen[reservation.id] = len(begun)
        if is_old or len(begun) == len(missing):
            write_reservations(db.store, stream, [reservation.closed()])


def store_from_raw(db: Database, pipeline: Pipeline, stream: str, offsets: np.ndarray) -> int:
    """Stores the events at these offsets whose text is held, and gives their number."""
    batches = originals(db, stream, positions_at(stream, offsets))
    return sum(pipeline.process(batch, reprocess=True).delivered for batch in batches)


def _without_outcome(db: Database, stream: str, offsets: np.ndarray) -> np.ndarray:
    found = db.ledger.states(stream, positions_at(stream, offsets)).outcomes
    lacking: np.ndarray = offsets[np.isin(found, (outcomes.UNKNOWN, outcomes.WITHDRAWN))]
    return lacking
