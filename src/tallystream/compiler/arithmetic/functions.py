"""How each of the engine's functions is computed so that it does not wrap.

A rule returns None where it does not apply. A call with no rule gets its arguments in the types
that the engine would have given them, and fails where one does not fit.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tallystream.compiler.arithmetic import casts, exact, times
from tallystream.compiler.arithmetic.exact import Exact
from tallystream.compiler.arithmetic.values import (
    Failures,
    Value,
    base_type,
    cast,
    exact_type,
    is_float,
    is_time,
    is_true,
    item_type,
    only_if,
    overflow,
    undefined,
    with_base,
)

Result = Value | Exact


@dataclass(frozen=True)
class Operand:
    """A part of an expression."""

    result: Result
    written: str
    """The SQL without its checks, from which the engine derives types."""
    type: str
    """The type that the engine gives it. `result` may be wider."""
    literal: object = None

    @property
    def value(self) -> Value:
        if self.literal is not None:
            return Value(self.written, self.type)
        return casts.narrowed(self.result, self.type)

    @property
    def number(self) -> Exact | None:
        return exact.of(self.result)

    @property
    def is_null(self) -> bool:
        return base_type(self.type) == "Nothing"

    @property
    def is_float(self) -> bool:
        return isinstance(self.result, Value) and is_float(self.result.type)

    @property
    def is_numeric(self) -> bool:
        return bool(self.number) or self.is_float

    @property
    def time(self) -> Value | None:
        result = self.result
        return times.widened(result) if isinstance(result, Value) and is_time(result.type) else None


@dataclass(frozen=True)
class Call:
    name: str
    operands: Sequence[Operand]
    type: str
    """The type that the engine gives its result."""
    timezone: str

    @property
    def key(self) -> str:
        return key(self.name)

    @property
    def values(self) -> list[Value]:
        return [operand.value for operand in self.operands]

    @property
    def numbers(self) -> list[Exact]:
        """Empty unless every operand is an integer or a decimal."""
        found = [number for operand in self.operands if (number := operand.number)]
        return found if len(found) == len(self.operands) else []

    @property
    def is_numeric(self) -> bool:
        return all(operand.is_numeric for operand in self.operands)

    def over(self, values: Sequence[Value], engine_type: str = "") -> Value:
        """The engine's own function, over other arguments."""
        sql = f"{self.name}({', '.join(value.sql for value in values)})"
        return Value(sql, engine_type or self.type, _reached(self.key, values))

    def as_wide_time(self, values: Sequence[Value]) -> Value:
        result = self.over(values, times.wide_type(self.type))
        return replace(result, sql=cast(result.sql, result.type))


