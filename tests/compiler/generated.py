"""Random expressions, each with a plain-Python function for its value."""

import calendar
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction

FIELDS = {
    "a": "int",
    "b": "int",
    "n": "int?",
    "u": "uint",
    "d": "decimal(2)",
    "e": "decimal(5)?",
    "f": "float",
    "yes": "bool",
    "xs": "array(int)",
    "ds": "array(decimal(2))",
    "t": "timestamp",
    "day": "date",
}
_INTS = [0, -1, 2**62, 2**63 - 1, -(2**63), 2**32, -(2**31), 3037000500, 255]
_EXTREMES = {
    "a": _INTS,
    "b": _INTS,
    "n": [None, None, *_INTS],
    "u": [0, 2**63, 2**64 - 1],
    "d": [Decimal(0), Decimal("9" * 36 + ".99"), Decimal("-" + "9" * 36 + ".99"), Decimal(10**19)],
    "e": [None, Decimal(0), Decimal("0.00001"), Decimal("9" * 33 + ".99999")],
    "f": [0.0, 1e308, -1e308, 1e-300, 2.0**63],
    "xs": [[], [2**62] * 3, [-(2**63), -1], [2**63 - 1, 1, -5], [0, 1]],
    "ds": [[], [Decimal("9" * 36 + ".99")] * 2],
    "t": [datetime(1900, 1, 1, tzinfo=UTC), datetime(2299, 12, 31, 23, 59, 59, 999999, UTC)],
    "day": [date(1900, 1, 1), date(2299, 12, 31), date(1969, 12, 31)],
}


def row(random, extreme):
    """Each value is an extreme one with the chance `extreme`."""

    def small():
        return random.choice([-1, 1, 1]) * random.randint(1, 40)

    ordinary = {
        **{name: small() for name in ("a", "b", "n")},
        "u": abs(small()),
        "d": Decimal(random.choice([1999, small() * 37])).scaleb(-2),
        "e": Decimal(small() * 12347).scaleb(-5),
        "f": small() / 4,
        "yes": random.random() < 0.5,
        "xs": [small() for _ in range(3)],
        "ds": [Decimal(small()).scaleb(-2) for _ in range(2)],
        "t": datetime(2024, 1, 31, tzinfo=UTC) + timedelta(seconds=small() * 100_003),
        "day": date(2024, 1, 31) + timedelta(days=small()),
    }
    return ordinary | {
        k: random.choice(v) for k, v in _EXTREMES.items() if random.random() < extreme
    }


class Undefined(Exception):
    """A division by zero or a failed cast."""


class OutOfRange(Exception):
    """There is no value that the product could give."""


@dataclass(frozen=True)
class Expression:
    sql: str
    kind: str
    value: Callable
    places: int = 0


def call(sql, kind, function, *operands, places=0):
    """NULL in gives NULL out."""

    def value(row):
        values = [operand.value(row) for operand in operands]
        if None in values:
            return None
        try:
            result = function(*values)
        except ZeroDivisionError:
            raise Undefined from None
        except (OverflowError, ValueError):
            raise OutOfRange from None
        if isinstance(result, float) and not math.isfinite(result):
            raise OutOfRange
        return result

    return Expression(sql.format(*(operand.sql for operand in operands)), kind, value, places)


def field(name, kind, places=0):
    def value(row):
        return Fraction(row[name]) if isinstance(row[name], Decimal) else row[name]

    return Expression(name, kind, value, places)


def constant(value):
    return Expression(f"({value})", type(value).__name__, lambda _: value)


def half_away(value):
    return math.floor(abs(value) + Fraction(1, 2)) * (1 if value >= 0 else -1)


def at_places(function, value, places):
    return function(value * Fraction(10) ** places) / Fraction(10) ** places


def within(value, low, high):
    if not low <= value <= high:
        raise Undefined
    return value


def add_months(time, months):
    year, month = divmod(time.year * 12 + time.month - 1 + months, 12)
    last = calendar.monthrange(year, month + 1)[1]
    return time.replace(year=year, month=month + 1, day=min(time.day, last))


