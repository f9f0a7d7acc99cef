"""The keys of dimensions, facts and metrics. The docstrings are the text of the reference page."""

# pydantic copies each default.
# ruff: noqa: RUF012

import re
from datetime import timedelta
from typing import Annotated, Literal, Self

import pydantic
from pydantic import AfterValidator, BeforeValidator

from tallystream.project.sections import (
    Column,
    Duration,
    Expression,
    Expressions,
    Name,
    Names,
    Section,
    TypeName,
)
from tallystream.project.streams import Check, Csv, Field
from tallystream.project.types import parse_duration


def _split_measure(text: str) -> tuple[str, str]:
    """The function and its argument. The compiler checks both."""
    match = re.fullmatch(r"(\w+)\s*(?:\((.*)\))?", text.strip(), re.DOTALL)
    return (match[1].lower(), (match[2] or "").strip()) if match else (text, "")


def _measure(text: str) -> str:
    """One spelling of each measure, so that another spelling is no change to the project."""
    function, argument = _split_measure(text)
    call = f"{function}({argument})" if argument else function
    return "count" if call == "count(*)" else call


def _whole_days(duration: timedelta) -> timedelta:
    if not duration or duration != timedelta(days=duration.days):
        raise ValueError("a fact keeps whole days. Write 1d or more, such as 400d.")
    return duration


class Postgres(Section):
    """A dimension's rows, fetched by batches of keys."""

    url: str = pydantic.Field(repr=False)
    """A libpq connection string."""
    query: str
    """A SELECT of the dimension's fields. `$1` is the array of keys: `WHERE id = ANY($1)`."""


class Parking(Section):
    """How long an event waits for a missing row. The wait doubles after each attempt."""

    attempts: int = pydantic.Field(20, ge=1, le=1_000_000)
    """Retries before the message is rejected as `dimension_gap`."""
    wait: Duration = timedelta(seconds=10)
    """The wait before the first retry."""
    longest_wait: Duration = timedelta(hours=1)
    """The longest wait between two retries."""


class Dimension(Section):
    """Rows that routes look up by key. It has one source: `file`, `stream` or `postgres`."""

    key: str
    """The field that identifies a row."""
    fields: dict[Column, Field] = {}
    """The columns. Leave them out for a stream, whose fields are the columns."""
    file: str | None = None
    """A file that `load` could read, relative to the project file. Read again when it changes."""
    csv: Csv = Csv()
    """Options for a CSV file."""
    stream: str | None = None
    """A stream of rows. A tombstone deletes the row that its Kafka key names."""
    version: Names = []
    """For a stream, the fields whose highest value wins. A topic beats a file on a tie."""
    postgres: Postgres | None = None
    """A Postgres query."""
    refresh: Duration = timedelta(minutes=5)
    """For Postgres, the greatest age of a cached row."""
    parking: Parking = Parking()
    """How long an event waits for a row of this dimension."""
    person: str | None = None
    """The field that `erase` matches."""
    where: Expression | None = None
    """For a stream, the messages that give a row."""

    @pydantic.model_validator(mode="after")
    def _one_source(self) -> Self:
        if bool(self.file) + bool(self.stream) + bool(self.postgres) != 1:
            raise ValueError(
                "a dimension has one source. Give one of `file`, `stream`, `postgres`."
            )
        if bool(self.fields) == bool(self.stream):
            raise ValueError("give `fields` for a file or Postgres, and none for a stream.")
        for key in ("version", "where"):
            if getattr(self, key) and not self.stream:
                raise ValueError(f"`{key}` is for a dimension fed by a stream. Remove it.")
        return self


class Lookup(Section):
    """Joins one dimension row to a message. A bare expression is short for `key`."""

    short_for = "key"
    key: Expression
    """The key to look up. NULL looks up nothing, and gives NULL columns."""
    dimension: str | None = None
    """Default: the lookup's name."""
    missing: Literal["park", "keep"] = "park"
    """Without a row, the message waits for it, or goes on with NULL columns."""


class Route(Section):
    """One way from a stream into a fact."""

    stream: str | None = None
    """Default: the route's name."""
    enabled: bool = True
    """A route that is off takes no message."""
    each: str | None = pydantic.Field(None, min_length=1)
    """A list in the message, or `$` for a message that is an array. Each element gives a row. Its
    fields are under `item`, and `_index` is its place, from 0."""
    where: Expression | None = None
    """The messages that the route takes."""
    delete: Expression | None = None
    """The messages that delete their key's row. They need only the key and the version."""
    fields: dict[Column, Field] = {}
    """Fields that are checked only in the messages that this route takes."""
    checks: dict[Name, Check] = {}
    """Rules that are checked only in the messages that this route takes."""
    lookups: dict[Name, Lookup] = {}
    """Dimension rows, which expressions read as `LOOKUP.COLUMN`."""
    columns: dict[Column, Expression] = {}
    """The fact's columns. Default: all public fields and looked-up columns, by their names."""
    key: Expressions = []
    """A key over the stream's fields that is compared within this route only."""