_ALIASES = {
    "mod": "modulo",
    "ceiling": "ceil",
    "truncate": "trunc",
    "pmod": "positivemodulo",
    "positive_modulo": "positivemodulo",
    "from_unixtime": "fromunixtimestamp",
    "date_diff": "datediff",
    "timestamp_diff": "datediff",
    "timestampdiff": "datediff",
    "date": "todate",
}
_OPERATIONS: dict[str, Callable[..., Exact]] = {
    "plus": exact.add,
    "minus": exact.subtract,
    "multiply": exact.multiply,
    "negate": exact.negate,
    "abs": exact.absolute,
    "bitshiftleft": exact.shift_left,
    "bitshiftright": exact.shift_right,
}
_DIVISIONS = {
    "divide": exact.divide,
    "intdiv": exact.whole_quotient,
    "modulo": exact.remainder,
    "positivemodulo": exact.positive_remainder,
}
DIVISION = re.compile(rf"({'|'.join(_DIVISIONS)})(orzero|ornull)?")
ON_TUPLES = re.compile(r"(?:tuple)?(plus|minus|multiply|negate|divide|intdiv|modulo)(?:bynumber)?")
_BITWISE = ("bitand", "bitor", "bitxor")
_ROUNDINGS = ("round", "roundbankers", "floor", "ceil", "trunc")
_COMPARISONS = ("equals", "notequals", "less", "greater", "lessorequals", "greaterorequals")
CHOICES = ("if", "multiif", "coalesce", "ifnull", "greatest", "least", "nullif")
_TOTALS = ("arraysum", "arrayavg", "arrayproduct")
_ESTIMATED = (
    *("arraycumsum", "arraycumsumnonnegative", "arraydifference", "arraydotproduct"),
    *("dotproduct", "arrayreduce", "plus", "minus", "multiply", "negate"),
)
_POWERS = {"intexp2": 63, "intexp10": 19}
_FROM_EPOCH = re.compile(r"fromunixtimestamp(64\w+)?")
_SINCE_1970 = re.compile(r"tounixtimestamp|torelative\w+num")
_MAKE_TIME = re.compile(r"makedate(32|time|time64)?")
_MOVES = ("plus", "minus", "adddate", "subdate", "addinterval", "subtractinterval")
_PARSERS = re.compile(
    r"parsedatetime(32|64)?(besteffort(us)?|injodasyntax)?|parsereadablesize|toipv[46]"
    r"|ipv[46]stringtonum|(to|from)modifiedjulianday"
)
"""Each has a variant whose name ends in OrNull."""
_DECODERS = re.compile(r"base(32|58|64|64url)decode")
"""Each has a variant whose name begins with try, and which gives empty text where it fails."""
_BY_NAME = {
    *(*_OPERATIONS, *_BITWISE, *_ROUNDINGS, *_TOTALS, *_ESTIMATED, *_POWERS, *_MOVES),
    *("greatest", "least", "lcm", "datediff", "age"),
    # These can give NaN, which must not pass through a comparison.
    *("sqrt", "log", "ln", "log2", "log10", "log1p", "pow", "power", "asin", "acos"),
}
_BY_PATTERN = (
    *(DIVISION, ON_TUPLES, casts.CAST, times.INTERVAL, times.SHIFT),
    *(_FROM_EPOCH, _SINCE_1970, _MAKE_TIME, _PARSERS, _DECODERS),
)


def key(function: str) -> str:
    return _ALIASES.get(function.lower(), function.lower())


def is_risky(function: str) -> bool:
    """Whether a call can throw, or go wrong in silence, even without a decimal."""
    name = key(function)
    return name in _BY_NAME or any(pattern.fullmatch(name) for pattern in _BY_PATTERN)


def evaluate(call: Call) -> Result:
    if call.operands and base_type(call.type) != "Nothing":
        for rule in _RULES:
            if result := rule(call):
                return result
    return call.over(call.values)


def _reached(function: str, values: Sequence[Value]) -> Failures:
    """A failure in an argument counts only where the call would have evaluated that argument."""
    if not values:
        return ()
    first, rest = values[0], values[1:]
    if rest and function in ("if", "multiif"):
        taken = is_true(first.sql)
        otherwise = only_if(f"NOT {taken}", _reached(function, rest[1:]))
        return (*first.failures, *only_if(taken, rest[0].failures), *otherwise)
    goes_on = {
        "and": f"ifNull(({first.sql}) != 0, true)",
        "or": f"NOT {is_true(first.sql)}",
        "coalesce": f"isNull({first.sql})",
        "ifnull": f"isNull({first.sql})",
    }.get(function)
    if goes_on:
        return (*first.failures, *only_if(goes_on, _reached(function, rest)))
    return tuple(failure for value in values for failure in value.failures)


def _floats(call: Call) -> list[Value]:
    return [casts.as_float(operand.result) for operand in call.operands]


def _operation(call: Call) -> Result | None:
    if call.key in _BITWISE and call.numbers:
        return exact.bitwise(call.name, *call.numbers)
    if call.key not in _OPERATIONS or not call.is_numeric:
        return None
    if call.numbers:
        return _OPERATIONS[call.key](*call.numbers)
    return casts.finite(call.over(_floats(call), with_base(call.type, "Float64")))


