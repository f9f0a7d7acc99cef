"""Users' SQL expressions, checked and rewritten with the engine's own parser."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tallystream.errors import suggest
from tallystream.project.types import Type
from tallystream.schema.copies import readable_names
from tallystream.sql.tables import sql_type
from tallystream.sql.values import from_text
from tallystream.store.engine import Engine
from tallystream.store.errors import EngineError
from tallystream.store.quoting import literal, name

Node = dict[str, Any]
NEVER = "false"

_CLOCKS = {"now", "now64", "today", "yesterday", "utctimestamp", "nowinblock", "localtime"}
_TESTS = {
    *("equals", "notEquals", "less", "greater", "lessOrEquals", "greaterOrEquals", "and", "or"),
    *("not", "in", "notIn", "like", "notLike", "ilike", "notILike", "isNull", "isNotNull"),
}
_DIVISIONS = {"divide": "divideOrNull", "intDiv": "intDivOrNull", "modulo": "moduloOrNull"}
_CAST = re.compile(r"to(U?Int\d+|Float\d+|UUID|Date|Date32|DateTime|DateTime64|Decimal\d+|Bool)")
_KINDS = {
    r"UInt64": "uint",
    r"U?Int\d+": "int",
    r"B?Float\d+": "float",
    r"Bool": "bool",
    r"UUID": "uuid",
    r"Date|Date32": "date",
    r"DateTime.*": "timestamp",
    r"String|FixedString.*|Enum.*|IPv.": "string",
}


class BadExpression(Exception):
    """Its text gives the cause and the remedy. The caller knows the line."""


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
    """Where the user's expression would throw, and `sql` gives a filler instead."""
    reads: frozenset[str] = frozenset()
    copies: frozenset[str] = frozenset()
    """The names whose values show through in the result."""
    bare: bool = False
    """Whether it is one name, so that it neither throws nor leaves its type."""


def any_of(conditions: list[str]) -> str:
    return " OR ".join(f"({test})" for test in conditions if test != NEVER) or NEVER


def is_true(sql: str) -> str:
    return f"ifNull(({sql}) != 0, false)"


