"""Numbers and dates as spreadsheets write them, converted to the forms that a contract takes.

A text has one reading for each convention under which it is valid. Two readings that differ
make it ambiguous.
"""

import re
from collections.abc import Collection
from datetime import date
from decimal import Decimal

from tallystream.project.model import Field
from tallystream.project.types import NUMBERS

Readings = dict[str, str]

NULLS = frozenset(["", "null", "\\n", "na", "n/a", "#n/a", "nan", "none"])
"""What stands for no value in a column that is not text, in lower case."""
BOOLS = {"yes": "true", "y": "true", "t": "true", "no": "false", "n": "false", "f": "false"}

_CURRENCY = re.compile(r"^([+-]?)[$€£¥₹]\s?|\s?[$€£¥₹]$")
_GROUP_MARKS = " '\u2019\u00a0\u202f"
_NUMBERS = {
    point: re.compile(
        rf"([+-]?)(\d*|[1-9]\d{{0,2}}([{other}{_GROUP_MARKS}])(?:\d{{2,3}}\3)*\d{{3}})"
        rf"(?:[{point}](\d+))?([eE][+-]?\d+)?",
        re.ASCII,
    )
    for point, other in (".,", ",.")
}
_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {
    name[:length]: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for length in (3, 4, None)
}
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_CLOCK = (
    r"(?:(?:,? +|t| at )(?P<hour>\d\d?):(?P<minute>\d\d)(?P<second>:\d\d(?:[.,]\d+)?)?"
    r" ?(?P<half>[ap]\.?m\.?)? ?(?P<zone>z|utc|gmt|[+-]\d\d(?::?\d\d)?)?)?"
)
_YEAR = r"(?P<year>\d{4}|\d\d)"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_DATES = [
    re.compile(_WEEKDAY + day + _CLOCK, re.ASCII)
    for day in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)",
        rf"(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?{_YEAR}",
        rf"(?P<one>\d\d?)/(?P<two>\d\d?)/{_YEAR}",
        r"(?P<one>\d\d?)-(?P<two>\d\d?)-(?P<year>\d{4})",
        rf"{_DAY}\.?[- /](?P<month>[a-z]+)[.,]?[- /]{_YEAR}",
        rf"(?P<month>[a-z]+)\.? {_DAY},? (?P<year>\d{{4}})",
    )
]
_PLAIN_NUMBER = re.compile(r"-?\d+", re.ASCII)
_ROUNDED = re.compile(r"\d[.,]\d{1,5}E\+\d\d")
"""A long number of which a spreadsheet has saved only six digits."""
_CODE = re.compile(r"0\d|\+\d{7}|\d+[eE]\d+$")
"""Digits that are no quantity: a postcode, a phone number, a hexadecimal id."""
_PLAIN_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)?")


def typed_cell(cell: object, decimal: str = ".") -> object:
    """A CSV cell as the JSON value that it most likely stands for."""
    if not isinstance(cell, str):
        return cell
    text = cell.strip()
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    numbers = {} if _CODE.match(text) or len(text) > 40 else number_readings(text)
    if number := numbers.get(decimal):
        return int(number) if _PLAIN_NUMBER.fullmatch(number) else Decimal(number)
    dates = {} if _PLAIN_TIME.fullmatch(text) else date_readings(text)
    return next(iter(dates.values()), cell)


def option_for(field: Field) -> str | None:
    """The key under `csv` that settles an ambiguous value of this field."""
    if field.type.kind in NUMBERS:
        return "decimal"
    return "date_order" if field.type.kind in ("date", "timestamp") else None


def are_digits(cells: Collection[str], field: Field | None) -> bool:
    """Whether a number's cells are all unsigned integers, which need no look one by one."""
    if not (field and field.type.kind in NUMBERS):
        return False
    joined = "".join(cells)
    return joined.isascii() and joined.isdigit() and all(cells)


def readings(text: str, field: Field) -> Readings:
    """Empty for a text that is plain already, or that no convention can read."""
    kind = field.type.kind
    if kind in NUMBERS:
        return {} if _PLAIN_NUMBER.fullmatch(text) else number_readings(text)
    if kind == "timestamp" and (_PLAIN_TIME.fullmatch(text) or _PLAIN_NUMBER.fullmatch(text)):
        return {}
    if field.unit and _ROUNDED.fullmatch(text):
        return dict.fromkeys(("dmy", "mdy"), f"{text} (rounded by a spreadsheet)")
    if field.unit and len(epochs := set(number_readings(text).values())) == 1:
        return dict.fromkeys(("dmy", "mdy"), epochs.pop())
    found = date_readings(text)
    if kind == "date":
        return {order: day.removesuffix("T00:00:00") for order, day in found.items()}
    return found


def number_readings(text: str) -> Readings:
    text = text.replace("\u2212", "-")
    if text.startswith("(") and text.endswith(")"):
        text = f"-{text[1:-1]}"
    elif text.endswith("-"):
        text = f"-{text[:-1]}"
    text = _CURRENCY.sub(r"\1", text, count=1)
    found = {}
    for point, pattern in _NUMBERS.items():
        if (match := pattern.fullmatch(text)) and (match[2] or match[4]):
            sign, whole, mark, fraction, exponent = match.groups("")
            digits = whole.replace(mark, "") or "0"
            found[point] = f"{sign.strip('+')}{digits}{'.' * bool(fraction)}{fraction}{exponent}"
    return found


def date_readings(text: str) -> Readings:
    text = " ".join(text.lower().split())
    match = next(filter(None, (pattern.fullmatch(text) for pattern in _DATES)), None)
    if not match:
        return {}
    parts = match.groupdict("")
    one, two = parts.get("one"), parts.get("two")
    found = {}
    for order, day, month in (("dmy", one, two), ("mdy", two, one)):
        try:
            found[order] = _day(parts["year"], month or parts["month"], day or parts["day"])
            found[order] += _clock(parts)
        except ValueError:
            found.pop(order, None)
    return found


def _day(year: str, month: str, day: str) -> str:
    # POSIX's rule for two digits: 69 to 99 are in the 1900s.
    century = 0 if len(year) == 4 else 1900 if int(year) >= 69 else 2000
    return date(century + int(year), _MONTHS.get(month) or int(month), int(day)).isoformat()


def _clock(parts: dict[str, str]) -> str:
    if not parts["hour"]:
        return ""
    hour = int(parts["hour"])
    if parts["half"]:
        if not 1 <= hour <= 12:
            raise ValueError("not an hour of the 12-hour clock")
        hour = hour % 12 + 12 * parts["half"].startswith("p")
    second = parts["second"].replace(",", ".") or ":00"
    zone = "Z" if parts["zone"].isalpha() else parts["zone"]
    return f"T{hour:02}:{parts['minute']}{second}{zone}"
