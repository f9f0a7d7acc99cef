"""What Kafka does to a log in ordinary running is never taken for a cut."""

from tallystream.runtime.draining import drain_database
from tests.services.kafka import Record
from tests.support import eventually
from tests.topics import events, numbers, project


def test_compaction_and_retention_may_remove_the_last_message_read(work, real_kafka):
    config = {"cleanup.policy": "compact,delete", "segment.ms": 1, "min.cleanable.dirty.ratio": 0}
    topic = real_kafka.topic(2, config)
    project(work, real_kafka, topic, batch={"rows": 1})
    sent = iter(events(0, 10))

    def send(keys, partition):
        for key in keys:
            real_kafka.produce(topic, [Record(next(sent), key)], partition)

    with work.open() as db:
        send("abc", 0)
        send("abc", 1)
        drain_database(db)
        # Each batch wrote a checkpoint, and they merged into one for each partition.
        assert [each.offset for each in db.ledger.checkpoints("events")] == [2, 2]
        db.store.execute("TRUNCATE TABLE _raw")
        send("cd", 0)
        send("de", 1)
        real_kafka.delete_records(topic, 3, partition=1)
        eventually(lambda: [r.offset for r in real_kafka.read(topic)] == [0, 1, 3, 4, 3, 4])

        assert work.rows("audit") == []
        drain_database(db)
        assert numbers(db) == list(range(10))
        assert len(db.sources("events")) == 1
