"""Protobuf messages, bare and as confluent-kafka's own serializer writes them."""

import json
import random
from collections import Counter
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from confluent_kafka.schema_registry import header_schema_id_serializer

from tallystream.audit.run import audit
from tallystream.batch.model import PROTOBUF
from tallystream.compiler.plans import Fault
from tallystream.errors import Error, Unavailable
from tallystream.formats.protobuf import decode, parsing, records
from tallystream.formats.protobuf.schemas import read_schema
from tallystream.formats.protobuf.search import values_as_text
from tallystream.formats.schemas import BadSchema
from tallystream.ingest.replay import replay
from tallystream.runtime.erasing import erase
from tests.disk import files_holding, tables_holding
from tests.formats.protobuf import (
    AT,
    PLACE,
    classified,
    descriptor_set,
    message_class,
    serializer,
    write_project,
    write_schema,
)
from tests.ingest.traces import ADDRESS, tables_that_show
from tests.services.kafka import Record

NOON = datetime(2026, 3, 1, 12, 30, tzinfo=UTC)
FULL = {
    "id": -(2**63),
    "at": {**AT, "nanos": 123_456_789},
    "rider": "Zoë",
    "cents": 1250,
    "tip": 0,
    "status": "DONE",
    "from": {"zone": "north", "lat": 0.1},
    "stops": [{"name": "a", "wait": 3}, {}],
    "tags": ["x", ""],
    "turns": [-1, 2],
    "counts": {"b": 2, "a": 0},
    "cash": False,
    "rating": {},
    "took": {"seconds": 1, "nanos": 500_000_000},
    "km": 0.1,
    "hash": 2**64 - 1,
    "token": b"\xff\0",
    "day": {"year": 2026, "month": 3, "day": 1},
    "fare": {"value": b"\x07\xcf", "scale": 2},
    "extra": {"n": 5, "list": [True, None]},
}
BARE = {"schema": "ride.desc", "message": "Ride"}


def ride(**fields):
    return message_class("Ride")(**fields).SerializeToString()


@pytest.fixture
def rides(work):
    """A project folder with the schema as a descriptor set, which needs no compiler."""
    (work.folder / "ride.desc").write_bytes(descriptor_set())
    return work


def test_every_type_is_read_with_its_presence_or_its_default(work):
    write_schema(work.folder / "protos" / "city")
    (work.folder / "protos" / "city" / "common").rename(work.folder / "protos" / "common")
    write_project(work, {"rides": {"schema": "protos/city/ride.proto", "message": "city.Ride"}})
    with work.open() as db:
        messages = [ride(**FULL), ride(at=AT), ride(at=AT, status=7)]
        (full, empty, newer), in_bulk = classified(db, work, "rides", messages)
    assert in_bulk
    assert newer["status"] == "7"
    expected = {
        "id": (-(2**63), 0),
        "at": (NOON.replace(microsecond=123_456), NOON),
        "rider": ("Zoë", ""),
        "cents": (1250, 0),
        "tip": (0, None),
        "status": ("DONE", "UNKNOWN"),
        "from.zone": ("north", None),
        "from.lat": (0.1, None),
        "from.floor": (None, None),
        "stops": ('[{"name":"a","wait":3},{"name":"","wait":0}]', "[]"),
        "tags": (["x", ""], []),
        "turns": ([-1, 2], []),
        "counts": ('{"a":0,"b":2}', "{}"),
        "payment": ("cash", None),
        "card": (None, None),
        "cash": (False, None),
        "rating": (0, None),
        "took": (Decimal("1.5"), None),
        "km": (0.1, 0.0),
        "hash": (2**64 - 1, 0),
        "token": ("/wA=", ""),
        "day": (date(2026, 3, 1), None),
        "fare": (Decimal("19.99"), None),
        "extra": ('{"list":[true,null],"n":5}', None),
    }
    assert {name: (full[name], empty[name]) for name in full} == expected


