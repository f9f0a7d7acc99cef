"""The one query model of the command line, the API, the pages and Python."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from typing import Any, Literal, Self, cast, get_args

import pyarrow as pa

from tallystream.errors import UsageError, suggest
from tallystream.query.filters import Filter as Filter
from tallystream.query.filters import parse_filter
from tallystream.rendering import plain

Grain = Literal["hour", "day", "week", "month", "quarter", "year"]
GRAINS: tuple[str, ...] = get_args(Grain)
Moment = str | date | datetime
"""ISO 8601, or `now`, `today`, `yesterday` or `tomorrow` with an optional shift: `today-6d`."""

MAX_BUCKETS = 200_000
MAX_GROUPS = 100_000
MAX_ROWS = 1_000_000
MAX_FILTERS = 1_000
MAX_MEASURES = 100


@dataclass(frozen=True)
class Scope:
    """Whose rows a read may see. Make one with `operator()` or `for_tenant(value)`."""

    is_operator: bool
    tenant: str | None

    def __post_init__(self) -> None:
        if self.is_operator != (self.tenant is None):
            raise ValueError("a scope is the operator's or one tenant's")

    @classmethod
    def operator(cls) -> Self:
        return cls(is_operator=True, tenant=None)

    @classmethod
    def for_tenant(cls, value: str) -> Self:
        return cls(is_operator=False, tenant=value)


class UnknownName(UsageError):
    """The caller may see no metric, funnel, cohort or fact of that name."""


@dataclass(frozen=True)
class Query:
    name: str | Sequence[str]
    """A metric, a funnel or a cohort. A list of metrics gives a column for each."""
    grain: Grain | None = None
    by: tuple[str, ...] = ()
    where: tuple[Filter, ...] = ()
    """Such as `("shop", "a")` or `("ms", ">=", "100")`. A row must pass every comparison, and hold
    one of the values that a column is given with `=`."""
    start: Moment | None = None
    end: Moment | None = None
    """Exclusive."""
    cumulative: bool = False
    top: int | None = None
    """Keeps the groups with the highest values over the whole range."""
    compare: bool = False
    """Also reads the period of the same length that ends at `start`."""
    share: bool = False
    """Adds each step's share of a funnel's first step, or each period's share of its cohort."""
    timing: bool = False
    """Adds the median seconds from the step before, to each step of a funnel."""
    separately: bool = False
    """Lets several metrics each see their own state of the store, unless one is a formula."""

    def __post_init__(self) -> None:
        if not self.names:
            raise UsageError("The query names no metric. Give one or more.")
        if self.grain is not None and self.grain not in GRAINS:
            raise UsageError(f"{self.grain!r} is not a grain. {suggest(self.grain, GRAINS)}")
        if self.cumulative and not self.grain:
            raise UsageError(f"`cumulative` needs a grain. Choose from: {', '.join(GRAINS)}.")
        if self.cumulative and self.timing:
            raise UsageError("A median is not a running total. Leave out `cumulative` or `timing`.")
        if self.top is not None and not self.by:
            raise UsageError("`top` ranks groups. Name a column to group by with `by`.")
        if self.top is not None and not 1 <= self.top <= MAX_GROUPS:
            raise UsageError(f"`top` is {self.top}. Give a number from 1 to {MAX_GROUPS:,}.")
        if len(self.where) > MAX_FILTERS:
            raise UsageError(f"There are {len(self.where):,} filters. Give up to {MAX_FILTERS:,}.")
        if self.compare and self.start is None:
            raise UsageError("`compare` needs a range. Give its start with `from`.")

    @property
    def names(self) -> list[str]:
        return [self.name] if isinstance(self.name, str) else list(dict.fromkeys(self.name))

    @classmethod
    def parse(
        cls,
        name: str | Sequence[str],
        *,
        grain: str | None = None,
        by: Iterable[str] = (),
        where: Iterable[str] = (),
        start: Moment | None = None,
        end: Moment | None = None,
        cumulative: bool = False,
        top: int | None = None,
        compare: bool = False,
        share: bool = False,
        timing: bool = False,
    ) -> Self:
        """A query from text as users type it. Names and dates are checked when it runs."""
        return cls(
            name,
            cast(Grain, grain.strip().lower()) if grain else None,
            tuple(dict.fromkeys(by)),
            tuple(map(parse_filter, where)),
            start or None,
            end or None,
            cumulative,
            top,
            compare,
            share,
            timing,
        )


@dataclass(frozen=True)
class Freshness:
    as_of: datetime
    """The result holds every event that was stored before this time."""
    last_batch_at: datetime | None
    """When a stream of these facts last wrote a batch. A tenant is not told."""


@dataclass(frozen=True)
class Result:
    query: Query
    rows: list[dict[str, Any]]
    """`bucket` with a grain, the `by` columns, `step` for a funnel, and `value`.

    A cohort's rows have `cohort`, the `by` columns, `period` and `value`.
    """
    schema: pa.Schema
    start: datetime | None
    """The range's start. None means that it is open, as for `end`."""
    end: datetime | None
    timezone: str
    freshness: Freshness
    previous: "Result | None" = None
    data_starts: datetime | None = field(default=None, kw_only=True)
    """Where a fact's `retention` begins, if the read reaches back beyond that."""
    incomplete: list[dict[str, Any]] | None = None
    """Only for a cohort: each `cohort` and `period` that the range cuts, or that has not ended."""
    partial: list[dict[str, Any]] | None = field(default=None, kw_only=True)
    """Only for a series: each `bucket` that covers only `from` to `to`, or is still `running`."""
    units: dict[str, str] = field(default_factory=dict)
    """The `unit` of each column of values that has one."""

    @property
    def columns(self) -> list[str]:
        return list(self.schema.names)

    def to_json(self) -> dict[str, Any]:
        reply = {
            "name": ",".join(self.query.names),
            "grain": self.query.grain,
            "timezone": self.timezone,
            "freshness": vars(self.freshness),
            **self._period(),
        }
        if self.data_starts:
            reply["data_starts"] = self.data_starts
        if self.previous:
            reply["previous"] = self.previous._period()
        return cast(dict[str, Any], plain(reply))

    def to_arrow(self) -> pa.Table:
        notes = {"data_starts": self.data_starts.isoformat()} if self.data_starts else None
        return pa.Table.from_pylist(self.rows, self.schema, notes)

    def flattened(self) -> "Result":
        """One table. Any previous period's rows follow the current ones, told apart by a column
        `period`. A cohort's rows get a column `incomplete`.
        """
        if self.incomplete is not None:
            marked = {(cell["cohort"], cell["period"]) for cell in self.incomplete}
            return replace(
                self,
                rows=[
                    {**row, "incomplete": (row["cohort"], row["period"]) in marked}
                    for row in self.rows
                ],
                schema=self.schema.append(pa.field("incomplete", pa.bool_())),
                previous=self.previous and self.previous.flattened(),
                incomplete=None,
            ).flattened()
        if not self.previous:
            return self
        column = "_period" if "period" in self.columns else "period"
        periods = {"current": self, "previous": self.previous}
        rows = [{column: name, **row} for name, period in periods.items() for row in period.rows]
        schemas = [pa.schema({column: pa.string()}), self.schema, self.previous.schema]
        schema = pa.unify_schemas(schemas, promote_options="permissive")
        return replace(self, rows=rows, schema=schema, previous=None)

    def _period(self) -> dict[str, Any]:
        kinds = {"incomplete": self.incomplete, "partial": self.partial}
        marks = {kind: found for kind, found in kinds.items() if found is not None}
        return {"range": {"from": self.start, "to": self.end}, "rows": self.rows, **marks}
