"""The table `_marks`: which hours of a table a write has touched, and whether it has ended.

A writer numbers its attempts. For each hour it records the last one that it opened, before the
rows, and the last one that it closed, after them. Both only grow, so their sum over all writers is
a version of the hour: a rollup made at a version with no open mark is exact until it changes.
The column `witness` holds the attempt's last messages, which show whether it has been redone.
"""

import json
import secrets
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from tallystream.clickhouse.base import Store, Table
from tallystream.clickhouse.quoting import literal, name, names, one_of
from tallystream.clickhouse.types import LABEL
from tallystream.storage.ledger import Ledger
from tallystream.storage.positions import by_partition

_MAX = "SimpleAggregateFunction(max, UInt64)"

MARKS = Table(
    "_marks",
    {
        "target": LABEL,
        "bucket": "Int64",
        "writer": "UInt64",
        "opened": _MAX,
        "closed": _MAX,
        "redone": _MAX,
        "witness": "SimpleAggregateFunction(max, String)",
    },
    order_by=["target", "bucket", "writer"],
    engine="AggregatingMergeTree()",
)

WHOLE_TABLE = 0
"""The one bucket of a table that has no rollups: a dimension, or a key index."""
REMOVALS = 2**63
"""The writer whose attempts count a dimension's removals. Those above it stand for merged ones."""
Touched = Mapping[str, Sequence[int]]
"""The hour buckets that an attempt writes, by physical table."""
LastMessage = tuple[int, int, int, int]
"""A source, partition, offset and revision that the ledger holds once the attempt is done."""

ATTEMPT_DIGITS = 20
"""A witness begins with its attempt's number, padded to this width so that `max` keeps the last."""

_WRITERS = f"""
    SELECT target, bucket, writer, max(opened) AS last_opened, max(closed) AS last_closed,
        max(witness) AS last_witness
    FROM {MARKS.name} WHERE {{}} GROUP BY target, bucket, writer"""
IS_OPEN = "max(opened) > greatest(max(closed), max(redone))"


def versions(table: str, condition: str = "1") -> str:
    """SQL for each writer's share of the `version` of each `bucket`, and whether it is `open`."""
    return f"""
        SELECT bucket, max(opened) + max(closed) + max(redone) AS version, {IS_OPEN} AS open
        FROM {MARKS.name} WHERE target = {literal(table)} AND {condition} GROUP BY bucket, writer"""


def attempts(store: Store, table: str) -> dict[int, tuple[int, int]]:
    """The last attempt that each writer of a dimension's table has opened, and has closed."""
    rows = store.rows(_WRITERS.format(f"target = {literal(table)}"))
    return {row["writer"]: (row["last_opened"], row["last_closed"]) for row in rows}


def last_messages(positions: pa.Table, revisions: np.ndarray) -> list[LastMessage]:
    """The last message of each partition: a partition is redone in order."""
    offsets = positions["offset"].to_numpy()
    last = [(s, p, rows[offsets[rows].argmax()]) for s, p, rows in by_partition(positions)]
    return [(s, p, int(offsets[row]), int(revisions[row])) for s, p, row in last]


class MarkWriter:
    """The marks of one thread's attempts."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._unfinished = True
        self._touched: Touched = {}
        self.id = 0
        self.attempt = 0

    def begin(self) -> None:
        """Numbers the next attempt."""
        if self._unfinished:
            # A failed insert may still land, so no later attempt may close its mark.
            self.id, self.attempt = secrets.randbits(63), 0
        self.attempt += 1
        self._unfinished = True

    def open(self, touched: Touched, stream: str, last_messages: Sequence[LastMessage]) -> None:
        self._touched = touched
        self._mark(
            "opened", f"{self.attempt:0{ATTEMPT_DIGITS}}{json.dumps([stream, last_messages])}"
        )

    def close(self) -> None:
        self._mark("closed", "")
        self._unfinished = False

    def _mark(self, column: str, witness: str) -> None:
        selects = [
            f"SELECT {literal(table)}, arrayJoin(CAST({literal(list(buckets))}, 'Array(Int64)')), "
            f"{self.id} AS writer, {self.attempt} AS attempt, {literal(witness)} AS witness"
            for table, buckets in self._touched.items()
            if buckets
        ]
        if selects:
            columns = f"target, bucket, writer, {name(column)}, witness"
            self._store.execute(
                f"INSERT INTO {MARKS.name} ({columns}) {' UNION ALL '.join(selects)}"
            )


def marks_fingerprint(store: Store) -> int:
    """A number that changes whenever any mark does."""
    [row] = store.rows(f"""
        SELECT sum(cityHash64(target, bucket, writer, opened, closed, redone)) AS fingerprint
        FROM {MARKS.name}""")
    return int(row["fingerprint"])


def mark_hours_sql(table: str, hour: str, condition: str) -> str:
    """Gives a closed mark to each `hour` of the table's rows that meet a condition."""
    return (
        f"INSERT INTO {MARKS.name} (target, bucket, writer, opened, closed)\n"
        f"SELECT {literal(table)}, _hour, 0, 1, 1\n"
        f"FROM (SELECT DISTINCT {hour} AS _hour FROM {name(table)} WHERE {condition})"
    )


def copy_marks(store: Store, table: str, source: str) -> None:
    """Gives a table the marks of another, so that rollups of the other hold for it too."""
    others = names(column for column in MARKS.columns if column != "target")
    store.execute(f"""
        INSERT INTO {MARKS.name} (target, {others})
        SELECT {literal(table)}, {others} FROM {MARKS.name} WHERE target = {literal(source)}""")


def delete_marks(store: Store, names: list[str]) -> None:
    marked = f"target IN {one_of(names)}"
    if names and store.rows(f"SELECT 1 FROM {MARKS.name} WHERE {marked} LIMIT 1"):
        store.delete(MARKS.name, marked)


def mark_changed(store: Store, table: str, settled: Mapping[int, int]) -> None:
    """Raises each bucket's version past the one at which it was settled."""
    mark = {"target": table, "writer": secrets.randbits(63)}
    store.insert(MARKS.name, [{**mark, "bucket": b, "closed": at + 1} for b, at in settled.items()])


def close_abandoned(store: Store, *, everything: bool = False) -> None:
    """Closes the marks of attempts whose messages have been redone.

    `everything` is for a process that has just opened a store that no other can be writing to.
    """
    attempts = store.rows(f"""
        SELECT target, writer, last_opened, last_witness, groupArray(bucket) AS buckets
        FROM ({_WRITERS.format("1")} HAVING {IS_OPEN}) GROUP BY ALL""")
    store.insert(
        MARKS.name,
        [
            {"target": a["target"], "bucket": b, "writer": a["writer"], "redone": a["last_opened"]}
            for a in attempts
            if everything or _redone(Ledger(store), a["last_witness"])
            for b in a["buckets"]
        ],
    )


def _redone(ledger: Ledger, witness: str) -> bool:
    stream, last_messages = json.loads(witness[ATTEMPT_DIGITS:])
    if not last_messages:
        return False
    sources, partitions, offsets, revisions = zip(*last_messages, strict=True)
    positions = pa.table(
        {"source": pa.array(sources, pa.uint64()), "partition": partitions, "offset": offsets}
    )
    return bool((ledger.states(stream, positions).revisions >= revisions).all())
