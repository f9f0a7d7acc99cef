"""Reads several metrics from one state of the store, also while batches are being written.

The engine gives all parts of one statement the same snapshot of a table. But a rollup can be
older than its fact, and a batch writes its facts one after another. So where a statement reads
several tables, it also checks that their marks have not changed since before it was planned.
"""

import time
from collections.abc import Callable, Collection
from itertools import count

from tallystream.clickhouse.base import Row
from tallystream.clickhouse.quoting import literal, one_of
from tallystream.errors import Unavailable
from tallystream.query.reader import MARKS_CHANGED, ROLLUP_ATTEMPTS, MarksChanged, Reader
from tallystream.storage.database import Database
from tallystream.storage.marks import IS_OPEN, MARKS

STALLED_SECONDS = 3
"""A write that stays open for this long is taken to have stopped, and is not waited for."""
MAX_WAIT_SECONDS = 10
_PAUSE_SECONDS = 0.01
_VERSIONS = "max(opened) + max(closed) + max(redone)"


def read_together(
    db: Database, reader: Reader, facts: Collection[str], statement: Callable[[Reader, str], str]
) -> list[Row]:
    """Runs `statement`, which must put the condition that it is given in its last part.

    The engine takes its snapshots in the order of the parts, so that of the marks comes last.
    """
    marks = f"{MARKS.name} WHERE target IN {one_of(map(db.fact_table, facts))}"
    writers = f"""
        SELECT writer, {_VERSIONS} AS version,
            if({IS_OPEN}, max(opened), 0) AS attempt
        FROM {marks} GROUP BY target, bucket, writer"""
    share_batches, began = _share_a_stream(db, facts), time.monotonic()
    stalled: set[tuple[int, int]] | None = None
    for attempt in count():
        rollups, waited = attempt < ROLLUP_ATTEMPTS, time.monotonic() - began
        if not (rollups or share_batches):
            return reader.rows(statement(reader.again(rollups=False), "1"))
        if waited > MAX_WAIT_SECONDS:
            break
        state = reader.rows(
            f"SELECT writer, attempt, sum(version) AS total FROM ({writers}) GROUP BY ALL"
        )
        writing = {(row["writer"], row["attempt"]) for row in state if row["attempt"]}
        stalled = writing if stalled is None else stalled & writing
        if not (share_batches and writing) or (waited > STALLED_SECONDS and writing == stalled):
            changed = f"sum(version) != {sum(row['total'] for row in state)}"
            check = f"(SELECT throwIf({changed}, {literal(MARKS_CHANGED)}) FROM ({writers})) = 0"
            try:
                return reader.rows(statement(reader.again(rollups=rollups), check))
            except MarksChanged:
                continue
        time.sleep(_PAUSE_SECONDS)
    raise Unavailable(
        f"For {MAX_WAIT_SECONDS} seconds, the facts of these metrics were never between two "
        "batches. Try again, or read the metrics of each fact in a query of their own."
    )


def _share_a_stream(db: Database, facts: Collection[str]) -> bool:
    return any(
        len({fact for fact, _, _ in db.project.routes(stream) if fact in facts}) > 1
        for stream in db.project.streams
    )
