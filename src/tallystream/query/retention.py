"""Says where the data starts, for a read that reaches back beyond a fact's `retention`."""

from collections.abc import Iterable
from datetime import datetime

from tallystream.compiler.layout import FactLayout
from tallystream.compiler.retention import first_kept
from tallystream.query.model import Result
from tallystream.storage.database import Database


def data_start(db: Database, result: Result, facts: Iterable[FactLayout]) -> datetime | None:
    """Of several facts, the time from which all of them are complete."""
    first = max(filter(None, (first_kept(it, db.layout.timezone) for it in facts)), default=None)
    start = (result.previous or result).start
    return first if first and (start is None or start < first) else None