def random_rides(count):
    """Some of them are cut short, have a byte changed, or are two messages, which merge."""
    chance = random.Random(1)
    others = {"card": "visa", "status": 9, "km": float("nan"), "at": {"seconds": 2**62}}
    others |= {"took": {"nanos": -5}, "cents": -1, "turns": [], "rating": {"value": 300}}
    for _ in range(count):
        fields = {key: value for key, value in FULL.items() if chance.random() < 0.7}
        fields |= {key: value for key, value in others.items() if chance.random() < 0.1}
        body = bytearray(ride(**{"at": AT, **fields}))
        match chance.randrange(6):
            case 0:
                del body[chance.randrange(len(body)) :]
            case 1 | 2:
                body[chance.randrange(len(body))] = chance.randrange(256)
            case 3:
                body += ride(**{"cents": 1, "tags": ["more"], "from": {"floor": 2}})
        yield bytes(body)


def test_columns_and_json_give_the_same_rows_whatever_the_neighbours(rides, monkeypatch):
    converted = {
        "at": "timestamp",
        "id": "string",
        "cents": {"type": "timestamp", "unit": "s"},
        "km": "decimal(1)",
        "from.lat": "decimal(2)",
        "tip": {"type": "int?", "pattern": "^0$"},
        "counts.a": "int?",
        "turns": "array(string)",
        "type": {"type": "string", "path": ["_record"]},
        "status": "any",
        "gone": "int?",
        "paid": {"type": "int", "path": ["cents"], "aliases": ["hash"]},
    }
    write_project(rides, {"all": BARE, "converted": {**BARE, "fields": converted}})
    messages = list(random_rides(400))
    with rides.open() as db:
        for stream in ("all", "converted"):
            columns, _ = classified(db, rides, stream, messages)
            _, in_bulk = classified(db, rides, stream, [ride(**FULL)])
            with monkeypatch.context() as patched:
                patched.setattr(decode, "plan_bulk", lambda *_, **__: None)
                patched.setattr(parsing, "AT_ONCE", 1)
                through_json, _ = classified(db, rides, stream, messages)
            assert in_bulk
            assert list(map(comparable, columns)) == list(map(comparable, through_json))
            outcomes = Counter(getattr(each, "kind", "accepted") for each in columns)
            assert min(outcomes[it] for it in ("accepted", "not_an_object", "field_invalid")) > 10


def comparable(row):
    """The engine escapes some characters of JSON that Python does not."""
    if isinstance(row, Fault):
        return row
    return {
        k: json.loads(v) if k in ("stops", "counts", "extra") and v else v for k, v in row.items()
    }


def test_what_would_be_misread_as_a_default_is_rejected_alone(rides, monkeypatch):
    monkeypatch.setattr(records, "MAX_BYTES", 1000)
    fields = {"cents": "int", "from.lat": "float?", "stops": "array", "at": "timestamp?"}
    few = {"cents": "int", "at": "timestamp"}
    columns = {"sent": "_sent_at", "lat": "from.lat", **{it: it for it in ("cents", "stops", "at")}}
    sent = {"time": "sent", "from": {"rides": {"columns": columns}}}
    write_project(
        rides,
        {
            "rides": {**BARE, "fields": fields},
            "closed": {**BARE, "message": "Cancelled", "extra_keys": "reject"},
            "few": {**BARE, "fields": few, "extra_keys": "reject"},
        },
        facts={"rides": sent, **{it: {"time": "at", "from": it} for it in ("closed", "few")}},
    )
    cases = {
        b"": 0,
        b"\x20\x05\xf8\x07\x01": 5,  # and a field that the schema lacks
        b"\x20\x05\x18\x01": 5,  # `rider` as a number, which nothing reads
        b"\x22\x015": "cents",
        b"\x3a\x02\x10\x01": "from.lat",
        b"\x42\x02\x08\x01": "stops",
        b"\x12\x03\x0a\x011": "at",
        ride(at={"nanos": -1}): "at",
        b"\x20": "not one Protobuf message of its schema",
        b'{"cents": 5}': "not one Protobuf message of its schema",
        b"\x42\x00" * 100: "larger than 4 MiB",
        None: "a tombstone",
    }
    with rides.open() as db:
        results, _ = classified(db, rides, "rides", list(cases))
        found = [it.field or it.reason if isinstance(it, Fault) else it["cents"] for it in results]
        assert found == list(cases.values())
        (fits, extra), _ = classified(db, rides, "closed", [ride(at=AT), ride(at=AT, cents=1)])
        assert (fits["at"], extra.kind) == (NOON, "keyset_mismatch")
        [undeclared], _ = classified(db, rides, "few", [ride(at=AT)])
        assert undeclared.reason == "a key is not declared"


