"""Finds the numbers of a sample that are worth adding up, and the money that was paid."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

from tallystream.authoring.column import Column, is_in_cents, names
from tallystream.authoring.people import PEOPLE, identifies_person
from tallystream.clickhouse.quoting import literal
from tallystream.formats.field_names import CURRENCIES, MINOR_UNITS, is_money
from tallystream.formats.guess import epoch_unit
from tallystream.project.types import NUMBERS

ORDERS = re.compile("(order|invoice|purchase|payment|checkout|transaction|charge|sale|booking)s?")
QUANTITIES = re.compile("quantity|qty|units")
DURATIONS = re.compile("duration|latency|elapsed|ms|millis|milliseconds|seconds|secs")

_QUALIFIERS = {*CURRENCIES, *MINOR_UNITS, "in", "to", "value"}
_WHOLE = f"({ORDERS.pattern}|grand|line|item|net|gross|ecommerce|trip|cart|purchase)"
_PAID = [
    re.compile(pattern)
    for pattern in (
        f"({_WHOLE} )*(total )?revenue",
        f"({_WHOLE} )*(total( (amount|amt|price|pay|paid|sales?|due))?|(amount|price) total)",
        f"({_WHOLE} )*(sales|amount|amt|amount paid|paid amount|sales amount)|{ORDERS.pattern}",
        "total (cost|fare|charges?|spent|spend)|fare( amount)?|subtotal|spend|spent|money",
    )
]
"""The names of the whole that was paid, and not of a part such as a tax. The surest come first."""
_PARTS = 3
"""The names from this index of _PAID on mean only a part, if the sample has an earlier one too."""
_LEVELS = re.compile(
    "price|temp|temperature|duration|latency|score|rating|rate|ratio|percent|pct|age|speed|"
    "elapsed|ms|humidity|pressure|delay|balance|salary|avg|average|mean|stars|msrp"
)
_QUANTITY = re.compile(
    f"{QUANTITIES.pattern}|{DURATIONS.pattern}|count|bytes|distance|miles|km|minutes|points|"
    "passengers|guests|clicks|views|impressions|weight|volume|kwh|nights|tokens"
)
_NO_AMOUNT = re.compile(
    "lat|lon|lng|long|latitude|longitude|coordinates?|port|[xy]?offset|"
    "screen|viewport|window|resolution|width|height|dpi|density|colou?rdepth|pixels?|px|"
    "version|build|release|revision|rev|sdk|schema|.*idx|index|seq|sequence|position|rank|"
    "zip|postal|fips|unnamed|sample|timezone|tz|epoch|timestamp|fivetran|processing"
)
_NO_AMOUNT_LAST = re.compile(
    "year|yr|quarter|month|week|weekday|day|hour|minute|date|status|type|line|row|level|priority|"
    "v|os|app|pid|partition|flag|class|category|group|gender|sex|zone|area|tract|mode"
)
_PURCHASE = re.compile(
    "(order|checkout|purchase|payment) (completed?|placed|succeeded)|completed? (order|purchase)|"
    "placed order|purchased?"
)
_UNITS = {
    **dict.fromkeys(("ms", "millis", "milliseconds"), "ms"),
    **dict.fromkeys(("s", "sec", "secs", "seconds"), "s"),
    "bytes": "bytes",
    **{code: code.upper() for code in CURRENCIES},
}
"""By the last word of a column's name."""
_WIDE = 30
"""With more fields than this, a number of unknown meaning is usually a setting, not an amount."""


@dataclass(frozen=True)
class Money:
    columns: list[Column]
    """One that holds what was paid, or a quantity and a price."""
    where: str | None
    doubts: list[str]

    @property
    def sql(self) -> str:
        return " * ".join(map(amount_sql, self.columns))


def amount_sql(column: Column) -> str:
    if column.places is None:
        return column.sql
    return f"toDecimal128(round({column.sql}, {column.places}), {column.places})"


def measurable(columns: Sequence[Column]) -> list[Column]:
    """Money comes first, then other numbers whose names say that they are quantities."""
    numbers = [
        column
        for column in columns
        if column.kind in NUMBERS and not (column.is_label or identifies_person(column))
        if column.counts or not column.values
        if _is_money(column) or not _is_no_amount(column)
        if column.is_of_message or (column.filled >= 0.5 and not PEOPLE.fullmatch(column.terms[0]))
    ]
    if {"x", "y"} <= {column.terms[-1] for column in numbers}:
        numbers = [column for column in numbers if column.terms[-1] not in ("x", "y", "z")]
    known = [column for column in numbers if is_quantity(column)]
    unknown = [it for it in numbers if it not in known and not _is_id_or_time(it)]
    known.sort(key=lambda column: (not _is_money(column), not any(column.counts)))
    return known + unknown * (len(columns) <= _WIDE)


