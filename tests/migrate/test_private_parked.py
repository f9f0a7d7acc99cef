"""A field that becomes private also leaves the values that a private stream has parked."""

import json
from dataclasses import replace
from unittest.mock import patch

import pytest

from tallystream.audit.run import audit
from tallystream.migrate import cleanup
from tallystream.monitoring.status import stream_status
from tallystream.runtime.load_steps import release_parked
from tests.disk import files_holding, tables_holding

PROJECT = """
    streams:
      s:
        fields:
          at: timestamp
          item: string
          email: {{type: string, private: true}}
          phone: {{type: string, private: {private}}}
          user: {{type: string?, key: true, private: {private}}}
    dimensions:
      d: {{key: id, fields: {{id: string}}, file: d.csv}}
    facts:
      f:
        time: at
        from: {{s: {{lookups: {{d: "{lookup}"}}, columns: {{at: at, c: "{c}"}}, {more}}}}}
"""
MESSAGE = {
    "at": "2026-03-01T00:00:00Z",
    "item": "late",
    "email": "a@example.com",
    "phone": "secret",
}
HASHED = "hex(SHA256(phone))"


def write(work, private, lookup="item", c=HASHED, more=""):
    work.write(PROJECT.format(private=json.dumps(private), lookup=lookup, c=c, more=more))


def park(work, **route):
    work.write("id\nearly\n", "d.csv")
    write(work, False, **route)
    with work.open() as db:
        assert work.feed(db, "s", [MESSAGE], key=b"secret").parked == 1


@pytest.mark.parametrize(
    "route",
    [
        {"c": "phone"},
        {"lookup": "phone"},
        {"more": "key: [phone]"},
        {"more": "where: d.id != phone"},
        {"c": "hex(SHA256(_key))"},
    ],
    ids=["column", "lookup", "key", "where", "kafka key"],
)
def test_parked_values_that_show_the_field_are_deleted_and_the_message_is_rejected(work, route):
    park(work, **route)
    write(work, True)
    assert "Deletes the values of 1 parked message of s" in work.cli("apply", check=False).err
    work.cli("apply", "--allow-data-loss")
    with work.open() as db:
        assert tables_holding(db, "secret") == []
        assert stream_status(db, "s").rejects == {"dimension_gap": 1}
    work.write("id\nlate\nsecret\n", "d.csv")
    with work.open() as db:
        assert files_holding(db, "secret") == []
        release_parked(db)
        assert db.store.rows("SELECT c FROM f") == []
        assert not audit(db).failures


def test_such_a_message_can_be_unloaded_and_loaded_again(work):
    work.write("id\nearly\n", "d.csv")
    write(work, False, c="phone")
    work.write(json.dumps(MESSAGE) + "\n", "s.jsonl")
    work.cli("load", "s", work.folder / "s.jsonl", "--load-id", "first")
    write(work, True, c="toString(length(phone))")
    work.cli("apply", "--allow-data-loss")
    work.write("id\nlate\n", "d.csv")
    work.cli("unload", "first")
    work.cli("load", "s", work.folder / "s.jsonl")
    with work.open() as db:
        assert db.store.rows("SELECT c FROM f") == [{"c": "6"}]


def test_parked_values_that_hide_the_field_are_kept(work):
    park(work)
    write(work, True)
    work.cli("apply")
    work.write("id\nlate\n", "d.csv")
    with work.open() as db:
        release_parked(db)
        assert stream_status(db, "s").accepted == 1


def test_values_that_were_parked_under_an_earlier_project_are_deleted(work):
    park(work, more="key: [phone]")
    write(work, False)
    work.cli("apply")
    write(work, True)
    work.cli("apply", "--allow-data-loss")
    with work.open() as db:
        assert tables_holding(db, "secret") == []


def test_a_stalled_cleanup_leaves_the_values_that_are_parked_after_the_change(work):
    park(work, c="phone")
    write(work, True)
    with patch.object(cleanup, "_purge_parked", wraps=cleanup._purge_parked) as purge:
        work.cli("apply", "--allow-data-loss")
    stalled, *arguments = purge.call_args.args
    with work.open() as db:
        work.feed(db, "s", [MESSAGE], 1)
        cleanup._purge_parked(replace(stalled, store=db.store), *arguments)
    work.write("id\nlate\n", "d.csv")
    with work.open() as db:
        release_parked(db)
        assert stream_status(db, "s").accepted == 1
