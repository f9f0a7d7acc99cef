"""Undeclared keys and failing fields, and the lines that mend them."""

import json
import textwrap

from tallystream.ingest.key_sampler import MAX_KEYS
from tallystream.monitoring.drift import drift

PROJECT = """
streams:
  events:
    fields:
      at: timestamp
      n: int
      kind: string
      order.id: int?
facts:
  events: {time: at, from: events}
"""
GOOD = {"at": "2026-03-01T10:00:00Z", "n": 1, "kind": "a"}


def with_fields(*lines):
    added = textwrap.indent("".join(f"{line}\n" for line in lines), " " * 6)
    return PROJECT.replace("facts:", f"{added}facts:")


def findings(db):
    return {finding.field: finding for finding in drift(db, "events")}


def test_undeclared_keys_come_with_lines_that_take_them(work):
    work.write(PROJECT)
    news = {"order": {"id": 1, "price": 9.5}, "sent_ms_at": 1_772_359_200_000, "a b.c": "x"}
    with work.open() as db:
        work.feed(db, "events", [GOOD])
        assert findings(db) == {}
        work.feed(db, "events", [GOOD, GOOD | news], first=1)
        found = findings(db)
    assert {name: finding.lines for name, finding in found.items()} == {
        "a_b_c": "a_b_c:\n  type: string?\n  path: [a b.c]",
        "order.price": "order.price: decimal(2)?",
        "sent_ms_at": "sent_ms_at:\n  type: timestamp?\n  unit: ms",
    }
    assert found["a_b_c"].example == '"x"'
    assert "order.price: decimal(2)?" in work.cli("status").out

    work.write(with_fields(*(finding.lines for finding in found.values())))
    work.cli("apply")
    assert work.status("events")["drift"] == []
    rows = work.rows("sql", "SELECT max(`order.price`) AS price, max(a_b_c) AS text FROM events")
    assert rows == [{"price": "9.50", "text": "x"}]


def test_failing_fields_come_with_the_wider_type_where_one_would_do(work):
    work.write(PROJECT)
    changes = [{"n": 1.5}, {"n": 2.25}, {"at": "soon"}, {"at": None}, {"order": {"id": "x"}}]
    with work.open() as db:
        work.feed(
            db, "events", [GOOD | change for change in changes] + [{"at": GOOD["at"], "n": 1}]
        )
        found = findings(db)
    assert {name: (each.messages, each.lines) for name, each in found.items()} == {
        "n": (2, "n: float"),
        "kind": (1, "kind: string?"),
        "at": (2, ""),
        "order.id": (1, ""),
    }
    work.write(PROJECT.replace("n: int", "n: float").replace("kind: string", "kind: string?"))
    work.cli("apply", "--allow-data-loss")
    work.cli("replay")
    assert {each["field"] for each in work.status("events")["drift"]} == {"at", "order.id"}


def test_a_private_stream_reports_types_but_no_key_or_value(work):
    work.write(with_fields("filter: {type: 'object?', private: true}"))
    news = {"email": "planted-1", "filter": {"planted-2": 1}, "planted-3": 1}
    with work.open() as db:
        work.feed(db, "events", [GOOD | news, *[GOOD | {"n": "planted-4"}] * 2])
        found = findings(db)
        stored = db.store.rows("SELECT * FROM _keys")
    assert {name: finding.lines for name, finding in found.items()} == {
        "n": "n: string",
        "(withheld)": "",
    }
    assert "planted" not in f"{found} {stored} {json.dumps(work.status('events'))}"


def test_a_new_csv_column_is_typed_and_endless_keys_are_bounded(work):
    work.write(PROJECT)
    work.write(f"at,n,kind,size\n{GOOD['at']},1,a,12\n", "f.csv")
    work.cli("load", "events", "f.csv")
    with work.open() as db:
        assert findings(db)["size"].lines == "size: int?"
        work.feed(db, "events", [GOOD | {f"id{n}": 1} for n in range(1000)])
        assert len(findings(db)) == MAX_KEYS


def test_ignored_keys_are_not_reported_and_need_no_apply(work):
    news = {"trace": 1, "order": {"x": 1}, "kept": 1} | {f"debug_{n}": 1 for n in range(200)}
    work.write(PROJECT)
    with work.open() as db:
        work.feed(db, "events", [GOOD | {"trace": 1}])
    ignoring = "  events:\n    ignore_keys: [trace, order.*, debug_*]\n"
    work.write(PROJECT.replace("  events:\n", ignoring))
    with work.open() as db:
        work.feed(db, "events", [GOOD | news], first=1)
        assert list(findings(db)) == ["kept"]
    work.write(PROJECT.replace("  events:\n", f"{ignoring}    extra_keys: reject\n"))
    assert "type `any?`" in work.cli("status", check=False).err
