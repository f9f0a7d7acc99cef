"""How bodies become events, how posts become batches, and how workers agree on a key."""

import json
import random
import threading
from contextlib import suppress
from datetime import UTC, datetime
from itertools import count

import pytest

from tallystream.errors import UsageError
from tallystream.project.model import Batch, Project, Stream
from tallystream.sources.http import keys
from tallystream.sources.http.bodies import read_post
from tallystream.sources.http.posts import MAX_EVENTS, Inbox, NotStored, Post, TooLarge
from tallystream.sources.http.segment import read_calls
from tallystream.storage.event_keys import Assignment

A, B = b'{"n":12345678901234567.89,"s":"],\\"}\\n{"}', '{"s":"é"}'.encode()
DEEP = b'{"a":[' * 20 + b"]}" * 20


@pytest.mark.parametrize(
    ("body", "events"),
    [
        (A, [A]),
        (b"[%s,%s]" % (A, B), [A, B]),
        (b"\xef\xbb\xbf [\r\n %s,\r\n %s\r\n]\r\n" % (A, B), [A, B]),
        (b"%s\r\n\r\n%s\r\n" % (A, B), [A, B]),
        (A + B, [A, B]),
        (b"%s,\n%s" % (A, B), [A, B]),
        (b'{\n  "a": {"b": 1}\n}\n' + B, [b'{\n  "a": {"b": 1}\n}', B]),
        (b'{"a": {"b": 1}\n, "c": 2}', [b'{"a": {"b": 1}\n, "c": 2}']),
        (b'{"a": \n' + B, [b'{"a":', B]),
        (b"nonsense\n" + B, [b"nonsense", B]),
        (
            b'[{"a": NaN, "b": oops}, 7, "\xff", %s]' % B,
            [b'{"a": NaN, "b": oops}', b"7", b'"\xff"', B],
        ),
        (b"[1]\n[2]", [b"[1]", b"[2]"]),
        (b"[]", []),
        (b"[%s,%s]" % (DEEP, A), [DEEP, A]),
    ],
)
def test_each_event_keeps_its_bytes(body, events):
    assert read_post(body, None).events == events


@pytest.mark.parametrize(
    "body", [b"", b" \n", b"[" + A, b"[%s] x" % A, b'{\n"a": 1', "{}".encode("utf-16"), b"{\0}\0"]
)
def test_a_body_that_cannot_be_divided_is_refused(body):
    with pytest.raises(UsageError, match="The body"):
        read_post(body, None)


def test_too_many_events_are_refused():
    many = b"[%s]" % b",".join([b"1"] * (MAX_EVENTS + 1))
    shared = b'{"context":{"a":"%s"},"batch":[%s{}]}' % (b"x" * 2**20, b"{}," * 40)
    for read in (
        lambda: read_post(b"1\n" * (MAX_EVENTS + 1), None),
        lambda: read_post(many, None),
        lambda: read_calls("batch", b'{"batch":%s}' % many, None),
        lambda: read_calls("batch", shared, None),
    ):
        with pytest.raises(TooLarge):
            read()


def test_a_key_knows_its_events_in_any_layout():
    [lines], [array], [other] = (
        read_post(body, b"k").keys for body in (A + b"\n" + B, b"[%s, %s]" % (A, B), B + A)
    )
    assert lines == array != other
    assert lines.hash == other.hash


def test_segments_calls_are_completed_and_keep_their_values():
    body = """ { "context": {"ip": "1", "app": "shop"}, "batch": [
        {"messageId": "é", "timestamp": "2026-03-01T00:00:00Z", "n": 12345678901234567.89,
         "context": {"ip": "2"}, "writeKey": "hush", "batch": [1]},
        {"messageId": "\\u00e9", "timestamp": null, "n": NaN}, { }, 7
    ], "writeKey": "hush", "sentAt": "2026-03-02T00:00:00Z" } """
    post, write_key = read_calls("batch", body.encode(), None)
    first, second, empty, number = (json.loads(each, parse_float=str) for each in post.events)
    assert (write_key, number) == ("hush", 7)
    assert first == {
        "messageId": "é",
        "n": "12345678901234567.89",
        "batch": [1],
        "context": {"ip": "2", "app": "shop"},
        "timestamp": "2026-03-01T00:00:00Z",
        "originalTimestamp": "2026-03-01T00:00:00Z",
        "sentAt": "2026-03-02T00:00:00Z",
        "receivedAt": empty["receivedAt"],
    }
    assert second["timestamp"] == empty["timestamp"] == empty["receivedAt"]
    assert post.events[1].count(b'"timestamp"') == 1
    assert empty["context"] == {"ip": "1", "app": "shop"}
    assert [key.hash for key in post.keys] == [post.keys[0].hash] * 2
    earlier = json.loads(post.event_as_of(2, datetime(2026, 1, 1, tzinfo=UTC)))
    assert earlier["timestamp"] == "2026-01-01T00:00:00.000Z"

    post, write_key = read_calls("page", b'{"writeKey": "hush"}', b"request")
    assert (json.loads(post.events[0])["type"], write_key, len(post.keys)) == ("page", "hush", 1)
    assert b"hush" not in post.events[0]


