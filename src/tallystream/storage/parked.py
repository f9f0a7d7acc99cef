"""The table `_parked`: messages that wait for a dimension's row."""

from collections.abc import Sequence

from tallystream.batch.columns import POSITION_COLUMNS, RESOLVABLE_COLUMNS
from tallystream.clickhouse.base import Row, Store, Table
from tallystream.clickhouse.quoting import names
from tallystream.clickhouse.types import TIME
from tallystream.storage.positions import POSITION
from tallystream.storage.resolvable import unresolved

PARKED = Table(
    "_parked",
    {
        **RESOLVABLE_COLUMNS,
        "waits": "Array(Tuple(route String, dimension String, key String))",
        "attempts": "UInt32",
        "due_at": TIME,
        "written_at": "DateTime('UTC')",
    },
    order_by=list(POSITION_COLUMNS),
    engine="ReplacingMergeTree(revision)",
    ttl="written_at + INTERVAL 1 DAY WHERE resolved",
)


def parked_groups(store: Store, streams: Sequence[str]) -> list[Row]:
    """What is waited for, the key with the most messages first."""
    return store.rows(f"""
        SELECT stream, wait.dimension AS dimension, wait.key AS key,
            uniqExact({names(POSITION)}) AS messages, max(attempts) AS attempts,
            min(arrived_at) AS since
        FROM (
            SELECT stream, {names(POSITION)}, attempts, arrived_at, arrayJoin(waits) AS wait
            FROM {unresolved(PARKED, streams)})
        GROUP BY stream, dimension, key
        ORDER BY messages DESC, stream, dimension, key LIMIT 1000""")
