"""Schemas that are not one valid record: unions, other types, and faults that change no byte."""

import io
import json

import fastavro
import pytest

from tallystream.batch.model import AVRO
from tallystream.errors import Error
from tallystream.formats.avro import decode
from tallystream.formats.avro.fields import schema_fields
from tallystream.formats.base import FileOptions
from tallystream.formats.records import read_records
from tallystream.ingest.classifier import Classifier
from tallystream.project.model import Csv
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

PLACED = record("shop.Placed", at=MILLIS, id="int", amount="int", by=record("User", id="int"))
PAID = record("shop.Paid", at=MILLIS, id="long", amount="double", by="string", fee="int")
EVENTS = [
    ("shop.Placed", {"at": AT, "id": 1, "amount": 3, "by": {"id": 1}}),
    ("shop.Paid", {"at": AT, "id": 2, "amount": 1.5, "by": "card", "fee": 2}),
]


def test_init_on_a_union_of_records_reads_both(work):
    with (work.folder / "events.avro").open("wb") as file:
        fastavro.writer(file, [PLACED, PAID], EVENTS, codec="deflate")
    assert "accepts every message" in work.cli("init", "events.avro").out
    work.cli("load", "events", "events.avro")
    assert work.rows("sql", "SELECT record, amount, fee FROM events ORDER BY id") == [
        {"record": "shop.Placed", "amount": 3, "fee": None},
        {"record": "shop.Paid", "amount": 1.5, "fee": 2},
    ]


@pytest.mark.parametrize("word", ["name", "tag", "key", "value", "other"])
def test_a_record_of_a_file_with_text_that_is_not_utf8_is_rejected_alone(work, word):
    kinds = {
        "at": {"type": "long", "logicalType": "timestamp-millis"},
        "name": "string",
        "tags": {"type": "array", "items": "string"},
        "extra": {"type": "map", "values": "string"},
        "other": "string",
        "empty": {"type": "array", "items": "null"},
    }
    fields = [{"name": name, "type": kind} for name, kind in kinds.items()]
    good = {"at": 0, "name": "Zoë", "tags": [], "extra": {}, "other": "", "empty": []}
    odd = {"name": "name?", "tags": ["tag?"], "extra": {"key?": "value?"}, "other": "other?"}
    data = io.BytesIO()
    fastavro.writer(data, {"type": "record", "name": "r", "fields": fields}, [good | odd, good])
    latin = data.getvalue().replace(f"{word}?".encode(), f"{word}é".encode("latin-1"))
    (work.folder / "events.avro").write_bytes(latin)
    work.write("""
        streams: {events: {fields: {at: timestamp, name: string}}}
        facts: {events: {time: at, from: events}}""")
    work.cli("load", "events", "events.avro")
    assert work.rows("sql", "SELECT name FROM events") == [{"name": "Zoë"}]
    assert "not UTF-8" in work.cli("rejects").out
    assert "tags:" in work.cli("init", "events.avro", "--name", "more").out


def test_a_route_tells_the_records_of_a_union_apart(work, registry):
    union = ["null", PLACED, PAID]
    number = registry.register("events-value", union)
    messages = [framed(number, bare(union, event)) for event in [*EVENTS, EVENTS[1]]]
    bad = [framed(number, body) for body in (b"", b"\0", b"\2", b"\6", b"\x80")]
    work.write(f"""
        registry: {json.dumps(registry.settings)}
        streams:
          events: {{topic: events, format: avro}}
        facts:
          payments:
            time: at
            from:
              events:
                where: record = 'shop.Paid'
                columns: {{at: at, fee: fee}}
        """)
    with work.open() as db, Classifier(db, "events") as classifier:
        report = classifier.classify(
            work.batch("events", [*messages, *bad], encoding=AVRO)
        ).report()
        assert (report.accepted, report.skipped, report.rejected) == (2, 1, 5)
        assert {"name": "records"} in classifier.engine.rows("SHOW TEMPORARY TABLES")


def test_init_on_a_topic_with_a_subject_for_each_record(work, kafka, registry):
    topic = kafka.topic()
    pairs = zip((PLACED, PAID), EVENTS, strict=True)
    kafka.produce(topic, [framed(registry.register(n, s), bare(s, v)) for s, (n, v) in pairs])
    servers = ["--kafka", kafka.address, "--registry", registry.url]
    assert "accepts every message" in work.cli("init", "--topic", topic, *servers).out
    text = (work.folder / "tallystream.yaml").read_text()
    assert "path: [_record]" in text and "fee: int?" in text


