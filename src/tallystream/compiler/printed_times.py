"""Times as programming languages print them, rewritten in SQL as ISO 8601.

This only moves the parts of a text. Whether they make a time is checked afterwards.
"""

import re
from datetime import datetime
from zoneinfo import ZoneInfo

from tallystream.clickhouse.quoting import literal

DOTNET_TIME = r"/Date\((-?\d{1,15})(?:[+-]\d{4})?\)/"
"""Epoch milliseconds. The offset only says where the writer was."""
PLAIN_TIME = r'[^"\\:/\x00-\x1f]*|\d{4}-\d\d-\d\d[Tt ]\d\d:[\d:.]+(?:Z| UTC| ?[+-][\d:]+)?'
"""Texts that need no rewriting: ISO 8601, and those with no clock in them."""

_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_ZONES = {
    **dict.fromkeys(("Z", "UTC", "GMT", "WET"), "Z"),
    **{"WEST": "+01", "CET": "+01", "CEST": "+02", "EET": "+02", "EEST": "+03", "JST": "+09"},
    **{"EST": "-05", "EDT": "-04", "MST": "-07", "MDT": "-06", "PDT": "-07", "HST": "-10"},
    **{"AEST": "+10", "AEDT": "+11", "NZST": "+12", "NZDT": "+13"},
}
"""Abbreviations that have one meaning."""
_LOCAL_ZONES = ("AST", "ADT", "BST", "CST", "CDT", "IST", "IDT", "PST")
"""These are read only where the stream's own zone uses them. CST is also China's, PST Manila's."""

_OFFSET = r"[+-]\d\d(?::?\d\d)?"
_REMARK = (
    rf"(:\d\d(?:[.,]\d+)? ?(?:GMT|UTC)?(?:Z|{_OFFSET}))"
    r"(?: [A-Z]{3,5}| [+-]\d{2,4}| \([^()]*\)|(?:\[[^\[\]]*\])+)(?: M=[+-][\d.]+)?$"
)
"""After an offset: a zone's name from Go, JavaScript or Java, and Go's monotonic clock."""
_PATTERNS = {
    "year": r"(\d{4})",
    "month": r"(\d\d)",
    "name": rf"({'|'.join(_MONTHS)})[A-Z]{{0,6}}",
    "day": r"(\d\d?)",
    "hour": r"(\d\d?)",
    "rest": r"(:\d\d(?::\d\d(?:[.,]\d+)?)?)",
    "half": "(?:[ \u202f]([AP]M))?",
    "zone": rf"(?: ?(Z|[A-Z]{{3,5}}|(?:GMT|UTC|[A-Z]{{3,5}} )?{_OFFSET}))?",
    "weekday": r"(?:(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]{0,6},? )?",
}
_FORMS = (
    # 2026-03-01 13:30:00,123 CET
    "{year}[-/]{month}[-/]{day}[T ]{hour}{rest}{half}{zone}",
    # Sun, 01 Mar 2026 13:30:00 +0100
    "{weekday}{day}[ /-]{name}[ /-]{year}[ :]{hour}{rest}{half}{zone}",
    # Sun Mar 01 2026 13:30:00 GMT+0100, and Mar 1, 2026, 1:30:00 PM
    "{weekday}{name} {day},? {year}(?:,| AT)? {hour}{rest}{half}{zone}",
    # Sun Mar  1 13:30:00 CET 2026
    "{weekday}{name} +{day} {hour}{rest}{half}{zone} {year}",
    # Sun Mar 01 13:30:00 2026 CET
    "{weekday}{name} +{day} {hour}{rest}{half} {year}{zone}",
)
_ANY_FORM = re.compile("|".join(_FORMS).format_map(_PATTERNS), re.ASCII)
_PARTS = ("year", "month", "day", "hour", "rest", "half", "zone")
_BETWEEN = r"\xFF"
"""Stands between the parts. No UTF-8 text holds it."""


def is_printed_time(text: str) -> bool:
    """Whether a text has one of these forms. It may still name a day that does not exist."""
    if len(text) > 200:
        return False
    return bool(
        _ANY_FORM.fullmatch(re.sub(_REMARK, r"\1", text.upper())) or re.fullmatch(DOTNET_TIME, text)
    )


def as_iso(text: str, timezone: str) -> str:
    """For a text in no such form, or with an unknown zone, it gives a text that is no time."""
    marked = rf"replaceRegexpOne(upper(ifNull({text}, '')), {literal(_REMARK)}, '\\1')"
    for form in _FORMS:
        groups = re.findall(r"\{(?!weekday)(\w+)\}", form.replace("{name}", "{month}"))
        parts = _BETWEEN.join(rf"\\{groups.index(part) + 1}" for part in _PARTS)
        pattern = literal(f"^{form.format_map(_PATTERNS)}$")
        marked = f"replaceRegexpOne({marked}, {pattern}, '{parts}')"
    year, month, day, hour, rest, half, zone = (f"parts[{n + 1}]" for n in range(len(_PARTS)))
    months = {name: f"{number:02}" for number, name in enumerate(_MONTHS, 1)}
    hours = {f"{h}{m}M": f"{h % 12 + 12 * (m == 'P')}" for h in range(1, 13) for m in "AP"}
    # An unknown abbreviation, or an hour such as 13 PM, stays, and spoils the text.
    offset = rf"replaceRegexpOne({zone}, '^[A-Z ]+([+-])', '\\1')"
    hour = _translated(f"concat(toString(toUInt8OrZero({hour})), {half})", hours)
    iso = f"""concat({year}, '-', {_translated(month, months)}, '-', leftPad({day}, 2, '0'), 'T',
        right(concat('0', {hour}), 2),
        replaceOne({rest}, ',', '.'), {_translated(offset, _zones(timezone))})"""
    return f"arrayMap(parts -> {iso}, [splitByChar('{_BETWEEN}', {marked})])[1]"


def _translated(text: str, table: dict[str, str]) -> str:
    return f"transform({text}, {literal(list(table))}, {literal(list(table.values()))})"


def _zones(timezone: str) -> dict[str, str]:
    seasons = (datetime(2026, month, 1, tzinfo=ZoneInfo(timezone)) for month in (1, 7))
    local = {f"{moment:%Z}": f"{moment:%z}" for moment in seasons}
    return _ZONES | {name: local[name] for name in _LOCAL_ZONES if name in local}
