"""Arithmetic on integers and decimals, done on integers that are wide enough for the result.

Each number carries the least and the greatest value that it can have. These choose the width, and
leave out every check that cannot fail. None of the SQL throws.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

from tallystream.clickhouse.quoting import literal
from tallystream.compiler.arithmetic.values import (
    Failure,
    Failures,
    Value,
    base_type,
    cast,
    exact_type,
    overflow,
    undefined,
)

DIGITS = 76
"""The most digits of an intermediate result. Int256 holds five times as much."""
QUOTIENT_PLACES = 12
_LIMIT = 2 * 10**DIGITS
"""Leaves room for the error of a check that is done in floats."""


@dataclass(frozen=True)
class Exact:
    """A number, as SQL for an integer that counts units of its last decimal place."""

    units: str
    low: int
    high: int
    places: int = 0
    failures: Failures = ()
    decimal: bool = False
    quotient: bool = False
    """Whether its places come from a division, so that the engine's own type has too few."""

    @property
    def size(self) -> int:
        return max(-self.low, self.high)

    @property
    def constant(self) -> int | None:
        """Its units, if it is a literal."""
        return self.low if self.units == _integer(self.low) else None

    def as_width(self, size: int) -> str:
        """The units in a signed type that also holds `size`."""
        size = max(size, self.size)
        return f"toInt{64 if size < 2**63 else 128 if size < 2**127 else 256}({self.units})"

    @property
    def as_units(self) -> Value:
        return Value(self.units, "", self.failures)

    def failing(self, failure: Failure) -> "Exact":
        return replace(self, failures=(*self.failures, failure))

    @property
    def as_float(self) -> str:
        return f"(toFloat64({self.units}) / 1e{self.places})"


def _integer(number: int) -> str:
    return str(number) if -(2**63) <= number < 2**64 else f"toInt256('{number}')"


def constant(number: int) -> Exact:
    return Exact(_integer(number), number, number)


def spelled(number: float) -> Exact | None:
    """The decimal that a literal such as 19.99 spells, if a decimal can hold it."""
    digits = Decimal(repr(number))
    if not digits.is_finite() or abs(digits.adjusted()) > 38:
        return None
    places = max(-int(digits.as_tuple().exponent), 0)
    return replace(constant(int(digits.scaleb(places))), places=places, decimal=True)


def of(value: Value | Exact) -> Exact | None:
    """None for a value that is neither an integer nor a decimal."""
    if isinstance(value, Exact):
        return value
    kind = exact_type(value.type)
    if kind is None:
        return None
    units = f"reinterpret({value.sql}, 'Int{kind.bits}')" if kind.decimal else value.sql
    number = Exact(units, kind.low, kind.high, kind.places, value.failures, kind.decimal)
    return _limited(number, f"toFloat64({units})")


def to_type(
    number: Exact, engine_type: str, fail: Callable[[str], Failure] = overflow, digits: int = 0
) -> Value:
    """Fails where the type cannot hold the number, or where it has more than `digits`."""
    kind = exact_type(engine_type)
    assert kind
    if number.places > kind.places:
        lost = fail(f"{remainder(number, _unit(kind.places)).units} != 0")
        number = truncate(number.failing(lost), kind.places)
    number = rescale(number, kind.places)
    low, high = (1 - 10**digits, 10**digits - 1) if digits else (kind.low, kind.high)
    tests = [f"{number.units} < {_integer(low)}"] if number.low < low else []
    tests += [f"{number.units} > {_integer(high)}"] if number.high > high else []
    failures = (*number.failures, fail(" OR ".join(tests))) if tests else number.failures
    sql = number.units
    if kind.decimal:
        sql = f"reinterpret(toInt{kind.bits}({sql}), {literal(base_type(engine_type))})"
    return Value(cast(sql, engine_type), engine_type, failures)


def _unit(places: int) -> Exact:
    return replace(constant(1), places=places)


