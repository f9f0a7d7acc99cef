"""`run --drain` and `seek`: where a stream starts, resumes and ends."""

import shutil
import socket
from dataclasses import astuple
from datetime import UTC, datetime

import pytest

import tallystream
from tallystream.rollups.settle import Settler
from tallystream.runtime.draining import drain_database
from tallystream.sources.kafka.positions import seek
from tallystream.sources.kafka.topics import Topic
from tallystream.storage.ledger import LOST, PASSED, READ
from tests.services.kafka import Cluster, Record
from tests.support import eventually
from tests.topics import events, numbers, outcomes, project, spans

NOON = int(datetime(2026, 3, 1, 12, tzinfo=UTC).timestamp() * 1000)


def drain(db):
    return drain_database(db)[0]


def hourly(count):
    """Event n is sent n hours after noon."""
    return [Record(event, timestamp=NOON + event["n"] * 3_600_000) for event in events(0, count)]


@pytest.mark.parametrize("broker", ["shared", "mock"])
def test_a_drain_stores_commits_and_settles(work, kafka, broker, request):
    if broker == "mock":
        kafka = Cluster()
        request.addfinalizer(kafka.close)
    topic = kafka.topic(3)
    kafka.produce(topic, [events(0, 1)[0], None, b"", events(1, 2)[0]], partition=0)
    kafka.produce(topic, events(2, 50), partition=2)
    project(work, kafka, topic, group=topic)

    [row] = work.rows("run", "--drain", "--load-id", "monday")

    assert (row["accepted"], row["rejected"], row["load_id"]) == (50, 2, "monday")
    assert kafka.committed(topic, topic) == {0: 4, 1: 0, 2: 48}
    with work.open() as db:
        assert numbers(db) == list(range(50))
        counted = {(t.label, t.load_id): t for t in db.ledger.outcome_counts("events")}
        assert counted["not_an_object", "monday"].messages == 2
        assert Settler(db).settle(everything=True) == 0


def test_raw_rows_keep_the_message_as_it_was_sent(work, kafka):
    topic = kafka.topic(config={"message.timestamp.after.max.ms": 2**63 - 1})
    headers = [("a", b"\xff"), ("a", None)]
    sent = [Record("{}", b"\x00k", headers, NOON), Record("{}", timestamp=NOON * 10**6)]
    kafka.produce(topic, sent)
    project(work, kafka, topic)
    with work.open() as db:
        drain(db)
        rows = db.store.rows("""
            SELECT hex(key) AS key, arrayMap(h -> concat(h.1, '=', ifNull(hex(h.2), '-')), headers)
                AS pairs, toUnixTimestamp64Milli(sent_at) AS sent FROM _raw ORDER BY offset""")
    assert rows == [
        {"key": "006B", "pairs": ["a=FF", "a=-"], "sent": NOON},
        {"key": None, "pairs": [], "sent": None},
    ]


def test_a_header_name_that_is_not_utf8_costs_only_its_message(work):
    with Cluster() as kafka:
        topic = kafka.topic()
        first, second, third = events(0, 3)
        kafka.produce(topic, [first])
        kafka.produce_with_header(topic, second, b"n\xffme")
        kafka.produce(topic, [third])
        project(work, kafka, topic)
        with work.open() as db:
            assert drain(db).rejected == 1
            assert numbers(db) == [0, 2]


def test_batches_keep_to_their_bounds(work, kafka):
    topic = kafka.topic()
    padded = [event | {"pad": "x" * 10_000} for event in events(100, 130)]
    kafka.produce(topic, padded + events(130, 230))
    project(work, kafka, topic, batch={"rows": 40, "bytes": 95_000, "interval": "1h"})
    with work.open() as db:
        drain(db)
        sizes = [r["delivered"] for r in db.store.rows("SELECT * FROM _batches ORDER BY at")]
    assert sizes == [10, 10, 10, 40, 40, 20]


def test_on_demand_streams_are_read_only_by_name_and_a_retry_changes_nothing(work, kafka):
    topic = kafka.topic()
    kafka.produce(topic, events(0, 5))
    project(work, kafka, topic, consume="on_demand")
    refused = work.cli("run", "--drain", check=False)
    assert refused.status == 2 and "on demand" in refused.err

    for accepted in (5, 0):
        [drained] = tallystream.drain(work.folder, ["events"], load_id="run-1")
        assert astuple(drained) == ("events", "run-1", accepted, 0, 0, 0, 0)
    assert work.rows("query", "total") == [{"value": 10}]


def test_transactions_leave_no_lag_and_an_open_one_is_not_waited_for(work, real_kafka):
    topic = real_kafka.topic()
    with real_kafka.transaction() as send:
        send(topic, events(0, 3))
    with real_kafka.transaction(abort=True) as send:
        send(topic, events(100, 102))
    project(work, real_kafka, topic, group=topic)
    with work.open() as db, Topic.of(db, "events") as outside:
        with real_kafka.transaction() as send:
            send(topic, events(3, 5))
            drain(db)
            assert numbers(db) == [0, 1, 2]
            assert astuple(outside.offsets()[0]) == (0, 7, 9)
            assert outside.committed() == {0: 7}
        drain(db)
        assert numbers(db) == [0, 1, 2, 3, 4]
        assert outside.committed() == {0: 10}
        assert spans(db, READ) == [range(10)]


