"""Conversions between the engine's types that fail where the engine would wrap or guess."""

import re
from collections.abc import Callable

from tallystream.clickhouse.quoting import literal
from tallystream.compiler.arithmetic import exact, times
from tallystream.compiler.arithmetic.exact import Exact
from tallystream.compiler.arithmetic.values import (
    Failure,
    Value,
    base_type,
    cast,
    exact_type,
    field_kind,
    in_any_item,
    is_float,
    is_time,
    item_type,
    overflow,
    undefined,
)
from tallystream.compiler.values import from_text
from tallystream.project.types import Type

CAST = re.compile(
    r"_?cast|to(u?int\d+|b?float\d+|uuid|date(32|time|time32|time64)?|decimal\d+|bool)"
)


def narrowed(value: Value | Exact, engine_type: str) -> Value:
    """The same value in another type, or an overflow."""
    if isinstance(value, Value) and value.type == engine_type:
        return value
    number = exact.of(value)
    if number and exact_type(engine_type):
        return exact.to_type(number, engine_type)
    if isinstance(value, Exact):
        # Branches of several types give a Variant, and any type that holds them will do.
        wide = f"Decimal(76, {value.places})" if value.decimal else "Int256"
        return exact.to_type(value, f"Nullable({wide})")
    if is_time(value.type) and is_time(engine_type):
        outside = times.outside(value, engine_type)
        failures = (*value.failures, overflow(outside)) if outside else value.failures
        return Value(cast(value.sql, engine_type), engine_type, failures)
    return _by_item(value, engine_type, narrowed) or value


def explicit(value: Value | Exact, engine_type: str, timezone: str) -> Value | None:
    """A cast that the user wrote, or None where it is left to the engine."""
    base, kind = base_type(engine_type), exact_type(engine_type)
    if isinstance(value, Value) and "String" in base_type(value.type) and not item_type(value.type):
        return _from_text(value, engine_type, timezone)
    if isinstance(value, Value) and is_time(value.type) and kind and not kind.decimal:
        value = Value(f"toInt64({value.sql})", "Int64", value.failures)
    number = exact.of(value)
    if number and base == "Bool":
        return Value(cast(f"{number.units} != 0", engine_type), engine_type, number.failures)
    if number and kind:
        # Dropping a fraction is what the call asks for. Wrapping a large number is not.
        return exact.to_type(exact.truncate(number, kind.places), engine_type, undefined)
    if is_float(engine_type) and (number or (isinstance(value, Value) and is_float(value.type))):
        source = as_float(value)
        result = Value(cast(source.sql, engine_type), engine_type, source.failures)
        return result if base == "Float64" else finite(result, undefined)
    if isinstance(value, Exact):
        return None
    if is_time(value.type) and is_time(engine_type):
        wide = times.wide_type(engine_type)
        return Value(cast(times.for_cast(value, engine_type), wide), wide, value.failures)
    if is_float(value.type) and kind and base != "Bool":
        return _from_float(value, engine_type)
    return _by_item(
        value,
        engine_type,
        lambda item, wanted: narrowed(
            explicit(item, wanted, timezone) or Value(cast(item.sql, wanted), wanted), wanted
        ),
    )


def from_epoch(value: Value, result: Value) -> Value:
    """`result` is the engine's own cast of an epoch number to a date or a time."""
    base = base_type(result.type)
    short = re.fullmatch(r"Date|DateTime(\(.*\))?", base)
    limits = f"0 AND {2**32 - 1}" if short else "-9e18 AND 9e18"
    tests = [f"NOT (toFloat64({value.sql}) BETWEEN {limits})"]
    tests += [] if short else [f"toYear({result.sql}) NOT BETWEEN 1 AND 9998"]
    return result.failing(undefined(" OR ".join(tests)))


def as_float(value: Value | Exact) -> Value:
    sql = value.as_float if isinstance(value, Exact) else f"toFloat64({value.sql})"
    return Value(sql, "Float64", value.failures)


def finite(value: Value, fail: Callable[[str], Failure] = overflow) -> Value:
    return value.failing(fail(f"NOT isFinite({value.sql})"))


def _by_item(
    array: Value, engine_type: str, convert: Callable[[Value, str], Value]
) -> Value | None:
    source, wanted = item_type(array.type), item_type(engine_type)
    if not source or not wanted:
        return None
    name = f"_item{array.type.count('Array(')}"
    item = convert(Value(name, source), wanted)
    failures = (*array.failures, *in_any_item(name, array.sql, item.failures))
    return Value(f"arrayMap({name} -> {item.sql}, {array.sql})", engine_type, failures)


def _attempted(value: Value, attempt: str, engine_type: str) -> Value:
    """`attempt` gives NULL where it fails."""
    failed = undefined(f"isNull({attempt}) AND isNotNull({value.sql})")
    return Value(cast(attempt, engine_type), engine_type, (*value.failures, failed))


def _from_float(value: Value, engine_type: str) -> Value:
    kind = exact_type(engine_type)
    assert kind
    if not kind.decimal and kind.bits <= 64:
        whole = f"trunc(toFloat64({value.sql}))"
        attempt = f"accurateCastOrNull({whole}, {literal(base_type(engine_type))})"
        return _attempted(value, attempt, engine_type)
    # By way of its shortest text, since the engine turns the float 19.99 into 19.98.
    attempt = f"toDecimal256OrNull(toString({value.sql}), {kind.places})"
    return _fitted(_attempted(value, attempt, f"Nullable(Decimal(76, {kind.places}))"), engine_type)


def _fitted(value: Value, engine_type: str) -> Value:
    number = exact.of(value)
    assert number
    return exact.to_type(number, engine_type, undefined)


def _from_text(text: Value, engine_type: str, timezone: str) -> Value | None:
    base, kind = base_type(engine_type), exact_type(engine_type)
    if kind and base != "Bool" and (kind.decimal or kind.bits > 64):
        places = min(kind.places, 37)
        read = from_text(text.sql, Type("decimal", places=places), timezone)
        return _fitted(_attempted(text, read, f"Nullable(Decimal(38, {places}))"), engine_type)
    name = field_kind(base)
    if name is None or name == "string":
        return None
    zone = re.search(r"'(.+)'", base)
    read = from_text(text.sql, Type(name), zone[1] if zone else timezone)
    if name in ("int", "uint"):
        read = f"accurateCastOrNull({read}, {literal(base)})"
    if name in ("date", "timestamp"):
        return _attempted(text, read, times.wide_type(engine_type))
    result = _attempted(text, read, engine_type)
    return finite(result, undefined) if name == "float" and base != "Float64" else result
