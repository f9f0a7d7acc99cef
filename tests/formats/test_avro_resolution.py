"""Aliases, defaults and promotions. fastavro's own resolution is the independent check."""

import io
import json
from datetime import date, datetime
from decimal import Decimal
from uuid import UUID

import fastavro
import pytest

from tallystream.batch.model import AVRO
from tallystream.errors import Unavailable
from tallystream.formats.avro import decode
from tallystream.formats.avro.resolution import by_reader
from tallystream.formats.avro.schemas import Schema
from tallystream.formats.json_values import to_json
from tallystream.ingest.classifier import Classifier
from tests.formats.avro import (
    AT,
    MILLIS,
    array,
    bare,
    container,
    enum,
    field,
    framed,
    judged,
    logical,
    record,
    write_project,
)
from tests.services.registry import RegistryError

OLD = record(
    "shop.Sale",
    at=MILLIS,
    amount="int",
    dropped="string",
    count="int",
    big="long",
    ratio="float",
    note="string",
    state=enum("State", ["NEW", "HELD", "LOST"]),
    buyer=["null", record("Person", town="string")],
)
NEW = record(
    "shop.Order",
    total=field("long", aliases=["amount"]),
    at=MILLIS,
    count="double",
    big="double",
    ratio="double",
    note="bytes",
    state=enum("Status", ["OTHER", "NEW"], default="OTHER", aliases=["State"]),
    customer=field(
        [
            "null",
            record("Buyer", city=field("string", aliases=["town"]), zip=field("int", default=7))
            | {"aliases": ["Person"]},
        ],
        aliases=["buyer"],
    ),
    n=field("int", default=5),
    rate=field("double", default=0.1),
    paid=field("boolean", default=True),
    label=field("string", default='it\'s "é" \\'),
    empty=field("string", default=""),
    raw=field("bytes", default="ab"),
    nothing=field(["null", "int"], default=None),
    something=field(["long", "null"], default=-(2**63)),
    size=field(enum("Size", "SML"), default="M"),
    tags=field(array("string"), default=["a", "b"]),
    none=field(array("long"), default=[]),
    shop=field(record("Shop", id="int", name=field("string", default="x")), default={"id": 3}),
    seen=field(MILLIS, default=AT + 1),
    day=field(logical("int", "date"), default=20_000),
    uid=field(logical("string", "uuid"), default=str(UUID(int=9))),
    price=field(logical("bytes", "decimal", precision=9, scale=2), default="\u00ff\u0001"),
    fee=field(logical("fixed", "decimal", name="F", size=2, precision=4, scale=1), default="\1\2"),
) | {"aliases": ["Sale"]}
# fastavro applies no logical type to a default, and gives bytes where a field holds text.
AS_FIELDS = {
    "seen": datetime.fromisoformat("2026-03-01T12:30:00.001Z"),
    "day": date(2024, 10, 4),
    "uid": UUID(int=9),
    "price": Decimal("-2.55"),
    "fee": Decimal("25.8"),
    "raw": "ab",
    "note": "n",
    "shop": {"id": 3, "name": "x"},
}
SALES = [
    {"at": AT, "amount": n, "dropped": "x", "count": -n, "big": big, "ratio": 0.1, "note": "n"}
    | {"state": state, "buyer": buyer}
    for n, big, state, buyer in [
        (1, 2**40, "NEW", None),
        (2, 2**53 + 1, "HELD", {"town": "Oslo"}),
        (3, -(2**63), "LOST", None),
    ]
]


def value_at(value, name):
    for key in name.split("."):
        value = value and value[key]
    return value


def test_both_paths_resolve_as_fastavro_does(work, registry, monkeypatch):
    bodies = [bare(OLD, sale) for sale in SALES]
    expected = [fastavro.schemaless_reader(io.BytesIO(body), OLD, NEW) for body in bodies]
    expected = [sale | AS_FIELDS for sale in expected]
    old = registry.register("derived-value", OLD)
    registry.register("derived-value", NEW)
    messages = [framed(old, body) for body in bodies]
    work.write(json.dumps(NEW), "new.avsc")
    write_project(work, registry, derived={}, filed={"schema": "new.avsc"})
    with work.open() as db:
        rows, in_bulk = judged(db, work, "filed", messages)
        assert in_bulk and len(rows[0]) == 27
        assert rows == [{name: value_at(sale, name) for name in rows[0]} for sale in expected]
        # With the registry's versions, a field that the writer has keeps the writer's symbols.
        written = [row | {"state": sale["state"]} for row, sale in zip(rows, SALES, strict=True)]
        assert judged(db, work, "derived", messages) == (written, True)
        monkeypatch.setattr(decode, "plan_bulk", lambda *_: None)
        assert judged(db, work, "filed", messages) == (rows, False)


LINE = record("Line", qty="int", next=["null", "Line"])
RENAMED_LINE = record(
    "Line", n=field("long", aliases=["qty"]), next=["null", "Line"], unit=field("int", default=1)
)
LINES = {"qty": 1, "next": {"qty": 2, "next": None}}


