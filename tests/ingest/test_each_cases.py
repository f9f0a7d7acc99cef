"""`each` on messages that are arrays, in other formats, with private fields, and at its limits."""

import json
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from unittest.mock import patch

import pytest

from tallystream.audit.run import audit
from tallystream.audit.trace import trace_message
from tallystream.batch.model import AVRO, PROTOBUF
from tallystream.compiler.elements import MAX_ELEMENTS
from tallystream.errors import ProjectError
from tallystream.ingest.classifier import Classifier
from tallystream.ingest.expiry import drop_expired
from tallystream.ingest.pipeline import Pipeline
from tests.formats.avro import AT, MILLIS, array, bare, logical, record
from tests.formats.protobuf import message_class, write_schema

NOON = "2026-03-01T12:00:00Z"


def rows(db, select):
    return [tuple(row.values()) for row in db.store.rows(f"{select} ORDER BY ALL")]


def faults(db, batch):
    with Classifier(db, batch.stream) as classifier:
        found = classifier.classify(batch).faults
    return [
        (it.kind, it.field, it.reason) if (it := found.get(n)) else None for n in range(len(batch))
    ]


@pytest.mark.long
def test_a_message_can_be_an_array_of_several_peoples_events(work):
    work.write("""
        streams:
          events:
            extra_keys: reject
            fields: {at: timestamp, user: string, kind: string}
            checks: {named: user != ''}
          single:
            fields: {at: timestamp}
        facts:
          events:
            time: at
            person: user
            from: {events: {each: $}}
          sales:
            time: at
            from:
              events:
                each: $
                where: kind = 'sale'
                fields: {item.price: decimal(2)}
                columns: {at: at, price: item.price}
    """)

    def event(user, kind="view", **more):
        return {"at": NOON, "user": user, "kind": kind, **more}

    exact = json.dumps([event("cy", "sale", price=0)]).replace("0}", "12345678901234567.89}")
    good = [[event("ann"), event("bob", "sale", price=2), event("cy")], event("bob"), [], exact]
    bad = [[event("ann"), event("ann", "sale")], [event("")], [event("ann", z=1)], [7], "7"]
    with work.open() as db:
        assert [fault[:2] for fault in faults(db, work.batch("events", bad))] == [
            ("keyset_mismatch", "item.price"),
            ("rule_failed", "named"),
            ("keyset_mismatch", "item.z"),
            ("field_invalid", "at"),
            ("not_an_object", ""),
        ]
        [(kind, _, reason)] = faults(db, work.batch("single", [[{"at": NOON}] * 3]))
        assert kind == "not_an_object" and "`each: $`" in reason

    lines = (each if isinstance(each, str) else json.dumps(each) for each in good)
    work.cli("load", "events", work.write("\n".join(lines), "events.jsonl"))
    work.cli(
        "load", "events", work.write(f'At,User,Kind,Price\n{NOON},di,sale,"1,000.50"', "a.csv")
    )
    assert work.status("events")["accepted"] == 5
    prices = [(Decimal("1000.5"),), (Decimal("12345678901234567.89"),)]
    with work.open() as db:
        assert rows(db, "SELECT price FROM sales") == [(2,), *prices]
        [trace] = trace_message(db, "events.jsonl", 0, 1)
        traced = [(it["route"], it["state"], it["row"]["_index"]) for it in trace["facts"]]
        assert traced == [
            *(("events.events", "current", n) for n in range(3)),
            ("sales.events", "current", 1),
        ]

    work.cli("erase", "bob")
    again = work.write(f"{json.dumps([event('bob'), event('ed')])}\n[]\n", "again.jsonl")
    work.cli("load", "events", again)
    with work.open() as db:
        expected = [("ann", 0), ("cy", 0), ("cy", 2), ("di", 0), ("ed", 1)]
        assert rows(db, "SELECT user, _index FROM events") == expected
        assert rows(db, "SELECT price FROM sales") == prices
        assert rows(db, "SELECT offset FROM _raw WHERE value LIKE '%bob%'") == []
        assert audit(db).failures == []


