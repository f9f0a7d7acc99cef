"""Avro messages, as confluent-kafka's own serializer writes them."""

import io
import json
import random
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import fastavro
import pyarrow as pa
import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from tallystream.batch.model import AVRO
from tallystream.errors import Unavailable
from tallystream.formats.avro import decode, framing, schemas
from tallystream.ingest.classifier import Classifier

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)


def record(name="Event", **fields):
    listed = [
        {"name": key, **(kind if isinstance(kind, dict) and "default" in kind else {"type": kind})}
        for key, kind in fields.items()
    ]
    return {"type": "record", "name": name, "fields": listed}


def logical(base, kind, **more):
    return {"type": base, "logicalType": kind, **more}


MILLIS = logical("long", "timestamp-millis")
FIRST = record(id="long", at=MILLIS, note=["null", "string", "bytes"])
SECOND = record(id="long", at=MILLIS, note=["null", "string"], n={"type": "int", "default": 0})


def serializer(registry, schema):
    schema = schema if isinstance(schema, Schema) else json.dumps(schema)
    write = AvroSerializer(SchemaRegistryClient(registry.settings), schema)
    return lambda value: write(value, SerializationContext("events", MessageField.VALUE))


def bare(schema, value):
    written = io.BytesIO()
    fastavro.schemaless_writer(written, schema, value)
    return written.getvalue()


def project(work, registry=None, **stream):
    settings = {
        "registry": registry.settings if registry else {},
        "streams": {"events": {"topic": "events", "format": "avro", **stream}},
        "facts": {"events": {"time": "at", "from": "events"}},
    }
    work.write("".join(f"{key}: {json.dumps(value)}\n" for key, value in settings.items()))


def test_schemas_evolve_within_a_batch_and_bad_records_cost_only_themselves(work, registry):
    registry.auth = "reader:secret"
    first, second = serializer(registry, FIRST), serializer(registry, SECOND)
    good = [
        first({"id": 1, "at": NOON, "note": "x"}),
        second({"id": 2, "at": NOON, "note": None, "n": 7}),
        first({"id": 3, "at": NOON, "note": None}),
    ]
    bad = [good[1][:-2], good[1] + b"\0", b"\0\0\0\0\x63" + good[1][5:], b"{}", None]
    overflow = second({"id": 4, "at": 2**63 - 1, "note": None, "n": 0})
    project(work, registry)
    with work.open() as db:
        work.feed(db, "events", [good[0], *bad, good[1], overflow, good[2]], encoding=AVRO)
    registry.stop()
    assert work.rows("sql", "SELECT id, note, n FROM events ORDER BY id") == [
        {"id": 1, "note": "x", "n": 0},
        {"id": 2, "note": None, "n": 7},
        {"id": 3, "note": None, "n": 0},
    ]
    rejects = work.rows("rejects")
    assert [(row["class"], row["field"]) for row in rejects] == [
        *[("not_an_object", "")] * 5,
        ("field_invalid", "at"),
    ]
    assert "schema id 99" in rejects[2]["reason"]


def test_a_registry_that_is_unreachable_or_refuses_rejects_nothing(work, registry):
    message = serializer(registry, SECOND)({"id": 1, "at": NOON, "note": None, "n": 1})
    project(work, registry, fields={"id": "int", "at": "timestamp"})
    with work.open() as db, Classifier(db, "events") as classifier:
        batch = work.batch("events", [message], encoding=AVRO)
        for fault, value in (("unavailable", True), ("auth", "someone:else")):
            setattr(registry, fault, value)
            with pytest.raises(Unavailable, match="schema registry"):
                classifier.classify(batch)
            setattr(registry, fault, None)
        assert classifier.classify(batch).report().accepted == 1
        registry.stop()
        assert classifier.classify(batch).report().accepted == 1
    with (
        work.open() as db,
        Classifier(db, "events") as classifier,
        pytest.raises(Unavailable, match="unreachable"),
    ):
        classifier.classify(batch)


def test_a_schema_may_refer_to_another(work, registry):
    registry.register("place", record("Place", city="string"))
    reference = SchemaReference("Place", "place", 1)
    schema = Schema(
        json.dumps(record(at=MILLIS, home="Place", away=["null", "Place"])), "AVRO", [reference]
    )
    write = serializer(registry, schema)
    messages = [
        write({"at": NOON, "home": {"city": "a"}, "away": away}) for away in (None, {"city": "b"})
    ]
    project(work, registry)
    with work.open() as db:
        work.feed(db, "events", messages, encoding=AVRO)
    rows = work.rows(
        "sql", "SELECT `home.city` AS h, `away.city` AS a FROM events ORDER BY _offset"
    )
    assert rows == [{"h": "a", "a": None}, {"h": "a", "a": "b"}]