def _division(call: Call) -> Result | None:
    found = DIVISION.fullmatch(call.key)
    if not found or not call.is_numeric:
        return None
    function, on_zero = found.groups()
    if not call.numbers or (function == "divide" and not any(n.decimal for n in call.numbers)):
        return _float_division(call, function, on_zero)
    a, b = call.numbers
    if on_zero == "ornull":
        b = replace(b, units=f"nullIf({b.units}, 0)")
    return _DIVISIONS[function](a, b if on_zero else exact.divisor_checked(a, b))


def _float_division(call: Call, function: str, on_zero: str | None) -> Value:
    a, b = _floats(call)
    failures = (*a.failures, *b.failures)
    if not on_zero and not call.operands[1].literal:
        failures += (undefined(f"{b.sql} = 0 AND isNotNull({a.sql})"),)
    sql = quotient = f"divideOrNull({a.sql}, {b.sql})"
    engine_type = with_base(call.type, "Float64")
    if function == "intdiv":
        sql, engine_type = f"toInt64(trunc({quotient}))", with_base(call.type, "Int64")
    elif function != "divide":
        sql = f"moduloOrNull({a.sql}, {b.sql})"
    if function == "positivemodulo":
        sql = f"({sql} + if({sql} < 0, abs({b.sql}), 0))"
    if on_zero == "orzero":
        sql = f"if({b.sql} = 0 AND isNotNull({a.sql}), 0, {sql})"
    # Past 2^53 a float has no exact whole part, from which the engine derives a remainder too.
    fits = f"isFinite({quotient})" if function == "divide" else f"abs({quotient}) <= {2**53}"
    return Value(cast(sql, engine_type), engine_type, (*failures, overflow(f"NOT {fits}")))


def _rounding(call: Call) -> Result | None:
    if call.key not in _ROUNDINGS:
        return None
    if call.operands[0].is_float:
        return casts.finite(call.over(call.values))
    if not call.numbers:
        return None
    number, places, *_ = *call.numbers, exact.constant(0)
    if places.constant is None:
        return exact.rounded_by_row(call.name, number, places)
    return exact.rounded(call.name, number, places.constant)


def _comparison(call: Call) -> Result | None:
    if call.key not in _COMPARISONS:
        return None
    if call.is_numeric:
        return call.over(_comparable(call.operands))
    if any(operand.time for operand in call.operands):
        return call.over([operand.time or operand.value for operand in call.operands])
    return None


def _comparable(operands: Sequence[Operand]) -> list[Value]:
    """Beside a decimal, a literal such as 19.99 is a decimal, and any other float makes floats."""
    decimal = any(operand.number and operand.number.decimal for operand in operands)
    numbers = [
        exact.spelled(it.literal) if decimal and isinstance(it.literal, float) else it.number
        for it in operands
    ]
    known = [number for number in numbers if number]
    if len(known) == len(numbers):
        return [number.as_units for number in exact.aligned(known)]
    values = []
    for operand, number in zip(operands, numbers, strict=True):
        value = casts.as_float(operand.result)
        if number and not decimal:
            value = number.as_units
        elif operand.is_float:
            value = value.failing(overflow(f"isNaN({value.sql})"))
        values.append(value)
    return values


def _choice(call: Call) -> Result | None:
    """A function that gives one of its arguments."""
    if call.key not in CHOICES:
        return None
    last = len(call.operands) - 1
    places = [*range(1, last, 2), last] if call.key in ("if", "multiif") else range(last + 1)
    chosen = {at: call.operands[at] for at in places if not call.operands[at].is_null}
    values = call.values
    numbers = [number for operand in chosen.values() if (number := operand.number)]
    if numbers and len(numbers) == len(chosen) and base_type(call.type) != "Bool":
        numbers, choice = exact.common(numbers)
        for at, number in zip(chosen, numbers, strict=True):
            values[at] = number.as_units
        result = call.over(values)
        return replace(choice, units=result.sql, failures=result.failures)
    if base_type(call.type) == "Float64" and call.key != "nullif":
        for at, operand in chosen.items():
            values[at] = casts.as_float(operand.result)
        return call.over(values)
    if is_time(call.type) and all(operand.time for operand in chosen.values()):
        for at, operand in chosen.items():
            values[at] = operand.time or values[at]
        return call.as_wide_time(values)
    return None


