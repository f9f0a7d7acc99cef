"""Runs one stage of a route over a temporary table."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from tallystream.batch.staging import among, array_of
from tallystream.clickhouse import memory
from tallystream.clickhouse.engine import Engine
from tallystream.clickhouse.errors import EngineError
from tallystream.clickhouse.quoting import name
from tallystream.compiler.contract import first_true
from tallystream.compiler.plans import FIELD_INVALID, Fault, Stage

_WORKING_COLUMNS = "_fault, _keep, _warned, _unknown, _missed, _waits, _key_text, _detail"


@dataclass
class StageResult:
    rows: str
    """A select of the rows that go on."""
    faults: dict[int, Fault] = field(default_factory=dict)
    warnings: Counter[str] = field(default_factory=Counter)
    waits: dict[int, str] = field(default_factory=dict)
    """The key that each row waits for."""
    unknown: list[str] = field(default_factory=list)
    """Keys that the cache has never been asked for."""
    misses: int = 0


def passing(table: str, condition: str = "_keep") -> str:
    return f"SELECT * EXCEPT ({_WORKING_COLUMNS}) FROM {table} WHERE _fault = 0 AND {condition}"


def run_stage(
    engine: Engine, stage: Stage, rows: str, table: str, *, divisible: bool = False
) -> StageResult:
    """If the batch is `divisible`, raises BatchTooLarge before `table` outgrows the limit."""
    found = StageResult(passing(table))
    try:
        engine.keep(table, memory.limited(engine, _select(stage, rows)))
    except EngineError as error:
        if not memory.depends_on_rows(error):
            raise
        found.faults = _find_throwing_rows(engine, stage, rows)
        others = f"SELECT * FROM ({rows}) WHERE NOT {among(engine, 'thrown', list(found.faults))}"
        found.faults |= _run_in_parts(engine, stage, others, table, divisible)
    if stage.faults or stage.warnings or stage.dimension:
        _read_result(engine, stage, table, found)
    return found


def _select(stage: Stage, rows: str) -> str:
    columns = {
        **stage.columns,
        "_fault": first_true([test for test, _ in stage.faults]),
        "_keep": stage.keep,
        "_warned": f"({', '.join(['false', 'false', *(test for test, _ in stage.warnings)])})",
    }
    return (
        f"SELECT *, {', '.join(f'{sql} AS {name}' for name, sql in columns.items())} FROM ({rows})"
    )


def _read_result(engine: Engine, stage: Stage, table: str, found: StageResult) -> None:
    columns = {
        "faulty": "groupArrayIf(_row, _fault != 0)",
        "codes": "groupArrayIf(_fault, _fault != 0)",
        **{
            f"warned_{index}": f"countIf(_warned.{index + 3})"
            for index in range(len(stage.warnings))
        },
    }
    if stage.dimension:
        columns |= {
            "waiting": "groupArrayIf(_row, _waits AND _fault = 0)",
            "keys": "groupArrayIf(toValidUTF8(_key_text), _waits AND _fault = 0)",
            "unknown": "groupUniqArrayIf(toValidUTF8(_key_text), _unknown AND _fault = 0)",
            "misses": "countIf(_missed AND _fault = 0)",
        }
    listed = ", ".join(f"{sql} AS {name}" for name, sql in columns.items())
    result = engine.query(f"SELECT {listed} FROM {table}")
    faulty, codes = array_of(result, "faulty").tolist(), array_of(result, "codes").tolist()
    found.faults |= {row: stage.faults[c - 1][1] for row, c in zip(faulty, codes, strict=True)}
    for index, (_, label) in enumerate(stage.warnings):
        found.warnings += Counter({label: result[f"warned_{index}"][0].as_py()})
    if stage.dimension:
        waiting = array_of(result, "waiting").tolist()
        found.waits = dict(zip(waiting, result["keys"][0].as_py(), strict=True))
        found.unknown = result["unknown"][0].as_py()
        found.misses = result["misses"][0].as_py()


def _find_throwing_rows(engine: Engine, stage: Stage, rows: str) -> dict[int, Fault]:
    """The slow last resort: finds the rows that make an expression throw, by halving.

    Rows that give an expression the same values are tried once.
    """
    columns = {row["name"] for row in engine.rows(f"DESCRIBE ({rows})")}
    faults: dict[int, Fault] = {}
    for sql, label in reversed(stage.expressions):
        read = "".join(f", {name(it)}" for it in sorted(columns & set(re.findall(r"\w+", sql))))
        distinct = f"SELECT groupArray(_row) AS _alike {read} FROM ({rows}) GROUP BY ALL"
        alike = _numbered(engine, distinct, "_alike")

        def evaluate(first: int, until: int, sql: str = sql) -> None:
            engine.execute(memory.limited(engine, f"SELECT {sql} FROM ({_part(first, until)})"))

        for nth, code in memory.failures(evaluate, len(alike), memory.depends_on_rows):
            fault = Fault(FIELD_INVALID, label, f"the expression fails with {code}")
            faults |= dict.fromkeys(alike[nth], fault)
    return faults


def _run_in_parts(
    engine: Engine, stage: Stage, rows: str, table: str, divisible: bool
) -> dict[int, Fault]:
    """Fills `table` with as many rows at a time as fit, and returns those that do not fit alone."""
    numbers, size = _numbered(engine, rows), 0
    engine.keep(table, _select(stage, _part(0, 0)))

    def add(first: int, until: int) -> None:
        nonlocal size
        # By way of tables, so that no other row is evaluated and a failure leaves no row behind.
        engine.keep("part_rows", _part(first, until))
        engine.keep("part", memory.limited(engine, _select(stage, "SELECT * FROM part_rows")))
        if divisible and len(numbers) > 1:
            size += engine.rows("SELECT sum(byteSize(*)) AS size FROM part")[0]["size"]
            if size > memory.limit(engine):
                raise memory.BatchTooLarge
        engine.execute(f"INSERT INTO {table} SELECT * FROM part")

    faults = {
        numbers[nth]: Fault(FIELD_INVALID, "", f"the expressions together fail with {code}")
        for nth, code in memory.failures(add, len(numbers), memory.is_too_large)
    }
    engine.execute("DROP TEMPORARY TABLE IF EXISTS part")
    return faults


def _numbered(engine: Engine, rows: str, column: str = "_row") -> list[Any]:
    """Holds rows for `_part`, and returns a column's values in the order in which it counts."""
    engine.keep("suspects", f"SELECT *, rowNumberInAllBlocks() AS _nth FROM ({rows})")
    found = engine.query(f"SELECT {column} FROM suspects ORDER BY _nth")
    return list(found[column].to_pylist()) if len(found) else []


def _part(first: int, until: int) -> str:
    return f"SELECT * EXCEPT (_nth) FROM suspects WHERE _nth >= {first} AND _nth < {until}"
