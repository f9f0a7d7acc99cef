"""Proposes the metrics and the cohort that a sample supports."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tallystream.authoring.columns import Column
from tallystream.formats.guess import is_money, words
from tallystream.project.types import NUMBERS

_PEOPLE = re.compile(
    "user|username|customer|visitor|client|account|member|student|player|author|buyer|anonymous|"
    "device"
)
_ACTORS = re.compile(f"{_PEOPLE.pattern}|session|visit|invoice|order")
_ORDERS = re.compile("(order|invoice|purchase|payment|checkout|transaction)s?")
_PAID = re.compile(
    f"(({_ORDERS.pattern}|grand) )?(total|revenue|amount|total amount|total price)( usd| eur| gbp)?"
)
_QUANTITIES = re.compile("quantity|qty|units")
_LEVELS = re.compile(
    "price|temp|temperature|duration|latency|score|rating|rate|ratio|percent|age|speed|elapsed|ms"
)
_DURATIONS = re.compile("duration|latency|elapsed|ms|millis|milliseconds|seconds|secs")
_NO_AMOUNT = re.compile(
    "year|month|day|hour|status|type|lat|lon|lng|latitude|longitude|port|offset"
)
_UNITS = {
    **dict.fromkeys(("ms", "millis", "milliseconds"), "ms"),
    **dict.fromkeys(("s", "sec", "secs", "seconds"), "s"),
    "bytes": "bytes",
    **{code: code.upper() for code in ("usd", "eur", "gbp")},
}
"""By the last word of a column's name."""
_SQL_WORDS = re.compile("null|true|false|not|case|select|interval|distinct|all|inf|nan|cast|with")


@dataclass(frozen=True)
class Starter:
    """A metric. It has a `measure` or a `ratio`."""

    name: str
    title: str
    measure: str | None = None
    unit: str | None = None
    window: str | None = None
    ratio: tuple[str, str] | None = None
    """The names of two other metrics."""


@dataclass(frozen=True)
class StarterCohort:
    name: str
    title: str
    actor: str


def in_sql(name: str) -> str:
    plain = re.fullmatch(r"[\w.]+", name, re.ASCII) and not _SQL_WORDS.fullmatch(name.lower())
    return name if plain else f"`{name}`"


def is_actor(column: Column) -> bool:
    named = column.words[:-1] if column.is_label or column.words[-1] == "name" else column.words
    is_id = column.kind in ("string", "uuid", "int", "uint")
    return bool(is_id and named and column.counts and _ACTORS.fullmatch(named[-1]))


def starters(
    stream: str, columns: Sequence[Column], *, timed: bool
) -> tuple[list[Starter], list[StarterCohort]]:
    """`timed` says whether the messages hold their own time, which activity over time needs."""
    actors = [column for column in columns if is_actor(column)]
    count = Starter(stream, _title(words(stream)), "count")
    metrics = [count, *(_unique(stream, column) for column in actors[:2])]
    metrics += _amounts(columns)
    if revenue := _revenue(metrics, columns):
        orders = [_unique(stream, it) for it in actors if _ORDERS.fullmatch(_actor_word(it))]
        orders += [count] * any(map(_ORDERS.fullmatch, words(stream)[-1:]))
        for each in orders[:1]:
            ratio = revenue.name, each.name
            metrics += [
                each,
                Starter("order_value", "Average order value", None, revenue.unit, ratio=ratio),
            ]
    cohorts = []
    people = [it for it in actors if _PEOPLE.fullmatch(_actor_word(it))]
    if timed and (person := next((it for it in people if max(it.counts.values()) > 1), None)):
        metrics += _activity(person)
        name = f"returning_{_plural(person)}"
        cohorts += [StarterCohort(name, _title(words(name)), person.name)] * (name != stream)
    by_name = {metric.name: metric for metric in metrics}
    # The stream's own name can be one of those above, which then replaces its count.
    return [it for it in by_name.values() if it.name not in (it.ratio or ())], cohorts


def _actor_word(column: Column) -> str:
    return next(word for word in reversed(column.words) if _ACTORS.fullmatch(word))


def _plural(column: Column) -> str:
    actor = _actor_word(column)
    return "visitors" if actor == "anonymous" else f"{actor.removesuffix('name')}s"


def _unique(stream: str, column: Column) -> Starter:
    plural = _plural(column)
    name = f"unique_{plural}" if plural == stream else plural
    return Starter(name, f"Unique {plural}", f"unique({in_sql(column.name)})")


def _activity(person: Column) -> Iterator[Starter]:
    plural, measure = _plural(person), f"unique({in_sql(person.name)})"
    daily, monthly = f"daily_{plural}", f"monthly_{plural}"
    yield Starter(daily, f"Daily active {plural}", measure, window="1d")
    yield Starter(monthly, f"Monthly active {plural}", measure, window="30d")
    yield Starter("stickiness", "Stickiness", unit="percent", ratio=(daily, monthly))


def _numbers(columns: Sequence[Column]) -> list[Column]:
    return [
        column
        for column in columns
        if column.kind in NUMBERS
        and not (column.is_label or is_actor(column) or _NO_AMOUNT.fullmatch(column.words[-1]))
    ]


def _amounts(columns: Sequence[Column]) -> Iterator[Starter]:
    numbers = _numbers(columns)
    prices = [column for column in numbers if column.words[-1] == "price"]
    units = [column for column in numbers if _QUANTITIES.fullmatch(column.words[-1])]
    if prices and units and "total" not in prices[0].words:
        product = f"{in_sql(units[0].name)} * {in_sql(prices[0].name)}"
        yield Starter("revenue", "Revenue", f"sum({product})", _unit(prices[0], columns))
    for column in sorted(numbers, key=lambda column: not is_money(column.name))[:4]:
        is_level = any(map(_LEVELS.fullmatch, column.words)) and "total" not in column.words
        said = ["average" if is_level else "total", *(w for w in column.words if w != "total")]
        measure = f"{'avg' if is_level else 'sum'}({in_sql(column.name)})"
        yield Starter(_name(said), _title(said), measure, _unit(column, columns))
    for column in [it for it in numbers if any(map(_DURATIONS.fullmatch, it.words))][:1]:
        said, measure = ["p95", *column.words], f"percentile({in_sql(column.name)}, 95)"
        yield Starter(_name(said), _title(said), measure, _unit(column, columns))


def _revenue(metrics: Sequence[Starter], columns: Sequence[Column]) -> Starter | None:
    """The metric that adds up what was paid, and not a part of it such as a tax or a discount."""
    found = [metric for metric in metrics if metric.name == "revenue" and metric.measure != "count"]
    for column in columns:
        if _PAID.fullmatch(" ".join(column.words)):
            found += [it for it in metrics if it.measure == f"sum({in_sql(column.name)})"]
    return next(iter(found), None)


def _unit(column: Column, columns: Sequence[Column]) -> str | None:
    if unit := _UNITS.get(column.words[-1]):
        return unit
    # A whole number of money may be cents.
    if is_money(column.name) and column.kind in ("decimal", "float"):
        codes = {str(v).upper() for it in columns if "currency" in it.words for v in it.counts}
        if len(codes) == 1 and re.fullmatch("[A-Z]{3}", code := codes.pop()):
            return code
    return None


def _name(parts: Sequence[str]) -> str:
    return re.sub(r"\W", "", "_".join(parts), flags=re.ASCII)[:60].rstrip("_")


def _title(parts: Sequence[str]) -> str:
    return " ".join(parts).capitalize()