def _array(call: Call) -> Result | None:
    item = item_type(call.type)
    if call.key != "array" or not item or not exact_type(item):
        return None
    return call.over([casts.narrowed(operand.result, item) for operand in call.operands])


def _text(call: Call) -> Result | None:
    """Text and tests for NULL need no narrow type."""
    result = call.operands[0].result
    if call.key in ("isnull", "isnotnull") and isinstance(result, Exact):
        return call.over([result.as_units])
    if call.key == "tostring" and isinstance(result, Exact) and not result.decimal:
        return call.over([result.as_units])
    return None


def _calendar(call: Call) -> Result | None:
    first, *rest = call.operands
    if _MAKE_TIME.fullmatch(call.key) and len(rest) >= 2:
        # The engine moves 30 February into March, and gives 1970 for a year that it cannot hold.
        made = call.over(call.values)
        parts = zip(("toYear", "toMonth", "toDayOfMonth"), call.operands, strict=False)
        moved = " OR ".join(f"{part}({made.sql}) != {given.value.sql}" for part, given in parts)
        return made.failing(undefined(moved))
    if not first.time or is_time(call.type) or not call.key.startswith(("to", "formatdatetime")):
        return None
    if call.key.startswith(("tounixtimestamp64", "totypename")):
        return None
    result = call.over([first.time, *(operand.value for operand in rest)])
    if not _SINCE_1970.fullmatch(call.key):
        return result
    limit = "DateTime" if call.key in ("tounixtimestamp", "torelativesecondnum") else "Date"
    return result.failing(overflow(times.outside(first.time, limit) or "false"))


def _cast(call: Call) -> Result | None:
    if not casts.CAST.fullmatch(call.key) and not _FROM_EPOCH.fullmatch(call.key):
        return None
    source, *rest = call.operands
    if "Nullable" in source.type and "Nullable" not in call.type:
        null = undefined(f"isNull({source.value.sql})")
        source = replace(source, result=source.result.failing(null))
        call = replace(call, operands=[source, *rest])
    if is_time(call.type) and source.is_numeric:
        return casts.from_epoch(source.value, call.over(call.values))
    if _FROM_EPOCH.fullmatch(call.key):
        return None
    if source.time and rest and "cast" not in call.key and is_time(call.type):
        # The zone among the arguments decides which day a time is in, or when a day begins.
        wide = times.wide_type(call.type)
        values = [replace(source.time, sql=times.for_cast(source.time, wide))]
        if call.key in ("todate", "todate32"):
            return replace(call, name="toDate32").over([*values, rest[0].value], wide)
        scale = [Value("0", "UInt8")] if wide != call.type else []
        values += [*scale, *(operand.value for operand in rest)]
        return replace(call, name="toDateTime64").over(values, wide)
    return casts.explicit(source.result, call.type, call.timezone)


def _time_arithmetic(call: Call) -> Result | None:
    values = [operand.time or operand.value for operand in call.operands]
    moments = [value for value in values if is_time(value.type)]
    if (unit := times.INTERVAL.fullmatch(call.key)) and call.is_numeric:
        return call.over([times.amount(values[0], unit[1])])
    if call.key == "minus" and len(moments) == 2 and base_type(call.type) == "Int32":
        ends = [Exact(f"toInt64({it.sql})", -(2**40), 2**40, 0, it.failures) for it in moments]
        return exact.subtract(*ends)
    if call.key in ("datediff", "age") and len(moments) == 2:
        result = call.over(values)
        if str(call.operands[0].literal).lower() not in ("nanosecond", "nanoseconds", "ns"):
            return result
        seconds = f"dateDiff('second', {moments[0].sql}, {moments[1].sql})"
        return result.failing(overflow(f"abs({seconds}) > 9.2e9"))
    shift = times.SHIFT.fullmatch(call.key)
    if not is_time(call.type) or not (shift or call.key in _MOVES):
        return None
    bare = "second" if "DateTime" in call.type else "day"
    for at, operand in enumerate(call.operands):
        if operand.is_numeric:
            values[at] = times.amount(values[at], shift[1] if shift else bare)
    return times.unclamped(call.as_wide_time(values))


