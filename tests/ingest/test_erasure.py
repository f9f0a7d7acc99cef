"""`erase`: nothing of a person stays in any table or file, and nothing of theirs comes back."""

import json
from collections import Counter
from datetime import UTC, datetime
from unittest.mock import patch
from uuid import UUID

import pytest

import tallystream
from tallystream.audit.run import audit
from tallystream.errors import Error, UsageError
from tallystream.ingest.pipeline import Pipeline
from tallystream.ingest.replay import replay
from tallystream.query.model import Query, Scope
from tallystream.query.run import run_query
from tallystream.rollups.settle import Settler
from tallystream.runtime.erasing import erase
from tallystream.runtime.loading import load_file
from tallystream.runtime.people_file import read_people
from tallystream.storage.erasures import Entry, read_erasures, write_receipt
from tests.disk import files_holding, tables_holding

PROJECT = """
streams:
  users:
    fields: {id: string, plan: string}
  events:
    skips: {by: user}
    fields: {id: int, rev: int, user: string, kind: string, at: timestamp, n: int}
dimensions:
  users: {stream: users, key: id, person: id}
facts:
  views:
    time: at
    person: user
    by: user
    from: {events: {where: kind = 'view', lookups: {users: user}, columns: {at: at, user: user}}}
  carts:
    time: at
    key: id
    version: rev
    person: user
    from: {events: {where: kind = 'cart'}}
  totals:
    time: at
    from: {events: {where: kind != 'noise', columns: {at: at, n: n}}}
metrics:
  views: {fact: views}
  total: {fact: totals, measure: sum(n)}
"""
NUMBERED = """
streams:
  events:
    fields: {id: int, user: int, at: timestamp, n: int, gone: bool?}
  logins:
    fields: {user: uuid, at: timestamp, secret: {type: string?, private: true}}
facts:
  profiles: {time: at, key: user, person: user, from: {events: {delete: gone}}}
  logins: {time: at, from: logins, person: user}
"""
ANN, BOB, CY = "ann@example.org", "bob@example.org", "cy@example.org"


def event(user, kind="view", key=0, rev=0, at="2026-03-01T10:00:00Z", **others):
    return {"id": key, "rev": rev, "user": user, "kind": kind, "at": at, "n": 1, **others}


def assert_gone(db, value):
    assert tables_holding(db, value) == files_holding(db, value) == []


def column(db, sql):
    return [next(iter(row.values())) for row in db.store.rows(sql)]


def test_nothing_of_a_person_stays_or_comes_back(work):
    messages = [
        event(ANN, note=ANN),
        event(BOB),
        event(BOB, "cart", 1, 1),
        event(ANN, "cart", 1, 2, "2026-04-01T10:00:00Z"),
        event(ANN, "cart", 2, 1),
        event(BOB, "cart", 2, 2, "2026-04-01T10:00:00Z"),
        event(ANN, "noise"),
        event(ANN, n="many"),
        event(BOB, n="many"),
        event(CY),
        {"user": None, ANN: 1},
    ]
    lines = [*map(json.dumps, messages), f'{{"user": "{ANN}", "cut']
    work.write(PROJECT)
    work.write("\n".join(lines) + "\n", "events.jsonl")

    def load():
        load_file(db, running, "events", str(work.folder / "events.jsonl"), "first")
        Settler(db).settle(everything=True)

    with work.open() as db, Pipeline(db, "events") as running:
        work.feed(db, "users", [{"id": user, "plan": "free"} for user in (ANN, BOB)])
        load()
        running.prepare()
        assert len(tables_holding(db, ANN)) >= 9 and files_holding(db, ANN)

        # It is killed between two facts, and run again.
        delete, calls = db.store.delete, iter(range(3))

        def failing(*arguments, **options):
            if next(calls, None) is None:
                raise Error("killed")
            delete(*arguments, **options)

        with patch.object(db.store, "delete", failing), pytest.raises(Error, match="killed"):
            erase(db, [ANN, CY])
        assert "fact totals, which has no `person`" in work.cli("erase", ANN, CY).err
        assert_gone(db, ANN)
        assert column(db, "SELECT (id, rev, user)::String FROM carts ORDER BY id") == [
            f"(1,1,'{BOB}')",
            f"(2,2,'{BOB}')",
        ]
        assert column(db, "SELECT count() FROM totals") == [3]

        # A worker that was running: new deliveries, and the same ones again as after `seek`.
        [file] = db.sources("events")
        places = {"source": [file] * 12 + [2] * 12, "offset": [*range(1, 13)] * 2}
        assert running.process(work.batch("events", lines * 2, **places)).redelivered == 12
        replay(db, "events")
        load()
    work.cli("rebuild", "carts")
    with work.open() as db:
        assert_gone(db, ANN)
        assert audit(db).failures == []
        outcomes = Counter()
        for entry in db.ledger.outcome_counts("events"):
            outcomes[entry.outcome] += entry.messages
        assert outcomes == {"accepted": 6, "skipped": 12, "rejected": 6}
        views = run_query(db, Query("views", by=("user",)), Scope.operator())
        assert views.rows == [{"user": BOB, "value": 2}]