CARTS = """
    streams:
      carts:
        format: avro
        schema: cart.avsc
        fields:
          {id: int, rev: int, at: timestamp, note: string?, items: {type: array?, aliases: was}}
      changes:
        envelope: debezium
        fields: {id: int, at: timestamp, tags: string}
      shelves:
        fields: {kind: string, sku: string?, shelf: string?}
      stock:
        envelope: debezium
        fields: {sku: string, sold: bool}
    dimensions:
      shelves: {key: sku, stream: shelves, where: kind = 'shelf'}
      stock: {key: sku, stream: stock, where: NOT sold}
    facts:
      lines:
        time: at
        key: id
        version: rev
        person: guest
        retention: 3650d
        lookups: {shelves: item.sku}
        from:
          carts:
            each: items
            checks: {known: id > 0}
            fields:
              item.sku: string
              item.guest: string?
              item.price: {type: decimal(2), aliases: item.cost}
              item.card: {type: string?, private: true}
            columns:
              {id: id, rev: rev, at: at, note: note, guest: item.guest, price: item.price,
               shelf: shelves.shelf, paid: item.card IS NOT NULL}
      tags:
        time: at
        key: id
        from: {changes: {each: tags, fields: {item: string}}}
"""
MONEY = logical("bytes", "decimal", precision=9, scale=2)
CART = record(
    "Cart", id="long", rev="long", at=MILLIS, items=array(record("Item", sku="string", price=MONEY))
)


def cart(key, rev, *items, **more):
    return {"id": key, "rev": rev, "at": NOON, "items": list(items), **more}


def change(op, **row):
    return {"op": op, "before" if op == "d" else "after": row}


@pytest.mark.long
def test_a_newer_version_replaces_all_elements_in_any_format(work):
    work.write(json.dumps(CART), "cart.avsc")
    work.write(CARTS)
    one, secret = {"sku": "a", "price": 1}, {"sku": "b", "cost": 2, "card": "4111-1111"}
    long_ago = (datetime.now(UTC) - timedelta(days=4000)).isoformat()
    with work.open() as db, Pipeline(db, "carts") as pipeline:
        shelves = [{"kind": "shelf", "sku": "a", "shelf": "A"}, {"kind": "other"}]
        report = work.feed(db, "shelves", [*shelves, {"kind": "other", "sku": "b"}])
        assert (report.accepted, report.skipped) == (1, 2)
        messages = [
            cart(1, 1, one, one, one),
            cart(1, 2, one, secret),
            cart(2, 1, one),
            {"id": 2, "rev": 2, "at": NOON},
            {"id": 3, "rev": 1, "at": NOON, "was": [one]},
            cart(3, 2, one, one, at=long_ago),
            cart(5, 1, one, one),
            cart(5, 2, {**one, "guest": "ann"}),
        ]
        report = pipeline.process(work.batch("carts", messages))
        assert (report.accepted, report.parked, report.skipped) == (6, 1, 1)
        assert "4111" not in str(db.store.rows("SELECT * FROM _parked"))
        assert rows(db, "SELECT id, count() FROM lines GROUP BY id") == [(1, 3), (3, 1), (5, 1)]

        work.feed(db, "shelves", [{"kind": "shelf", "sku": "b", "shelf": "B"}], 3)
        assert pipeline.release().accepted == 1
        items = [{"sku": "b", "price": Decimal("19.99")}]
        body = bare(CART, {"id": 4, "rev": 1, "at": AT, "items": items})
        assert pipeline.process(work.batch("carts", [body], 8, encoding=AVRO)).accepted == 1

        bad = [
            cart(0, 1),
            {**cart(9, 1), "items": {}},
            cart(9, 1, *[0] * (MAX_ELEMENTS + 1)),
            cart(9, 1, *[one] * 100, note="x" * 2**20),
        ]
        found = faults(db, work.batch("carts", bad))
        assert [fault[1] for fault in found] == ["known", "items", "items", "items"]
        assert "100,000 elements" in found[2][2] and "repeat" in found[3][2]

        events = [
            *(change("c", id=key, at=NOON, tags='["x", "y"]') for key in (1, 2, 3)),
            change("u", id=1, at=NOON, tags='["z"]'),
            change("d", id=2),
            change("u", id=3, at=NOON, tags="[]"),
            change("c", id=4, at=NOON, tags="x"),
        ]
        assert work.feed(db, "changes", events).rejected == 1
        assert rows(db, "SELECT id, item FROM tags") == [(1, "z")]
        stock = [change("c", sku=sku, sold=False) for sku in "ab"]
        work.feed(
            db, "stock", [*stock, change("u", sku="a", sold=True), change("c", sku="c", sold=True)]
        )
        assert rows(db, "SELECT sku FROM dimension_stock") == [("b",)]

    work.cli("erase", "ann")
    with work.open() as db:
        assert rows(db, "SELECT id, _index, price, shelf, paid FROM lines") == [
            (1, 0, 1, "A", False),
            (1, 1, 2, "B", True),
            (3, 0, 1, "A", False),
            (4, 0, Decimal("19.99"), "B", False),
        ]
        assert audit(db).failures == []


