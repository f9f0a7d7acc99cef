"""The table `_event_keys`: the offsets that each `Idempotency-Key` and `messageId` was given.

A key is held as a hash, for ever. Each row is one worker's proposal for it: see
sources/http/keys.py.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tallystream.clickhouse.base import Store, Table
from tallystream.clickhouse.engine import Engine
from tallystream.clickhouse.quoting import literal, numbers
from tallystream.clickhouse.types import LABEL

KEY_BYTES = 16

EVENT_KEYS = Table(
    "_event_keys",
    {
        "stream": LABEL,
        "high": "UInt64 CODEC(NONE)",
        "low": "UInt64 CODEC(NONE)",
        "round": "UInt32",
        "proposer": "Int64",
        "offset": "Int64",
        "events": "UInt32",
        "digest": "UInt32",
        "micros": "Int64",
    },
    order_by=["stream", "high", "low", "round", "proposer"],
    engine="ReplacingMergeTree(events)",
    shard_by=["high"],
    # Keys are random, so a lookup reads one granule of each part for each of them.
    settings={"index_granularity": 256, "min_compress_block_size": 4096},
)


class Ballot(NamedTuple):
    round: int
    proposer: int


class Assignment(NamedTuple):
    """The consecutive offsets of a key's events."""

    offset: int
    events: int
    digest: int
    """Tells whether a repeated key comes with the same events."""
    micros: int
    """When they first arrived."""


class KeyTable:
    """For one stream, and one thread at a time."""

    def __init__(self, store: Store, stream: str, engine: Engine) -> None:
        self._store, self._stream, self._engine = store, stream, engine

    def announce(self, ballot: Ballot, keys: Sequence[bytes]) -> None:
        self._write(ballot, keys, np.zeros((len(keys), len(Assignment._fields)), np.int64))

    def propose(self, ballot: Ballot, assignments: Mapping[bytes, Assignment]) -> None:
        values = np.fromiter(assignments.values(), (np.int64, len(Assignment._fields)))
        self._write(ballot, list(assignments), values)

    def others(
        self, own: Ballot, keys: Sequence[bytes]
    ) -> dict[bytes, tuple[Ballot, Assignment | None]]:
        """By key: the highest other ballot, and what the highest that proposed anything did."""
        found = self._store.query(f"""
            SELECT high, low, max((round, proposer)) AS ballot,
                argMaxIf((offset, events, digest, micros), (round, proposer), events > 0) AS given
            FROM {EVENT_KEYS.name}
            WHERE stream = {literal(self._stream)} AND high IN {numbers(_halves(keys)[:, 0])}
                AND (round != {own.round} OR proposer != {own.proposer})
            GROUP BY high, low""")
        others = {}
        for row in found.to_pylist():
            key = (row["high"] | row["low"] << 64).to_bytes(KEY_BYTES, "little")
            given = Assignment(*row["given"].values())
            others[key] = Ballot(*row["ballot"].values()), given if given.events else None
        return others

    def _write(self, ballot: Ballot, keys: Sequence[bytes], values: np.ndarray) -> None:
        halves = _halves(keys)
        columns = dict(
            zip(("high", "low", *Assignment._fields), (*halves.T, *values.T), strict=True)
        )
        self._engine.stage("event_keys", pa.table(columns))
        given = {column: f"assumeNotNull({column})" for column in columns}
        given |= {"stream": literal(self._stream), "round": str(ballot.round)}
        given["proposer"] = str(ballot.proposer)
        listed = ", ".join(
            f"CAST({sql}, {literal(EVENT_KEYS.type_of(column))}) AS _{column}"
            for column, sql in given.items()
        )
        select = f"SELECT {listed} FROM event_keys"
        self._store.write(EVENT_KEYS.name, list(given), select, self._engine)


def _halves(keys: Sequence[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(keys), "<u8").reshape(-1, 2)
