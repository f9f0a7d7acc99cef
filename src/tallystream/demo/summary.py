"""The two tables that the demo prints once its history is stored."""

from typing import Any

from tallystream.monitoring.status import stream_status
from tallystream.query.model import Query, Scope
from tallystream.query.run import run_query
from tallystream.storage.database import Database

PERIODS = {"today": "today", "7 days": "today-6d", "all": None}


def metric_rows(db: Database) -> list[dict[str, Any]]:
    rows = []
    for name, metric in db.project.metrics.items():
        row = {"metric": name}
        for period, start in PERIODS.items():
            value = run_query(db, Query(name, start=start), Scope.operator()).rows[0]["value"]
            row[period] = value if metric.unit else value and round(value, 2)
        rows.append(row)
    return rows


def ledger_rows(db: Database) -> list[dict[str, Any]]:
    return [{"stream": name, **vars(stream_status(db, name))} for name in db.project.streams]