def _routes(value: object) -> object:
    if isinstance(value, str | list) and all(isinstance(name, str) for name in value):
        return {name: {} for name in ([value] if isinstance(value, str) else value)}
    return value


class Fact(Section):
    """A table of events, each counted once."""

    time: str
    """The timestamp or date column that says when the event happened."""
    routes: Annotated[
        dict[Name, Route],
        BeforeValidator(_routes, json_schema_input_type=str | list[str] | dict[str, Route | None]),
    ] = pydantic.Field(alias="from", min_length=1)
    """The routes. A stream's name is short for one route with the defaults."""
    key: Names = []
    """The columns that identify a row. Default: the message's position."""
    version: Names = []
    """The columns whose highest value wins, left to right. NULL is lowest."""
    fixed_time: bool = False
    """Promises that a key's time never changes. Unless it has deletes, the fact then needs no key
    index, and ingestion is faster."""
    types: dict[str, TypeName] = {}
    """Lossless conversions of columns. A value that would change is `field_invalid`."""
    lookups: dict[Name, Lookup] = {}
    """Lookups for every route."""
    by: Names = []
    """The columns that rollups are kept by, and that the dashboard breaks down by."""
    tenant: str | None = None
    """The column that says whose row it is."""
    expose: Names | None = None
    """What a tenant may group, filter or list by. Default: `by`."""
    person: str | None = None
    """The column that `erase` matches."""
    retention: Annotated[Duration, AfterValidator(_whole_days)] | None = None
    """How many whole days before today rows are kept, by their time. Default: for ever."""


def _window(value: object) -> str:
    """Days stay days, since the calendar's are not always 24 hours long."""
    match = re.fullmatch(r"([1-9]\d*)\s*([hdw])", str(value).strip().lower(), re.ASCII)
    if not match:
        raise ValueError(
            f"{value!r} is not a window. Write whole hours, days or weeks, such as 24h, 30d or 4w."
        )
    parse_duration(value)
    return f"{int(match[1]) * 7}d" if match[2] == "w" else match[1] + match[2]


class Metric(Section):
    """A number: a measure of a fact, or a formula over other metrics."""

    fact: str | None = None
    """The fact that is measured."""
    measure: Annotated[str, AfterValidator(_measure)] = "count"
    """`count`, or `sum`, `unique`, `avg`, `min`, `max` or `median` of an expression, or
    `percentile(ms, 95)`. NULL is left out."""
    where: Expression | None = None
    """The rows that count."""
    title: str | None = None
    """The name on the dashboard."""
    window: Annotated[str, BeforeValidator(_window)] | None = None
    """Each bucket covers this span up to its end: hours (`24h`), or calendar days (`30d`, `4w`)."""
    formula: Expression | None = None
    """In place of `fact`: other metrics and numbers, with `+ - * /` and brackets."""
    unit: str | None = pydantic.Field(None, min_length=1, max_length=32)
    """How figures are shown: a currency such as `EUR`, `percent` (0.25 is 25%), `ms`, `s`, `bytes`
    or any word."""

    @pydantic.model_validator(mode="after")
    def _fact_or_formula(self) -> Self:
        if not (self.fact or self.formula):
            raise ValueError("a metric needs `fact`, or a `formula` over other metrics. Add one.")
        measured = (self.fact, self.measure, self.where, self.window) != (None, "count", None, None)
        if self.formula is not None and measured:
            raise ValueError(
                "a formula takes no `fact`, `measure`, `where` or `window`. Put them on the "
                "metrics that it names."
            )
        return self

    @property
    def function(self) -> str:
        return _split_measure(self.measure)[0]

    @property
    def argument(self) -> str:
        return _split_measure(self.measure)[1]


class Step(Section):
    """One stage of a funnel."""

    name: str
    """The stage's name."""
    fact: str
    """The fact whose rows fill it."""
    where: Expression | None = None
    """The rows that count."""


class Funnel(Section):
    """Stages side by side or, with an actor, in order."""

    steps: list[Step] = pydantic.Field(min_length=1, max_length=16)
    """The stages."""
    actor: str | None = None
    """The column whose values go through the steps in order."""
    within: Duration | None = None
    """The longest time from an actor's first step to the last. Default: no limit."""
    title: str | None = None
    """The name on the dashboard."""


class CohortEvent(Section):
    """The events that start a cohort, or that count as a return. A name is short for `fact`."""

    short_for = "fact"
    fact: str
    """The fact that holds them."""
    where: Expression | None = None
    """The rows that count."""


class Cohort(Section):
    """A retention table: actors by the bucket of their first event, and how many come back."""

    actor: str
    """The column that says who did it. NULL is nobody."""
    start: CohortEvent
    """An actor belongs to the bucket of its first such event ever."""
    back: CohortEvent | None = pydantic.Field(None, alias="return")
    """What counts as coming back. Default: as `start`."""
    title: str | None = None
    """The name on the dashboard."""
