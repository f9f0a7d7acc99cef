"""Records the outcomes of interrupted events whose text is not held, as in a private stream.

They get the outcomes that their rows show. The rows stay, since they may have replaced those of
events that were confirmed.
"""

from collections import defaultdict
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import structlog

from tallystream.audit.targets import targets
from tallystream.batch import outcomes
from tallystream.batch.staging import array_of
from tallystream.clickhouse.quoting import name
from tallystream.sources.http import positions_at
from tallystream.sources.retained import messages_at
from tallystream.storage.database import Database
from tallystream.storage.ledger import LedgerState
from tallystream.storage.messages import arrivals
from tallystream.storage.parked import PARKED
from tallystream.storage.positions import rows_at, within
from tallystream.storage.rejects import causes_at
from tallystream.storage.reservations import (
    INCOMPLETE,
    Reservation,
    incomplete_offsets,
    write_reservations,
)
from tallystream.storage.retraction import Retraction

log = structlog.get_logger()

WATCHED_FOR = timedelta(days=1)
"""For this long, a slow worker may still store events at the offsets that it has reserved."""


class IncompletePosts:
    """For one stream."""

    def __init__(self, stream: str) -> None:
        self._stream = stream
        self._looks: dict[range, int] = {}

    def record(self, db: Database, reserved: range, offsets: np.ndarray) -> None:
        """The offsets are noted first, so a worker that has the text either sees the note or is
        seen in the ledger."""
        if len(self._entries(db, offsets)):
            note = Reservation(reserved.start, reserved.stop, INCOMPLETE)
            write_reservations(db.store, self._stream, [note])
            _write_entries(db, self._stream, self._entries(db, offsets))

    def look(self, db: Database, since: int) -> list[range]:
        """Records the rows that have come since, from a worker that was slow and then died.

        That reads the facts, so the time between two checks doubles. It returns the offsets
        that it watches.
        """
        stream, earliest = self._stream, datetime.now(UTC) - WATCHED_FOR
        watched = incomplete_offsets(db.store, stream, since, earliest)
        looks = {each: self._looks.get(each, 0) + 1 for each in watched}
        if due := [np.arange(it.start, it.stop) for it in looks if looks[it].bit_count() == 1]:
            offsets = np.unique(np.concatenate(due))
            # `InterruptedPosts` has the others, which raw may hold with their text.
            _write_entries(db, stream, self._entries(db, offsets, only_recorded=True))
        self._looks = looks
        return watched

    def _entries(self, db: Database, offsets: np.ndarray, only_recorded: bool = False) -> pa.Table:
        state = db.ledger.states(self._stream, positions_at(self._stream, offsets))
        wanted = np.isin(state.outcomes, (outcomes.UNKNOWN, outcomes.WITHDRAWN, outcomes.ACCEPTED))
        if only_recorded:
            wanted &= state.revisions >= 0
        return _entries_from_rows(db, self._stream, offsets[wanted], state.take(wanted))


def _write_entries(db: Database, stream: str, entries: pa.Table) -> None:
    if not len(entries):
        return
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


def _entries_from_rows(
    db: Database, stream: str, offsets: np.ndarray, state: LedgerState
) -> pa.Table:
    """Ledger entries for the offsets that lack an outcome, or a route that has their rows.

    An event with no row has not arrived.
    """
    positions, accepted = positions_at(stream, offsets), state.outcomes == outcomes.ACCEPTED
    if not len(offsets):
        return positions
    routes, gained = _recorded_routes(db, stream, positions.filter(accepted)), set()
    for target in targets(db, stream):
        for offset in among(db, target.positions(rows_at(positions)), stream, offsets).tolist():
            if target.route.id not in routes[offset]:
                routes[offset].append(target.route.id)
                gained.add(offset)
    rejects = causes_at(db.store, stream, positions)
    parked = among(db, arrivals(PARKED, stream, "true"), stream, offsets)
    found = np.full(len(offsets), outcomes.WITHDRAWN)
    found[np.isin(offsets, list(routes))] = outcomes.ACCEPTED
    found[np.isin(offsets, parked) & ~accepted] = outcomes.PARKED
    found[np.isin(offsets, list(rejects)) & ~accepted] = outcomes.REJECTED
    labels = [
        rejects[offset]["class"] if is_rejected else ",".join(routes.get(offset, ()))
        for offset, is_rejected in zip(offsets.tolist(), found == outcomes.REJECTED, strict=True)
    ]
    columns = {"revision": state.revisions + 1, "outcome": found, "label": labels}
    for column, values in {**columns, "load_id": [""] * len(offsets)}.items():
        positions = positions.append_column(column, pa.array(values))
    return positions.filter((found != state.outcomes) | np.isin(offsets, list(gained)))


def _recorded_routes(db: Database, stream: str, accepted: pa.Table) -> dict[int, list[str]]:
    routes: dict[int, list[str]] = defaultdict(list)
    for messages in messages_at(db, stream, accepted):
        routes.update({row["offset"]: row["label"].split(",") for row in messages.to_pylist()})
    return routes


def among(db: Database, select: str, stream: str, offsets: np.ndarray) -> np.ndarray:
    """Those of some offsets that a select of positions has."""
    places = within(positions_at(stream, offsets))
    found = db.store.query(f"SELECT DISTINCT offset FROM ({select}) WHERE {places}")
    return np.intersect1d(offsets, found["offset"].to_numpy()) if found else offsets[:0]
