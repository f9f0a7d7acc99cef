"""Lossless conversions, as SQL that cannot throw and gives NULL for a value that would change.

The engine's own parsers round, wrap and guess, so a pattern admits each text before they see it.
"""

from tallystream.clickhouse.quoting import literal
from tallystream.clickhouse.types import TIME, sql_type
from tallystream.compiler.printed_times import DOTNET_TIME, as_iso
from tallystream.project.types import Type

FIRST_MICRO = -2_208_988_800 * 10**6
"""The start of 1900."""
END_MICRO = 10_413_792_000 * 10**6
"""The start of 2300."""
FIRST_DAY, LAST_DAY = -25567, 120529
"""The first day of 1900 and the last of 2299, counted from 1970."""
UNIT_PLACES = {"s": 6, "ms": 3, "us": 0}

_LEAP_YEAR = r"(?:(?:19|2[0-2])(?:0[48]|[2468][048]|[13579][26])|2000)"
_MONTH_DAY = (
    r"(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31"
)
_DATE = rf"(?:(?:19|2[0-2])\d\d-(?:{_MONTH_DAY})|{_LEAP_YEAR}-02-29)"
_HOUR = r"(?:[01]\d|2[0-3])"
ZONED_TIME = rf"{_DATE}T{_HOUR}:[0-5]\d:[0-5]\d(?:\.\d+)?(?:Z|[+-]{_HOUR}:[0-5]\d)"
"""A valid time in ISO 8601 that states its offset."""
_STRICT_TIME = f"{ZONED_TIME}?"
"""The same, where the offset may be left out."""
_LOOSE_TIME = (
    rf"{_DATE}(?:[Tt ]{_HOUR}:[0-5]\d(?::[0-5]\d(?:\.\d+)?)?"
    rf"(?:[Zz]| UTC| ?[+-]{_HOUR}(?::?[0-5]\d)?)?)?"
)
UUID_TEXT = "-".join(f"[0-9a-fA-F]{{{digits}}}" for digits in (8, 4, 4, 4, 12))


def matches(text: str, pattern: str) -> str:
    return f"match({text}, {literal(f'^(?:{pattern})$' if '|' in pattern else f'^{pattern}$')})"


def when(condition: str, value: str) -> str:
    return f"if({condition}, {value}, NULL)"


