"""Exports of several kinds go from `init` to the right figures, with no edit."""

import hashlib
import json
import re
import shlex
from datetime import UTC, datetime
from decimal import Decimal

from tallystream.authoring.time_formats import FORMATS
from tallystream.project.loader import load_project
from tests.authoring.samples import ACCEPTS, csv_text, draft, jsonl


def start(work, text, name, *options):
    """Runs `init`, and then the `load` that it prints."""
    work.write(text, name)
    said = work.cli("init", name, *options).out
    assert ACCEPTS in said
    assert "will count" not in work.cli(*shlex.split(re.search("stream (load .*)", said)[1])).err
    return said


def start_untried(work, text, name):
    """The same without the trial of the sample, which costs as much as the load."""
    found = draft(work.folder / name, text)
    work.write(found.text)
    work.cli("load", name.partition(".")[0], name)
    return found.said


def figures(work, *metrics):
    [row] = work.rows("query", *metrics)
    return [Decimal(str(value)) for value in row.values()]


def stored_text(work, *tables):
    return "".join(str(work.rows("sql", f"SELECT * FROM {table}")) for table in tables)


def test_a_warehouse_export_of_trips(work):
    trips = [
        {
            "dropoff": f"2026-03-02 00:{n:02}:00",
            "pickup_date": "2026-03-01",
            "pickup_time": f"23:{n:02}",
            "user": f"u{n % 4}" if n % 3 else "NULL",
            "user_ipaddress": f"203.0.113.{n}",
            "screen_width": 1280,
            "fare": n + 0.5,
            "tip": n / 10,
            "total": n + 0.1 + 0.2,
        }
        for n in range(20)
    ]
    start_untried(work, csv_text(trips), "trips.csv")
    total = sum(n + Decimal("0.3") for n in range(20))
    assert figures(work, "users", "total", "total_fare", "total_tip") == [4, total, 200, 19]
    assert work.rows("query", "total", "--grain", "hour") == [
        {"bucket": "2026-03-01T23:00:00+00:00", "value": "196.00"}
    ]
    assert "203.0.113" not in stored_text(work, "trips", "_raw")
    assert load_project(work.folder).facts["trips"].person == "user"


def test_a_wrapped_array_with_nanoseconds_and_people_known_by_email(work):
    events = [{"ts": 1772368200123456789, "email": f"p{n % 5}@example.org"} for n in range(31)]
    start(work, json.dumps({"Records": events}), "trail.json")
    assert figures(work, "trail", "users") == [31, 5]
    [row] = work.rows(
        "sql", "SELECT toString(ts) AS ts, email_hash FROM trail ORDER BY _offset LIMIT 1"
    )
    digest = hashlib.sha256(b"p0@example.org").hexdigest().upper()
    assert row == {"ts": "2026-03-01 12:30:00.123456", "email_hash": digest}


def test_the_engine_reads_each_time_format_as_python_does(work):
    time = datetime(2026, 3, 4, 5, 6, 7)
    texts = {pattern: time.strftime(pattern) for pattern in FORMATS}
    days = [{"date": "3/14/2026 9:05", "user": it} for it in ("a", "a", "")]
    start_untried(work, jsonl([*days, {"date": "12/1/2026 10:05", "user": "b"}]), "days.jsonl")
    assert figures(work, "users") == [2]
    calls = [
        f"toUnixTimestamp(parseDateTime64InJodaSyntaxOrNull('{texts[pattern]}', '{joda}', 'UTC'))"
        for pattern, joda in FORMATS.items()
    ]
    sql = f"SELECT toString(event_time) AS time, [{', '.join(calls)}] AS read FROM days ORDER BY 1"
    rows = work.rows("sql", sql)
    assert [row["time"][:16] for row in rows[2:]] == ["2026-03-14 09:05", "2026-12-01 10:05"]
    wanted = [datetime.strptime(text, it).replace(tzinfo=UTC) for it, text in texts.items()]
    assert rows[0]["read"] == [it.timestamp() for it in wanted]


def call(number, kind, **more):
    return {
        "messageId": f"m{number}",
        "type": kind,
        "anonymousId": f"a{number % 3}",
        "timestamp": f"2026-03-0{1 + number % 2}T10:00:00.000Z",
        "sentAt": "2026-03-05T00:00:00.000Z",
        "context": {"ip": "203.0.113.9", "screen": {"width": 800}, "library": {"version": "1.2"}},
        "integrations": {"All": True},
        **more,
    }


def order(number, event, revenue, **more):
    properties = {"order_id": number, "revenue": revenue, "currency": "EUR"}
    properties["products"] = [{"sku": "s1", "price": revenue, "quantity": 2}]
    return call(number, "track", event=event, properties=properties, **more)


