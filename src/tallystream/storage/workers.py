"""The table `_workers`: each running process's latest report on each stream."""

from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Literal

from tallystream.clickhouse.base import Store, Table
from tallystream.clickhouse.types import LABEL, TIME
from tallystream.errors import Dependency

DRAINED = 0
"""In place of a worker, for the one row that keeps a stream's last complete drain."""

WORKERS = Table(
    "_workers",
    {
        "stream": LABEL,
        "worker": "UInt64",
        # By the store's clock, so that the workers' clocks need not agree.
        "at": f"{TIME} DEFAULT now64(6)",
        "role": LABEL,
        "job": LABEL,
        "waiting_for": LABEL,
        "cause": "String",
        "since": TIME,
    },
    order_by=["stream", "worker"],
    engine="ReplacingMergeTree(at)",
    ttl=f"toDateTime(at) + INTERVAL 1 DAY WHERE worker != {DRAINED}",
)

Role = Literal["ingesting", "watching", "stopped", "failed", "drained", "left"]
"""A process that is `watching` a stream samples its topic, and does not consume it. It ends
as `left`, and one that is `ingesting` as `stopped` or `failed`."""


@dataclass(frozen=True)
class WorkerReport:
    stream: str
    worker: int
    role: Role
    since: datetime
    """When the role or the wait began. For `drained`, when the drain did."""
    job: str = ""
    """The one that waits, if any does."""
    waiting_for: Dependency | Literal[""] = ""
    cause: str = ""


def write_reports(store: Store, reports: list[WorkerReport]) -> None:
    store.insert(WORKERS.name, [asdict(report) for report in reports])


def read_reports(store: Store) -> list[tuple[WorkerReport, float]]:
    """The newest first, each with its age in seconds."""
    rows = store.rows(f"""
        SELECT stream, worker, role, since, job, waiting_for, cause,
            dateDiff('millisecond', at, now64(6)) / 1000 AS age
        FROM {WORKERS.name} FINAL WHERE worker = {DRAINED} OR at > now() - INTERVAL 1 DAY
        ORDER BY at DESC LIMIT 1000 BY stream, role""")
    ages = [row.pop("age") for row in rows]
    return [(WorkerReport(**row), age) for row, age in zip(rows, ages, strict=True)]