def test_proto2_defaults_groups_and_aliases(work):
    text = """
        syntax = "proto2";
        message Old {
          enum Kind { A = 1; B = 2; }
          required int64 at = 1;
          optional int32 n = 2 [default = 5];
          optional Kind kind = 3;
          optional string text = 4;
          optional group Part = 5 { optional bool on = 6; }
          optional Old next = 7;
        }"""
    (work.folder / "old.desc").write_bytes(descriptor_set(text))
    (work.folder / "ride.desc").write_bytes(descriptor_set())
    fields = {"at": {"type": "timestamp", "unit": "s"}, "n": "int", "kind": "string?"}
    fields |= {"text": "string?", "part.on": "bool?", "next.next.n": "int?"}
    renamed = {"at": "timestamp", "cents": {"type": "int", "aliases": ["id"]}}
    streams = {"old": {"schema": "old.desc", "fields": fields}, "new": {**BARE, "fields": renamed}}
    write_project(work, streams)
    old = message_class("Old", text)
    nested = old(at=1, n=0, kind="B", part={"on": True}, next={"next": {}})
    messages = [b"\x08\x01\x18\x09\x22\x01\xff", nested.SerializePartialToString(), b"\x10\x01"]
    with work.open() as db:
        (first, second, third), _ = classified(db, work, "old", messages)
        assert list(first.values())[1:] == [5, None, "\\xff", None, None]
        assert list(second.values())[1:] == [0, "B", None, True, 5]
        assert third == Fault("keyset_mismatch", "at", "missing")
        # A field that was never set cannot be told from one that is zero, so its alias is read.
        messages = [ride(at=AT, id=3), ride(at=AT, id=3, cents=4), ride(at=AT)]
        assert [row["cents"] for row in classified(db, work, "new", messages)[0]] == [3, 4, 0]


def test_a_topic_of_several_types_from_confluents_serializer(work, kafka, registry):
    topic, chance = kafka.topic(2), random.Random(2)
    in_header = {"schema.id.serializer": header_schema_id_serializer}
    writers = {
        name: serializer(registry.settings, message_class(name), topic, **options)
        for name, options in (
            ("Cancelled", {}),
            ("Ride", {}),
            ("Rated", {}),
            ("city.Ride", in_header),
        )
    }
    sent, cents = [], Counter()
    for number in range(300):
        name, headers, fields = chance.choice(list(writers)), [], {"id": number, "at": AT}
        if name.endswith("Ride"):
            fields |= {"cents": chance.randrange(3), "from": {"zone": chance.choice("ab")}}
            cents[fields["from"]["zone"]] += fields["cents"]
        sent.append(Record(writers[name](headers, **fields), headers=headers))
    good = writers["Ride"](id=1, at=AT)
    bad = [good[:-1], good[:5], good[:5] + b"\2\x12", b"\0\0\0\0\x63\0", ride(at=AT)]
    kafka.produce(topic, [*sent[:100], *bad, *sent[100:]])
    routes = {"rides": {"where": "record = 'city.Ride'"}}
    write_project(
        work,
        {"rides": {"topic": topic, "skips": "record"}},
        kafka={"bootstrap.servers": kafka.address},
        registry=registry.settings,
        facts={"rides": {"time": "at", "from": routes, "by": "from.zone"}},
        metrics={"cents": {"fact": "rides", "measure": "sum(cents)"}},
    )
    work.cli("run", "--drain")
    found = work.rows("query", "cents", "--by", "from.zone")
    assert {row["from.zone"]: row["value"] for row in found} == cents
    unnamed = "no schema id: not in Confluent's wire format. Give the stream a `schema` file"
    assert Counter(row["reason"] for row in work.rows("rejects")) == {
        "not one Protobuf message of its schema": 1,
        unnamed: 2,
        "schema id 2: it has no message at the indexes that are given": 1,
        "schema id 99: the registry has no such schema": 1,
    }
    with work.open() as db:
        skips = {it.label for it in db.ledger.outcome_counts("rides") if it.outcome == "skipped"}
        assert skips == {"city.Cancelled", "city.Ride.Rated"}
        assert audit(db).failures == []


