"""A worker that dies or stalls in the middle of a batch of posted events."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from unittest.mock import patch

import pytest

from tallystream.audit.run import audit
from tallystream.ingest.pipeline import Pipeline
from tallystream.monitoring.status import stream_status
from tallystream.runtime import interrupted_posts
from tallystream.runtime.intake import Intake
from tallystream.sources.http import offsets
from tallystream.sources.http.bodies import read_post
from tallystream.storage.index_writer import IndexWriter
from tallystream.storage.ledger import Ledger
from tallystream.storage.rejects import RejectsTable
from tallystream.storage.reservations import open_reservations
from tallystream.storage.row_writer import RowWriter
from tests.disk import files_holding

PROJECT = """
streams:
  visits:
    http: true
    fields:
      id: int
      email: {{type: string, private: {private}}}
  users:
    http: true
    fields: {{id: int, plan: string}}
dimensions:
  users: {{key: id, stream: users}}
facts:
  visits:
    time: at
    from:
      visits:
        columns: {{at: _arrived_at, id: id}}
  firsts:
    time: at
    key: id
    from:
      visits:
        columns: {{at: _sent_at, id: id}}
"""
EMAIL = "kim@example.org"


class Killed(BaseException):
    pass


def send(db, events, key=None, stream="visits"):
    """Starts a worker, which stops after this one request. Gives the receipt, if any."""
    intake, stop = Intake(stream), threading.Event()
    post = read_post(json.dumps(events).encode(), key)
    post.receipt.add_done_callback(lambda _: stop.set())
    intake.inbox.put(post)
    with suppress(Killed):
        intake.work(db, stop)
    return post.receipt.result(0) if post.receipt.done() else None


def visits(*ids):
    return [{"id": each, "email": EMAIL} for each in ids]


def ids(db, fact):
    return [row["id"] for row in db.store.rows(f"SELECT id FROM {fact} ORDER BY id")]


def take_over(db):
    interrupted = interrupted_posts.InterruptedPosts("visits")
    with Pipeline(db, "visits") as pipeline, patch.object(interrupted_posts, "LOOK_SECONDS", 0):
        for _ in range(2):
            interrupted.look(db, pipeline)


@pytest.mark.parametrize("private", [False, True])
def test_an_interrupted_batch_is_accounted_for_and_its_retry_counts_once(work, private):
    work.write(PROJECT.format(private=private))
    with work.open() as db:
        # One fact has its rows, and the other has them in its key index alone.
        with patch.object(IndexWriter, "write", side_effect=Killed):
            assert send(db, visits(1, 2, "bad"), b"key") is None
        take_over(db)
        assert ids(db, "visits") == ids(db, "firsts") == [1, 2]
        assert stream_status(db, "visits").accepted == 2
        assert open_reservations(db.store, "visits") == []
        assert audit(db).failures == []

        again = send(db, visits(1, 2, "bad"), b"key")
        assert (again.accepted, again.rejected, again.first_offset) == (2, 1, 0)

        # This worker is only slow: another takes over just before it writes the ledger.
        write, waiting = Ledger.write, [take_over]

        def stall(*arguments):
            if waiting:
                with ThreadPoolExecutor(1) as other:
                    other.submit(waiting.pop(), db).result()
            write(*arguments)

        with patch.object(Ledger, "write", stall):
            assert send(db, visits(3, "bad")).accepted == 1
        assert ids(db, "visits") == ids(db, "firsts") == [1, 2, 3]
        status = stream_status(db, "visits")
        assert (status.arrived, status.accepted, status.rejected) == (5, 3, 2)
        assert audit(db).failures == []
        assert bool(files_holding(db, EMAIL)) != private


@pytest.mark.parametrize("private", [False, True])
@pytest.mark.parametrize("step", [RowWriter, IndexWriter, RejectsTable])
def test_a_slow_worker_writes_rows_after_it_was_taken_over_and_then_dies(work, private, step):
    work.write(PROJECT.format(private=private))
    with work.open() as db:
        write, waiting, has_died = step.write, [take_over], threading.Event()

        def stall(*arguments):
            if waiting:
                with ThreadPoolExecutor(1) as other:
                    other.submit(waiting.pop(), db).result()
                has_died.set()
            write(*arguments)

        def record(*arguments, write=Ledger.write):
            if has_died.is_set():
                raise Killed
            write(*arguments)

        with patch.object(step, "write", stall), patch.object(Ledger, "write", record):
            assert send(db, visits(1, 2, "bad")) is None
        take_over(db)
        assert ids(db, "visits") == ids(db, "firsts") == [1, 2]
        status = stream_status(db, "visits")
        assert (status.accepted, status.rejected) == (2, 1)
        assert audit(db).failures == []


def test_offsets_are_unique_and_in_order_of_arrival(work):
    work.write(PROJECT.format(private=False))
    with work.open() as db:
        first, second = offsets.Offsets("visits"), offsets.Offsets("visits")
        reserved_end, taken = offsets.reserved_end, []

        def overtaken(*arguments):
            end = reserved_end(*arguments)
            with patch.object(offsets, "reserved_end", reserved_end):
                taken.extend([] if taken else [second.reserve(db.store, 5).offsets])
            return end

        with patch.object(offsets, "reserved_end", overtaken):
            taken.append(first.reserve(db.store, 3).offsets)
        assert taken == [range(5), range(5, 8)]

        # The last post wins across restarts, and also beats a file that was loaded in between.
        send(db, {"id": 1, "plan": "free"}, stream="users")
        work.cli("load", "users", work.write('{"id": 1, "plan": "old"}', "users.jsonl"))
        send(db, {"id": 1, "plan": "pro"}, stream="users")
        table = db.dimension_table("users")
        assert db.store.rows(f"SELECT plan FROM `{table}` FINAL") == [{"plan": "pro"}]
