"""Finds the messages of a stream that can still be reprocessed, a block of the ledger at a time."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallystream.batch.model import TIMESTAMP, WITHHELD, Batch
from tallystream.batch.outcomes import OUTCOMES
from tallystream.clickhouse.quoting import literal
from tallystream.compiler.plans import DIMENSION_GAP
from tallystream.sources.originals import SOURCES, originals, sources_with_messages
from tallystream.storage import resolvable
from tallystream.storage.database import Database
from tallystream.storage.ledger import BLOCK_BITS, outcome_entries
from tallystream.storage.parked import PARKED
from tallystream.storage.positions import POSITION, at_offsets, by_partition
from tallystream.storage.raw import RAW
from tallystream.storage.rejects import REJECTS

Block = tuple[int, int, int]
"""A source, a partition and a block's number."""
_BLOCK = f"source, partition, bitShiftRight(offset, {BLOCK_BITS})"


def block_messages(
    db: Database, stream: str, block: Block, only: np.ndarray | None = None
) -> pa.Table:
    """`Ledger.messages` with whole positions, and each outcome as its index."""
    found = db.ledger.messages(stream, *block, only)
    if not len(found):
        found = pa.table({c: [] for c in ("offset", "outcome", "label", "load_id", "revision")})
    return pa.table(
        {
            "source": pa.repeat(pa.scalar(block[0], pa.uint64()), len(found)),
            "partition": pa.repeat(pa.scalar(block[1], pa.int32()), len(found)),
            "offset": found["offset"].cast(pa.int64()),
            "outcome": pc.index_in(found["outcome"].cast(pa.string()), pa.array(OUTCOMES)),
            "label": found["label"].cast(pa.string()),
            "load_id": found["load_id"].cast(pa.string()),
            "revision": found["revision"].cast(pa.int64()),
        }
    )


def messages_at(db: Database, stream: str, positions: pa.Table) -> Iterator[pa.Table]:
    """`block_messages` for those of some positions that the ledger has, a block at a time."""
    offsets = positions["offset"].to_numpy()
    for source, partition, rows in by_partition(positions):
        blocks = offsets[rows] >> BLOCK_BITS
        for number in np.unique(blocks).tolist():
            wanted = offsets[rows][blocks == number]
            if len(found := block_messages(db, stream, (source, partition, number), wanted)):
                yield found


def in_flight(db: Database, stream: str) -> Iterator[pa.Table]:
    """The positions that have reached raw and not the ledger."""
    own = f"stream = {literal(stream)}"
    low = f"toUInt32(bitAnd(offset, {2**BLOCK_BITS - 1}))"
    found = db.store.query(f"""
        SELECT source, partition, block, bitmapToArray(bitmapAndnot(landed, done)) AS lows
        FROM (
            SELECT {_BLOCK} AS block, groupBitmapState({low}) AS landed
            FROM {RAW.name} WHERE {own} GROUP BY ALL) AS raw
        LEFT JOIN (
            SELECT source, partition, block, groupBitmapMergeState(offsets) AS done
            FROM {outcome_entries(stream)} GROUP BY ALL) AS ledger
        USING (source, partition, block)
        WHERE notEmpty(lows)""")
    for row in found.to_pylist():
        offsets = np.array(row["lows"], np.int64) + (row["block"] << BLOCK_BITS)
        yield pa.table(
            {
                "source": pa.repeat(pa.scalar(row["source"], pa.uint64()), len(offsets)),
                "partition": pa.repeat(pa.scalar(row["partition"], pa.int32()), len(offsets)),
                "offset": offsets,
            }
        )


class RetainedMessages:
    """Raw rows within their retention and parked messages. With `kafka`, all that still exist."""

    def __init__(self, db: Database, stream: str, *, kafka: bool) -> None:
        self._db = db
        self._stream = stream
        self._kafka = kafka
        self._raw = f"{RAW.name} WHERE stream = {literal(stream)}"
        self._raw += "" if kafka else f" AND expires_at > now() AND encoding != '{WITHHELD}'"

    def has_any(self, block: Block) -> bool:
        source, partition, number = block
        end = (number + 1) << BLOCK_BITS
        return block in self._stored or self._first_offsets.get((source, partition), end) < end

    def batches(self, block: Block, messages: pa.Table) -> Iterator[Batch]:
        """Reads messages, each with its load id in the ledger and that delivery's arrival time."""
        source, partition, _ = block
        if not len(messages):
            return
        place = at_offsets(messages)
        raw = self._db.store.query(f"""
            SELECT offset, toString(load_id) AS load_id, min(arrived_at) AS arrived_at
            FROM {self._raw} AND {place} AND NOT redelivered GROUP BY ALL""")
        others = self._db.store.query(
            " UNION DISTINCT ".join(
                f"SELECT DISTINCT offset FROM {rows} AND {place}" for rows in self._other_tables
            )
        )
        positions = messages.select([*POSITION, "load_id"])
        offsets = positions["offset"].to_numpy()
        stored = np.isin(offsets, others["offset"].to_numpy() if others else [])
        undated = stored
        if not self._needs_arrival(source):
            undated = undated | np.isin(offsets, self._redelivered(place))
            undated |= offsets >= self._first_offsets.get((source, partition), 2**63 - 1)
        if raw:
            raw = raw.cast(
                pa.schema({"offset": pa.int64(), "load_id": pa.string(), "arrived_at": TIMESTAMP})
            )
            dated = positions.join(raw, ["offset", "load_id"], join_type="inner")
            yield from originals(self._db, self._stream, dated)
            undated &= ~np.isin(offsets, dated["offset"].to_numpy())
        yield from originals(self._db, self._stream, positions.filter(undated))

    def _redelivered(self, place: str) -> np.ndarray:
        found = self._db.store.query(f"SELECT offset FROM {self._raw} AND {place} AND redelivered")
        return found["offset"].to_numpy() if found else np.array([], np.int64)

    def _needs_arrival(self, source: int) -> bool:
        """Whether a message's rows depend on its first arrival, which only the store knows."""
        plan = self._db.plans[self._stream]
        return plan.reads_arrival or (plan.reads_sent_at and source not in self._rereadable)

    @cached_property
    def _other_tables(self) -> list[str]:
        """The other tables that hold the text of messages with rows, as what follows FROM."""
        with_text = f"encoding NOT IN ('{WITHHELD}', 'parked')"
        gaps = f"{resolvable.unresolved(REJECTS, [self._stream])} AND class = '{DIMENSION_GAP}'"
        tables = [resolvable.unresolved(PARKED, [self._stream]), *([gaps] if self._kafka else [])]
        return [f"{rows} AND {with_text}" for rows in tables]

    @cached_property
    def _stored(self) -> set[Block]:
        selects = [
            f"SELECT DISTINCT {_BLOCK} AS block FROM {r}" for r in (self._raw, *self._other_tables)
        ]
        rows = self._db.store.rows(" UNION DISTINCT ".join(selects))
        return {(row["source"], row["partition"], row["block"]) for row in rows}

    @cached_property
    def _rereadable(self) -> set[int]:
        return sources_with_messages(self._db, self._stream)

    @cached_property
    def _first_offsets(self) -> dict[tuple[int, int], int]:
        """The first offset that can still be read again, by source and partition."""
        kinds = SOURCES.values() if self._kafka and self._rereadable else ()
        found = (kind.first_offsets(self._db, self._stream) for kind in kinds)
        return {key: offset for offsets in found for key, offset in offsets.items()}