@pytest.mark.parametrize(
    ("writer", "reader", "value"),
    [
        (array(LINE), array(RENAMED_LINE), [LINES]),
        ({"type": "map", "values": LINE}, {"type": "map", "values": RENAMED_LINE}, {"k": LINES}),
        (LINE, ["null", record("Other", z=field("int", default=0)), RENAMED_LINE], LINES),
        ([record("Other", z="int"), LINE], RENAMED_LINE, LINES),
        (array(enum("E", "ABC")), array(enum("E", "CA", default="A")), ["B", "C"]),
        # A field's own name goes before another's alias.
        (
            record("R", a="int"),
            record("R", b=field("int", aliases=["a"], default=0), a="int"),
            {"a": 4},
        ),
        (
            record("R", a="int"),
            record("R", a="int", m=field({"type": "map", "values": "int"}, default={"k": 1})),
            {"a": 4},
        ),
    ],
)
def test_resolution_reaches_inside_every_kind_of_type(writer, reader, value):
    writer, reader = record("Top", x=writer), record("Top", x=reader)
    body = bare(writer, {"x": value})
    ours = by_reader(Schema(writer), Schema(reader), frozenset()).schema.read(body)
    assert json.loads(to_json(ours)) == fastavro.schemaless_reader(io.BytesIO(body), writer, reader)


VERSIONS = [
    record("Sale", at=MILLIS, amount="int"),
    record("Sale", at=MILLIS, total=field("int", aliases=["amount"]), n=field("int", default=5)),
    record("Sale", at=MILLIS, paid=field("long", aliases=["total"]), n=field("int", default=6)),
    record("Sale", at=MILLIS, paid="long"),
]


def test_a_chain_of_renames_reads_alike_under_any_name_in_any_order(work, registry):
    # Each stream's subject is named by another of Confluent's strategies.
    subjects = {"amount": "amount-value", "total": "total-Sale", "paid": "Sale"}
    messages = []
    for number, schema in enumerate(VERSIONS, 1):
        ids = {registry.register(subject, schema) for subject in subjects.values()}
        value = {"at": AT, "n": 10 * number} | dict.fromkeys(subjects, number)
        messages.append(framed(ids.pop(), bare(schema, value)))
    streams = {name: {"fields": {"at": "timestamp", name: "int", "n": "int"}} for name in subjects}
    streams["total"] |= {"extra_keys": "reject"}
    streams["paid"]["fields"] |= {"amount": "int?"}
    write_project(work, registry, **streams)
    expected = [(1, 5), (2, 20), (3, 30), (4, 6)]
    with work.open() as db:
        for name in subjects:
            rows, in_bulk = judged(db, work, name, messages)
            assert in_bulk and [(row[name], row["n"]) for row in rows] == expected
        assert [row["amount"] for row in rows] == [1, 2, 3, 4]
        # A later version changes nothing, nor does a batch that holds one writer alone.
        later = record("Sale", at=MILLIS, paid="long", n=field("int", default=7))
        registry.register("Sale", later)
        for index in (3, 0):
            assert judged(db, work, "paid", [messages[index]])[0] == [rows[index]]


def test_a_version_registered_after_the_contract_serves_replay_and_files(work, registry):
    first = framed(registry.register("sales-value", VERSIONS[0]), bare("long", AT) + b"\x06")
    write_project(work, registry, sales={"fields": {"at": "timestamp", "total": "int"}})
    with work.open() as db, Classifier(db, "sales") as classifier:
        assert work.feed(db, "sales", [first], encoding=AVRO).rejected == 1
        assert classifier.classify(work.batch("sales", [first], encoding=AVRO)).faults
        second = bare(VERSIONS[1], {"at": AT, "total": 6, "n": 0})
        second = framed(registry.register("sales-value", VERSIONS[1]), second)
        assert not classifier.classify(work.batch("sales", [first, second], encoding=AVRO)).faults
        work.feed(db, "sales", [second], first=1, encoding=AVRO)
    work.cli("replay", "sales")
    (work.folder / "old.avro").write_bytes(container(VERSIONS[0], [first[5:]]))
    work.cli("load", "sales", "old.avro")
    assert work.rows("sql", "SELECT toInt32(sum(total)) AS total FROM sales") == [{"total": 12}]


def test_versions_that_cannot_be_listed_reject_nothing(work, registry, monkeypatch):
    message = framed(registry.register("Sale", VERSIONS[0]), bare("long", AT) + b"\x06")
    registry.register("Sale", VERSIONS[1])
    fields = {"at": "timestamp", "total": "int", "in_no_version": "int?"}
    write_project(work, registry, sales={"fields": fields})
    forbidden, answer = {"sales-value", "sales-Sale", "Sale"}, registry.answer

    def guarded(method, path, *rest):
        if forbidden & set(path.split("/")):
            raise RegistryError(40301, "Forbidden")
        return answer(method, path, *rest)

    monkeypatch.setattr(registry, "answer", guarded)
    with work.open() as db, Classifier(db, "sales") as classifier:
        batch = work.batch("sales", [message], encoding=AVRO)
        with pytest.raises(Unavailable, match="refuses to list the subject sales-value"):
            classifier.classify(batch)
        forbidden.remove("Sale")
        assert not classifier.classify(batch).faults
        monkeypatch.setattr("tallystream.formats.registry.client.UNKNOWN_SECONDS", 0)
        registry.stop()
        assert not classifier.classify(batch).faults


def test_init_saves_the_newest_schema_of_its_files_as_the_readers(work):
    for index, schema in enumerate(VERSIONS[:2]):
        body = bare(schema, {"at": AT, "amount": 3, "total": 6, "n": 1})
        (work.folder / f"sales-{index}.avro").write_bytes(container(schema, [body]))
    work.write("mine", "sales.avsc")
    assert "accepts every message" in work.cli("init", "sales-1.avro", "sales-0.avro").out
    assert (work.folder / "sales.avsc").read_text() == "mine"
    work.cli("load", "sales", "sales-0.avro", "sales-1.avro")
    rows = work.rows("sql", "SELECT total, n FROM sales ORDER BY total")
    assert rows == [{"total": 3, "n": 5}, {"total": 6, "n": 1}]