def test_the_fields_of_a_union():
    assert {name: str(each.type) for name, each in schema_fields([PLACED, PAID]).items()} == {
        "record": "string",
        "at": "timestamp",
        "id": "int",
        "amount": "float",
        "by": "any?",
        "fee": "int?",
    }


@pytest.mark.parametrize(
    ("schema", "body", "message"),
    [
        ("string", b"\2a", "a record or a union of records, not string"),
        ({"type": "map", "values": "int"}, b"\2\2a\2\0", "not map"),
        (array(PLACED), b"\0", "not array"),
        (["null", "long"], b"\0", "not union"),
        (record("R", a="Missing"), b"", "the type 'Missing' is not defined"),
        ({"fields": []}, b"", "lacks the key 'type'"),
        (7, b"", "not an Avro schema"),
    ],
)
def test_any_other_schema_gets_a_message(work, schema, body, message):
    (work.folder / "odd.avro").write_bytes(container(schema, [body]))
    result = work.cli("init", "odd.avro", check=False)
    assert result.status and "odd.avro" in result.err and message in result.err


def decimal(base="bytes", **more):
    return logical(base, "decimal", **more)


# Each has a type with a fault, a value's bytes, the field's declared type, and what it reads.
FAULTY = [
    (field("int", default="five"), b"\2", "int", 1),
    (field("string", default=None), b"\2a", "string", "a"),
    (field(["null", "int"], default="x", aliases="old", order="up"), b"\2\4", "int", 2),
    (field(array("int"), default={}), b"\2\2\0", "array(int)", [1]),
    (enum("E", ["a-b", "é", "é"], default="z"), b"\4", "string", "é"),
    (enum("E", ["A"], aliases=5), b"\0", "string", "A"),
    (decimal(precision=1, scale=2), b"\x0412", "decimal(2)", "125.94"),
    (decimal(precision="9", scale="2"), b"\x0412", "decimal(2)", "125.94"),
    (decimal("fixed", name="F", size="2", precision=30), b"12", "decimal(2)", "12594.00"),
    (logical("long", "decimal", precision=1, scale=2), b"\6", "int", 3),
    (logical("string", "timestamp-millis"), b"\2a", "string", "a"),
    (logical("int", ["odd"]), b"\6", "int", 3),
    ({"type": {"type": "int"}}, b"\6", "int", 3),
]


def test_faults_that_change_no_byte_are_passed_over(work, registry, monkeypatch):
    kinds = {f"f{index}": case[0] for index, case in enumerate(FAULTY)}
    schema = record("my-event", at=MILLIS, **kinds)
    body = bare("long", AT) + b"".join(case[1] for case in FAULTY)
    repeated = record("R", at=MILLIS, x=["int", "int"], d=decimal(precision=-1, scale=-1))
    messages = [framed(registry.register("s", schema), body)]
    other = framed(registry.register("r", repeated), bare("long", AT) + b"\2\2\x0412")
    fields = {"at": "timestamp"} | {name: case[2] for name, case in zip(kinds, FAULTY, strict=True)}
    numeric = {"fields": {"at": "timestamp", "d": "decimal(2)"}}
    write_project(work, registry, s={"fields": fields}, r={}, numeric=numeric)
    registry.register("r-value", repeated)
    with work.open() as db:
        (row,), in_bulk = judged(db, work, "s", messages)
        assert in_bulk
        assert [str(row[name]) for name in kinds] == [str(case[3]) for case in FAULTY]
        (derived,), _ = judged(db, work, "r", [other])
        assert (derived["x"], derived["d"]) == (1, "12")
        # With no scale to go by, the bytes must not be taken for the text of a number.
        assert work.feed(db, "numeric", [other], encoding=AVRO).rejected == 1
        monkeypatch.setattr(decode, "plan_bulk", lambda *_: None)
        assert judged(db, work, "s", messages) == ([row], False)
    (loaded,) = read_records(
        io.BytesIO(container(schema, [body])), "f.avro", FileOptions({}, Csv())
    )
    assert json.loads(loaded.value)["f0"] == 1


def test_a_file_with_binary_metadata_loads_and_a_cut_one_does_not():
    data = container(record("R", n="int"), [b"\2", b"\4"], marker=bytes(range(256)))
    found = read_records(io.BytesIO(data), "f.avro", FileOptions({}, Csv()))
    assert [each.value for each in found] == [b'{"n":1}', b'{"n":2}']
    with pytest.raises(Error, match="cut short"):
        list(read_records(io.BytesIO(data[:-3]), "f.avro", FileOptions({}, Csv())))