def _limited(number: Exact, estimate: str) -> Exact:
    """`estimate` is a float for the units that does not wrap."""
    if number.size <= _LIMIT:
        return number
    failures = (*number.failures, overflow(f"abs({estimate}) >= 1e{DIGITS}"))
    low, high = max(number.low, -_LIMIT), min(number.high, _LIMIT)
    return replace(number, low=min(low, _LIMIT), high=max(high, -_LIMIT), failures=failures)


def _result(units: str, ends: Sequence[int], places: int, *operands: Exact) -> Exact:
    return Exact(
        units,
        min(ends),
        max(ends),
        places,
        tuple(failure for operand in operands for failure in operand.failures),
        any(operand.decimal for operand in operands),
        any(operand.quotient for operand in operands),
    )


def _binary(function: str, a: Exact, b: Exact, ends: Sequence[int], places: int) -> Exact:
    size = max(a.size, b.size, *map(abs, ends))
    result = _result(f"{function}({a.as_width(size)}, {b.as_width(size)})", ends, places, a, b)
    return _limited(result, f"{function}(toFloat64({a.units}), toFloat64({b.units}))")


def rescale(number: Exact, places: int) -> Exact:
    """The same number with at least that many places."""
    while number.places < places:
        step = min(places - number.places, DIGITS)
        number = multiply(number, replace(constant(10**step), places=step))
    return number


def aligned(numbers: Sequence[Exact]) -> list[Exact]:
    places = max(number.places for number in numbers)
    return [rescale(number, places) for number in numbers]


def add(a: Exact, b: Exact) -> Exact:
    a, b = aligned([a, b])
    return _binary("plus", a, b, [a.low + b.low, a.high + b.high], a.places)


def subtract(a: Exact, b: Exact) -> Exact:
    a, b = aligned([a, b])
    return _binary("minus", a, b, [a.low - b.high, a.high - b.low], a.places)


def multiply(a: Exact, b: Exact) -> Exact:
    ends = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
    return _binary("multiply", a, b, ends, a.places + b.places)


def negate(a: Exact) -> Exact:
    return _result(f"negate({a.as_width(0)})", [-a.high, -a.low], a.places, a)


def absolute(a: Exact) -> Exact:
    return _result(f"abs({a.as_width(0)})", [0, a.size], a.places, a)


def divisor_checked(a: Exact, b: Exact) -> Exact:
    """`b`, failing where it is zero. NULL divided by zero is NULL."""
    if b.low > 0 or b.high < 0:
        return b
    return b.failing(undefined(f"{b.units} = 0 AND isNotNull({a.units})"))


def whole_quotient(a: Exact, b: Exact) -> Exact:
    """Truncated towards zero, and 0 where `b` is."""
    a, b = aligned([a, b])
    size = a.size // b.low if b.low > 0 else a.size
    ends = [0 if min(a.low, b.low) >= 0 else -size, size]
    return replace(_binary("intDivOrZero", a, b, ends, 0), decimal=False, quotient=False)


def remainder(a: Exact, b: Exact) -> Exact:
    """It has the sign of `a`, and is 0 where `b` is."""
    a, b = aligned([a, b])
    size = min(a.size, b.size)
    return _binary("moduloOrZero", a, b, [0 if a.low >= 0 else -size, size], a.places)


def positive_remainder(a: Exact, b: Exact) -> Exact:
    return remainder(add(remainder(a, b), absolute(b)), b)


def divide(a: Exact, b: Exact) -> Exact:
    """Exact if `b` is a literal such as 100 or 8, and otherwise rounded half away from zero."""
    ending = [n for n in range(QUOTIENT_PLACES + 1) if b.constant and 10**n % b.constant == 0]
    places = a.places + ending[0] if ending else max(a.places, QUOTIENT_PLACES)
    computed = places if ending else places + 1
    units = whole_quotient(replace(rescale(a, computed + b.places), places=0), replace(b, places=0))
    result = replace(units, places=computed, decimal=True, quotient=True)
    return rounded("round", result, places)


