"""Dead letters, and reading messages again from Kafka."""

import pyarrow as pa
import pytest

from tallystream.errors import Unavailable
from tallystream.runtime.draining import drain_database
from tallystream.sources.kafka.reread import read_dead_letters, read_range, read_topic
from tallystream.sources.kafka.topics import Topic
from tests.services.kafka import Record
from tests.topics import events, outcomes, project


def positions(source, *places):
    partitions, offsets = zip(*places, strict=True)
    sources = pa.array([source] * len(places), pa.uint64())
    return pa.table({"source": sources, "partition": partitions, "offset": offsets})


def rows(batches):
    return [row for batch in batches for row in batch.rows.to_pylist()]


def test_a_dead_letter_is_the_original_with_its_class_and_position(work, kafka):
    topic, dead = kafka.topic(), kafka.topic()
    theirs = [("trace", b"\xff"), ("tallystream.stream", b"forged"), ("empty", None)]
    sent = [events(0, 1)[0], Record(b"\xfe{", b"\x00", theirs), None, {"n": "x", "at": "y"}]
    kafka.produce(topic, sent)
    project(work, kafka, topic, dead_letters=dead)
    with work.open() as db:
        drain_database(db, load_id="one")
        broken, tombstone, invalid = kafka.read(dead)
        assert (broken.value, broken.key, broken.headers[:3]) == (b"\xfe{", b"\x00", theirs)
        assert tombstone.value is None
        ours = {name.removeprefix("tallystream."): v.decode() for name, v in invalid.headers}
        expected = {"class": "field_invalid", "field": "n", "origin": topic, "offset": "3"}
        assert ours.items() >= expected.items()

        wanted = positions(int(ours["source"]), (0, 1), (0, 2))
        found, originals = (rows(f(db, "events", wanted)) for f in (read_dead_letters, read_topic))
        assert [row["load_id"] for row in found] == ["one", "one"]
        for letter, original in zip(found, originals, strict=True):
            for column in ("source", "offset", "sent_at", "encoding", "value", "key"):
                assert letter[column] == original[column]
            assert letter["headers"] == (original["headers"] or [])


def test_a_batch_is_not_completed_until_its_dead_letters_are_sent(work, real_kafka):
    dead = f"{real_kafka.topic()}-dead"
    project(work, real_kafka, "unread", dead_letters=dead)
    with work.open() as db:
        with pytest.raises(Unavailable, match=dead):
            work.feed(db, "events", [*events(0, 2), "broken"])
        assert not outcomes(db)
        real_kafka.topic(name=dead)
        work.feed(db, "events", [*events(0, 2), "broken"])
        assert outcomes(db) == {"accepted": 2, "rejected": 1}
    assert [record.value for record in real_kafka.read(dead)] == [b"broken"]


def test_a_dead_letter_too_large_for_its_topic_holds_up_nothing(work, real_kafka):
    dead = real_kafka.topic(config={"max.message.bytes": 2000})
    project(work, real_kafka, "unread", dead_letters=dead)
    with work.open() as db:
        assert work.feed(db, "events", ["a", "b" * 5000, "c"]).rejected == 3
        found = rows(read_dead_letters(db, "events", positions(1, (0, 0), (0, 1), (0, 2))))
    assert sorted(row["value"] for row in found) == [b"a", b"c"]
    [stub] = [dict(record.headers) for record in real_kafka.read(dead) if record.value is None]
    assert stub["tallystream.offset"] == b"1" and "tallystream.omitted" in stub


def test_reading_again_gives_what_is_left_and_moves_no_offset(work, real_kafka):
    topic = real_kafka.topic()
    real_kafka.produce(topic, events(0, 5))
    with real_kafka.transaction(abort=True) as send:
        send(topic, events(5, 7))
    real_kafka.delete_records(topic, 2)
    project(work, real_kafka, topic)

    def offsets(batches):
        return [row["offset"] for row in rows(batches)]

    with work.open() as db, Topic.of(db, "events") as outside:
        source = outside.describe().source
        db.add_source("events", source, "topic", topic)
        wanted = positions(source, (0, 1), (0, 4), (0, 2), (0, 5), (0, 10**9), (7, 0))
        assert offsets(read_topic(db, "events", wanted)) == [2, 4]
        assert offsets(read_topic(db, "events", positions(source + 1, (0, 3)))) == []
        assert offsets(read_range(db, "events", 0, 0, 4)) == [2, 3]
        assert offsets(read_range(db, "events", 0, 5, 8)) == []
        assert [message.offset() for message in outside.sample(100)] == [2, 3, 4]
        assert outside.committed() == {}