def test_compaction_is_no_loss(work, real_kafka):
    config = {"cleanup.policy": "compact", "segment.ms": 1, "min.cleanable.dirty.ratio": 0}
    topic = real_kafka.topic(config=config)
    for event, key in zip(events(0, 5), "abcbe", strict=True):
        real_kafka.produce(topic, [Record(event, key)])
    eventually(lambda: len(real_kafka.read(topic)) == 4)
    project(work, real_kafka, topic)
    with work.open() as db:
        drain(db)
        assert numbers(db) == [0, 2, 3, 4]
        assert (spans(db, READ), spans(db, LOST)) == ([range(5)], [])


def test_expired_offsets_are_lost_and_the_rest_loads(work, real_kafka):
    topic = real_kafka.topic()
    real_kafka.produce(topic, events(0, 10))
    real_kafka.delete_records(topic, 2)
    project(work, real_kafka, topic)
    with work.open() as db:
        drain(db)
        real_kafka.produce(topic, events(10, 60))
        real_kafka.delete_records(topic, 50)
        drain(db)
        assert numbers(db) == [*range(2, 10), *range(50, 60)]
        assert (spans(db, PASSED), spans(db, LOST)) == ([range(2)], [range(10, 50)])


def test_a_recreated_topic_is_a_new_source_whatever_the_start(work, real_kafka):
    topic = real_kafka.topic()
    project(work, real_kafka, topic, start="latest")
    with work.open() as db:
        drain(db)
        for first, until in ((0, 100), (100, 105), (105, 255)):
            real_kafka.produce(topic, events(first, until))
            assert drain(db).accepted == until - first
            real_kafka.delete_topic(topic)
            real_kafka.topic(name=topic)
        assert numbers(db) == list(range(255))


@pytest.mark.parametrize(("start", "first"), [("latest", 6), ("2026-03-01T16:00", 3)])
def test_start_binds_only_the_partitions_that_are_there(work, real_kafka, start, first):
    topic = real_kafka.topic()
    real_kafka.produce(topic, hourly(6))
    project(work, real_kafka, topic, start=start, timezone="Europe/Berlin")
    with work.open() as db:
        drain(db)
        real_kafka.add_partitions(topic, 2)
        real_kafka.produce(topic, [Record(events(6, 7)[0], timestamp=NOON)], partition=1)
        drain(db)
        assert numbers(db) == list(range(first, 7))
        assert spans(db, PASSED) == [range(first)]


def test_a_new_store_misses_nothing_that_its_group_has_committed(work, real_kafka):
    topic = real_kafka.topic()
    real_kafka.produce(topic, events(0, 5))
    for name in ("first", "second"):
        work.folder = work.folder.with_name(name)
        work.folder.mkdir()
        work.store = None
        project(work, real_kafka, topic, group=topic)
        assert work.rows("run", "--drain")[0]["accepted"] == 5


def test_seek(work, real_kafka):
    topic = real_kafka.topic()
    real_kafka.produce(topic, hourly(10))
    project(work, real_kafka, topic)
    with work.open() as db:
        assert work.rows("seek", "events", "0:4") == [
            {"partition": 0, "from": 0, "to": 4, "end": 10}
        ]
        assert drain(db).accepted == 6
        assert spans(db, PASSED) == [range(4)]
        for position, accepted, redelivered in (("2026-03-01T14:00Z", 2, 6), ("earliest", 2, 8)):
            seek(db, "events", position)
            drained = drain(db)
            assert (drained.accepted, drained.redelivered) == (accepted, redelivered)
        assert numbers(db) == list(range(10)) and outcomes(db) == {"accepted": 10}
        for position, says in (("11", "ends at offset 10"), ("3:0", "no 3"), ("soon", "Write")):
            refused = work.cli("seek", "events", position, check=False)
            assert refused.status == 2 and says in refused.err


@pytest.mark.parametrize("command", [["run", "--drain"], ["run", "--port", 0]])
def test_a_missing_topic_is_named(work, real_kafka, command):
    for topic, more in (("absent", {}), (real_kafka.topic(), {"dead_letters": "absent"})):
        shutil.rmtree(work.folder / ".tallystream", ignore_errors=True)
        work.store = None
        project(work, real_kafka, topic, **more)
        failed = work.cli(*command, check=False)
        assert failed.status == 1 and "has no topic 'absent'" in failed.err


def test_an_unreachable_broker_is_named(work, kafka, monkeypatch):
    monkeypatch.setattr("tallystream.sources.kafka.topics.TIMEOUT", 1)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        project(work, kafka, "events", {"bootstrap.servers": address})
        failed = work.cli("run", "--drain", check=False)
    assert failed.status == 1 and f"Cannot reach Kafka at {address}" in failed.err
    assert "Connection refused" in failed.err


def test_wrong_settings_and_flags_are_refused(work, kafka):
    for settings, says in (
        ({"bootstrap.servers": ""}, "Set `bootstrap.servers"),
        ({"group.id": "mine"}, "Set `group` on the stream"),
        ({"group.protocol": "consumer"}, "sets this itself"),
        ({"sasl.pasword": "hunter2"}, "sasl.pasword"),
    ):
        project(work, kafka, "events", settings)
        refused = work.cli("run", "--drain", check=False)
        assert refused.status == 2 and says in refused.err and "hunter2" not in refused.err
    for flags in (["events"], ["--load-id", "a"], ["--drain", "--port", 1], ["--drain", "evnts"]):
        assert work.cli("run", *flags, check=False).status == 2