@pytest.mark.parametrize(
    "body",
    [
        b"[]",
        b"{}",
        b'{"batch": {}}',
        b'{"batch": [{},]}',
        b'{"batch": []} x',
        b'{"batch": [',
        b"{1:2}",
        b'{"batch": [' + b"[" * 10**5,
    ],
    ids=lambda body: body[:20].decode(),
)
def test_a_malformed_batch_is_refused(body):
    with pytest.raises(UsageError, match="The body"):
        read_calls("batch", body, None)


def test_origins_are_written_as_a_browser_sends_them():
    sites = ["HTTPS://Shop.example:443/", "http://localhost:3000", "https://bücher.example"]
    assert Stream(http={"origins": sites}).http.origins == [
        "https://shop.example",
        "http://localhost:3000",
        "https://xn--bcher-kva.example",
    ]
    for site in ("shop.example", "https://shop.example/cart", "https://*.example"):
        with pytest.raises(ValueError, match="is not a site"):
            Stream(http={"origins": site})


def test_posts_share_a_batch_up_to_its_bounds():
    inbox, posts = Inbox(), [Post([b"{}"] * 2) for _ in range(5)]
    for post in posts:
        inbox.put(post)
    assert inbox.remove(posts[1])
    assert inbox.take(Batch(rows=3), 0) == [posts[0], posts[2]]
    assert inbox.take(Batch(bytes=1), 0) == [posts[3]]
    assert not inbox.remove(posts[3])
    inbox.refuse("Full.")
    assert isinstance(posts[4].receipt.exception(), NotStored)
    with pytest.raises(NotStored):
        inbox.put(Post([b"{}"]))


class Crash(Exception):
    pass


class SteppedTable:
    """The key table in memory. Its workers take one step at a time, in a drawn order, or crash."""

    def __init__(self, draw):
        self._draw, self._rows = draw, []
        self._paused = threading.Semaphore(0)
        self._turns = []

    def run(self, jobs):
        def work(job):
            with suppress(Crash):
                job()
            self._paused.release()

        for job in jobs:
            threading.Thread(target=work, args=[job], daemon=True).start()
            assert self._paused.acquire(timeout=30)
        while self._turns:
            self._turns.pop(self._draw.randrange(len(self._turns))).set()
            assert self._paused.acquire(timeout=30)

    def _step(self):
        self._turns.append(turn := threading.Event())
        self._paused.release()
        turn.wait()
        if self._draw.random() < 0.03:
            raise Crash

    def announce(self, ballot, names):
        self.propose(ballot, dict.fromkeys(names))

    def propose(self, ballot, assignments):
        for name, assignment in assignments.items():
            self._step()
            self._rows.append((name, ballot, assignment))

    def others(self, own, names):
        self._step()
        found = {}
        for name, ballot, assignment in sorted(self._rows, key=lambda row: row[1]):
            if name in names and ballot != own:
                found[name] = ballot, assignment or found.get(name, (0, None))[1]
        return found


def test_workers_agree_on_a_key_whatever_their_order_and_crashes(monkeypatch):
    monkeypatch.setattr(keys, "attempts", count)
    winners = set()
    for seed in range(150):
        table, answers = SteppedTable(random.Random(seed)), []

        def job(worker, table=table, answers=answers):
            wanted = dict.fromkeys([b"a", b"b"], Assignment(worker, 1, 0, 0))
            return lambda: answers.append(keys.agree(table, worker, wanted))

        table.run(map(job, range(3)))
        table.run([job(3)])
        assert all(each == answers[0] for each in answers), seed
        winners |= {each[b"a"].offset for each in answers}
    assert winners >= {0, 1, 2}


def test_a_private_field_stays_private_in_the_dead_letters_of_posts():
    posted = {
        "http": True,
        "dead_letters": "dead",
        "fields": {"a": {"type": "int", "private": True}},
    }
    streams = {"posted": posted, "letters": {"topic": "dead", "fields": {"b": "int"}}}
    assert Project(streams=streams).is_private("letters")