def shifted(function):
    def value(number, count):
        if count < 0 or (function is operator.lshift and count > 300 and number):
            raise OutOfRange
        return function(number, min(count, 300))

    return value


_SIGNS = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_ORDER = {"<": operator.lt, "=": operator.eq, ">=": operator.ge, "!=": operator.ne}
_ROUNDINGS = {"round": half_away, "floor": math.floor, "ceil": math.ceil, "trunc": math.trunc}
_ROUNDINGS["roundBankers"] = round


class Generator:
    def __init__(self, random):
        self.random = random
        self.pick = lambda options: random.choice(list(options))

    def any(self, depth=2):
        kinds = [self.int, self.int, self.decimal, self.decimal, self.float, self.bool, self.time]
        return self.pick(kinds)(depth)

    def exact(self, depth):
        return self.pick([self.int, self.decimal])(depth)

    def int(self, depth):
        if not depth:
            literal = constant(self.pick([0, 1, -1, 7, 200, -128, 70000, 2**63 - 1, 2**64 - 1]))
            return self.pick([literal, *(field(name, "int") for name in "aabnu")])
        x, y = self.int(depth - 1), self.int(self.random.randrange(depth))
        sign, bits = self.pick(_SIGNS), self.pick([8, 32, 64])
        p, q = self.exact(depth - 1), self.exact(0)
        xs, other = field("xs", "array"), field(self.pick("ab"), "int")
        low, high, number = -(2 ** (bits - 1)), 2 ** (bits - 1) - 1, self.pick([p, self.float(0)])
        return self.pick(
            [
                *[call(f"({{}} {sign} {{}})", "int", _SIGNS[sign], x, y)] * 4,
                call("intDiv({}, {})", "int", lambda p, q: math.trunc(Fraction(p) / q), p, q),
                call("({} % {})", "int", lambda x, y: x - y * math.trunc(Fraction(x, y)), x, y),
                call("positiveModulo({}, {})", "int", lambda x, y: x % abs(y), x, y),
                call("(-{})", "int", operator.neg, x),
                call("abs({})", "int", abs, x),
                call("bitShiftLeft({}, {})", "int", shifted(operator.lshift), x, other),
                call("bitShiftRight({}, {})", "int", shifted(operator.rshift), x, other),
                call("bitXor({}, {})", "int", operator.xor, x, y),
                call(f"toInt{bits}({{}})", "int", lambda v: within(int(v), low, high), number),
                call(
                    "CAST({} AS Nullable(UInt64))", "int", lambda v: within(int(v), 0, 2**64 - 1), p
                ),
                call("arraySum({})", "int", sum, xs),
                call("arraySum(x -> x * {1}, {0})", "int", lambda xs, y: sum(xs) * y, xs, other),
                call(
                    "arraySum(arrayMap(x -> intDiv({1}, x), {0}))",
                    "int",
                    lambda xs, y: sum(math.trunc(Fraction(y, x)) for x in xs),
                    xs,
                    other,
                ),
                self.rounded(x),
                self.choice(x, y, depth),
                self.choice(y, x, depth),
            ]
        )

    def decimal(self, depth):
        if not depth:
            return self.pick([field("d", "decimal", 2), field("e", "decimal", 5)])
        x, y = self.decimal(depth - 1), self.exact(0)
        p, q = self.random.sample([x, y], 2)
        sign, most = self.pick(_SIGNS), max(x.places, y.places)
        places = x.places + y.places if sign == "*" else most
        divisor, more = self.pick([(100, 2), (8, 3), (-5, 1)])
        q = field("b", "int") if q.sql[0] == "(" and q.kind == "int" else q
        kept = max(p.places, 12)

        def quotient(p, q):
            return at_places(half_away, Fraction(p) / q, kept)

        def narrow(value):
            value = Fraction(repr(value)) if isinstance(value, float) else value
            return within(at_places(math.trunc, value, 1), -(10**17) + 0.5, 10**17 - 1)

        return self.pick(
            [
                *[call(f"({{}} {sign} {{}})", "decimal", _SIGNS[sign], x, y, places=places)] * 3,
                call("({} / {})", "decimal", quotient, p, q, places=kept),
                call(
                    f"({{}} / {divisor})",
                    "decimal",
                    lambda x: Fraction(x) / divisor,
                    x,
                    places=x.places + more,
                ),
                call(
                    "({} % {})",
                    "decimal",
                    lambda x, y: x - y * math.trunc(Fraction(x) / y),
                    x,
                    y,
                    places=most,
                ),
                call("(-{})", "decimal", operator.neg, x, places=x.places),
                call(
                    "toDecimal64({}, 1)", "decimal", narrow, self.pick([p, self.float(0)]), places=1
                ),
                call(
                    "arraySum({})",
                    "decimal",
                    lambda ds: sum(map(Fraction, ds)),
                    field("ds", ""),
                    places=2,
                ),
                self.rounded(x),
                self.choice(x, y, depth),
            ]
        )

    def float(self, depth):
        if not depth:
            return self.pick([field("f", "float"), field("f", "float"), constant(1.5)])
        x, sign = self.float(depth - 1), self.pick([*_SIGNS, "/"])
        y = self.pick([self.float(0), self.int(0)])
        function = _SIGNS.get(sign, operator.truediv)
        return self.pick(
            [
                *[call(f"({{}} {sign} {{}})", "float", lambda x, y: function(x, float(y)), x, y)]
                * 2,
                call(
                    "({} / {})", "float", lambda x, y: float(x) / float(y), self.int(0), self.int(0)
                ),
                call("abs({})", "float", abs, x),
            ]
        )

    def bool(self, depth):
        if not depth:
            return field("yes", "bool")
        sign, d = self.pick(_ORDER), self.decimal(0)
        pairs = [
            *[(self.exact(depth - 1), self.exact(depth - 1))] * 3,
            (self.float(depth - 1), self.int(0)),
            (self.time(depth - 1, "t"), field("t", "time")),
        ]
        listed = (Fraction("19.99"), 0)
        return self.pick(
            [
                *(call(f"({{}} {sign} {{}})", "bool", _ORDER[sign], *pair) for pair in pairs),
                call("({} IN (19.99, 0))", "bool", listed.__contains__, d),
            ]
        )

    def time(self, depth, name=None):
        name = name or self.pick(["t", "day"])
        if not depth:
            return field(name, "time")
        time, count = self.time(depth - 1, name), self.pick([field("a", "int"), constant(365)])
        plain = "seconds" if name == "t" else "days"
        options = [
            call("({} + INTERVAL {} DAY)", "time", lambda t, n: t + timedelta(n), time, count),
            call("({} - {})", "time", lambda t, n: t - timedelta(**{plain: n}), time, count),
            call("addMonths({}, {})", "time", add_months, time, count),
        ]
        if name == "day":
            options.append(call("toDate({})", "time", datetime.date, self.time(depth - 1, "t")))
        return self.pick(options)

    def rounded(self, x):
        name, places = self.pick(_ROUNDINGS), self.pick([-19, -1, 0, 1])

        def value(number):
            result = at_places(_ROUNDINGS[name], number, places)
            return int(result) if x.kind == "int" else result

        kept = min(x.places, max(places, 0))
        return call(f"{name}({{}}, {places})", x.kind, value, x, places=kept)

    def choice(self, x, y, depth):
        test, a = self.bool(self.random.randrange(depth)), field("a", "int")

        def extreme(function):
            def value(row):
                values = [it for it in (x.value(row), y.value(row)) if it is not None]
                return function(values, default=None)

            return value

        sql, value = self.pick(
            [
                (
                    f"if({test.sql}, {x.sql}, {y.sql})",
                    lambda r: (x if test.value(r) else y).value(r),
                ),
                (
                    f"CASE a WHEN 0 THEN {y.sql} ELSE {x.sql} END",
                    lambda r: (x if a.value(r) else y).value(r),
                ),
                (
                    f"coalesce({x.sql}, {y.sql})",
                    lambda r: (y if x.value(r) is None else x).value(r),
                ),
                (f"greatest({x.sql}, {y.sql})", extreme(max)),
                (f"least({x.sql}, {y.sql})", extreme(min)),
            ]
        )
        return Expression(sql, x.kind, value, max(x.places, y.places))