def version(fields):
    return f"""syntax = "proto3"; package city; import "common/place.proto";
        message Trip {{ int64 at = 1; {fields} }}"""


def test_a_field_is_its_number_in_every_version(work, registry):
    """These schemas are registered as text, which is all that some registries give."""
    texts = [
        version("int32 amount = 2; string old = 3; Place start = 5;"),
        version("int64 total = 2; int32 n = 4; Place from = 5; repeated string tags = 6;"),
        version("int64 paid = 2; double note = 3;"),
    ]
    registry.register("place", PLACE, schema_type="PROTOBUF")
    place = [{"name": "common/place.proto", "subject": "place", "version": 1}]
    ids = [registry.register("trips-value", text, place, "PROTOBUF") for text in texts]
    bodies = [b"\x10\x07\x1a\x01x\x2a\x03\x0a\x01z", b"\x10\x08\x20\x02", b"\x10\x09"]
    messages = [b"\0" + it.to_bytes(4) + b"\0" + body for it, body in zip(ids, bodies, strict=True)]
    fields = {"at": {"type": "timestamp", "unit": "s"}, "total": "int", "n": "int"}
    fields |= {"note": "float?", "from.zone": "string?", "tags": "array(string)"}
    (work.folder / "trip.desc").write_bytes(descriptor_set(texts[1]))
    streams = {
        "trips": {"fields": fields},
        "by_file": {"topic": "trips", "fields": fields, "schema": "trip.desc"},
        "others": {"topic": "trips", "fields": fields, "message": "Ride"},
        "avro": {"topic": "trips", "fields": fields, "format": "avro"},
    }
    write_project(work, streams, registry=registry.settings)
    with work.open() as db:
        rows, in_bulk = classified(db, work, "trips", messages)
        expected = [[7, 0, None, "z", []], [8, 2, 0.0, None, []], [9, 0, 0.0, None, []]]
        assert ([list(row.values())[1:] for row in rows], in_bulk) == (expected, True)
        by_file, _ = classified(db, work, "by_file", [messages[0], bodies[1]])
        assert by_file == [row | {"note": None} for row in rows[:2]]
        [other], _ = classified(db, work, "others", messages[:1])
        assert other.reason.endswith("a message of type city.Trip, and `message` is Ride")
        [avro], _ = classified(db, work, "avro", messages[:1], "avro")
        assert avro.reason.endswith("not Avro but Protobuf. Set `format: protobuf`")
        registry.unavailable = True
        with pytest.raises(Unavailable, match="schema registry"):
            classified(db, work, "trips", messages)


def test_each_reads_the_elements_of_every_version(work, registry):
    old, new = (
        f'syntax = "proto3"; message Cart {{ int64 at = 1; repeated Item items = 2; }} {item}'
        for item in (
            "message Item { int32 n = 1; }",
            "message Item { int32 qty = 1; bool gift = 2; }",
        )
    )
    messages = [
        serializer(registry.settings, message_class("Cart", text), "carts")(at=1, items=items)
        for text, items in ((old, [{"n": 2}, {}]), (new, [{"qty": 3, "gift": True}]), (new, []))
    ]
    route = {"each": "items", "fields": {"item.qty": "int", "item.gift": "bool"}}
    write_project(
        work,
        {"carts": {"fields": {"at": {"type": "timestamp", "unit": "s"}}}},
        registry=registry.settings,
        facts={"lines": {"time": "at", "from": {"carts": route}}},
    )
    with work.open() as db:
        assert work.feed(db, "carts", messages, encoding=PROTOBUF).accepted == 3
        rows = db.store.rows("SELECT `item.qty`, `item.gift` FROM lines ORDER BY ALL")
    assert [list(row.values()) for row in rows] == [[0, False], [2, False], [3, True]]