WIDE = record(
    at=logical("long", "timestamp-micros"),
    small="int",
    big=["long", "null"],
    ratio="float",
    score=["null", "double"],
    flag="boolean",
    text="string",
    day=logical("int", "date"),
    uid=logical("string", "uuid"),
    price=logical("bytes", "decimal", precision=30, scale=2),
    fee=["null", logical("fixed", "decimal", name="Fee", size=8, precision=12, scale=4)],
    suit={"type": "enum", "name": "Suit", "symbols": ["A", "B"]},
    tags={"type": "array", "items": "string"},
    ids=["null", {"type": "array", "items": "long"}],
    extra={"type": "map", "values": ["null", "int", record("Deep", x="string")]},
    inner=["null", record("Inner", n="int", s=["null", "string"])],
)


def wide(chance):
    def maybe(value):
        return chance.choice([None, value])

    return {
        "at": chance.choice([chance.randrange(-(10**15), 10**16), -(2**63), 2**63 - 1, 0]),
        "small": chance.choice([0, -(2**31), 2**31 - 1]),
        "big": maybe(chance.choice([-(2**63), 2**63 - 1, 300])),
        "ratio": chance.random(),
        "score": maybe(chance.choice([0.1, -1e300, 1e-7, 3.0, float("nan")])),
        "flag": chance.random() < 0.5,
        "text": "é" * chance.randrange(200),
        "day": chance.choice([date(1969, 1, 1), date(2299, 12, 31), date(2026, 1, 1), 2**31 - 1]),
        "uid": UUID(int=chance.getrandbits(128)),
        "price": Decimal(chance.randrange(-(10**26), 10**26)) / 100,
        "fee": maybe(Decimal(chance.randrange(-99999, 99999)) / 10**4),
        "suit": chance.choice("AB"),
        "tags": ["t"] * chance.randrange(4),
        "ids": maybe(list(range(chance.randrange(4)))),
        "extra": {
            str(key): chance.choice([None, 1, {"x": "y"}]) for key in range(chance.randrange(3))
        },
        "inner": maybe({"n": 5, "s": maybe("s")}),
    }


def damaged(chance, body):
    place = chance.randrange(len(body))
    changed = body[:place] + chance.randbytes(1) + body[place + 1 :]
    return chance.choice([body, body, body[: place + 1], body + b"\x02", changed])


def test_the_walk_passes_only_what_fastavro_reads_whole():
    chance, schema = random.Random(1), schemas.Schema(WIDE)
    originals = [bare(WIDE, wide(chance)) for _ in range(3000)]
    bodies = [damaged(chance, body) for body in originals]
    states = framing.frame(schema.root, pa.array(bodies, pa.large_binary()))
    for original, body, state in zip(originals, bodies, states, strict=True):
        assert state == framing.WHOLE or body != original
        if state == framing.WHOLE:
            stream = io.BytesIO(body)
            fastavro.schemaless_reader(stream, schema.parsed, handle_unicode_errors="replace")
            assert not stream.read()
    assert 800 < (states == framing.CORRUPT).sum() < 1800


def test_the_engine_and_fastavro_give_the_same_rows(work, monkeypatch):
    from tallystream.formats.avro.fields import schema_fields

    chance = random.Random(2)
    fields = {
        name: str(field.type) for name, field in schema_fields(WIDE).items() if name != "extra"
    }
    values = [wide(chance) | {"extra": {}} for _ in range(1500)]
    bodies = [damaged(chance, bare(WIDE, value)) for value in values]
    work.write(json.dumps(WIDE), "wide.avsc")
    project(work, schema="wide.avsc", fields=fields)

    def judged(db):
        with Classifier(db, "events") as classifier:
            classified = classifier.classify(batch)
            rows = classifier.engine.rows(
                f"SELECT * FROM ({classified.outputs[0].select}) ORDER BY _row"
            )
            tables = classifier.engine.rows("SHOW TEMPORARY TABLES")
            return classified.faults, rows, {"name": "records"} in tables

    with work.open() as db:
        batch = work.batch("events", bodies, encoding=AVRO)
        faults, rows, in_bulk = judged(db)
        monkeypatch.setattr(decode, "plan_bulk", lambda *_: None)
        assert in_bulk and judged(db) == (faults, rows, False)
    whole = [row for row in rows if bodies[row["_row"]] == bare(WIDE, values[row["_row"]])]
    assert len(whole) > 100
    for row in whole:
        value = values[row["_row"]]
        for index, name in enumerate(fields):
            if name in ("small", "big", "score", "flag", "text", "day", "price", "fee", "tags"):
                assert row[f"_c{index}"] == value[name], name


def test_long_arrays_and_recursive_schemas_are_read_too(work):
    chain = record(at=MILLIS, ns={"type": "array", "items": "int"}, next=["null", "Event"])
    last = {"at": NOON, "ns": [1] * 20_000, "next": None}
    work.write(json.dumps(chain), "chain.avsc")
    project(work, schema="chain.avsc")
    with work.open() as db:
        messages = [bare(chain, last), bare(chain, {"at": NOON, "ns": [], "next": last})]
        work.feed(db, "events", messages, encoding=AVRO)
    rows = work.rows("sql", "SELECT length(ns) AS n, isNull(next) AS ends FROM events ORDER BY n")
    assert rows == [{"n": 0, "ends": 0}, {"n": 20_000, "ends": 1}]
