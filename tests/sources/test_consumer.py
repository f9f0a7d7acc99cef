"""The running consumer, while the store, the group and the topic change under it."""

import threading

import pytest
from structlog.testing import capture_logs

from scripts.kafka import Broker
from tallystream.clickhouse.errors import StoreUnavailable
from tallystream.errors import Error
from tallystream.runtime.draining import drain_database
from tallystream.sources.kafka.positions import seek
from tallystream.sources.kafka.topics import Topic
from tallystream.storage.ledger import LOST, Ledger
from tests.services.kafka import Cluster
from tests.support import eventually
from tests.topics import consuming, events, numbers, outcomes, project, spans

QUICK = {"session.timeout.ms": 3000, "heartbeat.interval.ms": 100}


@pytest.fixture
def outage(monkeypatch):
    """While it is set, a batch fails at its last write, when its facts are already stored."""
    down, write = threading.Event(), Ledger.write

    def failing(*arguments):
        if down.is_set():
            raise StoreUnavailable("The store is away.", "NETWORK_ERROR")
        write(*arguments)

    monkeypatch.setattr(Ledger, "write", failing)
    return down


class Sleeps(list):
    """Records the waits, and cuts each short."""

    def __call__(self, event, seconds):
        self.append(seconds)
        return event.wait(0.02)


def said(logs, event):
    return [line for line in logs if line["event"] == event]


def accepted(db, number):
    eventually(lambda: outcomes(db) == {"accepted": number})


@pytest.mark.long
def test_an_outage_pauses_backs_off_and_commits_nothing(work, real_kafka, outage):
    topic = real_kafka.topic()
    real_kafka.produce(topic, events(0, 10))
    project(work, real_kafka, topic, group=topic, batch={"rows": 10, "interval": "50ms"})
    sleeps = Sleeps()
    with work.open() as db, capture_logs() as logs, consuming(db, sleep=sleeps) as task:
        eventually(lambda: real_kafka.committed(topic, topic) == {0: 10})
        outage.set()
        real_kafka.produce(topic, events(10, 60))
        eventually(lambda: len(sleeps) >= 8 and said(logs, "paused"))
        assert sleeps[:8] == [1, 2, 4, 8, 16, 32, 60, 60]
        assert task.retry_reason() and real_kafka.committed(topic, topic) == {0: 10}

        # Retention passes the two batches that are held, and ten messages more at least.
        real_kafka.delete_records(topic, 40)
        outage.clear()
        eventually(lambda: real_kafka.committed(topic, topic) == {0: 60})
        [lost] = spans(db, LOST)
        assert lost.stop == 40 and 20 < lost.start <= 30
        assert numbers(db) == [n for n in range(60) if n not in lost]
        assert not task.retry_reason()
    assert task.report.redelivered == 0
    assert said(logs, "consumed")[0]["offsets"] == {0: "0-9"}


def test_a_stop_and_a_revoke_flush_what_was_read(work, real_kafka):
    topic = real_kafka.topic(2)
    project(work, real_kafka, topic, QUICK, group=topic, batch={"rows": 10, "interval": "1h"})
    # The first ten make a batch. The other five were fetched with them, and wait for more.
    real_kafka.produce(topic, events(0, 15), partition=0)
    with work.open() as db, capture_logs() as logs:
        with consuming(db) as first:
            accepted(db, 10)
            with consuming(db) as second:
                accepted(db, 15)
                eventually(lambda: len(said(logs, "assigned")) == 3)
                real_kafka.produce(topic, events(15, 30), partition=1)
                accepted(db, 25)
        assert numbers(db) == list(range(30))
        assert first.report.delivered + second.report.delivered == 30
    assert real_kafka.committed(topic, topic) == {0: 15, 1: 15}


def test_a_batch_that_is_stored_and_loses_its_partition_counts_once(work, real_kafka, outage):
    topic = real_kafka.topic(2)
    for partition in (0, 1):
        real_kafka.produce(topic, events(5 * partition, 5 * partition + 5), partition)
    project(work, real_kafka, topic, QUICK)
    outage.set()
    with work.open() as db, capture_logs() as logs, consuming(db, sleep=Sleeps()) as first:
        eventually(lambda: first.retry_reason())
        with consuming(db, sleep=Sleeps()):
            # The first worker goes on polling, or the group could not be rebalanced.
            eventually(lambda: len(said(logs, "assigned")) == 3)
            outage.clear()
            accepted(db, 10)
        assert numbers(db) == list(range(10))


def test_added_partitions_and_a_recreated_topic_are_followed(work, real_kafka):
    topic = real_kafka.topic()
    real_kafka.produce(topic, events(0, 100))
    project(work, real_kafka, topic, QUICK | {"topic.metadata.refresh.interval.ms": 300})
    with work.open() as db, consuming(db, sleep=Sleeps()):
        accepted(db, 100)
        real_kafka.add_partitions(topic, 2)
        real_kafka.produce(topic, events(100, 110), partition=1)
        accepted(db, 110)
        for first, until in ((110, 260), (260, 265)):
            real_kafka.delete_topic(topic)
            real_kafka.topic(name=topic)
            real_kafka.produce(topic, events(first, until))
            accepted(db, until)
        assert numbers(db) == list(range(265)) and not spans(db, LOST)


def test_a_drain_shares_the_group_and_seek_is_refused(work, real_kafka, monkeypatch):
    topic = real_kafka.topic(2)
    project(work, real_kafka, topic, QUICK, batch={"rows": 5, "interval": "50ms"})
    with work.open() as db, capture_logs() as logs, consuming(db):
        eventually(lambda: said(logs, "assigned"))
        for partition in (0, 1):
            real_kafka.produce(topic, events(20 * partition, 20 * partition + 20), partition)
        drain_database(db)
        assert numbers(db) == list(range(40))
        monkeypatch.setattr("tallystream.sources.kafka.positions.sleep", lambda _: None)
        with pytest.raises(Error, match="while it has workers"):
            seek(db, "events", "earliest")


@pytest.mark.long
def test_sasl_over_tls_and_a_broker_restart(work, real_kafka, monkeypatch):
    with Broker(secure=True) as broker, Cluster(broker.address) as kafka:
        topic, dead = kafka.topic(), kafka.topic()
        kafka.produce(topic, [*events(0, 5), "broken"])
        project(work, kafka, topic, broker.secure_settings | QUICK, dead_letters=dead)
        with work.open() as db, consuming(db, sleep=Sleeps()):
            eventually(lambda: outcomes(db) == {"accepted": 5, "rejected": 1})
            broker.restart()
            kafka.produce(topic, events(5, 10))
            eventually(lambda: outcomes(db) == {"accepted": 10, "rejected": 1})
        assert [record.value for record in kafka.read(dead)] == [b"broken"]

        monkeypatch.setattr("tallystream.sources.kafka.topics.TIMEOUT", 2)
        for wrong, says in (
            ({"sasl.password": "hunter2"}, "refuses access.*Invalid username or password"),
            ({"ssl.ca.location": "probe"}, "certificate verify failed"),
        ):
            with Topic(broker.secure_settings | wrong, topic) as outside:
                with pytest.raises(Error, match=says) as refused:
                    outside.describe()
                assert "hunter2" not in str(refused.value)
