"""Streams of Debezium's change events."""

import base64
import io
import json
import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import fastavro

from tests.services.kafka import Record

PROJECT = """
    streams:
      orders:
        envelope: debezium
        fields:
          id: int
          user: int
          status: string
          rev: int
          total: decimal(2)
          at: timestamp
      users:
        envelope: debezium
        fields: {id: int, plan: string}
      plain:
        fields: {id: int, plan: string}
    dimensions:
      users: {stream: users, key: id}
      plain: {stream: plain, key: id}
    facts:
      orders: {from: orders, time: at, key: id}
      versioned: {from: orders, time: at, key: id, version: rev}
      open:
        time: at
        key: id
        from:
          new: {stream: orders, where: status = 'new'}
          paid: {stream: orders, where: status = 'paid'}
      pro:
        time: at
        key: id
        from:
          orders: {where: users.plan = 'pro', lookups: {users: user}}
"""
VALUES = """
    streams:
      things:
        envelope: debezium
        fields:
          id: int
          at: timestamp
          total: decimal(2)?
          day: date?
          note: string?
    facts:
      things: {from: things, time: at, key: id}
"""
NOON = 1_772_368_200_000_000


def packed(digits):
    return digits.to_bytes(digits.bit_length() // 8 + 1, signed=True)


def b64(digits):
    return base64.b64encode(packed(digits)).decode()


def event(op, row, /, **source):
    before, after = (row, None) if op == "d" else (None, row)
    return {"before": before, "after": after, "source": source, "op": op, "ts_ns": NOON * 1000}


def wrapped(message, **columns):
    fields = [{"field": name, **schema} for name, schema in columns.items()]
    return {"schema": {"fields": [{"field": "after", "fields": fields}]}, "payload": message}


def load(work, stream, messages, name):
    work.write("".join(f"{json.dumps(message)}\n" for message in messages), name)
    work.cli("load", stream, name, check=False)


def test_facts_mirror_the_table_in_any_order_and_through_apply_and_rebuild(work):
    rng, table, changes = random.Random(5), {}, []
    for step in range(300):
        key = rng.randrange(25)
        source = {"file": f"binlog.{step // 100 + 9:06}", "pos": step % 100 // 3, "row": step % 100}
        if key in table and rng.random() < 0.3:
            del table[key]
            zeros = {"user": 0, "status": "", "rev": 1, "total": "AA==", "at": 0}
            changes.append(event("d", {"id": key, **rng.choice([zeros, {"at": None}])}, **source))
            continue
        op, rev = ("u", table[key]["rev"] + 1) if key in table else ("c", 1)
        table[key] = {
            "id": key,
            "user": rng.randrange(2),
            "status": rng.choice(["new", "paid", "lost"]),
            "rev": rev,
            "total": rng.randrange(-30_000, 10**9),
            "at": NOON + rng.randrange(10**12),
        }
        changes.append(event(op, table[key] | {"total": b64(table[key]["total"])}, **source))
    changes += changes[100:180]
    rng.shuffle(changes)
    work.write(PROJECT)
    load(work, "orders", changes[:200], "first.jsonl")
    users = [
        event("u", {"id": 1, "plan": "pro"}, lsn=30),
        event("d", {"id": 2}, lsn=40),
        *(event("r", {"id": key, "plan": "free"}, lsn=20) for key in range(3)),
    ]
    load(work, "users", users, "users.jsonl")
    load(work, "orders", changes[200:], "second.jsonl")
    facts = {
        "orders": lambda row: True,
        "versioned": lambda row: True,
        "open": lambda row: row["status"] != "lost",
        "pro": lambda row: row["user"] == 1,
    }

    def check():
        with work.open() as db:
            for fact, takes in facts.items():
                found = db.store.rows(f"""
                    SELECT id, toInt64(total * 100) AS cents, toUnixTimestamp64Micro(at) AS micro
                    FROM {fact} ORDER BY id""")
                rows = [(r["id"], r["total"], r["at"]) for r in table.values() if takes(r)]
                assert [tuple(row.values()) for row in found] == sorted(rows), fact
            found = db.store.rows("SELECT * FROM dimension_users ORDER BY id")
            assert found == [{"id": 0, "plan": "free"}, {"id": 1, "plan": "pro"}]

    check()
    wider = PROJECT.replace("rev: int", "rev: int\n          extra: int?")
    work.write(wider.replace("plan: string}\n      plain", "plan: string?}\n      plain"))
    work.cli("apply")
    work.cli("rebuild", "versioned")
    load(work, "orders", rng.sample(changes, 50), "again.jsonl")
    check()
    work.cli("audit")

    keys = [b'{"id":1}', b'{"schema":{},"payload":{"id":2}}', b"3", b'{"other":4}']
    with work.open() as db:
        work.feed(db, "plain", [{"id": key, "plan": "free"} for key in range(1, 5)])
        assert work.feed(db, "plain", [None] * 4, first=4, key=keys).rejected == 1
        assert db.store.rows("SELECT id FROM dimension_plain") == [{"id": 4}]


def test_values_are_read_exactly_or_rejected_with_the_remedy(work):
    decimal = {"name": "org.apache.kafka.connect.data.Decimal"}
    time = "io.debezium.time."
    at = datetime(2026, 3, 1, 12, 30, tzinfo=UTC)
    good = [
        ({"total": b64(-129), "day": -1}, {}, {"total": "-1.29", "day": date(1969, 12, 31)}),
        ({"total": b64(10**37)}, {}, {"total": 10**35}),
        ({"total": "24.90", "at": "2026-03-01T13:30:00+01:00"}, {}, {"total": "24.9"}),
        ({"total": 1234, "day": "2026-03-01"}, {}, {"total": 1234, "day": at.date()}),
        ({"total": "LONG"}, {}, {"total": "12345678901234567.89"}),
        ({"total": {"scale": 3, "value": b64(-50)}}, {}, {"total": "-0.05"}),
        (
            {"total": b64(12300)},
            {"total": decimal | {"parameters": {"scale": "4"}}},
            {"total": "1.23"},
        ),
        (
            {"total": "1234"},
            {"total": decimal | {"parameters": {"scale": "2"}}},
            {"total": "-26588.24"},
        ),
        ({"total": "1234"}, {"total": {"type": "string"}}, {"total": 1234}),
        ({"at": NOON // 1000}, {"at": {"name": f"{time}Timestamp"}}, {}),
        (
            {"at": NOON * 1000 + 1999},
            {"at": {"name": f"{time}NanoTimestamp"}},
            {"at": at + timedelta(microseconds=1)},
        ),
        ({"unread": "__debezium_unavailable_value"}, {}, {}),
    ]
    bad = [
        (event("u", {"id": 0, "at": NOON, "note": "__debezium_unavailable_value"}), "REPLICA"),
        (event("u", {"id": 0, "at": NOON, "total": "1234"}), "`decimals`"),
        (event("u", {"id": 0, "at": NOON, "total": {"scale": 3, "value": b64(1)}}), "decimal(2)"),
        (event("u", {"id": 0, "at": NOON // 1000}), "`unit`"),
        (event("d", {"id": None}), "expected int"),
        (event("d", None), "primary key"),
        (event("t", None), "skipped.operations"),
        ({"id": 0, "at": NOON}, "remove `envelope`"),
        ("{", "not a JSON object"),
    ]
    others = [None, {"ts_ms": 1}, wrapped({"ts_ms": 1}), wrapped(None), {"op": "m"}]
    others.append({"status": "BEGIN", "id": "1:2", "event_count": None, "data_collections": None})
    work.write(VALUES)
    messages = []
    for key, (given, columns, _) in enumerate(good):
        message = event("c", {"id": key, "at": NOON, **given}, lsn=key + 1)
        text = json.dumps(wrapped(message, **columns) if columns else message)
        messages.append(text.replace('"LONG"', "12345678901234567.89"))
    with work.open() as db:
        report = work.feed(db, "things", [*(message for message, _ in bad), *messages, *others])
        assert (report.accepted, report.skipped) == (len(good), len(others))
        rows = db.store.rows("SELECT at, total, day FROM things ORDER BY id")
        reasons = db.store.rows("SELECT reason FROM _rejects ORDER BY offset")
    for row, (given, _, expected) in zip(rows, good, strict=True):
        exact = {"total": Decimal(expected["total"])} if "total" in expected else {}
        assert row == {"at": at, "total": None, "day": None} | expected | exact, given
    for row, (_, remedy) in zip(reasons, bad, strict=True):
        assert remedy in row["reason"]
    drift = str(work.rows("sql", "SELECT path FROM _keys"))
    assert "unread" in drift and "source" not in drift

    work.write(VALUES.replace(", key: id", ""))
    assert "primary key" in work.cli("plan", check=False).err


def test_a_private_column_is_not_stored_while_its_change_is_parked(work):
    project = PROJECT.replace("rev: int", "rev: int\n          mail: {type: string, private: true}")
    work.write(project)
    row = {"id": 1, "user": 1, "status": "new", "rev": 1, "total": 5, "at": NOON, "mail": "SECRET"}
    changes = [event("c", row, lsn=1), event("c", row | {"id": 2}, lsn=2)]
    load(work, "orders", [*changes, event("u", row | {"user": 0}, lsn=3)], "orders.jsonl")
    assert work.status("orders")["parked"] == 3
    assert "SECRET" not in str(work.rows("sql", "SELECT value FROM _parked"))
    users = [event("c", {"id": key, "plan": plan}) for key, plan in enumerate(["free", "pro"])]
    load(work, "users", users, "users.jsonl")
    assert work.rows("sql", "SELECT id FROM pro") == [{"id": 2}]


def history(total, at):
    """Create order 1, update it twice, create order 2, and delete it."""
    steps = [("c", 1, 1000), ("u", 1, 1250), ("u", 1, 1999), ("c", 2, 500), ("d", 2, 0)]
    return [
        event(op, {"id": key, "total": total(cents), "placed_at": at}, lsn=lsn)
        for lsn, (op, key, cents) in enumerate(steps, 1)
    ]


def assert_one_order(work):
    assert work.rows("query", "orders") == [{"value": 1}]
    [row] = work.rows("query", "total", "--grain", "day")
    day, total = row.values()
    assert (day[:10], Decimal(str(total))) == ("2026-03-01", Decimal("19.99"))


def test_init_recognises_change_events(work):
    work.write("\n".join(map(json.dumps, history(b64, NOON))), "orders.jsonl")
    assert "accepts every message" in work.cli("init", "orders.jsonl").out
    work.cli("load", "orders", "orders.jsonl")
    assert_one_order(work)


def test_change_events_in_avro_from_a_topic_and_from_a_file(work, kafka, registry):
    money = {"type": "bytes", "logicalType": "decimal", "scale": 2, "precision": 12}
    columns = {
        "id": "long",
        "total": money,
        "placed_at": {"type": "long", "connect.name": "io.debezium.time.Timestamp"},
    }

    def record(name, fields):
        listed = [{"name": key, "type": kind} for key, kind in fields.items()]
        return {"type": "record", "name": name, "fields": listed}

    schema = record(
        "Envelope",
        {
            "before": ["null", record("Value", columns)],
            "after": ["null", "Value"],
            "source": record("Source", {"lsn": ["null", "long"]}),
            "op": "string",
        },
    )
    changes = history(lambda cents: Decimal(cents) / 100, NOON // 1000)

    def framed(subject, schema, value):
        body = io.BytesIO()
        fastavro.schemaless_writer(body, schema, value)
        return b"\0" + registry.register(subject, schema).to_bytes(4) + body.getvalue()

    topic = kafka.topic()
    key = framed(f"{topic}-key", record("Key", {"id": "long"}), {"id": 1})
    values = [framed(f"{topic}-value", schema, change) for change in changes[:1:-1]]
    kafka.produce(topic, [Record(value, key) for value in [*values, None]])
    servers = ["--kafka", kafka.address, "--registry", registry.url]
    work.cli("init", "--topic", topic, "--name", "orders", *servers)
    assert "The Kafka key" in (work.folder / "tallystream.yaml").read_text()
    work.cli("run", "--drain")
    with (work.folder / "orders.avro").open("wb") as file:
        fastavro.writer(file, schema, changes[:4])
    work.cli("load", "orders", "orders.avro")
    assert_one_order(work)
    status = work.status("orders")
    assert (status["accepted"], status["skipped"]) == (7, 1)