def from_text(
    text: str,
    kind: Type,
    timezone: str,
    *,
    unit: str | None = None,
    coerce: bool = True,
    printed_times: bool = False,
) -> str:
    """Reads a String as a single value of a type.

    With `printed_times`, a timestamp need not be in ISO 8601. That SQL takes much longer to plan.
    """
    match kind.kind:
        case "int" | "uint":
            plain = matches(text, r"-?\d{1,20}")
            other = f"toString({_decimal(text, 0)})" if coerce else "NULL"
            return f"to{sql_type(kind.required)}OrNull(if({plain}, {text}, {other}))"
        case "decimal":
            return _decimal(text, kind.places)
        case "float":
            number = matches(text, r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?")
            value = f"toFloat64OrNull({text})"
            return when(f"{number} AND isFinite({value})", value)
        case "bool":
            word = f"lower({text})"
            return f"multiIf({word} IN ('true', '1'), true, {word} IN ('false', '0'), false, NULL)"
        case "uuid":
            form = rf"{UUID_TEXT}|[0-9a-fA-F]{{32}}" if coerce else UUID_TEXT
            return when(matches(text, form), f"toUUIDOrNull({text})")
        case "date":
            return when(matches(text, _DATE), f"toDate32OrNull({text})")
        case "timestamp" if unit:
            spelled = (
                from_text(text, kind, timezone, printed_times=printed_times) if coerce else "NULL"
            )
            forms = [r"-?\d{1,20}(?:\.\d+)?", *[r"\d\.\d{1,30}[eE]\+?[01]?\d"] * coerce]
            return f"if({matches(text, '|'.join(forms))}, {_epoch_text(text, unit)}, {spelled})"
        case "timestamp" if coerce and printed_times:
            return _any_timestamp(text, timezone)
        case "timestamp":
            return _timestamp(text, timezone, coerce)
    return text


def from_zoned_time(text: str) -> str:
    """Reads a text that is known to match ZONED_TIME, in a quarter of the time of `from_text`."""
    parsed = f"parseDateTime64BestEffortOrNull({text}, 6, 'UTC')"
    return _if_in_range(f"CAST({parsed}, {literal(f'Nullable({TIME})')})")


def convert(value: str, source: Type, kind: Type, timezone: str, *, unit: str | None = None) -> str:
    """Converts a single value of one type to another."""
    if source.kind == "int" and unit == "ns":
        micro = f"(intDiv({value}, 1000) - ({value} % 1000 < 0))"
        return convert(micro, source, kind, timezone, unit="us")
    if source.kind == "int" and unit:
        factor = 10 ** UNIT_PLACES[unit]
        in_range = f"{value} >= {FIRST_MICRO // factor} AND {value} < {END_MICRO // factor}"
        return when(in_range, f"fromUnixTimestamp64Micro({value} * {factor}, 'UTC')")
    if (source.kind, source.places) != (kind.kind, kind.places):
        return from_text(as_text(value, source), kind, timezone, unit=unit)
    match kind.kind:
        case "timestamp":
            return _if_in_range(value)
        case "date":
            return when(f"toInt32({value}) BETWEEN {FIRST_DAY} AND {LAST_DAY}", value)
        case "float":
            return when(f"isFinite({value})", value)
    return value


def as_text(value: str, kind: Type) -> str:
    """A spelling that `from_text` reads back to the same value."""
    if kind.kind == "timestamp":
        return f"concat(toString({value}, 'UTC'), 'Z')"
    return f"toString({value})"


def _decimal(text: str, places: int) -> str:
    plain = matches(text, rf"[+-]?\d{{1,{38 - places}}}(?:\.\d{{0,{places}}}0*)?")
    # 36 places hold any such mantissa and exponent, so the comparison sees every digit.
    scientific = matches(text, r"[+-]?(?:\d{1,18}(?:\.\d{1,17})?[eE][+-]?[01]?\d|\.\d{1,36})")
    wide = f"toDecimal256OrNull({text}, 36)"
    narrowed = f"toDecimal128OrNull(toString({wide}), {places})"
    return f"""multiIf({plain}, toDecimal128OrNull({text}, {places}),
        {scientific} AND {wide} = round({wide}, {places}), {narrowed}, NULL)"""


def _if_in_range(moment: str) -> str:
    micro = f"toUnixTimestamp64Micro({moment})"
    return when(f"{micro} >= {FIRST_MICRO} AND {micro} < {END_MICRO}", moment)


def _epoch_text(text: str, unit: str) -> str:
    if unit == "ns":
        nano = f"toInt128(toDecimal128OrZero({text}, 0))"
        micro = f"(intDiv({nano}, 1000) - ({nano} % 1000 < 0))"
    else:
        places = UNIT_PLACES[unit]
        micro = f"toInt128(toDecimal128OrZero({text}, {places}) * {10**places})"
    in_range = f"{micro} >= {FIRST_MICRO} AND {micro} < {END_MICRO}"
    return when(in_range, f"fromUnixTimestamp64Micro(toInt64({micro}), 'UTC')")


def _any_timestamp(text: str, timezone: str) -> str:
    """The engine rewrites only those texts that are not in ISO 8601 already."""
    millis = f"toInt64OrNull(extract({text}, {literal(DOTNET_TIME)}))"
    from_millis = convert(millis, Type("int"), Type("timestamp"), timezone, unit="ms")
    rewritten = (
        f"arrayMap(iso -> {_timestamp('iso', timezone, True)}, [{as_iso(text, timezone)}])[1]"
    )
    return f"""multiIf({matches(text, _LOOSE_TIME)}, {_timestamp(text, timezone, True)},
        {matches(text, DOTNET_TIME)}, {from_millis}, {rewritten})"""


def _timestamp(text: str, timezone: str, coerce: bool) -> str:
    valid = matches(text, _LOOSE_TIME if coerce else _STRICT_TIME)
    local = f"parseDateTime64BestEffortOrNull(upper({text}), 6, {literal(timezone)})"
    if timezone != "UTC":
        # The engine moves a time that the clocks skipped, so it must read back as it was written.
        zoneless = matches(text, r".{11}[\d:.]+")
        same = f"substring(toString({local}), 12, 5) = substring({text}, 12, 5)"
        valid = f"{valid} AND (NOT {zoneless} OR {same})"
    return when(valid, _if_in_range(f"CAST({local}, {literal(f'Nullable({TIME})')})"))