def is_quantity(column: Column) -> bool:
    """Whether its name says that it is money, an amount or a level."""
    return _is_money(column) or column.has(_QUANTITY) or column.has(_LEVELS)


def is_level(column: Column) -> bool:
    """Whether its average means something and its sum does not."""
    if "total" in column.terms:
        return False
    is_reading = column.kind == "float" and not is_quantity(column)
    could_be_rate = column.terms[-1] in ("discount", "tax", "vat")
    is_rate = (
        could_be_rate and any(column.counts) and all(0 <= Decimal(v) < 1 for v in column.counts)
    )
    return is_reading or is_rate or column.terms[-1] == "time" or column.has(_LEVELS)


def find_money(stream: str, columns: Sequence[Column], event: Column | None) -> Money | None:
    """`event` is the column that names the kind of event."""
    numbers = measurable(columns)
    totals = sorted((it for it in numbers if _paid_rank(it) < len(_PAID)), key=_paid_rank)
    prices = [it for it in numbers if "price" in it.terms and _is_money(it) and it not in totals]
    units = [it for it in numbers if it.has(QUANTITIES) and not _is_money(it)]
    is_sale = bool(ORDERS.search(stream.lower()) or _purchases(event))
    chosen = totals[:1] or ([units[0], prices[0]] if prices and units else prices[:1] * is_sale)
    if not chosen:
        return None
    doubts, paid, where = [], chosen[-1], None
    if others := [it for it in totals[1:] if _paid_rank(it) < max(_PARTS, _paid_rank(paid) + 1)]:
        doubts += [f"The money is {paid.name}. It could also be {names(others)}."]
    if len(chosen) == 2 and not {"unit", "each", "per"} & set(paid.terms):
        doubts += [f"{paid.name} is taken as the price of one unit, and not of the whole line."]
    if paid.counts and not is_in_cents(paid.name) and _are_whole(paid):
        doubts += [f"{paid.name} has only whole numbers. If they are cents, divide by 100."]
    if (currency := currency_of(columns)) and len(_codes(currency)) > 1:
        doubts += [f"{currency.name} varies, so read sums of money by {currency.name}."]
    if event:
        pairs = zip(event.values, paid.values, strict=True)
        paying = {name for name, amount in pairs if amount is not None}
        purchases = [name for name in _purchases(event) if name in paying]
        # With no sample, go by Segment's specification.
        if purchases := purchases if event.values else ["Order Completed"]:
            where = f"{event.sql} IN ({', '.join(map(literal, purchases))})"
            doubts += [f"Only the event {', '.join(purchases)} counts as money that was paid."]
        elif len(paying) > 1:
            doubts += [f"{paid.name} is added up over all values of {event.name}."]
    return Money(chosen, where, doubts)


def currency_of(columns: Sequence[Column]) -> Column | None:
    named = (it for it in columns if "currency" in it.terms and it.kind == "string")
    return next((column for column in named if column.counts), None)


def unit_of(column: Column, columns: Sequence[Column]) -> str | None:
    if is_in_cents(column.name):
        return None
    if unit := _UNITS.get(column.words[-1]):
        return unit
    currency = currency_of(columns)
    # A whole number of money may be cents.
    if currency and _is_money(column) and not _are_whole(column):
        codes = _codes(currency)
        if len(codes) == 1 and re.fullmatch("[A-Z]{3}", code := codes.pop()):
            return code
    return None


def _is_money(column: Column) -> bool:
    return is_money(column.name) or column.kind == "decimal"


def _is_no_amount(column: Column) -> bool:
    return column.has(_NO_AMOUNT) or bool(_NO_AMOUNT_LAST.fullmatch(column.terms[-1]))


def _is_id_or_time(column: Column) -> bool:
    is_constant = len(column.counts) == 1 < len(column.values)
    is_large = all(Decimal(value).copy_abs() >= 1000 for value in column.counts)
    return (is_constant and is_large) or bool(epoch_unit(column.counts, recent=True))


def _paid_rank(column: Column) -> int:
    phrase = " ".join(term for term in column.own_terms if term not in _QUALIFIERS)
    found = (rank for rank, pattern in enumerate(_PAID) if pattern.fullmatch(phrase))
    return next(found, len(_PAID)) if _is_money(column) else len(_PAID)


def _purchases(event: Column | None) -> list[str]:
    kinds = sorted(map(str, event.counts)) if event else []
    return [kind for kind in kinds if _PURCHASE.fullmatch(kind.lower().replace("_", " "))]


def _codes(currency: Column) -> set[str]:
    return {str(value).upper() for value in currency.counts}


def _are_whole(column: Column) -> bool:
    """Whether no amount is written with a fraction, not even one of zeros."""
    return all("." not in str(value) for value in column.counts)
