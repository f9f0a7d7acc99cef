"""Walks the tree of an expression, and applies the rule of each function."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from tallystream.clickhouse.quoting import literal, name
from tallystream.compiler.arithmetic import exact, functions
from tallystream.compiler.arithmetic.exact import Exact
from tallystream.compiler.arithmetic.functions import Call, Operand
from tallystream.compiler.arithmetic.values import (
    Value,
    cast,
    exact_type,
    in_any_item,
    is_float,
    item_type,
    with_base,
)
from tallystream.compiler.syntax import Node, Parser, arguments, function, walk

Row = Mapping[str, str]
"""The engine's type of each name that an expression can read."""

_OVER_RESULTS = (
    *("arraysum", "arrayavg", "arrayproduct", "arraycumsum", "arraycumsumnonnegative"),
    "arraydifference",
)
"""With a lambda, these give what they give for the array of its results."""
_SPELLED = {"intdiv": "intDiv"}
_FINITE_TESTS = ("isfinite", "isinfinite", "isnan", "ifnotfinite")


class Rewriter:
    """For one expression."""

    def __init__(self, parser: Parser, timezone: str) -> None:
        self._parser = parser
        self._timezone = timezone
        self._enclosed = 0
        self.divides_decimals = False
        """Whether a decimal is divided outside every lambda and `CASE x WHEN`."""

    def rewrite(self, node: Node, row: Row) -> Operand:
        if node["type"] == "Literal":
            return self._literal(node)
        if node["type"] == "Identifier" and node["name"] in row:
            sql, engine_type = name(node["name"]), row[node["name"]]
            return Operand(Value(sql, engine_type), sql, engine_type)
        if not is_risky(node, row):
            operand = self.unchanged(self._parser.format(node), row)
            # Branches of an int and a uint give a Variant, which no rule could compute with.
            if "Variant" not in operand.type or "parameters" in node:
                return operand
        children = arguments(node)
        if function(node) == "caseWithExpression":
            return self._case(children, row)
        if children and function(children[0]) == "lambda":
            return self._higher_order(node["name"], children[0], children[1:], row)
        if function(node) in ("in", "notIn"):
            return self._membership(node, row)
        return self._call(node["name"], [self.rewrite(child, row) for child in children], row)

    def _literal(self, node: Node) -> Operand:
        kind, value = node["value"]["field_type"], node["value"].get("value")
        if kind in ("UInt64", "Int64"):
            number, sign = int(value), "U" * (kind == "UInt64")
            types = [f"{sign}Int{bits}" for bits in (8, 16, 32, 64)]
            fits = next(t for t in types if (it := exact_type(t)) and it.low <= number <= it.high)
            return Operand(exact.constant(number), str(number), fits, number)
        if kind == "String":
            return Operand(Value(literal(value), "String"), literal(value), "String", value)
        operand = self.unchanged(self._parser.format(node), {})
        return replace(operand, literal=float(value)) if kind == "Float64" else operand

    def unchanged(self, sql: str, row: Row) -> Operand:
        engine_type = self._parser.type_of(sql, row)
        return Operand(Value(sql, engine_type), sql, engine_type)

    def _call(self, called: str, operands: Sequence[Operand], row: Row) -> Operand:
        written = f"{called}({', '.join(_as_written(called, operands))})"
        engine_type = self._parser.type_of(written, row)
        by_item = functions.ON_TUPLES.fullmatch(functions.key(called))
        if by_item and re.fullmatch(r"Tuple\((?!.*Interval).*\)", engine_type):
            return self._on_tuples(_SPELLED.get(by_item[1], by_item[1]), operands, written, row)
        if functions.key(called) in _FINITE_TESTS:
            operands = [_maybe_infinite(operands[0]), *operands[1:]]
        result = functions.evaluate(Call(called, operands, engine_type, self._timezone))
        if isinstance(result, Exact) and result.quotient and "Decimal" in engine_type:
            self.divides_decimals |= not self._enclosed
            engine_type = with_base(engine_type, f"Decimal(38, {min(result.places, 37)})")
            written = _any_value_of(engine_type)
        return Operand(result, written, engine_type)

    def _on_tuples(self, called: str, operands: Sequence[Operand], whole: str, row: Row) -> Operand:
        """Arithmetic on tuples, item by item."""

        def item(operand: Operand, index: int) -> Operand:
            if not operand.type.startswith("Tuple("):
                return operand
            place = Operand(exact.constant(index), str(index), "UInt8", index)
            return self._call("tupleElement", [operand, place], row)

        types = self._parser.type_of(whole, row).removeprefix("Tuple(")
        while "(" in types:
            types = re.sub(r"\([^()]*\)", "", types)
        places = range(1, types.count(",") + 2)
        items = [self._call(called, [item(it, at) for it in operands], row) for at in places]
        return self._call("tuple", items, row)

    def _case(self, children: Sequence[Node], row: Row) -> Operand:
        """`CASE x WHEN`, as `multiIf`. The engine lets a NULL match NULL here."""
        self._enclosed += 1
        subject, *rest = (self.rewrite(child, row) for child in children)
        for at in range(0, len(rest) - 1, 2):
            match = self._call("equals", [subject, rest[at]], row)
            if "Nullable" in subject.type and "Nullable" in rest[at].type:
                nulls = [self._call("isNull", [it], row) for it in (subject, rest[at])]
                match = self._call("or", [self._call("and", nulls, row), match], row)
            rest[at] = match
        result = self._call("multiIf", rest, row)
        self._enclosed -= 1
        return result

    def _membership(self, node: Node, row: Row) -> Operand:
        """The engine converts the list to a decimal's type, which makes 19.99 into 19.98."""
        left, right = arguments(node)
        subject = self.rewrite(left, row)
        items = list(_listed(right)) if subject.number and subject.number.decimal else []
        if not items:
            return self._call(node["name"], [subject, self.rewrite(right, row)], row)
        tests = [self._call("equals", [subject, self.rewrite(item, row)], row) for item in items]
        found = self._call("or", tests, row) if len(tests) > 1 else tests[0]
        return self._call("not", [found], row) if node["name"] == "notIn" else found

    def _higher_order(self, called: str, fn: Node, rest: Sequence[Node], row: Row) -> Operand:
        self._enclosed += 1
        operands = [self.rewrite(child, row) for child in rest]
        names = [parameter["name"] for parameter in arguments(arguments(fn)[0])]
        folds = called == "arrayFold"
        arrays = list(self._arrays(operands[:-1] if folds else operands, row))
        types = [it.type for it in operands[-1:] if folds] + [
            item_type(it.type) or "" for it in arrays
        ]
        body = self.rewrite(arguments(fn)[1], {**row, **dict(zip(names, types, strict=False))})
        self._enclosed -= 1
        outer = called if functions.key(called) in _OVER_RESULTS else None
        called = "arrayMap" if outer else called
        parameters, item = ", ".join(map(name, names)), body.value
        values = [operand.value for operand in operands]
        failures = tuple(failure for value in values for failure in value.failures)
        sql = item.sql
        if folds and item.failures:
            # Each step depends on the one before, so no condition over the items can find it.
            failed = " OR ".join(failure.condition for failure in item.failures)
            sql = f"if(throwIf({failed}) = 0, {sql}, {name(names[0])})"
        elif item.failures:
            sources = ", ".join(array.value.sql for array in arrays)
            failures += in_any_item(parameters, sources, item.failures)

        def spelled(body: str, others: Sequence[str]) -> str:
            return f"{called}(({parameters}) -> {body}, {', '.join(others)})"

        written = spelled(body.written, [operand.written for operand in operands])
        engine_type = self._parser.type_of(written, row)
        value = Value(spelled(sql, [value.sql for value in values]), engine_type, failures)
        result = Operand(value, written, engine_type)
        return self._call(outer, [result], row) if outer else result

    def _arrays(self, operands: Sequence[Operand], row: Row) -> Iterator[Operand]:
        """The arrays whose items a lambda takes."""
        for operand in operands:
            if operand.type.startswith("Map("):
                yield from (self._call(part, [operand], row) for part in ("mapKeys", "mapValues"))
            elif item_type(operand.type):
                yield operand