CALLS = [
    call(0, "page", name="Home", userId=None, properties={"path": "/"}),
    call(1, "identify", userId=7, traits={"plan": "SECRET", "address": {"city": "SECRET"}}),
    order(2, "Checkout Started", 19.9, userId="7"),
    order(3, "Order Completed", 19.9, userId="7"),
    order(3, "Order Completed", 19.9, userId="7", sentAt="2026-03-06T00:00:00.000Z"),
    order(4, "Order Completed", 0.1 + 0.2, timestamp=None, originalTimestamp="2026-03-01T09:00Z"),
]


def test_an_export_of_segment_calls(work):
    said = start_untried(work, jsonl(CALLS), "calls.jsonl")
    assert "Segment's calls" in said
    counts = figures(work, "calls", "people", "users", "visitors", "revenue", "order_value")
    assert counts == [5, 3, 1, 3, Decimal("20.20"), Decimal("10.10")]
    assert [row["value"] for row in work.rows("query", "calls", "--grain", "day")] == [3, 2]
    assert figures(work, "call_products_revenue") == [Decimal("40.40")]
    stored = stored_text(work, "calls", "_raw")
    assert "SECRET" not in stored and "203.0.113" not in stored


def test_other_forms_of_segment_calls(tmp_path):
    bodies = [{"batch": CALLS[n : n + 3], "sentAt": "2026-03-05T00:00Z"} for n in (0, 3)]
    found = draft(tmp_path / "bodies.jsonl", bodies, http="json")
    assert (found.fact.key, found.stream.http.protocol) == (["messageId"], "segment")
    assert "the items of batch" in found.said

    row = {"id": "m", "received_at": "2026-03-01 10:00", "timestamp": "2026-03-01 09:59"}
    row |= {"anonymous_id": "a", "user_id": "u", "context_ip": "x", "context_traits_plan": "pro"}
    found = draft(tmp_path / "tracks.csv", [row], http="json")
    assert (found.fact.key, found.fact.time, found.fact.person) == (["id"], "timestamp", "person")
    assert found.private == {"context_ip", "context_traits_plan"}
    assert found.stream.http.protocol == "json"


def test_a_project_for_segment_needs_no_sample(work):
    work.write(jsonl([{"at": "2026-03-01"}]), "other.jsonl")
    assert "not Segment's" in work.cli("init", "other.jsonl", "--segment", check=False).err
    work.cli("init", "--segment")
    assert load_project(work.folder).streams["events"].http.protocol == "segment"
    work.write(jsonl(CALLS), "calls.jsonl")
    work.cli("load", "events", "calls.jsonl")
    assert figures(work, "events", "people", "revenue") == [5, 3, Decimal("20.20")]


def test_orders_with_line_items_get_a_second_fact(work):
    orders = [
        {
            "id": n,
            "at": "2026-03-01T10:00:00Z",
            "customer": {"id": n % 4},
            "total": 100.5,
            "tags": [{"key": "a", "value": "b"}],
            "items": [
                {"sku": f"s{i}", "qty": i + 1, "price": "2.50", "gift_email": "a@example.org"}
                for i in range(n % 4)
            ],
        }
        for n in range(12)
    ]
    start(work, jsonl([*orders, orders[3]]), "orders.jsonl")
    items = [item for order in orders for item in order["items"]]
    units = sum(item["qty"] for item in items)
    found = figures(work, "total", "order_items", "order_items_revenue", "order_items_total_qty")
    assert found == [1206, len(items), units * Decimal("2.5"), units]
    assert [row["value"] for row in work.rows("query", "order_items", "--by", "item.sku")] == [
        9,
        6,
        3,
    ]
    assert "example.org" not in stored_text(work, "orders", "order_items", "_raw")


def test_messages_that_are_arrays(work, kafka):
    events = [{"at": f"2026-03-01T10:{n:02}:00Z", "user": n % 4, "amount": 1.5} for n in range(12)]
    topic = kafka.topic()
    kafka.produce(topic, [json.dumps(it).encode() for it in (events[:5], events[5:11], events[11])])
    said = work.cli("init", "--topic", topic, "--name", "paid", "--kafka", kafka.address).out
    assert ACCEPTS in said
    work.cli("run", "--drain")
    assert figures(work, "paid", "users", "total_amount") == [12, 4, 18]


def test_a_batch_of_events_is_one_fact_and_the_batch_is_not_summed(work):
    batches = [
        {
            "sent_at": "2026-03-09T00:00:00Z",
            "device_id": f"d{n % 2}",
            "count": 3,
            "events": [{"id": f"e{n + i}", "ts": 1772368200000, "clicks": 2} for i in range(3)],
        }
        for n in range(10)
    ]
    start_untried(work, jsonl(batches), "taps.jsonl")
    assert list(load_project(work.folder).facts) == ["taps"]
    assert figures(work, "taps", "total_clicks") == [12, 24]
    assert "total_count" not in load_project(work.folder).metrics
    assert work.rows("query", "taps", "--grain", "day")[0]["bucket"].startswith("2026-03-01")
