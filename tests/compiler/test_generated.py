"""Generated expressions give what exact arithmetic in Python gives, or fail cleanly."""

import json
from datetime import date
from decimal import Decimal
from fractions import Fraction
from numbers import Real
from random import Random

import pytest

from tallystream.compiler.expressions import BadExpression, Expressions, Variable
from tallystream.errors import Error
from tallystream.project.types import Type
from tallystream.query.model import Query, Scope
from tallystream.query.run import run_query
from tallystream.rollups.settle import Settler
from tests.compiler.generated import FIELDS, Generator, OutOfRange, Undefined, row

AT = "2026-03-01T10:00:00Z"
ORDINARY = 4
SCOPE = {name: Variable(name, Type.parse(kind)) for name, kind in FIELDS.items()}


def rows_of(random):
    return [row(random, extreme) for extreme in [0] * ORDINARY + [0.15] * 14 + [0.7] * 12]


def messages(rows):
    numbered = [{"at": AT, "i": index, **each} for index, each in enumerate(rows)]
    return [json.dumps(each, default=str) for each in numbered]


def write(work, facts, metrics=None):
    streams = {"s": {"fields": {"at": "timestamp", "i": "int", **FIELDS}}}
    facts = {"every": {"time": "at", "from": "s"}, **facts}
    work.write(json.dumps({"streams": streams, "facts": facts, "metrics": metrics or {}}))


def outcome(expression, values):
    try:
        return expression.value(values)
    except (Undefined, OutOfRange) as failure:
        return failure


def exactly(value):
    return Fraction(value) if isinstance(value, Decimal) else value


def is_modest(value):
    """Whether every type of its kind holds it."""
    if isinstance(value, date):
        return 1900 <= value.year < 2300
    return not isinstance(value, Exception) and 0 <= (value or 0) < 2**31


def is_out_of_range(value):
    return isinstance(value, OutOfRange) or (isinstance(value, Real) and abs(value) > 10**44)


def valid(compiler, make, count):
    """Expressions that validate, each with its compiled form."""
    while count:
        expression = make()
        try:
            yield expression, compiler.compile(expression.sql, SCOPE)
            count -= 1
        except BadExpression as refusal:
            # No type holds both an int and a uint.
            assert "Variant" in str(refusal) or "supertype" in str(refusal), expression.sql


def test_an_expression_gives_its_true_value_or_fails_on_that_row(work):
    random = Random(1)
    rows, generator = rows_of(random), Generator(random)
    write(work, {})
    with work.open() as db, db.store.engine() as engine:
        work.feed(db, "s", messages(rows))
        compiler, given = Expressions(engine, "UTC"), 0
        for expression, term in valid(compiler, lambda: generator.any(random.randint(1, 3)), 150):
            value = f"if({term.fails}, NULL, {term.sql})"
            found = db.store.rows(
                f"SELECT {value} AS v, {term.fails} AS fails, ignore({term.sql}) AS unused "
                "FROM every ORDER BY i"
            )
            for index, (values, got) in enumerate(zip(rows, found, strict=True)):
                wanted = outcome(expression, values)
                if got["fails"]:
                    assert index >= ORDINARY or not is_modest(wanted), (expression.sql, values)
                else:
                    assert exactly(got["v"]) == wanted, (expression.sql, values)
                    given += 1
    assert given > 0.7 * 150 * len(rows)


def test_columns_conditions_and_checks_reject_only_the_messages_that_fail(work):
    random = Random(2)
    rows, generator = rows_of(random), Generator(random)

    def tame(make, depth):
        """One that rejects the ordinary messages would leave nothing to compare."""
        while True:
            expression = make(depth)
            if all(is_modest(outcome(expression, values)) for values in rows[:ORDINARY]):
                return expression

    write(work, {})
    with work.open() as db, db.store.engine() as engine:
        compiler = Expressions(engine, "UTC")
        columns = [it for it, _ in valid(compiler, lambda: tame(generator.any, 1), 8)]
        where, check = (it for it, _ in valid(compiler, lambda: tame(generator.bool, 2), 2))
    named = {f"c{index}": expression for index, expression in enumerate(columns)}
    route = {
        "where": f"{where.sql} OR i % 2 = 0",
        "checks": {"holds": f"{check.sql} OR i % 5 > 0"},
        "columns": {"at": "at", "i": "i", **{name: it.sql for name, it in named.items()}},
    }
    write(work, {"computed": {"time": "at", "from": {"s": route}}})
    with work.open() as db:
        work.feed(db, "s", messages(rows))
        stored = {it["i"]: it for it in db.store.rows("SELECT * FROM computed")}
        rejects = {it["offset"]: it["class"] for it in db.store.rows("SELECT * FROM _rejects")}
    assert len(stored) > 5 and "field_invalid" in rejects.values()
    for index, values in enumerate(rows):
        if rejects.get(index) == "field_invalid":
            assert index not in stored
            continue
        taken = where.value(values) or index % 2 == 0
        broken = taken and check.value(values) is False and index % 5 == 0
        assert rejects.get(index) == ("rule_failed" if broken else None)
        assert (index in stored) == (taken and not broken)
        for name, expression in named.items() if index in stored else ():
            assert exactly(stored[index][name]) == expression.value(values), expression.sql


@pytest.mark.parametrize("settled", [False, True])
def test_a_measure_or_filter_gives_the_true_value_or_an_error(work, settled):
    random = Random(3 + settled)
    rows, generator = rows_of(random), Generator(random)

    def usable(make):
        """A rollup settles only where none of its measures is out of range."""
        while True:
            expression = make(1 if settled else 2)
            values = [outcome(expression, each) for each in rows]
            if not settled or not any(map(is_out_of_range, values)):
                return expression

    write(work, {})
    with work.open() as db, db.store.engine() as engine:
        compiler = Expressions(engine, "UTC")
        numbers = [it for it, _ in valid(compiler, lambda: usable(generator.exact), 10)]
        filters = [it for it, _ in valid(compiler, lambda: usable(generator.bool), 3)]
    cases = [(random.choice([sum, sum, min, max]), it) for it in numbers]
    metrics = [{"measure": f"{function.__name__}({it.sql})"} for function, it in cases]
    metrics += [{"measure": "count", "where": it.sql} for it in filters]
    cases += [(sum, it) for it in filters]
    write(work, {}, {f"m{index}": {"fact": "every", **it} for index, it in enumerate(metrics)})
    answered = 0
    with work.open() as db:
        work.feed(db, "s", messages(rows))
        assert not settled or Settler(db).settle(everything=True)
        for index, (function, expression) in enumerate(cases):
            try:
                got = run_query(db, Query(name=f"m{index}"), Scope.operator()).rows[0]["value"]
            except Error as error:
                assert "out of range" in str(error)
                continue
            values = [outcome(expression, each) for each in rows]
            assert not any(isinstance(it, OutOfRange) for it in values), expression.sql
            counted = [it for it in values if it is not None and not isinstance(it, Undefined)]
            wanted = function(counted) if counted or function is sum else None
            assert exactly(got) == wanted, expression.sql
            answered += 1
    assert answered >= (len(cases) if settled else 8)
