"""The table `_reservations`: the offsets that workers have taken for posted events."""

import secrets
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime

from tallystream.clickhouse.base import Store, Table
from tallystream.clickhouse.quoting import EPOCH, literal
from tallystream.clickhouse.types import LABEL, TIME

RESERVATIONS = Table(
    "_reservations",
    {
        "stream": LABEL,
        "until": "Int64",
        "id": "UInt64",
        "first": "Int64",
        "state": "UInt8",
        "at": TIME,
    },
    order_by=["stream", "until", "id"],
    engine="ReplacingMergeTree(state)",
)

OPEN, CLOSED = 0, 1
"""While it is open, events at its offsets may be half stored."""
INCOMPLETE = 2
"""Events at these offsets were entered in the ledger without their text, and may lack rows."""


@dataclass(frozen=True)
class Reservation:
    """Offsets from `first` up to `until`, exclusive."""

    first: int
    until: int
    state: int = OPEN
    id: int = field(default_factory=lambda: secrets.randbits(63))
    at: datetime = field(default_factory=lambda: datetime.now(UTC))

    @property
    def offsets(self) -> range:
        return range(self.first, self.until)

    def closed(self) -> "Reservation":
        return replace(self, state=CLOSED)


def write_reservations(store: Store, stream: str, reservations: Sequence[Reservation]) -> None:
    store.insert(RESERVATIONS.name, [{"stream": stream, **asdict(it)} for it in reservations])


def reserved_end(store: Store, stream: str, at_least: int = 0) -> int:
    """The first offset that no one has reserved. `at_least` spares reading older rows."""
    [row] = store.rows(f"SELECT max(until) AS end FROM {_beyond(stream, at_least)}")
    return max(int(row["end"]), at_least)


def is_contested(store: Store, stream: str, own: Reservation) -> bool:
    others = f"{_beyond(stream, own.first)} AND first < {own.until} AND id != {own.id}"
    return bool(store.rows(f"SELECT 1 FROM {others} LIMIT 1"))


def open_reservations(store: Store, stream: str, since: int = 0) -> list[Reservation]:
    """Those that reach past the offset `since`."""
    rows = store.rows(f"""
        SELECT first, until, id, at FROM {RESERVATIONS.name} FINAL
        WHERE stream = {literal(stream)} AND until > {since} AND state = {OPEN} ORDER BY first""")
    return [Reservation(**row) for row in rows]


def incomplete_offsets(
    store: Store, stream: str, since: int, noted_after: datetime = EPOCH
) -> list[range]:
    rows = store.rows(f"""
        SELECT DISTINCT first, until FROM {_beyond(stream, since)}
            AND state = {INCOMPLETE} AND at > {literal(noted_after)}""")
    return [range(row["first"], row["until"]) for row in rows]


def unfinished_offsets(store: Store, stream: str) -> list[range]:
    """The offsets at which a batch may be under way, now or from now on."""
    future = range(reserved_end(store, stream), 2**63)
    return [future, *(it.offsets for it in open_reservations(store, stream))]


def _beyond(stream: str, offset: int) -> str:
    return f"{RESERVATIONS.name} WHERE stream = {literal(stream)} AND until > {offset}"
