"""Walks the tree of an expression, and applies the rule of each function."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain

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
_MEMBERSHIP = re.compile(r"(?:global)?(?P<negated>not)?(?P<matches_null>null)?in", re.IGNORECASE)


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
        # The engine converts a list to the type of a decimal that is looked up in it, which makes
        # 19.99 into 19.98. So these two compare a decimal with each item instead.
        if len(children) == 2 and (form := _MEMBERSHIP.fullmatch(function(node))):
            return self._membership(form, children, row)
        if function(node) == "transform" and (branches := self._as_case(children, row)):
            return self._case(branches, row)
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
            rest[at] = self._equal_or_both_null(subject, rest[at], row)
        result = self._call("multiIf", rest, row)
        self._enclosed -= 1
        return result

    def _equal_or_both_null(self, a: Operand, b: Operand, row: Row) -> Operand:
        equal = self._call("equals", [a, b], row)
        if "Nullable" not in a.type or "Nullable" not in b.type:
            return equal
        nulls = [self._call("isNull", [it], row) for it in (a, b)]
        return self._call("or", [self._call("and", nulls, row), equal], row)

    def _as_case(self, children: Sequence[Node], row: Row) -> list[Node]:
        """The arguments of `transform` as those of `CASE x WHEN`, if it looks up a decimal."""
        if len(children) < 3:
            return []
        subject, keys, results, *default = children
        pairs = _list_items(keys), _list_items(results)
        if not all(pairs) or len(pairs[0]) != len(pairs[1]):
            return []
        if "Decimal" not in self.rewrite(subject, row).type:
            return []
        return [subject, *chain(*zip(*pairs, strict=True)), *(default or [subject])]

    def _membership(self, form: re.Match[str], children: Sequence[Node], row: Row) -> Operand:
        """IN, or another of the functions that `_MEMBERSHIP` matches."""
        left, right = children
        subject = self.rewrite(left, row)
        is_tuple = subject.type.startswith("Tuple(")
        if "Decimal" not in subject.type or item_type(subject.type):
            return self._call(form[0], [subject, self.rewrite(right, row)], row)
        items = [self.rewrite(item, row) for item in _list_items(right)]
        if not items or (is_tuple and not any(it.type.startswith("Tuple(") for it in items)):
            # The right side is one value, or an array that is not written out.
            items = [self.rewrite(right, row)]
            if re.match(r"Array|Map" if is_tuple else r"Array|Map|Tuple", items[0].type):
                return self._call(form[0], [subject, *items], row)
        tests = [self._equal_or_both_null(subject, item, row) for item in items]
        found = self._call("or", tests, row) if len(tests) > 1 else tests[0]
        if "Nullable" in found.type:
            found = self._call("ifNull", [found, self.unchanged("0", {})], row)
        if "Nullable" in subject.type and not (is_tuple or form["matches_null"]):
            is_null = self._call("isNull", [subject], row)
            found = self._call("if", [is_null, self.unchanged("NULL", {}), found], row)
        return self._call("not", [found], row) if form["negated"] else found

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


def _list_items(node: Node) -> list[Node]:
    """The items of a tuple or an array that is written out. Empty for any other expression."""
    if function(node) in ("tuple", "array"):
        return arguments(node)
    if node["type"] == "Literal" and node["value"]["field_type"] in ("Tuple", "Array"):
        return [{"type": "Literal", "value": value} for value in node["value"]["value"]]
    return []


def _maybe_infinite(operand: Operand) -> Operand:
    """For a function whose purpose is to see an infinity."""
    result = operand.result
    if isinstance(result, Exact) or not is_float(result.type):
        return operand
    kept = tuple(it for it in result.failures if not it.condition.startswith("ifNull(NOT isFinite"))
    return replace(operand, result=replace(result, failures=kept))
