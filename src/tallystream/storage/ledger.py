"""The table `_ledger`: the outcome of every message, as bitmaps of offsets that merge by union.

Writing an entry twice changes nothing, and a batch's entries are one insert. A message that is
classified again gets a higher revision.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallystream.batch.outcomes import OUTCOMES, UNKNOWN, WITHDRAWN
from tallystream.clickhouse.base import Row, Store, Table
from tallystream.clickhouse.engine import Engine
from tallystream.clickhouse.quoting import literal, numbers, one_of
from tallystream.clickhouse.types import LABEL
from tallystream.storage.positions import by_partition, run_starts

BLOCK_BITS = 20
"""The ledger keeps one bitmap for each block of 2^20 offsets."""

LEDGER = Table(
    "_ledger",
    {
        "stream": LABEL,
        "source": "UInt64",
        "partition": "Int32",
        "block": "Int64",
        "revision": "UInt32",
        "entry": LABEL,
        "label": "String",
        "load_id": "String",
        "offsets": "AggregateFunction(groupBitmap, UInt32)",
        "until": "SimpleAggregateFunction(max, Int64)",
    },
    order_by=["stream", "source", "partition", "block", "revision", "entry", "label", "load_id"],
    engine="AggregatingMergeTree()",
    settings={"index_granularity": 64},
)

READ, LOST, PASSED = "read", "lost", "passed"
"""Spans of offsets: consumed, with any gaps; deleted by Kafka first; left out on request."""
CUT = "cut"
"""An empty span: a partition's log was cut back to this offset, and goes on under this source."""
RESTORED = "restored"
"""Is written with a CUT when a restore of Kafka brings back messages that an earlier cut removed.

The span is empty, and its `first` is not an offset. It says which version of the partition's log
came back, by the number of cuts that this version had been through.
"""
FINGERPRINT_BITS = 40
_CHECKPOINT = "checkpoint"
_EPOCH_BITS = 32

_BLOCK = 2**BLOCK_BITS
_WINNER_FIRST = f"-toInt64(revision), indexOf({literal(list(OUTCOMES))}, entry), label"
"""Orders the entries of one message: the highest revision, and then the earliest of OUTCOMES."""


@dataclass(frozen=True)
class Span:
    """Offsets from `first` up to `until`, exclusive. Spans with one `first` merge into one."""

    kind: str
    source: int
    partition: int
    first: int
    until: int


@dataclass(frozen=True)
class Checkpoint:
    """A message that was read from a topic, kept to check later that Kafka still has it."""

    source: int
    partition: int
    offset: int
    epoch: int
    """Kafka's leader epoch, or -1."""
    fingerprint: int

    def as_span(self) -> Span:
        """The form in which it is written, with its batch's spans and in the same insert.

        Spans merge to the highest `until`, so only the last message of each block and epoch stays.
        """
        block, low = divmod(self.offset, _BLOCK)
        first = block << _EPOCH_BITS | self.epoch + 1
        until = low << FINGERPRINT_BITS | self.fingerprint
        return Span(_CHECKPOINT, self.source, self.partition, first, until)

    @classmethod
    def from_span(cls, span: Span) -> "Checkpoint":
        block, epoch = divmod(span.first, 2**_EPOCH_BITS)
        low, fingerprint = divmod(span.until, 2**FINGERPRINT_BITS)
        return cls(span.source, span.partition, block * _BLOCK + low, epoch - 1, fingerprint)


@dataclass(frozen=True)
class OutcomeCount:
    source: int
    partition: int
    outcome: str
    label: str
    """A reject's class, the value that a skip is counted by, or the routes that wrote rows."""
    load_id: str
    messages: int


@dataclass(frozen=True)
class LedgerState:
    """For each of some positions: its index in OUTCOMES, or UNKNOWN, and its revision, or -1."""

    outcomes: np.ndarray
    revisions: np.ndarray

    def take(self, rows: np.ndarray) -> "LedgerState":
        return LedgerState(self.outcomes[rows], self.revisions[rows])


def _runs(entries: pa.Table) -> pa.Table:
    """The first entry and the `length` of each run of like entries at consecutive offsets."""
    offsets = entries["offset"].to_numpy()
    starts = run_starts(offsets - np.arange(len(offsets))) | run_starts(offsets >> BLOCK_BITS)
    for column in entries.drop_columns("offset").columns:
        starts[1:] |= pc.not_equal(column[1:], column[:-1]).to_numpy()
    heads = np.flatnonzero(starts)
    return entries.take(heads).append_column("length", pa.array(np.diff(heads, append=len(starts))))