class Expressions:
    def __init__(self, engine: Engine, timezone: str) -> None:
        self._engine = engine
        self._timezone = timezone
        engine.set({"session_timezone": timezone})

    def compile(self, text: str, scope: Mapping[str, Variable]) -> Term:
        if text in scope:
            return self._variable(text, scope)
        return self._term(self._parse(text), scope)

    def conjuncts(self, text: str, scope: Mapping[str, Variable]) -> list[Term]:
        """The parts of a condition that AND joins."""
        node = self._parse(text)
        parts = _arguments(node) if _function(node) == "and" else [node]
        return [self.condition(self._term(part, scope)) for part in parts]

    def condition(self, term: Term) -> Term:
        if term.type and term.type.kind not in ("bool", "int", "uint"):
            raise BadExpression(
                f"this gives {term.type}, not true or false. Compare it with something."
            )
        return term

    def check_pattern(self, pattern: str) -> None:
        self._ask(f"SELECT match('', {literal(pattern)}) AS answer")

    def _variable(self, text: str, scope: Mapping[str, Variable]) -> Term:
        own = frozenset([text])
        return Term(name(scope[text].column), scope[text].type, reads=own, copies=own, bare=True)

    def _term(self, node: Node, scope: Mapping[str, Variable]) -> Term:
        reads: set[str] = set()
        bound = self._bind(node, scope, reads, frozenset())
        if node["type"] == "Identifier":
            return self._variable(node["name"], scope)
        row = {scope[read].column: sql_type(scope[read].type) for read in reads}
        engine_type = self._type_of(self._format(bound), row)
        sql, fails = self._guard(bound, row)
        kind = _our_type(engine_type)
        if kind and _function(node) in _TESTS:
            kind = Type("bool", kind.optional)
        if kind and re.search(r"Int128|Int256|Decimal\((39|[4-7]\d)", engine_type):
            narrowed = f"accurateCastOrNull(toString({sql}), {literal(sql_type(kind.required))})"
            fails = any_of([fails, f"isNull({narrowed}) AND isNotNull({sql})"])
            sql = narrowed if kind.optional else f"assumeNotNull({narrowed})"
        if kind:
            sql = f"CAST({sql}, {literal(sql_type(kind))})"
        return Term(sql, kind, fails, frozenset(reads), readable_names(node) & reads)

    def _ask(self, sql: str, column: str = "answer") -> str:
        try:
            return str(self._engine.rows(sql)[0][column])
        except EngineError as error:
            details = r"[.:] In scope|\. Expected one of|: while exec| \(line \d+, col"
            cause = re.split(details, str(error))[0]
            cause = re.sub(r": failed at position \d+ \((.*)\)$", r" at \1", cause)
            cause = re.sub(r"\s*\([A-Z_]+\)$", "", cause).rstrip(". ")
            raise BadExpression(f"ClickHouse refuses this: {cause}. Mend the expression.") from None

    def _parse(self, text: str) -> Node:
        # The line break ends any comment, and the bracket any attempt at a second clause.
        statement = literal(f"SELECT ({text}\n)")
        query = json.loads(self._ask(f"SELECT parseQueryToJSON({statement}) AS answer"))
        selects = query["list_of_selects"]["children"]
        items = selects[0].get("select", {}).get("children", [])
        if len(selects) != 1 or len(items) != 1 or set(selects[0]) != {"type", "select"}:
            raise BadExpression("this is more than one expression. Check its brackets.")
        node: Node = items[0]
        return node

    def _format(self, node: Node) -> str:
        select = {"type": "SelectQuery", "select": {"type": "ExpressionList", "children": [node]}}
        text = self._ask(f"SELECT formatQueryFromJSON({literal(json.dumps(select))}) AS answer")
        return f"({text.removeprefix('SELECT').strip()})"

    def _type_of(self, sql: str, row: Mapping[str, str]) -> str:
        columns = literal(", ".join([*(f"{name(c)} {t}" for c, t in row.items()), "_none UInt8"]))
        return self._ask(f"DESCRIBE (SELECT {sql} FROM null({columns}))", "type")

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
        arguments = _arguments(node)
        if node["name"] == "lambda":
            local |= {parameter["name"] for parameter in _arguments(arguments[0])}
        children = [self._bind(argument, scope, reads, local) for argument in arguments]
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
        arguments = {"type": "ExpressionList", "children": [column, zone]}
        return {"type": "Function", "name": "toTimeZone", "arguments": arguments}

    def _check_function(self, function: str) -> None:
        if function in _TESTS or function in _DIVISIONS:
            return
        if function.lower() in _CLOCKS or function.lower().startswith("current_"):
            raise BadExpression(
                f"{function}() would give another result on a replay. Use _sent_at instead."
            )
        if self._refused.get(function.lower()):
            raise BadExpression(f"{function}() spans rows. Aggregate with a metric's `measure`.")
        if function.lower() in self._refused:
            raise BadExpression(f"{function}() does not depend on the row alone. Remove it.")

    def _guard(self, node: Node, row: Mapping[str, str]) -> tuple[str, str]:
        """SQL in which casts and divisions cannot throw, and the condition on which they would."""
        function, arguments = _function(node), _arguments(node)
        opaque = function == "caseWithExpression" or any(
            _function(a) == "lambda" for a in arguments
        )
        if opaque or "parameters" in node or not any(map(_is_risky, _calls(node))):
            return self._format(node), NEVER
        guarded = [self._guard(argument, row) for argument in arguments]
        values = [value for value, _ in guarded]
        call = f"{function}({', '.join(values)})"
        fails = _reached_failure(function, guarded)
        attempt = self._attempt(node, values, row)
        if attempt is None:
            return call, fails
        given = " AND ".join(f"isNotNull({value})" for value in values)
        result = self._type_of(self._format(node), row)
        value = attempt if "Nullable" in result else f"assumeNotNull({attempt})"
        return f"CAST({value}, {literal(result)})", any_of(
            [fails, f"isNull({attempt}) AND {given}"]
        )

    def _attempt(self, node: Node, values: list[str], row: Mapping[str, str]) -> str | None:
        """The call in a form that gives NULL where it would throw, wrap or guess."""
        if not _is_risky(node):
            return None
        if node["name"] in _DIVISIONS:
            return f"{_DIVISIONS[node['name']]}({', '.join(values)})"
        source, result = self._type_of(values[0], row), self._type_of(self._format(node), row)
        target = re.sub(r"^Nullable\((.*)\)$", r"\1", result)
        if re.fullmatch(r"U?Int\d+", target) and re.search(r"Int\d|Float", source):
            # Dropping a fraction is what the call asks for. Wrapping a large number is not.
            return f"accurateCastOrNull(trunc({values[0]}), {literal(target)})"
        kind = _our_type(result) if "String" in source else None
        if kind is None or kind.item or kind.kind == "string":
            return None
        zone = re.search(r"'(.+)'", result)
        read = from_text(values[0], kind, zone[1] if zone else self._timezone)
        exact = kind.kind in ("int", "uint", "decimal")
        return f"accurateCastOrNull({read}, {literal(target)})" if exact else read


def _function(node: Node) -> str:
    return str(node["name"]) if node["type"] == "Function" else ""


def _arguments(node: Node) -> list[Node]:
    return list(node.get("arguments", {}).get("children", []))


def _calls(node: Node) -> Iterator[Node]:
    yield node
    for argument in _arguments(node):
        yield from _calls(argument)


def _is_risky(node: Node) -> bool:
    function = _function(node)
    risky = function in _DIVISIONS or function.upper() == "CAST" or bool(_CAST.fullmatch(function))
    return risky and bool(_arguments(node))


def _reached_failure(function: str, guarded: list[tuple[str, str]]) -> str:
    """A failure in an argument counts only where the call would have evaluated that argument."""
    if all(fails == NEVER for _, fails in guarded):
        return NEVER
    (value, fails), rest = guarded[0], guarded[1:]
    if not rest:
        return fails
    if function.lower() in ("if", "multiif"):
        otherwise = _reached_failure(function, rest[1:])
        return any_of([fails, f"if({is_true(value)}, {rest[0][1]}, {otherwise})"])
    goes_on = {
        "and": f"ifNull(({value}) != 0, true)",
        "or": f"NOT {is_true(value)}",
        "coalesce": f"isNull({value})",
        "ifnull": f"isNull({value})",
    }.get(function.lower(), "true")
    return any_of([fails, f"{goes_on} AND ({_reached_failure(function, rest)})"])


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
    for pattern, kind in _KINDS.items():
        if re.fullmatch(pattern, text):
            return Type(kind, optional)
    raise BadExpression(f"a column cannot hold {engine_type}. Take one part, or use toString().")
