"""Finishes the batches of posted events that a worker began and did not end.

Their senders got no answer, but may never send them again, so some rows would have no outcome.
Taking over from a worker that is only slow does no harm.
"""

import math
import time
from collections import defaultdict
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import structlog

from tallystream.audit.targets import targets
from tallystream.batch import outcomes
from tallystream.batch.staging import array_of
from tallystream.clickhouse.errors import reason
from tallystream.clickhouse.quoting import name
from tallystream.errors import Error
from tallystream.ingest.pipeline import Pipeline
from tallystream.sources.http import positions_at
from tallystream.sources.originals import originals
from tallystream.storage.database import Database, SchemaChanged
from tallystream.storage.messages import arrivals
from tallystream.storage.parked import PARKED
from tallystream.storage.positions import rows_at, within
from tallystream.storage.raw import RAW
from tallystream.storage.rejects import causes_at
from tallystream.storage.reservations import (
    INCOMPLETE,
    Reservation,
    open_reservations,
    reserved_end,
    write_reservations,
)
from tallystream.storage.retraction import Retraction

log = structlog.get_logger()

LOOK_SECONDS = 20
"""A reservation that is open at two looks in a row is taken over."""
FULL_LOOKS = 100
"""One in this many reads all reservations, since a retry can open old offsets again."""
WATCHED_FOR = timedelta(days=1)
"""For this long, a worker may still store events at reserved offsets that have none."""


class InterruptedPosts:
    """For one stream."""

    def __init__(self, stream: str) -> None:
        self._stream = stream
        self._looks = self._since = 0
        self._looked_at = -math.inf
        self._seen: dict[int, int] = {}
        """For each open reservation, how many of its events were last taken over."""

    def look(self, db: Database, pipeline: Pipeline) -> None:
        """Does nothing if it is too soon. A failure is logged, and the next look tries again."""
        if time.monotonic() < self._looked_at + LOOK_SECONDS:
            return
        try:
            end = reserved_end(db.store, self._stream, self._since)
            since = self._since if self._looks % FULL_LOOKS else 0
            found = open_reservations(db.store, self._stream, since)
            self._since = min([end, *(each.first for each in found)])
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
        begun = missing if is_old else _among(db, arrivals(RAW, stream, "true"), stream, missing)
        if len(begun) not in (0, self._seen[reservation.id]):
            if stored := store_from_raw(db, pipeline, stream, begun):
                log.info("finished an interrupted batch", stream=stream, messages=stored)
            if len(_entries_from_rows(db, stream, begun)):
                _record_rows(db, stream, reservation, begun)
            self._seen[reservation.id] = len(begun)
        if is_old or len(begun) == len(missing):
            write_reservations(db.store, stream, [reservation.closed()])


def store_from_raw(db: Database, pipeline: Pipeline, stream: str, offsets: np.ndarray) -> int:
    """Stores the events at these offsets whose text is held, and gives their number."""
    batches = originals(db, stream, positions_at(stream, offsets))
    return sum(pipeline.process(batch, reprocess=True).delivered for batch in batches)


def _record_rows(db: Database, stream: str, reservation: Reservation, offsets: np.ndarray) -> None:
    """Without their text, as in a private stream, events get the outcomes that their rows show.

    The rows stay, since they may have replaced those of events that were confirmed. The offsets
    are noted first, so a worker that has the text either sees the note or is seen in the ledger.
    """
    note = Reservation(reservation.first, reservation.until, INCOMPLETE)
    write_reservations(db.store, stream, [note])
    entries = _entries_from_rows(db, stream, offsets)
    for target in (each for each in targets(db, stream) if each.indexed):
        # The key index is written first, and the fact's table may lack its rows.
        found = db.store.query(f"""
            SELECT groupUniqArray(_key_hash) AS hashes FROM {name(target.table)}
            WHERE {target.own} AND {rows_at(entries)}""")
        fact = Retraction(db, target.route.target)
        fact.show_winners(array_of(found, "hashes"), ranks_fell=False)
    db.check_current()
    with db.store.engine() as engine:
        db.ledger.write(stream, entries, (), engine)
    log.warning(
        "recorded an interrupted batch without its text", stream=stream, messages=len(entries)
    )


def _entries_from_rows(db: Database, stream: str, offsets: np.ndarray) -> pa.Table:
    """Ledger entries for the offsets that lack an outcome. One with no row has not arrived."""
    state = db.ledger.states(stream, positions_at(stream, offsets))
    lacking = np.isin(state.outcomes, (outcomes.UNKNOWN, outcomes.WITHDRAWN))
    offsets, state = offsets[lacking], state.take(lacking)
    positions = positions_at(stream, offsets)
    if not len(offsets):
        return positions
    routes: dict[int, list[str]] = defaultdict(list)
    for target in targets(db, stream):
        for offset in _among(db, target.positions(rows_at(positions)), stream, offsets).tolist():
            routes[offset].append(target.route.id)
    rejects = causes_at(db.store, stream, positions)
    found = np.full(len(offsets), outcomes.WITHDRAWN)
    found[np.isin(offsets, list(routes))] = outcomes.ACCEPTED
    parked = _among(db, arrivals(PARKED, stream, "true"), stream, offsets)
    found[np.isin(offsets, parked)] = outcomes.PARKED
    found[np.isin(offsets, list(rejects))] = outcomes.REJECTED
    labels = [
        rejects[offset]["class"] if offset in rejects else ",".join(routes.get(offset, ()))
        for offset in offsets.tolist()
    ]
    columns = {"revision": state.revisions + 1, "outcome": found, "label": labels}
    for column, values in {**columns, "load_id": [""] * len(offsets)}.items():
        positions = positions.append_column(column, pa.array(values))
    return positions.filter(found != state.outcomes)


def _without_outcome(db: Database, stream: str, offsets: np.ndarray) -> np.ndarray:
    found = db.ledger.states(stream, positions_at(stream, offsets)).outcomes
    lacking: np.ndarray = offsets[np.isin(found, (outcomes.UNKNOWN, outcomes.WITHDRAWN))]
    return lacking


def _among(db: Database, select: str, stream: str, offsets: np.ndarray) -> np.ndarray:
    """Those of some offsets that a select of positions has."""
    places = within(positions_at(stream, offsets))
    found = db.store.query(f"SELECT DISTINCT offset FROM ({select}) WHERE {places}")
    return np.intersect1d(offsets, found["offset"].to_numpy()) if found else offsets[:0]