class Ledger:
    def __init__(self, store: Store, into: str = LEDGER.name) -> None:
        """`write` can fill another table of the ledger's shape."""
        self._store = store
        self._into = into

    def write(self, stream: str, entries: pa.Table, spans: Sequence[Span], engine: Engine) -> None:
        """Records positions, each with its `revision`, `outcome` index, `label` and `load_id`."""
        selects = [_span_rows(stream, spans)] if spans else []
        if len(entries):
            engine.stage("entries", _runs(entries))
            selects.append(_outcome_rows(stream))
        if selects:
            self._store.write(self._into, list(LEDGER.columns), " UNION ALL ".join(selects), engine)

    def write_spans(self, stream: str, spans: Sequence[Span]) -> None:
        if spans:
            self._store.execute(f"INSERT INTO {LEDGER.name} {_span_rows(stream, spans)}")

    def states(self, stream: str, positions: pa.Table) -> LedgerState:
        """Looks up a table with the columns `source`, `partition` and `offset`."""
        state = LedgerState(
            np.full(len(positions), UNKNOWN, np.int8), np.full(len(positions), -1, np.int64)
        )
        offsets = positions["offset"].to_numpy()
        groups = {(source, part): rows for source, part, rows in by_partition(positions)}
        if not groups:
            return state
        wanted = [(*partition, offsets[rows]) for partition, rows in groups.items()]
        for entry, lows in with_lows(self._store.query(_entries_among(stream, wanted))):
            if not len(lows):
                continue
            rows = groups[entry["source"], entry["partition"]]
            recorded = lows.astype(np.int64) + (entry["block"] << BLOCK_BITS)
            hits = rows[np.isin(offsets[rows], recorded)]
            state.outcomes[hits] = OUTCOMES.index(entry["entry"])
            state.revisions[hits] = entry["revision"]
        return state

    def outcome_counts(self, stream: str) -> list[OutcomeCount]:
        """Distinct messages by their current outcome."""
        # A running union, best entry first: what an entry adds is what no better one holds.
        window = f"""PARTITION BY source, partition, block
            ORDER BY {_WINNER_FIRST}, load_id ROWS UNBOUNDED PRECEDING"""
        rows = self._store.rows(f"""
            SELECT source, partition, entry AS outcome, label, load_id, sum(added) AS messages
            FROM (
                SELECT *, so_far - lagInFrame(so_far) OVER ({window}) AS added
                FROM (
                    SELECT * EXCEPT merged, groupBitmapOr(merged) OVER ({window}) AS so_far
                    FROM ({_merged(stream, "1")})))
            GROUP BY ALL HAVING messages > 0 ORDER BY ALL""")
        return [OutcomeCount(**row) for row in rows]

    def blocks(self, stream: str) -> list[tuple[int, int, int]]:
        """The source, partition and number of each block that holds a message."""
        rows = self._store.rows(f"""
            SELECT DISTINCT source, partition, block FROM {outcome_entries(stream)} ORDER BY ALL""")
        return [(row["source"], row["partition"], row["block"]) for row in rows]

    def block_states(self, stream: str) -> dict[tuple[int, int, int], int]:
        """A number for each block that changes whenever its entries do."""
        rows = self._store.rows(f"""
            SELECT source, partition, block, sum(cityHash64(revision, entry, label, size)) AS state
            FROM (
                SELECT source, partition, block, revision, entry, label,
                    groupBitmapMerge(offsets) AS size
                FROM {outcome_entries(stream)} GROUP BY ALL)
            GROUP BY ALL""")
        return {(row["source"], row["partition"], row["block"]): row["state"] for row in rows}

    def first_withdrawn(self, stream: str, loads: list[tuple[int, int, str]]) -> dict[int, int]:
        """By partition, the first unloaded offset. A load is a source, partition and load id."""
        rows = self._store.rows(f"""
            SELECT partition, min(bitShiftLeft(block, {BLOCK_BITS}) + bitmapMin(offsets)) AS first
            FROM {outcome_entries(stream)} AND entry = {literal(OUTCOMES[WITHDRAWN])}
                AND (source, partition, load_id) IN {one_of(loads)}
            GROUP BY partition ORDER BY partition""")
        return {row["partition"]: row["first"] for row in rows}

    def entries(self, stream: str, blocks: list[tuple[int, int, int]]) -> pa.Table:
        """The entries of some blocks, for `with_lows`. The one that wins comes last."""
        return self._store.query(f"""
            SELECT source, partition, block, revision, entry, label,
                bitmapToArray(groupBitmapMergeState(offsets)) AS lows
            FROM {outcome_entries(stream)} AND (source, partition, block) IN {literal(blocks)}
            GROUP BY source, partition, block, revision, entry, label
            ORDER BY ({_WINNER_FIRST}) DESC""")

    def messages(
        self, stream: str, source: int, partition: int, block: int, only: np.ndarray | None = None
    ) -> pa.Table:
        """The `offset`, `outcome`, `label`, `load_id` and `revision` of a block's messages.

        `only` has the offsets of those that are wanted.
        """
        place = f"(source, partition, block) = {literal((source, partition, block))}"
        lows = "merged"
        if only is not None:
            wanted = f"SELECT groupBitmapState(toUInt32(low)) FROM {numbers(only % _BLOCK)} t (low)"
            lows = f"bitmapAnd(merged, ({wanted}))"
        return self._store.query(f"""
            SELECT offset, best.1 AS outcome, best.2 AS label, best.3 AS load_id, best.4 AS revision
            FROM (
                SELECT {block << BLOCK_BITS} + toInt64(arrayJoin(bitmapToArray({lows}))) AS offset,
                    argMin((entry, label, load_id, revision), ({_WINNER_FIRST}, load_id)) AS best
                FROM ({_merged(stream, place)}) GROUP BY offset)
            ORDER BY offset""")

    def spans(self, stream: str) -> list[Span]:
        return self._spans(stream, f"entry NOT IN {one_of([*OUTCOMES, _CHECKPOINT])}")

    def checkpoints(self, stream: str) -> list[Checkpoint]:
        """By offset."""
        spans = self._spans(stream, f"entry = {literal(_CHECKPOINT)}")
        return sorted(map(Checkpoint.from_span, spans), key=lambda each: each.offset)

    def _spans(self, stream: str, condition: str) -> list[Span]:
        rows = self._store.rows(f"""
            SELECT entry AS kind, source, partition, block AS first, max(until) AS until
            FROM {LEDGER.name} WHERE stream = {literal(stream)} AND {condition}
            GROUP BY ALL ORDER BY source, partition, first""")
        return [Span(**row) for row in rows]


