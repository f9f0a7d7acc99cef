"""The table `_samples`: each topic's end offsets over time, for Convergence and Lag."""

from tallystream.clickhouse.base import Table
from tallystream.clickhouse.types import LABEL, TIME

SAMPLES = Table(
    "_samples",
    {
        "stream": LABEL,
        "at": f"{TIME} CODEC(Delta, ZSTD)",
        "source": "UInt64",
        "consumer_group": LABEL,
        "ends": "Array(Int64) CODEC(ZSTD)",
        "produced": "Int64 CODEC(Delta, ZSTD)",
        "landed": "Int64 CODEC(Delta, ZSTD)",
        "lag": "Int64",
        "waiting_since": f"{TIME} CODEC(Delta, ZSTD)",
    },
    order_by=["stream", "at"],
    partition_by="toYYYYMM(at)",
    ttl="toDateTime(at) + INTERVAL 90 DAY",
    settings={"ttl_only_drop_parts": 1},
)
"""A topic's end offsets, by partition, beside what the ledger and the group held just before.

`produced` and `landed` are running totals of offsets within one source. `waiting_since` is the
first sample that saw an offset which is still unread.
"""