def test_the_wire_format_is_read_by_a_file_with_no_registry(rides, registry):
    write_project(rides, {"rides": BARE})
    messages = [
        serializer(registry.settings, message_class(name))(id=1, at=AT)
        for name in ("Ride", "Cancelled")
    ]
    with rides.open() as db:
        (first, second), _ = classified(db, rides, "rides", messages)
    assert first["id"] == 1
    assert "a message of type city.Cancelled" in second.reason


@pytest.mark.parametrize(
    ("stream", "message"),
    [
        ({"schema": "ride.desc"}, "Add `message`, with one of city.Cancelled, city.Ride"),
        ({**BARE, "message": "city.Rid"}, "no message 'city.Rid'.*city.Ride"),
        ({"schema": "gone.proto"}, "gone.proto: No such file"),
        ({"schema": "tallystream.yaml"}, "not a descriptor set"),
        ({}, "it has no schema"),
        ({**BARE, "format": "avro"}, "this is for Protobuf"),
        ({**BARE, "envelope": "debezium", "fields": {"at": "timestamp"}}, "need JSON or Avro"),
    ],
)
def test_a_stream_that_cannot_be_read_says_why(rides, stream, message):
    write_project(rides, {"rides": stream})
    with pytest.raises(Error, match=message), rides.open():
        pass


def test_the_compilers_errors_give_the_place(tmp_path):
    for text, message in (
        ('\ufeffsyntax = "proto3";\r\nmessage A { int32 a = 1 }', r"a b.proto:2:\d+: Expected"),
        ('syntax = "proto3"; import "lost.proto";', "lost.proto: File not found"),
    ):
        with pytest.raises(BadSchema, match=message):
            read_schema(write_schema(tmp_path, text, "a b.proto"), tmp_path)


def test_values_are_found_without_a_schema():
    body = ride(id=-4711, rider="bob", cents=300, turns=[], hash=2**63, **{"from": {"zone": "ann"}})
    for given in (body, b"\0\0\0\0\7\2\2" + body, b"\xff\xff\x07" + body, body[:-1] + b"\x80\7"):
        assert {b"-4711", b"bob", b"300", b"ann"} <= set(values_as_text(given).split(b"\0"))
    assert b"%d" % 2**63 in values_as_text(body).split(b"\0")


def test_private_fields_and_erasure_hold_for_binary_text(rides):
    name = "customer-0000042"
    private = {"at": "timestamp", "rider": {"type": "string", "private": True}}
    write_project(
        rides,
        {
            "people": {**BARE, "fields": {"at": "timestamp", "id": "string"}},
            "others": {**BARE, "fields": {"at": "timestamp"}},
            "private": {**BARE, "fields": private},
        },
        facts={
            "people": {"time": "at", "from": "people", "person": "id"},
            "others": {"time": "at", "from": "others"},
            "private": {"time": "at", "from": {"private": {"columns": {"at": "at"}}}},
        },
    )
    # A number has no digits in the bytes. After a string, the tag of `status` is the digit 0.
    people = [ride(id=who, at=AT)[:end] for who in (4711, 4712) for end in (None, -1)]
    others = [ride(at=AT, rider=who, status=1) for who in (name, "customer-0000043")]
    secret = ride(at=AT, rider=ADDRESS)
    with rides.open() as db:
        report = rides.feed(db, "private", [secret, secret[:-1] + b"\xff"], encoding=PROTOBUF)
        assert (report.accepted, report.rejected, tables_that_show(db)) == (1, 1, set())
        rides.feed(db, "people", people, encoding=PROTOBUF)
        rides.feed(db, "others", others, encoding=PROTOBUF)
        erase(db, ["4711", name])
    with rides.open() as db:
        replay(db, "people")
        rides.feed(db, "people", people[:2], first=4, encoding=PROTOBUF, sent_at=NOON)
        held = "SELECT toString((stream, offset)) AS it FROM {} WHERE isNotNull(value) ORDER BY ALL"
        raw = [row["it"] for row in db.store.rows(held.format("_raw"))]
        assert raw == ["('others',1)", "('people',2)", "('people',3)"]
        assert db.store.rows(held.format("_rejects FINAL")) == [{"it": "('people',3)"}]
        assert db.store.rows("SELECT id FROM people") == [{"id": "4712"}]
        assert tables_holding(db, name) == files_holding(db, name) == []