def _total(call: Call) -> Result | None:
    if call.key not in _TOTALS:
        return None
    array = call.operands[0].value
    item = exact.of(Value("_item", item_type(array.type) or ""))
    if item is None:
        return casts.finite(call.over([array])) if is_float(call.type) else None
    if call.key == "arrayproduct":
        return casts.finite(call.over([_as_floats(array)]))
    total = exact.array_sum(array, item)
    if call.key == "arraysum":
        return total
    return Value(
        f"({total.as_float} / greatest(length({array.sql}), 1))", "Float64", total.failures
    )


def _as_floats(value: Value) -> Value:
    if item_type(value.type):
        return replace(value, sql=f"arrayMap(_item -> toFloat64(_item), {value.sql})")
    return casts.as_float(value) if exact_type(value.type) else value


def _estimated(call: Call) -> Result | None:
    """Runs a function of arrays on floats too. A result that wrapped is far from that estimate."""
    kind = exact_type(item_type(call.type) or call.type)
    if call.key == "arrayreduce" and str(call.operands[0].literal).lower() == "avg":
        return casts.finite(call.over([_as_floats(operand.value) for operand in call.operands]))
    if call.key not in _ESTIMATED or not kind:
        return None
    values = call.values
    items = [item for value in values if (item := item_type(value.type))]
    if not items or not all(map(exact_type, items)):
        return None
    if call.key == "arrayreduce" and not str(call.operands[0].literal).lower().startswith("sum"):
        return None
    result, estimate = call.over(values), call.over([_as_floats(value) for value in values]).sql
    far = f"abs(toFloat64(_result) - _estimate) >= {2 ** (kind.bits - 2) / 10**kind.places}"
    pairs = f"{result.sql}, {estimate}" if item_type(call.type) else f"[{result.sql}], [{estimate}]"
    return result.failing(overflow(f"arrayExists((_result, _estimate) -> {far}, {pairs})"))


def _number_theory(call: Call) -> Result | None:
    if call.key in _POWERS and call.numbers:
        result = call.over([call.operands[0].value])
        clamped = overflow(f"{call.numbers[0].units} NOT BETWEEN 0 AND {_POWERS[call.key]}")
        return result.failing(clamped)
    if call.key != "lcm" or not call.numbers:
        return None
    a, b = map(exact.absolute, call.numbers)
    divisor = Exact(f"gcd({a.as_width(b.size)}, {b.as_width(a.size)})", 0, b.size)
    return exact.multiply(exact.whole_quotient(a, divisor), b)


def _parser(call: Call) -> Result | None:
    """Finding the rows on which a function throws is slow, so a variant that cannot is used."""
    if _PARSERS.fullmatch(call.key):
        attempt = replace(call, name=f"{call.name}OrNull").over(call.values)
        failed = f"isNull({attempt.sql}) AND " + " AND ".join(
            f"isNotNull({value.sql})" for value in call.values
        )
        if "String" in call.values[0].type or call.key.startswith("from"):
            return replace(attempt, sql=cast(attempt.sql, call.type)).failing(undefined(failed))
    if _DECODERS.fullmatch(call.key):
        attempt = replace(call, name=f"tryB{call.name[1:]}").over(call.values)
        return attempt.failing(
            undefined(f"empty({attempt.sql}) AND notEmpty({call.values[0].sql})")
        )
    return None


_RULES = (
    _parser,
    _operation,
    _division,
    _rounding,
    _comparison,
    _choice,
    _array,
    _text,
    _cast,
    _calendar,
    _time_arithmetic,
    _total,
    _estimated,
    _number_theory,
)
