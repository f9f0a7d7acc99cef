"""A message that exhausts the engine's memory is rejected alone. Any other shortage is retried."""

import io
import json

import fastavro
import pytest

from tallystream.clickhouse import memory
from tallystream.clickhouse.engine import Engine
from tallystream.clickhouse.errors import engine_error
from tallystream.errors import Unavailable
from tallystream.ingest.classifier import Classifier
from tallystream.ingest.pipeline import Pipeline

AT = "2026-03-01T10:00:00Z"
PROJECT = """
    streams:
      s:
        fields: {at: timestamp, n: int, m: int, times: "array(timestamp)?"}
    facts:
      f:
        time: at
        from:
          s:
            columns:
              at: at
              total: arraySum(range(n))
              text: repeat(repeat('x', 1000), m)
              times: length(times)
"""


def message(n=0, m=0, **more):
    return {"at": AT, "n": n, "m": m, **more}


def rejects(db):
    rows = db.store.rows("SELECT offset, class, field FROM _rejects FINAL")
    return {row["offset"]: (row["class"], row["field"]) for row in rows}


def totals(db):
    (row,) = db.store.rows("SELECT count() AS n, sum(total) AS t, sum(length(text)) AS l FROM f")
    return tuple(row.values())


@pytest.fixture
def small_limit(monkeypatch):
    monkeypatch.setattr(memory, "MAX_BYTES", 32 * 2**20)


def test_a_message_that_needs_gigabytes_is_rejected_alone(work):
    work.write(PROJECT)
    messages = [message(3, 1), message(n=400_000_000), message(m=1_000_000), message(4, 2)]
    with work.open() as db:
        work.feed(db, "s", messages)
        assert rejects(db) == {1: ("field_invalid", "total"), 2: ("field_invalid", "text")}
        assert totals(db) == (2, 9, 3000)
    work.cli("audit")


@pytest.mark.long
def test_a_message_that_is_too_large_to_parse_is_rejected_alone(work, small_limit):
    work.write(PROJECT)
    with work.open() as db:
        work.feed(db, "s", [message(3), message(times=[1] * 1_500_000), message(4, times=[AT])])
        assert rejects(db) == {1: ("not_an_object", "")}
        assert totals(db) == (2, 9, 0)


def test_an_avro_record_of_a_few_bytes_and_billions_of_values_is_rejected_alone(work):
    nulls = {"name": "nulls", "type": {"type": "array", "items": "null"}}
    schema = {"type": "record", "name": "R", "fields": [nulls, {"name": "n", "type": "long"}]}
    work.write(json.dumps(schema), "s.avsc")
    work.write("streams: {s: {format: avro, schema: s.avsc, fields: {n: int, nulls: array}}}")

    def longs(*numbers):
        encoded = io.BytesIO()
        for number in numbers:
            fastavro.schemaless_writer(encoded, "long", number)
        return encoded.getvalue()

    # A negative count is followed by the block's size.
    bodies = [longs(-2, 0, 0, 7), longs(-(2**23), 0, 0, 8), longs(-2, 0, 2**23, 0, 9), longs(0, 1)]
    header, sync = io.BytesIO(), bytes(range(16))
    fastavro.writer(header, schema, [], sync_marker=sync)
    block = longs(len(bodies), len(b"".join(bodies))) + b"".join(bodies) + sync
    (work.folder / "s.avro").write_bytes(header.getvalue() + block)
    work.cli("load", "s", "s.avro", check=False)
    with work.open() as db:
        assert work.feed(db, "s", [*bodies, longs(-5)], first=11, encoding="avro").skipped == 2
        reasons = db.store.rows("SELECT offset, reason FROM _rejects ORDER BY offset")
    assert {row["offset"]: row["reason"] for row in reasons} == {
        **dict.fromkeys((2, 3, 12, 13), "larger than 4 MiB"),
        15: "not one Avro record of its schema",
    }


@pytest.mark.long
def test_a_batch_that_is_too_large_only_as_a_whole_goes_through_in_parts(work, small_limit):
    work.write(PROJECT)
    n, commits = 500_000, []
    with work.open() as db, Pipeline(db, "s") as pipeline:
        # The first needs the memory while it is evaluated, and the second for the rows it gives.
        pipeline.process(work.batch("s", [message(n=n)] * 3))
        batch = work.batch("s", [message(m=7000)] * 5, first=3)
        report = pipeline.process(batch, commit=lambda: commits.append(totals(db)))
        assert (report.delivered, report.accepted) == (5, 5)
        assert commits == [(8, 3 * sum(range(n)), 5 * 7_000_000)]
        assert db.store.rows("SELECT count() AS n FROM _raw") == [{"n": 8}]
        assert db.store.rows("SELECT count() AS n FROM _batches") == [{"n": 3}]
        with Classifier(db, "s") as classifier:
            assert [part.report().accepted for part in classifier.classify_in_parts(batch)] == [
                3,
                2,
            ]


@pytest.mark.long
def test_a_shortage_that_is_not_a_messages_fault_rejects_nothing(work, monkeypatch):
    work.write(PROJECT)
    fetch = Engine.fetch

    def short_in(statement, whose):
        def short(self, sql, output):
            if statement in sql:
                raise engine_error(f"{whose} memory limit exceeded (MEMORY_LIMIT_EXCEEDED)")
            return fetch(self, sql, output)

        return Engine, "fetch", short

    shortages = [
        short_in("max_memory_usage", "(total)"),
        short_in("range(", "(total)"),
        # This statement exceeds its limit whatever rows it has.
        short_in("range(", "Query"),
    ]
    with work.open() as db, Pipeline(db, "s") as pipeline:
        batch = work.batch("s", [message(3), message(4)])
        for shortage in shortages:
            with monkeypatch.context() as patch, pytest.raises(Unavailable):
                patch.setattr(*shortage)
                pipeline.process(batch)
        assert pipeline.process(batch).accepted == 2
        assert (rejects(db), totals(db)) == ({}, (2, 9, 0))
