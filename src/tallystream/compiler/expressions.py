"""Users' SQL expressions: checked, bound to columns, and given one of our types."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from tallystream.clickhouse.engine import Engine
from tallystream.clickhouse.quoting import literal, name
from tallystream.clickhouse.types import sql_type
from tallystream.compiler.arithmetic import casts, exact
from tallystream.compiler.arithmetic.exact import Exact
from tallystream.compiler.arithmetic.functions import Operand
from tallystream.compiler.arithmetic.rewrite import Rewriter
from tallystream.compiler.arithmetic.values import (
    Failures,
    Value,
    cast,
    field_kind,
    overflow,
    with_base,
)
from tallystream.compiler.arithmetic.values import is_true as is_true
from tallystream.compiler.copies import readable_names
from tallystream.compiler.syntax import BadExpression as BadExpression
from tallystream.compiler.syntax import Node, Parser, arguments, function
from tallystream.compiler.values import convert
from tallystream.errors import suggest
from tallystream.measures.measure import WIDE_DIGITS
from tallystream.project.types import Type

NEVER = "false"

_CLOCKS = {"now", "now64", "today", "yesterday", "utctimestamp", "nowinblock", "localtime"}
_TESTS = {
    *("equals", "notEquals", "less", "greater", "lessOrEquals", "greaterOrEquals", "and", "or"),
    *("not", "in", "notIn", "like", "notLike", "ilike", "notILike", "isNull", "isNotNull"),
}
_DIVISIONS = {"divide", "intDiv", "modulo"}


@dataclass(frozen=True)
class Variable:
    """A name that an expression can read."""

    column: str
    type: Type
    private: bool = False


@dataclass(frozen=True)
class Term:
    """An expression over columns."""

    sql: str
    type: Type | None
    """None for the constant NULL."""
    fails: str = NEVER
    """Where the user's expression would throw, and `sql` gives a placeholder instead."""
    reads: frozenset[str] = frozenset()
    copies: frozenset[str] = frozenset()
    """The names whose values can be read from the result."""
    bare: bool = False
    """Whether it is one name, so that it neither throws nor leaves its type."""
    wide: bool = False
    """Whether it is a measure's number that can outgrow its type, and so has 256 bits."""
    quotient: bool = False
    """Whether a division gives it other places than the engine's own type has."""


def any_of(conditions: list[str]) -> str:
    return " OR ".join(f"({test})" for test in conditions if test != NEVER) or NEVER


class Expressions:
    def __init__(self, engine: Engine, timezone: str, *, stored: bool = False) -> None:
        """A `stored` project must compile even if it cannot run, so that it can be replaced."""
        self._engine = engine
        self._parser = Parser(engine, timezone)
        self._stored = stored
        self._timezone = timezone

    def compile(self, text: str, scope: Mapping[str, Variable]) -> Term:
        if text in scope:
            return self._variable(text, scope)
        return self._term(self._parser.parse(text), scope)

    def over_fact(self, text: str, scope: Mapping[str, Variable], *, measure: bool) -> Term:
        """For a measure or a filter, where no message is left to reject.

        A division by zero or a failed cast gives NULL, and an overflow makes the query fail.
        """
        if text in scope:
            return self._variable(text, scope)
        return self._term(self._parser.parse(text), scope, "measure" if measure else "filter")

    def conjuncts(self, text: str, scope: Mapping[str, Variable]) -> list[Term]:
        """The parts of a condition that AND joins."""
        node = self._parser.parse(text)
        parts = arguments(node) if function(node) == "and" else [node]
        return [self.condition(self._term(part, scope)) for part in parts]

    def condition(self, term: Term) -> Term:
        if term.type and term.type.kind not in ("bool", "int", "uint"):
            raise BadExpression(
                f"this gives {term.type}, not true or false. Compare it with something."
            )
        return term

    def check_pattern(self, pattern: str) -> None:
        self._parser.ask(f"SELECT match('', {literal(pattern)}) AS answer")

    def _variable(self, text: str, scope: Mapping[str, Variable]) -> Term:
        own = frozenset([text])
        return Term(name(scope[text].column), scope[text].type, reads=own, copies=own, bare=True)

    def _term(self, node: Node, scope: Mapping[str, Variable], use: str = "message") -> Term:
        reads: set[str] = set()
        bound = self._bind(node, scope, reads, frozenset())
        if node["type"] == "Identifier":
            return self._variable(node["name"], scope)
        row = {scope[read].column: sql_type(scope[read].type) for read in reads}
        operand, kind, quotient = self._rewritten(bound, row, use)
        if kind and function(node) in _TESTS:
            kind = Type("bool", kind.optional)
        value = _typed(operand, kind, use) if kind else operand.value
        term = Term(value.sql, kind, _any(value.failures), frozenset(reads))
        term = replace(term, copies=readable_names(node) & reads, quotient=quotient)
        if kind and use != "message":
            term = replace(term, wide=value.type != sql_type(kind))
            term = _null_or_error(term, kind, value.failures)
        if not self._stored:
            self._parser.check_runs(f"{term.sql}, {term.fails}", row)
        return term

    def _rewritten(
        self, node: Node, row: dict[str, str], use: str
    ) -> tuple[Operand, Type | None, bool]:
        """An expression has the engine's type, but for the places of a quotient of decimals.

        Inside a lambda or `CASE x WHEN` a column keeps those too, since stores hold such columns.
        """
        rewriter = Rewriter(self._parser, self._timezone)
        try:
            operand = rewriter.rewrite(node, row)
        except BadExpression:
            # An error in what the user wrote says more than one in what it was rewritten to.
            operand = rewriter.unchanged(self._parser.format(node), row)
            if not self._stored:
                raise
        try:
            engine_type = self._parser.type_of(self._parser.format(node), row)
        except BadExpression:
            # It runs only as it is rewritten, such as a division by a decimal with more places.
            engine_type = operand.type
        kind = own = _our_type(engine_type)
        if kind and (rewriter.divides_decimals or use != "message"):
            exact_kind = _our_type(operand.type) or kind
            kind = replace(kind, places=exact_kind.places, item=exact_kind.item)
        return operand, kind, kind != own

    @cached_property
    def _refused(self) -> dict[str, bool]:
        """The functions that a row's values alone do not decide, and whether each aggregates."""
        rows = self._engine.rows("""
            SELECT lower(name) AS name, is_aggregate FROM system.functions
            WHERE deterministic = 0 OR is_aggregate OR lower(name) LIKE 'sleep%'""")
        return {row["name"]: bool(row["is_aggregate"]) for row in rows}

    def _bind(
        self, node: Node, scope: Mapping[str, Variable], reads: set[str], local: frozenset[str]
    ) -> Node:
        """The tree with each name replaced by its column."""
        if node["type"] == "Literal" and "alias" not in node:
            return node
        if node["type"] not in ("Identifier", "Function") or "alias" in node:
            raise BadExpression(
                "an expression reads one row, with no subquery, `*` or alias. Use a dimension "
                "for other data."
            )
        if node["type"] == "Identifier":
            return node if node["name"] in local else self._column(node["name"], scope, reads)
        self._check_function(node["name"])
        given = arguments(node)
        if node["name"] == "lambda":
            local |= {parameter["name"] for parameter in arguments(given[0])}
        children = [self._bind(argument, scope, reads, local) for argument in given]
        return {**node, "arguments": {"type": "ExpressionList", "children": children}}

    def _column(self, text: str, scope: Mapping[str, Variable], reads: set[str]) -> Node:
        if text.lower() in ("current_timestamp", "current_date") and text not in scope:
            self._check_function("now")
        if text not in scope:
            raise BadExpression(
                f"there is no {text!r} here. {suggest(text, scope)} Text goes in single quotes."
            )
        reads.add(text)
        column = {"type": "Identifier", "name": scope[text].column}
        if scope[text].type.kind != "timestamp":
            return column
        zone = {"type": "Literal", "value": {"field_type": "String", "value": self._timezone}}
        given = {"type": "ExpressionList", "children": [column, zone]}
        return {"type": "Function", "name": "toTimeZone", "arguments": given}

    def _check_function(self, function: str) -> None:
        # Listing the engine's functions takes a tenth of a second.
        if function in _TESTS or function in _DIVISIONS or self._stored:
            return
        if function.lower() in _CLOCKS or function.lower().startswith("current_"):
            raise BadExpression(
                f"{function}() would give another result on a replay. Use _sent_at instead."
            )
        if self._refused.get(function.lower()):
            raise BadExpression(f"{function}() spans rows. Aggregate with a metric's `measure`.")
        if function.lower() in self._refused:
            raise BadExpression(f"{function}() does not depend on the row alone. Remove it.")


