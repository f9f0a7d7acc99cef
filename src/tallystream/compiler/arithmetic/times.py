"""Arithmetic on dates and times, which the engine wraps or clamps."""

import re

from tallystream.compiler.arithmetic.values import Value, base_type, cast, overflow, with_base

_PER_YEAR = {
    "year": 1,
    "quarter": 4,
    "month": 12,
    "week": 53,
    "day": 366,
    "hour": 366 * 24,
    "minute": 366 * 24 * 60,
    "second": 366 * 86400,
    "millisecond": 366 * 86400 * 10**3,
    "microsecond": 366 * 86400 * 10**6,
    "nanosecond": 10**15,
}
_YEARS = 8000
"""The longest interval. A longer one could wrap around to a year that looks right."""
_UNITS = "|".join(_PER_YEAR)
INTERVAL = re.compile(rf"tointerval({_UNITS})")
SHIFT = re.compile(rf"(?:add|subtract)({_UNITS})s")


def wide_type(engine_type: str) -> str:
    """Date ends in 2149 and DateTime in 2106, and both begin in 1970."""
    base = base_type(engine_type)
    if short := re.fullmatch(r"DateTime(?:\((.*)\))?", base):
        base = f"DateTime64(0, {short[1]})" if short[1] else "DateTime64(0)"
    return with_base(engine_type, "Date32" if base == "Date" else base)


def widened(time: Value) -> Value:
    wide = wide_type(time.type)
    return time if wide == time.type else Value(cast(time.sql, wide), wide, time.failures)


def for_cast(time: Value, engine_type: str) -> str:
    """Before 1970, the engine's cast would move a fraction of a second forwards."""
    to_seconds = "DateTime64(0" in wide_type(engine_type) and "DateTime64" in time.type
    return f"toStartOfSecond({time.sql})" if to_seconds else time.sql


def amount(number: Value, unit: str) -> Value:
    """A whole number of units to move by."""
    most = _YEARS * _PER_YEAR[unit]
    if re.fullmatch(r"-?\d+", number.sql) and abs(int(number.sql)) <= most:
        return number
    size = f"toFloat64({number.sql})"
    unfit = overflow(f"NOT (abs({size}) <= {most} AND {size} = trunc({size}))")
    sql = f"toInt64(if({unfit.condition}, 0, {number.sql}))"
    return Value(sql, with_base(number.type, "Int64"), (*number.failures, unfit))


def unclamped(time: Value) -> Value:
    """The engine clamps a result to the years 0 and 9999."""
    return time.failing(overflow(f"toYear({time.sql}) NOT BETWEEN 1 AND 9998"))


def outside(time: Value, engine_type: str) -> str | None:
    """The condition under which Date or DateTime cannot hold a time. None for other types."""
    base = base_type(engine_type)
    if base == "Date":
        return f"toInt64(toDate32({time.sql})) NOT BETWEEN 0 AND {2**16 - 1}"
    if re.fullmatch(r"DateTime(\(.*\))?", base):
        seconds = f"toUnixTimestamp64Second(toDateTime64({time.sql}, 0))"
        return f"{seconds} NOT BETWEEN 0 AND {2**32 - 1}"
    return None