def is_risky(node: Node, row: Row) -> bool:
    """Whether the engine could give a wrong value. It converts decimals without a check."""
    return "parameters" not in node and any(
        "Decimal" in row.get(part["name"], "")
        if part["type"] == "Identifier"
        else functions.is_risky(function(part))
        for part in walk(node)
    )


def _as_written(called: str, operands: Sequence[Operand]) -> list[str]:
    """The engine refuses a divisor with more places, and branches that differ in their places."""
    kinds = {at: it for at, op in enumerate(operands) if (it := exact_type(op.type)) and it.decimal}
    most = max((kind.places for kind in kinds.values()), default=0)
    key = functions.key(called)
    raised = [0] if functions.DIVISION.fullmatch(key) else kinds if key in functions.CHOICES else []
    return [
        _any_value_of(with_base(operand.type, f"Decimal(38, {min(most, 38)})"))
        if at in raised and at in kinds and kinds[at].places < most
        else operand.written
        for at, operand in enumerate(operands)
    ]


def _any_value_of(engine_type: str) -> str:
    """It is no constant, which the engine would compute with while it derives a type."""
    return cast("materialize(0)", engine_type)


def _listed(node: Node) -> Iterator[Node]:
    """The items on the right of IN, without NULL, which matches nothing."""
    if function(node) in ("tuple", "array"):
        yield from (item for child in arguments(node) for item in _listed(child))
    elif node["type"] != "Literal":
        yield from [node] if function(node).lower().startswith(("todecimal", "cast")) else []
    elif node["value"]["field_type"] in ("Tuple", "Array"):
        for value in node["value"]["value"]:
            yield from _listed({"type": "Literal", "value": value})
    elif node["value"]["field_type"] != "Null":
        yield node


def _maybe_infinite(operand: Operand) -> Operand:
    """For a function whose purpose is to see an infinity."""
    result = operand.result
    if isinstance(result, Exact) or not is_float(result.type):
        return operand
    kept = tuple(it for it in result.failures if not it.condition.startswith("ifNull(NOT isFinite"))
    return replace(operand, result=replace(result, failures=kept))
