"""Arithmetic in columns, keys, measures and filters, through the commands."""

import json
from dataclasses import replace
from decimal import Decimal

from tallystream.compiler.expressions import Expressions, Variable
from tallystream.project.types import Type
from tallystream.storage.applied import write_applied

AT = "2026-03-01T10:00:00Z"
STREAM = "streams: {s: {fields: {at: timestamp, a: int, b: int, total: decimal(2)}}}\n"


def load(work, *rows):
    lines = [json.dumps(dict(zip(("a", "b", "total"), row, strict=True), at=AT)) for row in rows]
    work.cli("load", "s", work.write("\n".join(lines) + "\n", "rows.jsonl"))


def test_an_overflow_rejects_its_message_and_decimals_divide(work):
    work.write("id,label\n0,zero\n8,eight\n", "sizes.csv")
    work.write(
        STREAM
        + """
dimensions: {sizes: {file: sizes.csv, key: id, fields: {id: int, label: string}}}
facts:
  f:
    time: at
    lookups: {sizes: {key: a * b, missing: keep}}
    from:
      s:
        where: a * a > 0
        columns: {at: at, label: sizes.label, each: total / b, share: total / 100}
"""
    )
    load(work, (2, 4, "19.99"), (2**62, 4, "1"), (1, 0, "1"), (2**32, 3, "2.00"))
    rows = work.rows("sql", "SELECT label, each, share FROM f ORDER BY _offset")
    assert [(row["label"], Decimal(row["each"]), Decimal(row["share"])) for row in rows] == [
        ("eight", Decimal("4.9975"), Decimal("0.1999")),
        (None, Decimal("0.666666666667"), Decimal("0.02")),
    ]
    rejects = {(row["class"], row["field"]) for row in work.rows("rejects")}
    assert rejects == {("field_invalid", "sizes"), ("field_invalid", "each")}


def test_a_measure_outgrows_its_type_and_one_out_of_range_fails_alone(work):
    work.write(
        STREAM
        + """
facts: {f: {time: at, from: s}}
metrics:
  product: {fact: f, measure: sum(a * b)}
  largest: {fact: f, measure: max(a * a * a)}
  each: {fact: f, measure: sum(total / b)}
  huge: {fact: f, measure: sum(a * a * a * a)}
  filtered: {fact: f, measure: sum(a * a * a * a), where: a < 10}
  inverse: {fact: f, measure: "sum(intDiv(1, a * a * a * a * a * b))"}
funnels:
  steps:
    steps: [{name: All, fact: f}, {name: Positive, fact: f, where: a * b > 0}]
"""
    )
    load(work, (2**62, 4, "1.00"), (2**62, 4, "0.01"), (3, 0, "5"))

    def values(name):
        return [row["value"] for row in work.rows("query", name)]

    assert values("product") == [2**65]
    assert values("largest") == [2**186]
    assert Decimal(*values("each")) == Decimal("0.2525")
    assert values("filtered") == [81]
    assert values("steps") == [3, 2]
    for name in ("huge", "inverse"):
        failed = work.cli("query", name, check=False)
        assert failed.status and "out of range" in failed.err
    work.cli("audit")


def test_a_quotients_column_is_widened_in_a_store_that_made_it_too_narrow(work):
    route = "{s: {columns: {at: at, share: total / 100}}}"
    work.write(STREAM + f"facts: {{f: {{time: at, from: {route}}}}}")
    with work.open() as db:
        table = db.fact_table("f")
        db.store.modify_column(table, "share", "Decimal(38, 2)")
        write_applied(db.store, replace(db.applied, revision=db.applied.revision + 3, format=1))
    load(work, (1, 1, "19.99"))
    assert work.rows("sql", "SELECT share FROM f") == [{"share": "0.1999"}]


