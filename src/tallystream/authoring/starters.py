"""Proposes the metrics and the cohort that a sample supports."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tallystream.authoring.amounts import (
    DURATIONS,
    ORDERS,
    Money,
    amount_sql,
    is_level,
    measurable,
    unit_of,
)
from tallystream.authoring.column import Column
from tallystream.authoring.keys import subject_of
from tallystream.authoring.people import Person
from tallystream.formats.field_names import words
from tallystream.project.elements import ITEM

_GROUPS = re.compile("session|visit|invoice|order|transaction")
"""What several events can belong to."""
_MAX_AMOUNTS = 4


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
    where: str | None = None


@dataclass(frozen=True)
class StarterCohort:
    name: str
    title: str
    actor: str


def group_of(column: Column) -> str | None:
    """`session` for the id of a session."""
    named = column.terms[:-1] if column.is_label else column.terms
    is_id = column.kind in ("string", "uuid", "int", "uint") and (
        column.counts or not column.values
    )
    return named[-1] if is_id and named and _GROUPS.fullmatch(named[-1]) else None


def starters(
    fact: str, columns: Sequence[Column], people: Sequence[Person], money: Money | None
) -> list[Starter]:
    count = Starter(fact, _title(words(fact)), "count")
    counted: dict[str, Column] = {}
    for person in people:
        if not counted or person.column.is_of_message or person.column.filled >= 0.5:
            counted.setdefault(person.plural, person.column)
    groups = {f"{group}s": it for it in reversed(columns) if (group := group_of(it))}
    # A `balance_transaction_id` or an `original_order_id` is not the event's own.
    groups = {
        name: it for name, it in groups.items() if name == "sessions" or len(it.own_terms) < 3
    }
    counted = dict([*counted.items()][: 3 if "people" in counted else 2])
    counted |= {name: it for name, it in groups.items() if it.filled >= 0.5}
    metrics = [count, *(_unique(fact, plural, it) for plural, it in counted.items())]
    metrics += _amounts(columns, money)
    if money:
        revenue = _revenue(money, columns)
        orders = [
            _unique(fact, plural, column, money.where)
            for plural, column in groups.items()
            if ORDERS.fullmatch(plural)
        ]
        orders += [count] * bool(ORDERS.fullmatch(subject_of(fact)) and not money.where)
        for each in orders[:1]:
            ratio = revenue.name, each.name
            metrics += [
                each,
                Starter("order_value", "Average order value", None, revenue.unit, ratio=ratio),
            ]
    by_name = {metric.name: metric for metric in metrics}
    # The fact's own name can be one of those above, which then replaces its count.
    return [it for it in by_name.values() if it.name not in (it.ratio or ())]


def activity(fact: str, person: Person) -> tuple[list[Starter], list[StarterCohort]]:
    """Active people and their retention."""
    plural, measure = person.plural, _count_of(person.column)
    daily, monthly, name = f"daily_{plural}", f"monthly_{plural}", f"returning_{plural}"
    metrics = [
        Starter(daily, f"Daily active {plural}", measure, window="1d"),
        Starter(monthly, f"Monthly active {plural}", measure, window="30d"),
        Starter("stickiness", "Stickiness", unit="percent", ratio=(daily, monthly)),
    ]
    if fact in (name, *(metric.name for metric in metrics)):
        return [], []
    return metrics, [StarterCohort(name, _title(words(name)), person.column.name)]


def item_starters(fact: str, columns: Sequence[Column], money: Money | None) -> list[Starter]:
    """For the elements of a list. The names begin with the fact's, beside the message's own."""
    named = [
        Starter(_name([fact, it.name]), f"{it.title} of items", it.measure, it.unit, where=it.where)
        for it in _amounts(columns, money)
    ]
    return [Starter(fact, _title(words(fact)), "count"), *named]


def _count_of(column: Column) -> str:
    is_blank = "" in column.counts and not column.expression
    return f"unique(nullIf({column.sql}, ''))" if is_blank else f"unique({column.sql})"


def _unique(fact: str, plural: str, column: Column, where: str | None = None) -> Starter:
    name = f"unique_{plural}" if plural == fact else plural
    return Starter(name, f"Unique {plural}", _count_of(column), where=where)


def _revenue(money: Money, columns: Sequence[Column]) -> Starter:
    paid = money.columns[-1]
    is_named = len(money.columns) == 1 and not is_level(paid) and "revenue" not in paid.terms
    parts = _metric_words("total", paid) if is_named and not money.where else ["revenue"]
    unit = unit_of(paid, columns)
    return Starter(_name(parts), _title(parts), f"sum({money.sql})", unit, where=money.where)


def _amounts(columns: Sequence[Column], money: Money | None) -> Iterator[Starter]:
    numbers = measurable(columns)
    revenue = [_revenue(money, columns)] if money else []
    yield from revenue
    summed = money.columns if money and len(money.columns) == 1 else []
    for column in [it for it in numbers if it not in summed or is_level(it)][:_MAX_AMOUNTS]:
        function, word = ("avg", "average") if is_level(column) else ("sum", "total")
        parts, measure = _metric_words(word, column), f"{function}({amount_sql(column)})"
        if all(_name(parts) != it.name for it in revenue):
            where = money.where if money and column.kind == "decimal" else None
            yield Starter(
                _name(parts), _title(parts), measure, unit_of(column, columns), where=where
            )
    for column in [it for it in numbers if it.has(DURATIONS)][:1]:
        parts, measure = _metric_words("p95", column), f"percentile({column.sql}, 95)"
        yield Starter(_name(parts), _title(parts), measure, unit_of(column, columns))


def _metric_words(first: str, column: Column) -> list[str]:
    name = column.name.removeprefix(f"{ITEM}.").removeprefix("properties.")
    return [first, *(word for word in words(name) or [name] if word != "total")]


def _name(parts: Sequence[str]) -> str:
    return re.sub(r"\W", "", "_".join(parts), flags=re.ASCII)[:60].rstrip("_")


def _title(parts: Sequence[str]) -> str:
    return " ".join(parts).capitalize()