@pytest.mark.long
def test_values_are_read_by_type_and_a_short_one_spares_other_people(work):
    at, login = "2026-03-07T10:00:00Z", "a8098c1a-f86e-11da-bd1a-00112444be1e"
    messages = [
        {"id": 1, "user": "7", "at": at, "n": 1},
        {"id": 2, "user": 7, "at": at, "n": 1, "gone": True},
        {"id": 7, "user": 17, "at": at, "n": 7},
        {"id": 7, "user": 8, "at": at, "n": "7x"},
        b'{"user": 7, "cut',
        b'{"user": 77, "cut',
        b"keyed",
    ]
    work.write(NUMBERED.replace(" person: user,", ""))
    with work.open() as db:
        work.feed(db, "events", messages, key=[*[None] * 6, b"user:7"])
        work.feed(db, "logins", [{"user": login, "at": at}])
        tables = db.applied.tables
    work.write(NUMBERED)
    with tallystream.connect(work.folder) as client:
        with pytest.raises(UsageError, match="for the operator"):
            client.for_tenant("a").erase(7)
        with pytest.raises(UsageError, match="cannot be a person"):
            client.erase([7, "seven"])
        erased = client.erase([7, login.upper(), UUID(login), 99])
    assert (erased.people, erased.found, erased.messages, erased.texts) == (3, 2, 3, 2)
    with work.open() as db:
        assert db.applied.tables == tables
        assert column(db, "SELECT offset FROM _raw WHERE isNotNull(value) ORDER BY ALL") == [
            2,
            3,
            5,
        ]
        assert column(db, f"SELECT user FROM `_index{db.fact_table('profiles')}`") == [17]
        assert column(db, f"SELECT user FROM `{db.fact_table('profiles')}`") == [17]
        assert column(db, "SELECT count() FROM logins") == [0]

        # An erasure begins while a batch is between its classification and its rows.
        check, checks = type(db).check_current, iter([True])

        def erasing(self):
            if next(checks, False):
                people = read_erasures(db.store)
                entry = Entry(people.hash(b"555000111"))
                write_receipt(db.store, people.key, [entry], datetime.now(UTC))
            check(self)

        late = [{"id": 9, "user": user, "at": at, "n": 1} for user in (555000111, 5, 7)]
        # This one is timed after the erasure, so it is new activity.
        late.append({"id": 9, "user": 7, "at": datetime.now(UTC).isoformat(), "n": 2})
        # A delete that gives an earlier time is not, although it is sent later.
        late.append({"id": 9, "user": 7, "at": at, "n": 1, "gone": True})
        with patch.object(type(db), "check_current", erasing):
            work.feed(db, "events", late, 20)
        assert column(db, "SELECT user * n FROM profiles ORDER BY user") == [5, 14, 17 * 7]
        assert files_holding(db, "555000111") == []


def test_a_file_has_one_value_on_each_line(tmp_path):
    file = tmp_path / "people.csv"
    file.write_bytes(b'\xef\xbb\xbfUser\r\n 7 \r\n\r\n"Lee, Ann",\r\nauth0|1\r\n')
    assert read_people(str(file), ["user"]) == ["7", "Lee, Ann", "auth0|1"]
    for content, why in (
        (b"7\n8;Ann\n", ":2: '8;Ann'"),
        (b"Report\nuser\n7", "above its header"),
        ("7".encode("utf-16"), "not UTF-8"),
    ):
        file.write_bytes(content)
        with pytest.raises(UsageError, match=why):
            read_people(str(file), ["user"])
