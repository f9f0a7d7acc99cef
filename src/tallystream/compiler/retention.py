"""Where a fact's retention begins: at midnight in the project's zone, some whole days ago."""

from datetime import datetime, time, timedelta
from zoneinfo import ZoneInfo

from tallystream.clickhouse.quoting import literal
from tallystream.compiler.layout import FactLayout


def first_kept(fact: FactLayout, timezone: str) -> datetime | None:
    """The earliest time that the fact keeps now. None if it keeps all."""
    if fact.retention_days is None:
        return None
    zone = ZoneInfo(timezone)
    day = datetime.now(zone).date() - timedelta(days=fact.retention_days)
    return datetime.combine(day, time(), zone)


def is_before(fact: FactLayout, column: str, first: datetime) -> str:
    """The condition that a value of the fact's time is before a local midnight."""
    is_date = fact.columns[fact.time].kind == "date"
    return f"{column} < {literal(first.date() if is_date else first)}"


def is_kept(fact: FactLayout, column: str, timezone: str) -> str:
    """The condition for a time within the retention, whenever the statement runs."""
    if fact.retention_days is None:
        return "1"
    zone = literal(timezone)
    day = f"toDate32(now({zone})) - {fact.retention_days}"
    is_date = fact.columns[fact.time].kind == "date"
    return f"{column} >= {day if is_date else f'toDateTime64({day}, 6, {zone})'}"
