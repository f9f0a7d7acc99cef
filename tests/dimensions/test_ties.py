"""Which row of a dimension wins, whatever the order in which its sources arrive."""

import itertools
import json
from unittest import mock

import pytest

from tallystream.ingest.pipeline import Pipeline
from tallystream.runtime.loading import load_file

PROJECT = """
    streams:
      shops:
        fields: {id: int, city: string, v: int}
    dimensions:
      shops: {key: id, stream: shops, version: v}
      latest: {key: id, stream: shops}
"""
OLD_TOPIC, NEW_TOPIC = 2**62 + 7, 5
DELETE = None


def winner(messages, versioned):
    """The documented rule, on messages in the order of their sources and positions."""
    best, highest = None, -1
    for city, version in messages:
        if version is DELETE:
            best = None
        elif version >= highest or not versioned:
            best, highest = city, version
    return best


def load(work, db, pipeline, name, rows):
    lines = [json.dumps({"id": id, "city": name, "v": version}) for id, version in rows]
    load_file(db, pipeline, "shops", str(work.write("\n".join(lines) + "\n", name)), name)


def send(work, pipeline, topic, first, name, rows):
    messages = [version and {"id": id, "city": name, "v": version} for id, version in rows]
    keys = [str(id).encode() for id, _ in rows]
    pipeline.process(work.batch("shops", messages, first, source=topic, key=keys))


def cities(db, dimension):
    rows = db.store.rows(f"SELECT id, city FROM dimension_{dimension}")
    return {row["id"]: row["city"] for row in rows}


@pytest.mark.long
def test_every_order_of_arrival_and_a_rebuild_give_the_same_rows(work):
    # Each key has its own versions, and its own rounds in which the topics' messages arrive.
    absent = 0
    on_topics = [
        (*old, new)
        for old in [(absent, absent), (1, absent), (2, 2), (2, 1), (1, DELETE), (absent, DELETE)]
        for new in (absent, 1, 2, DELETE)
        # Only a rebuild can tell that a key was deleted before it was written again.
        if not (old[1] is DELETE and new)
    ]
    versions = itertools.product([(1, 1), (2, 1), (absent, 2)], on_topics)
    cases = list(itertools.product(versions, itertools.product(range(3), repeat=3)))
    topics = [(OLD_TOPIC, 0, "old 1"), (OLD_TOPIC, 10_000, "old 2"), (NEW_TOPIC, 0, "new")]
    work.write(PROJECT)
    with work.open() as db, Pipeline(db, "shops") as pipeline:
        db.add_source("shops", OLD_TOPIC, "topic", "old")
        db.add_source("shops", NEW_TOPIC, "topic", "new")
        for round in range(3):
            for index, (topic, first, name) in enumerate(topics):
                rows = [
                    (id, sent[index])
                    for id, ((_, sent), rounds) in enumerate(cases)
                    if rounds[index] == round and sent[index] != absent
                ]
                send(work, pipeline, topic, first + 3000 * round, name, rows)
            if round < 2:
                rows = [(id, case[0][0][round]) for id, case in enumerate(cases)]
                load(work, db, pipeline, f"file {round}", [row for row in rows if row[1]])
        live = {name: cities(db, name) for name in ("shops", "latest")}
    names = ["file 0", "file 1", *(name for _, _, name in topics)]
    for dimension, found in live.items():
        for id, ((filed, sent), rounds) in enumerate(cases):
            messages = [it for it in zip(names, filed + sent, strict=True) if it[1] != absent]
            assert found.get(id) == winner(messages, dimension == "shops"), (messages, rounds)
    work.cli("rebuild", "shops")
    with work.open() as db:
        assert cities(db, "shops") == live["shops"]


def test_rows_of_the_first_release_keep_their_place(work):
    work.write(PROJECT)
    with work.open() as db:
        db.add_source("shops", OLD_TOPIC, "topic", "old")
        # With no file loaded, the first release gave a stream's topic the number 2.
        with (
            mock.patch("tallystream.compiler.rank._TOPICS_FROM", 0),
            Pipeline(db, "shops") as pipeline,
        ):
            send(work, pipeline, OLD_TOPIC, 10, "topic", [(1, 1), (2, 1), (3, 1), (3, DELETE)])
            send(work, pipeline, OLD_TOPIC, 20, "topic", [(4, 1)])
        db.store.execute("TRUNCATE TABLE _raw")
    # Without raw rows this copies the rows of `shops`, while `latest` stays as it was written.
    work.cli("rebuild", "shops")
    with work.open() as db, Pipeline(db, "shops") as pipeline:
        load(work, db, pipeline, "file", [(9, 1)] * 30 + [(1, 1), (2, 2), (3, 1)])
        send(work, pipeline, OLD_TOPIC, 15, "replayed", [(4, 1)])
        assert cities(db, "shops") == {1: "topic", 2: "file", 4: "topic", 9: "file"}
        assert cities(db, "latest") == {1: "topic", 2: "topic", 4: "topic", 9: "file"}