def test_each_can_be_added_to_a_fact_and_taken_away(work):
    project = """
        streams: {orders: {fields: {id: int, at: timestamp}}}
        facts: {orders: {time: at, key: id, from: {orders: {%s}}}}
    """
    work.write(project % "")
    lists = enumerate([[1, 2], [], [3]])
    with work.open() as db:
        work.feed(db, "orders", [{"id": key, "at": NOON, "items": own} for key, own in lists], 1)
    for route, expected in (("each: items", [0, 0, 2]), ("", [0, 1, 2])):
        work.write(project % route)
        work.cli("apply")
        with work.open() as db:
            assert [key for (key,) in rows(db, "SELECT id FROM orders")] == expected
            assert audit(db).failures == []


@pytest.mark.parametrize(
    ("fact", "error"),
    [
        ("from: {s: {each: id}}", "not a list"),
        ("from: {s: {each: '$.items'}}", "the list's name"),
        ("from: {a: {stream: s, each: $}, b: {stream: s}}", "here too"),
        ("from: {s: {each: l, fields: {item.n: {type: int, aliases: m}}}}", "all of its names"),
        ("key: id, version: item, from: {s: {each: l, fields: {item: int}}}", "message alone"),
        (
            "from: {s: {each: l, fields: {item.n: {type: int, private: true}}, "
            "columns: {at: at, l: l}}}",
            "private field 'l'",
        ),
    ],
)
def test_a_route_that_cannot_work_is_refused(work, fact, error):
    streams = "streams: {s: {fields: {id: int, at: timestamp, l: array}}}"
    work.write(f"{streams}\nfacts: {{f: {{time: at, {fact}}}}}\n")
    with pytest.raises(ProjectError, match=error), work.open():
        pass


BILL = """
syntax = "proto3";
message Bill {
  message Line { int64 at = 1; int64 cents = 2; string sku = 3; }
  int64 id = 1;
  int64 rev = 2;
  repeated Line items = 3;
  repeated Line fees = 4;
}
"""
BILLS = """
    streams:
      bills: {format: protobuf, schema: ride.proto}
      skus: {fields: {sku: string}}
    dimensions:
      skus: {key: sku, stream: skus}
    facts:
      lines:
        time: at
        key: id
        version: rev
        fixed_time: true
        retention: %s
        from:
          items: &route
            stream: bills
            each: items
            fields: {item.at: {type: timestamp, unit: s}, item.cents: int, item.sku: string}
            columns: {id: id, rev: rev, at: item.at, cents: item.cents}
          fees: {<<: *route, each: fees, lookups: {skus: item.sku}}
"""


@pytest.mark.long
def test_two_protobuf_lists_share_a_key_through_a_race_parking_and_retention(work):
    write_schema(work.folder, BILL)
    work.write(BILLS % "100d")
    kind, today = message_class("Bill", BILL), int(datetime.now(UTC).timestamp())

    def bill(key, rev, items, fees=()):
        """A line of n cents is n days old."""
        lines = [[{"at": today - n * 86400, "cents": n} for n in own] for own in (items, fees)]
        return kind(id=key, rev=rev, items=lines[0], fees=lines[1]).SerializeToString()

    def feed(db, first, *messages):
        return work.feed(db, "bills", messages, first, encoding=PROTOBUF)

    with work.open() as db:
        write, overtaking = db.store.write, [bill(1, 3, [1, 50], [2])]

        def racing(table, *arguments, **options):
            write(table, *arguments, **options)
            if table.startswith("_index") and overtaking:
                assert feed(db, 3, overtaking.pop()).parked == 1

        with patch.object(db.store, "write", racing):
            feed(db, 1, bill(1, 2, [3, 4, 5]), bill(2, 1, [60]))
        assert rows(db, "SELECT id, cents FROM lines") == [(1, 1), (1, 50), (2, 60)]
        work.feed(db, "skus", [{"sku": ""}])
        # An older version, whose fee is hidden at the very place of the one that is parked.
        feed(db, 4, bill(1, 1, [], [2, 6]))
        with Pipeline(db, "bills") as pipeline:
            assert pipeline.release().accepted == 1
        assert rows(db, "SELECT id, cents FROM lines") == [(1, 1), (1, 2), (1, 50), (2, 60)]

    work.write(BILLS % "30d")
    work.cli("apply", "--allow-data-loss")
    with work.open() as db:
        drop_expired(db)
        assert rows(db, f"SELECT id, cents FROM `{db.fact_table('lines')}` FINAL") == [
            (1, 1),
            (1, 2),
        ]
        assert audit(db).failures == []
