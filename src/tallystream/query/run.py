"""Answers a query."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, cast

from tallystream.errors import UsageError, suggest
from tallystream.query.access import Access
from tallystream.query.analyses import visible_analyses
from tallystream.query.analyses.analysis import Analysis, Measured
from tallystream.query.analyses.cohort import Cohorts, CohortTable
from tallystream.query.analyses.funnel import Funnel
from tallystream.query.analyses.series import Series
from tallystream.query.calendar import Calendar
from tallystream.query.combined import CombinedReader
from tallystream.query.coverage import with_partial_buckets
from tallystream.query.groups import GroupReader
from tallystream.query.mistyped import refuse_mistyped
from tallystream.query.model import Freshness, Query, Result, Scope, UnknownName
from tallystream.query.reader import Reader, with_reader
from tallystream.query.results import ResultBuilder
from tallystream.query.retention import data_start
from tallystream.query.shares import with_shares
from tallystream.storage.database import Database
from tallystream.storage.selection import TimeRange


def run_query(db: Database, query: Query, scope: Scope) -> Result:
    """The rows of a metric, funnel or cohort, as far as the scope may see them."""
    return with_reader(db, lambda reader: _answer(db, query, scope, reader))


def _answer(db: Database, query: Query, scope: Scope, reader: Reader) -> Result:
    access, calendar = Access(db.layout, scope), Calendar(db.layout.timezone)
    analyses = visible_analyses(db, access)
    for name in query.names:
        if name not in analyses:
            choices = suggest(name, analyses)
            raise UnknownName(f"There is no metric, funnel or cohort {name!r}. {choices}")
    metrics = _metric_columns(query, analyses)
    analysis = _as_asked(analyses[query.names[0]], query)
    selections = access.select(analysis.column_facts, query.by, query.where)
    refuse_mistyped(reader, access, analysis.column_facts, query.where)
    now = calendar.local(datetime.now(UTC))
    start, end = _range(query, calendar, now)
    facts = {fact.name: fact for name in query.names for fact in analyses[name].facts}
    last = reader.last_batch(facts) if scope.is_operator else None
    freshness = Freshness(now, last and calendar.local(last))
    builder: CohortTable | ResultBuilder
    if isinstance(analysis, Cohorts):
        builder = CohortTable(db, analysis, query, access, reader, freshness)
    elif not isinstance(query.name, str) or not all(it.is_plain for it in metrics.values()):
        combined = CombinedReader(db, reader, access, query, metrics)
        builder = ResultBuilder(combined, calendar, freshness)
    else:
        source = GroupReader(reader, query, cast(Measured, analysis), selections)
        builder = ResultBuilder(source, calendar, freshness)
    span = TimeRange(db.layout.timezone, query.grain, start, end)
    period: tuple[Result, Any] = builder.period(span)
    result, groups = period
    result = replace(result, units={column: it.unit for column, it in metrics.items() if it.unit})
    if query.compare and start and end:
        earlier = replace(span, start=calendar.before(start, end), end=start)
        result = replace(result, previous=builder.period(earlier, groups if query.top else None)[0])
    windows = [window for metric in metrics.values() for window in metric.windows]
    result = replace(result, data_starts=data_start(result, facts.values(), windows))
    result = with_partial_buckets(result, result.data_starts)
    return with_shares(result) if query.share else result


def _as_asked(analysis: Analysis, query: Query) -> Analysis:
    """Checks the options that only some analyses take."""
    if query.share and not isinstance(analysis, Funnel | Cohorts):
        raise UsageError(f"`share` is for a funnel or a cohort, and {query.name!r} is neither.")
    if not query.timing:
        return analysis
    if not isinstance(analysis, Funnel):
        raise UsageError(f"`timing` is for a funnel, and {query.name!r} is not one.")
    return analysis.timed()


def _metric_columns(query: Query, analyses: Mapping[str, object]) -> dict[str, Series]:
    """The metric of each column of values. Empty if the query names something else."""
    columns = {}
    for name in query.names:
        metric, alone = analyses[name], isinstance(query.name, str)
        if not alone and (not isinstance(metric, Series) or (name == "bucket" and query.grain)):
            raise UsageError(f"{name!r} cannot be a column beside metrics. Ask for it alone.")
        if isinstance(metric, Series):
            columns["value" if alone else name] = metric
            if query.cumulative and not metric.has_running_total:
                raise UsageError(
                    f"{name!r} has no running total, since it uses a percentile or a window. "
                    "Leave out `cumulative`."
                )
    return columns


def _range(
    query: Query, calendar: Calendar, now: datetime
) -> tuple[datetime | None, datetime | None]:
    start = None if query.start is None else calendar.resolve(query.start, now)
    end = None if query.end is None else calendar.resolve(query.end, now)
    end = end or (now if query.compare else None)
    if start and end and start >= end:
        raise UsageError(
            f"The range from {start.isoformat()} to {end.isoformat()} is empty. `to` is "
            "exclusive, so give one that is later than `from`."
        )
    return start, end