ROW = {
    "big": ("int", f"toInt64({2**62})"),
    "n": ("int", "toInt64(-7)"),
    "none": ("int?", "CAST(NULL, 'Nullable(Int64)')"),
    "d": ("decimal(2)", "toDecimal128('19.99', 2)"),
    "e": ("decimal(3)", "toDecimal128('0.333', 3)"),
    "f": ("float", "1e308"),
    "bigs": ("array(int)", "[big, big, big]"),
    "late": ("timestamp", "toDateTime64('2299-12-30 23:30:00', 6, 'UTC')"),
    "early": ("date", "toDate32('1900-01-01')"),
}
FAILS = object()
CASES = [
    ("d / e", "decimal(12)", "60.03003003003"),
    ("d / 8", "decimal(5)", "2.49875"),
    ("round(d / n, 2)", "decimal(2)", "-2.86"),
    ("if(n = 0, d, d / n)", "decimal(12)", "-2.855714285714"),
    ("d * e", "decimal(5)", "6.65667"),
    ("d / 2.0", "float", "9.995"),
    ("CASE n WHEN -7 THEN d / 100 ELSE 0 END", "decimal(2)", FAILS),
    ("arrayMap(x -> round(x / 100, 2), [d])", "array(decimal(2))", "[0.2]"),
    ("toDecimal64(19.99, 2)", "decimal(2)", "19.99"),
    ("d IN (19.99)", "bool", "true"),
    ("d IN (1, d)", "bool?", "true"),
    ("d NOT IN [1, d]", "bool?", "false"),
    ("d * 100 IN (1, 1998 + 1)", "bool", "true"),
    ("d IN (1999 / 100)", "bool", "true"),
    ("d NOT IN (1, none, NULL)", "bool?", "true"),
    ("d * none NOT IN (1, 19.99)", "bool?", None),
    ("d IN arrayMap(x -> x, [d])", "bool?", "true"),
    ("d GLOBAL NOT IN (19.99)", "int", "0"),
    ("nullIn(d, (19.99, NULL)) AND nullIn(d * none, (19.99, NULL))", "bool", "true"),
    ("(d, n) IN ((19.99, -7))", "bool", "true"),
    ("(d, n) IN ((1, 2), (19.99, -7))", "bool", "true"),
    ("(d, none) NOT IN ((1, 2), (19.99, -7))", "bool", "true"),
    ("transform(d, [1, 19.99], ['low', 'high'], 'other')", "string", "high"),
    ("none / 0", "float?", None),
    ("CAST(none AS Int64)", "int", FAILS),
    ("bitShiftLeft(1, 10)", "int", "1024"),
    ("round(255, -1)", "int", "260"),
    ("toString(big * 4)", "string", str(2**64)),
    ("9223372036854775807 * 4", "uint", FAILS),
    ("lcm(big, n)", "int", FAILS),
    ("intExp2(70)", "uint", FAILS),
    ("f * f > 0", "bool", FAILS),
    ("sqrt(n) > 0", "bool", FAILS),
    ("ifNotFinite(f * f, 0)", "float", "0"),
    ("arrayAvg(bigs) > 0", "bool", "true"),
    ("arrayCumSum(bigs)", "array(int)", FAILS),
    ("arrayReduce('sum', bigs)", "int", FAILS),
    ("bigs * 2", "array(int)", FAILS),
    ("((big, 1) * 4).1", "int", FAILS),
    ("CAST(bigs, 'Array(Int8)')", "array(int)", FAILS),
    ("toDate(late)", "date", "2299-12-30"),
    ("toYear(toDate(late))", "int", "2299"),
    ("toDate('2200-01-01')", "date", "2200-01-01"),
    ("toDateTime(big)", "timestamp", FAILS),
    ("toUnixTimestamp(early)", "int", FAILS),
    ("makeDate(2026, 2, 30)", "date", FAILS),
    ("addHours(late, big)", "timestamp", FAILS),
    ("dateDiff('nanosecond', early, late)", "int", FAILS),
]


def test_particular_expressions(work):
    work.write(STREAM + "facts: {f: {time: at, from: s}}")
    scope = {name: Variable(name, Type.parse(kind)) for name, (kind, _) in ROW.items()}
    found = []
    with work.open() as db, db.store.engine() as engine:
        engine.keep("one", "SELECT " + ", ".join(f"{it[1]} AS {name}" for name, it in ROW.items()))
        compiler = Expressions(engine, "UTC")
        for text, _, _ in CASES:
            term = compiler.compile(text, scope)
            [got] = engine.rows(f"SELECT toString({term.sql}) AS v, {term.fails} AS fails FROM one")
            found.append((text, str(term.type), FAILS if got["fails"] else got["v"]))
    assert found == CASES
