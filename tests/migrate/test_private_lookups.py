"""A dimension's field that becomes private leaves the rows that cannot be computed again."""

import json

import pytest

from tallystream.audit.run import audit
from tallystream.monitoring.status import stream_status
from tests.disk import tables_holding

PROJECT = """
    streams:
      s: {{fields: {{at: timestamp, user: int, token: {{type: string, private: true}}}}}}
      users: {{fields: {{{fields}, token: {{type: string?, private: true}}}}}}
    dimensions:
      users: {{key: id, {source}}}
    facts:
      f: {{time: at, lookups: {{users: user}}, from: {{s: {{columns: {{at: at, c: "{c}"}}}}}}}}
"""
USER = {"id": 1, "plan": "free", "email": "secret"}
PUBLIC = "id: int, plan: string, email: string"
PRIVATE = "id: int, plan: string, email: {type: string, private: true}"
MOVED = "id: int, plan: string, email: {type: string?, path: [shown]}, "
MOVED += "hidden: {type: string, path: [email], private: true}"


def write(work, source, fields, c):
    own = "stream: users" if source == "stream" else f"file: users.jsonl, fields: {{{fields}}}"
    work.write(PROJECT.format(fields=fields, source=own, c=c))


def fill(work, source, c):
    work.write(json.dumps(USER) + "\n", "users.jsonl")
    write(work, source, PUBLIC, c)
    with work.open() as db:
        work.feed(db, "users", [USER])
        sent = [{"at": "2026-03-01T00:00:00Z", "user": user, "token": "t"} for user in (1, 2)]
        work.feed(db, "s", sent)


@pytest.mark.parametrize("source", ["stream", "file"])
@pytest.mark.parametrize(
    ("fields", "c"), [(PRIVATE, "users.plan"), (MOVED, "users.email")], ids=["private", "moved"]
)
def test_a_column_that_showed_the_field_is_emptied(work, source, fields, c):
    fill(work, source, "users.email")
    write(work, source, fields, c)
    assert "and show a private field" in work.cli("apply", "--allow-data-loss").out
    with work.open() as db:
        assert tables_holding(db, "secret") == []
        assert db.store.rows("SELECT c FROM f") == [{"c": None}]
        assert stream_status(db, "s").parked == 1
        assert not audit(db).failures


def test_a_column_that_hid_the_field_keeps_its_values(work):
    fill(work, "stream", "toString(length(users.email))")
    write(work, "stream", PRIVATE, "users.plan")
    work.cli("apply", "--allow-data-loss")
    with work.open() as db:
        assert tables_holding(db, "secret") == []
        assert db.store.rows("SELECT c FROM f") == [{"c": "6"}]


def test_a_field_whose_name_is_no_expression_does_not_stop_a_change(work):
    work.write(json.dumps(USER) + "\n", "users.jsonl")
    for more in ("", ", more: int?"):
        write(work, "file", f"{PRIVATE}, first of all: string?{more}", "users.first of all")
        work.cli("apply")
