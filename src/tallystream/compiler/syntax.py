"""Parses, prints and types SQL expressions with the engine's own parser."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from tallystream.clickhouse.engine import Engine
from tallystream.clickhouse.errors import EngineError
from tallystream.clickhouse.quoting import literal, name

Node = dict[str, Any]


class BadExpression(Exception):
    """Its text gives the cause and the remedy. The caller knows the line."""


@cache
def _answers(timezone: str) -> dict[str, str]:
    """The engine's answers by statement, kept since a change compiles its project several times."""
    return {}


class Parser:
    def __init__(self, engine: Engine, timezone: str) -> None:
        engine.set({"session_timezone": timezone})
        self._engine = engine
        self._answers = _answers(timezone)

    def parse(self, text: str) -> Node:
        # The line break ends any comment, and the bracket any attempt at a second clause.
        statement = literal(f"SELECT ({text}\n)")
        query = json.loads(self.ask(f"SELECT parseQueryToJSON({statement}) AS answer"))
        selects = query["list_of_selects"]["children"]
        items = selects[0].get("select", {}).get("children", [])
        if len(selects) != 1 or len(items) != 1 or set(selects[0]) != {"type", "select"}:
            raise BadExpression("this is more than one expression. Check its brackets.")
        node: Node = items[0]
        return node

    def format(self, node: Node) -> str:
        select = {"type": "SelectQuery", "select": {"type": "ExpressionList", "children": [node]}}
        text = self.ask(f"SELECT formatQueryFromJSON({literal(json.dumps(select))}) AS answer")
        return f"({text.removeprefix('SELECT').strip()})"

    def type_of(self, sql: str, row: Mapping[str, str]) -> str:
        """`row` gives the engine's type of each column."""
        return self.ask(f"DESCRIBE (SELECT {sql} FROM {_empty_table(row)})", "type")

    def check_runs(self, sql: str, row: Mapping[str, str]) -> None:
        """The engine refuses some expressions that have a type only once it runs them."""
        self.ask(f"SELECT countIf(ignore({sql})) AS answer FROM {_empty_table(row)}")

    def ask(self, sql: str, column: str = "answer") -> str:
        if sql in self._answers:
            return self._answers[sql]
        try:
            self._answers[sql] = str(self._engine.rows(sql)[0][column])
        except EngineError as error:
            details = r"[.:] In scope|\. Expected one of|: while exec| \(line \d+, col"
            cause = re.split(details, str(error))[0]
            cause = re.sub(r": failed at position \d+ \((.*)\)$", r" at \1", cause)
            cause = re.sub(r"\s*\([A-Z_]+\)$", "", cause).rstrip(". ")
            raise BadExpression(f"ClickHouse refuses this: {cause}. Fix the expression.") from None
        return self._answers[sql]


def _empty_table(row: Mapping[str, str]) -> str:
    columns = [*(f"{name(column)} {kind}" for column, kind in sorted(row.items())), "_none UInt8"]
    return f"null({literal(', '.join(columns))})"


def function(node: Node) -> str:
    """The name of the function that a node calls, if any."""
    return str(node["name"]) if node["type"] == "Function" else ""


def arguments(node: Node) -> list[Node]:
    return list(node.get("arguments", {}).get("children", []))


def walk(node: Node) -> Iterator[Node]:
    yield node
    for argument in arguments(node):
        yield from walk(argument)