def _any(failures: Failures) -> str:
    return any_of(list(dict.fromkeys(failure.condition for failure in failures)))


def _typed(operand: Operand, kind: Type, use: str) -> Value:
    """The result in the engine's type for `kind`, or in a wider one for a measure."""
    wanted, result = sql_type(kind), operand.result
    if kind.kind == "float" and isinstance(result, Exact):
        result = casts.as_float(result)
    value = casts.narrowed(result, wanted) if kind.kind != "bool" else operand.value
    if isinstance(result, Exact) and use == "measure" and value.failures != result.failures:
        wide = f"Decimal(76, {kind.places})" if kind.kind == "decimal" else "Int256"
        return exact.to_type(result, with_base(wanted, wide), digits=WIDE_DIGITS)
    if value.type != wanted or not value.sql.startswith("CAST("):
        sql = cast(value.sql, wanted) if value.failures else f"CAST({value.sql}, {literal(wanted)})"
        value = Value(sql, wanted, value.failures)
    if use == "measure" and kind.kind in ("float", "date", "timestamp"):
        # The same check as a column gets before it is stored.
        held = convert(value.sql, kind, kind, "UTC")
        unfit = overflow(f"isNull({held}) AND isNotNull({value.sql})")
        value = value.failing(unfit)
    return value


def _null_or_error(term: Term, kind: Type, failures: Failures) -> Term:
    if not failures:
        return term
    fails = term.fails
    if any(failure.overflow for failure in failures):
        first = ", ".join(f"{it.condition}, {literal(it.overflow)}" for it in failures)
        # A sum, since OR would skip the error wherever its other side is true.
        fails = f"throwIf(multiIf({first}, false), 'a value is out of range') + ({fails}) > 0"
    if kind.item:
        return replace(term, sql=f"if({fails}, [], {term.sql})", fails=NEVER)
    return replace(term, sql=f"if({fails}, NULL, {term.sql})", type=kind.nullable, fails=NEVER)


def _our_type(engine_type: str) -> Type | None:
    text = re.sub(r"^LowCardinality\((.*)\)$", r"\1", engine_type)
    optional = text.startswith("Nullable(")
    text = text[len("Nullable(") : -1] if optional else text
    if text == "Nothing":
        return None
    if places := re.fullmatch(r"Decimal\(\d+, (\d+)\)", text):
        return Type("decimal", optional, places=min(int(places[1]), 37))
    if text.startswith("Array("):
        item = _our_type(text[len("Array(") : -1]) or Type("string")
        if not item.optional and not item.item:
            return Type("array", item=item)
    if kind := field_kind(text):
        return Type(kind, optional)
    raise BadExpression(f"a column cannot hold {engine_type}. Take one part, or use toString().")