def outcome_entries(stream: str) -> str:
    """What follows FROM to read a stream's outcomes, without its spans."""
    return f"{LEDGER.name} WHERE stream = {literal(stream)} AND entry IN {one_of(OUTCOMES)}"


def with_lows(found: pa.Table) -> Iterator[tuple[Row, np.ndarray]]:
    """Each row of a result, and its array `lows`: offsets counted from the start of a block."""
    for index, row in enumerate(found.drop_columns("lows").to_pylist() if found else []):
        yield row, found["lows"][index].values.to_numpy()


def _merged(stream: str, condition: str) -> str:
    return f"""
        SELECT source, partition, block, revision, entry, label, load_id,
            groupBitmapMergeState(offsets) AS merged
        FROM {outcome_entries(stream)} AND {condition} GROUP BY ALL"""


def _entries_among(stream: str, wanted: list[tuple[int, int, np.ndarray]]) -> str:
    """The entries that overlap some offsets, the one that wins last."""
    lows = [int(offsets.min()) for *_, offsets in wanted]
    highs = [int(offsets.max()) + 1 for *_, offsets in wanted]
    within = " OR ".join(
        f"(source = {source} AND partition = {partition} "
        f"AND block BETWEEN {low >> BLOCK_BITS} AND {(high - 1) >> BLOCK_BITS})"
        for (source, partition, _), low, high in zip(wanted, lows, highs, strict=True)
    )
    pairs = str([(source, partition) for source, partition, _ in wanted])
    nth = f"indexOf(CAST({literal(pairs)}, 'Array(Tuple(UInt64, Int32))'), (source, partition))"
    low, high = (
        f"toUInt32(clamp({literal(bounds)}[{nth}] - block * {_BLOCK}, 0, {_BLOCK}))"
        for bounds in (lows, highs)
    )
    return f"""
        SELECT source, partition, block, revision, entry,
            bitmapToArray(bitmapSubsetInRange(offsets, {low} AS low, {high})) AS lows
        FROM {outcome_entries(stream)} AND ({within}) AND bitmapMax(offsets) >= low
        ORDER BY ({_WINNER_FIRST}) DESC"""


def _outcome_rows(stream: str) -> str:
    low = f"toUInt32(bitAnd(assumeNotNull(offset), {_BLOCK - 1}))"
    return f"""
        SELECT {literal(stream)}, assumeNotNull(source), assumeNotNull(partition),
            bitShiftRight(assumeNotNull(offset), {BLOCK_BITS}), toUInt32(assumeNotNull(revision)),
            {literal(list(OUTCOMES))}[any(assumeNotNull(outcome)) + 1], assumeNotNull(label),
            assumeNotNull(load_id),
            bitmapBuild(groupArrayArray(range({low}, toUInt32({low} + assumeNotNull(length))))),
            toInt64(0)
        FROM entries
        GROUP BY assumeNotNull(source), assumeNotNull(partition),
            bitShiftRight(assumeNotNull(offset), {BLOCK_BITS}), assumeNotNull(revision),
            assumeNotNull(outcome), assumeNotNull(label), assumeNotNull(load_id)"""


def _span_rows(stream: str, spans: Sequence[Span]) -> str:
    rows = ", ".join(literal((s.source, s.partition, s.first, s.kind, s.until)) for s in spans)
    columns = "source UInt64, partition Int32, first Int64, kind String, until Int64"
    return f"""
        SELECT {literal(stream)}, source, partition, first, toUInt32(0) AS revision, kind,
            '' AS label, '' AS load_id, bitmapBuild(emptyArrayUInt32()), until
        FROM values({literal(columns)}, {rows})"""
