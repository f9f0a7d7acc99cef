"""A fact's `retention`, and the upkeep of key indexes."""

from datetime import datetime, time, timedelta
from unittest.mock import patch
from zoneinfo import ZoneInfo

from tallystream.audit.run import audit
from tallystream.audit.trace import trace_message
from tallystream.clickhouse.parts import remove_deleted_rows
from tallystream.ingest.expiry import drop_expired
from tallystream.query.model import Query, Scope
from tallystream.query.run import run_query
from tallystream.rollups.settle import Settler
from tallystream.storage import superseded
from tallystream.storage.key_index import index_name
from tests.disk import files_holding
from tests.storage import notes

PROJECT = """
timezone: Asia/Kolkata
streams:
  events:
    fields: {id: int, rev: int, at: timestamp?, day: date?, tag: string, gone: bool?}
facts:
  plain: {time: at, by: tag, from: {events: {where: isNull(gone)}}, retention: 400d}
  daily: {time: day, from: {events: {where: isNull(gone)}}, retention: 400d}
  moving: {time: at, key: id, version: rev, from: {events: {delete: gone}}, retention: 400d}
metrics:
  plain: {fact: plain}
  daily: {fact: daily}
  moving: {fact: moving}
  ids: {fact: plain, measure: unique(id)}
"""
ZONE = ZoneInfo("Asia/Kolkata")


def event(key, rev, at, tag="kept"):
    return {"id": key, "rev": rev, "at": at.isoformat(), "day": str(at.date()), "tag": tag}


def test_retention_hides_rows_then_drops_them_and_skips_older_events(work):
    first = datetime.combine(datetime.now(ZONE).date() - timedelta(days=10), time(), ZONE)
    before, long_ago = first - timedelta(microseconds=1), first - timedelta(days=100)
    messages = [
        event(1, 1, first),
        event(2, 1, before, "expiring-tag"),
        event(3, 1, long_ago, "expiring-tag"),
        event(4, 1, first),
        event(4, 2, before, "expiring-tag"),
        {"id": 5, "rev": 9, "tag": "", "gone": True},
    ]
    work.write(PROJECT)
    with work.open() as db:
        work.feed(db, "events", messages)
        Settler(db).settle(everything=True)
    work.write(PROJECT.replace("400d", "10d"))
    refused = work.cli("apply", check=False)
    assert (
        refused.status and f"Drops 3 rows of fact plain from before {first.date()}" in refused.err
    )
    with patch("tallystream.migrate.retention.drop_expired"):
        work.cli("apply", "--allow-data-loss")

    def assert_reads(db):
        for name, rows in (("plain", 2), ("daily", 2), ("moving", 1), ("ids", 2)):
            result = run_query(db, Query(name, "day"), Scope.operator())
            assert [(row["bucket"], row["value"]) for row in result.rows] == [(first, rows)]
            assert result.data_starts == first
            if name != "ids":
                assert db.store.rows(f"SELECT count() AS n FROM {name}") == [{"n": rows}]
        assert not run_query(db, Query("plain", start=first), Scope.operator()).data_starts

    with work.open() as db:
        assert_reads(db)
        db.store.execute(f"OPTIMIZE TABLE `{index_name(db.fact_table('moving'))}` FINAL")
        drop_expired(db)
        db.store.delete(db.fact_table("daily"), "id = 1")
        assert [(f.subject, f.ranges) for f in audit(db).failures if f.place] == [
            ("daily.events", [range(1)])
        ]
        db.store.delete("_raw", "1")
        remove_deleted_rows(db.store, ["_raw"])
        assert files_holding(db, "expiring-tag") == []
        # The delete of 5 is kept, although it has no time.
        assert work.feed(db, "events", [event(6, 1, before), event(5, 1, first)], 10).skipped == 1
        assert db.store.rows("SELECT id FROM moving") == [{"id": 1}]
        reply = work.cli("query", "plain", "--format", "json")
    assert reply.json["rows"] == [{"value": 3}]
    assert reply.json["data_starts"] == first.isoformat() and str(first.date()) in reply.err


def test_a_row_that_retention_has_dropped_is_not_traced_as_missing(work):
    work.write(PROJECT)
    with work.open() as db:
        db.add_source("events", 1, "file", "events.jsonl")
        work.feed(db, "events", [event(1, 1, datetime.now(ZONE) - timedelta(days=100))])
    work.write(PROJECT.replace("400d", "10d"))
    work.cli("apply", "--allow-data-loss")
    with work.open() as db:
        [found] = trace_message(db, "events", 0, 0)
    assert [row["state"] for row in found["facts"]] == ["expired or erased"] * 3


def test_old_superseded_rows_are_removed_and_no_read_changes(work):
    messages = {rev * 5 + k: notes.note(k, rev, rev) for rev in range(4) for k in range(5)}
    messages[20] = notes.removal(0, 9)
    work.write(notes.PROJECT)
    with work.open() as db:
        tables = db.fact_table("notes"), index_name(db.fact_table("notes"))

        def hidden():
            counts = [f"SELECT countIf(_superseded) AS n FROM `{table}`" for table in tables]
            return [db.store.rows(sql)[0]["n"] for sql in counts]

        work.feed(db, "notes", list(messages.values()))
        superseded.remove_superseded(db)
        assert all(hidden())
        with patch.object(superseded, "AGE", timedelta()):
            superseded.remove_superseded(db)
        assert hidden() == [0, 0]
        assert notes.view(db) == notes.recount(messages)
        messages |= {21: notes.note(0, 1, 1), 22: notes.note(1, 1, 1), 23: notes.note(2, 7, 0)}
        work.feed(db, "notes", [messages[at] for at in (21, 22, 23)], 21)
        notes.assert_exact(db, messages)