def truncate(number: Exact, places: int) -> Exact:
    if number.places <= places:
        return number
    units = whole_quotient(number, _unit(places))
    return replace(units, places=places, decimal=number.decimal, quotient=number.quotient)


def rounded(function: str, number: Exact, places: int) -> Exact:
    """`function` is the engine's: round, roundBankers, floor, ceil or trunc."""
    dropped = number.places - places
    if dropped <= 0:
        return number
    if dropped >= DIGITS:
        return number.failing(overflow("true"))
    step = 10**dropped
    sql = f"{function}({number.as_width(number.size + step)}, {-dropped})"
    ends = [number.low // step * step, -(-number.high // step) * step]
    result = _limited(_result(sql, ends, number.places, number), f"toFloat64({sql})")
    return truncate(result, max(places, 0))


def rounded_by_row(function: str, number: Exact, places: Exact) -> Exact:
    """Rounding to a number of places that is not a literal."""
    most = max(DIGITS // 2 - number.places, 0)
    scale = f"toInt64({_clamped(places.units, -most, number.places)}) - {number.places}"
    sql = f"{function}(toInt256({number.units}), {scale})"
    size = number.size + 10 ** (most + number.places)
    result = _result(sql, [-size, size], number.places, number, places)
    far = overflow(f"{places.units} < {-most} AND isNotNull({number.units})")
    return _limited(result.failing(far), f"toFloat64({sql})")


def _clamped(sql: str, low: int, high: int) -> str:
    """Unlike `least` and `greatest`, it keeps NULL."""
    return f"multiIf({sql} < {low}, {low}, {sql} > {high}, {high}, toInt16({sql}))"


def _shift_count(a: Exact, count: Exact) -> Exact:
    negative = [overflow(f"{count.units} < 0 AND isNotNull({a.units})")] * (count.low < 0)
    low, high = (min(max(end, 0), 255) for end in (count.low, count.high))
    units = f"toUInt8({_clamped(count.units, 0, 255)})"
    return Exact(units, low, high, failures=(*count.failures, *negative))


def shift_left(a: Exact, count: Exact) -> Exact:
    count = _shift_count(a, count)
    ends = [end << by for end in (a.low, a.high) for by in (count.low, count.high)]
    sql = f"bitShiftLeft({a.as_width(a.size << count.high)}, {count.units})"
    estimate = f"toFloat64({a.units}) * exp2({count.units})"
    return _limited(_result(sql, ends, 0, a, count), estimate)


def shift_right(a: Exact, count: Exact) -> Exact:
    """The engine gives 0, even for a negative number, once the count reaches the type's width."""
    count = _shift_count(a, count)
    sql = f"bitShiftRight({a.as_width(1 << max(count.high - 1, 0))}, {count.units})"
    return _result(sql, [min(a.low, 0), max(a.high, 0)], 0, a, count)


def bitwise(function: str, a: Exact, b: Exact) -> Exact:
    size = 1 << max(a.size, b.size).bit_length()
    sql = f"{function}({a.as_width(size)}, {b.as_width(size)})"
    result = _result(sql, [0 if min(a.low, b.low) >= 0 else -size, size - 1], 0, a, b)
    return _limited(result, f"toFloat64({sql})")


def array_sum(array: Value, item: Exact) -> Exact:
    """`item` reads `_item`. An array has fewer than 2^32 items."""
    ends = [min(item.low, 0) << 32, max(item.high, 0) << 32]
    sql = f"arraySum(_item -> {item.as_width(item.size << 32)}, {array.sql})"
    total = replace(_result(sql, ends, item.places, item), failures=array.failures)
    return _limited(total, f"arraySum(_item -> abs(toFloat64({item.units})), {array.sql})")


def common(numbers: Sequence[Exact]) -> tuple[list[Exact], Exact]:
    """The numbers with one scale and width, and the limits of a choice among them."""
    numbers = aligned(numbers)
    ends = [end for number in numbers for end in (number.low, number.high)]
    choice = _result("", ends, numbers[0].places, *numbers)
    return [replace(number, units=number.as_width(choice.size)) for number in numbers], choice
