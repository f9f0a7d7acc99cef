"""A field that becomes private also leaves the counts of skips and the list of snapshots."""

from unittest.mock import patch

import pytest

from tallystream.audit.run import audit
from tallystream.monitoring.status import stream_status
from tallystream.storage.labels import delete_labels
from tests.disk import files_holding, tables_holding

PROJECT = """
    streams:
      s:
        fields:
          at: timestamp
          n: int
          kind: string
          who: {{type: string, private: {who}}}
          note: {{type: string?, private: {note}}}
        skips: {by}
        snapshot: {by}
    facts:
      f: {{time: at, from: {{s: {{where: n > 0, columns: {{at: at}}}}}}}}
"""


def message(n, who):
    return {"at": "2026-03-01T00:00:00Z", "n": n, "kind": "visit", "who": who}


def fill(work, **settings):
    """One message is accepted, two are skipped, and one is the only one of its snapshot."""
    work.write(PROJECT.format(who="false", **settings))
    with work.open() as db:
        sent = [message(1, "secret-a"), message(0, "secret-b"), message(0, "secret-c")]
        work.feed(db, "s", sent)
        work.feed(db, "s", sent)
        work.feed(db, "s", [message("bad", "secret-d")], 3)
        return stream_status(db, "s")


@pytest.mark.parametrize(("note", "by"), [("false", "null"), ("true", "null"), ("false", "kind")])
def test_labels_of_a_field_that_becomes_private_are_deleted_and_no_count_changes(work, note, by):
    before = fill(work, note=note, by="who")
    assert before.skips == {"secret-b": 1, "secret-c": 1}

    work.write(PROJECT.format(who="true", note=note, by=by))
    assert "values of the `skips` field of s" in work.cli("apply", check=False).err
    work.cli("apply", "--allow-data-loss")
    with work.open() as db:
        assert tables_holding(db, "secret") == []
        assert vars(stream_status(db, "s")) == vars(before) | {"skips": {}}
        assert not audit(db).failures
    with work.open() as db:
        assert files_holding(db, "secret") == []


def test_labels_of_a_field_that_stays_public_are_kept(work):
    before = fill(work, note="false", by="kind")
    work.write(PROJECT.format(who="true", note="false", by="kind"))
    assert "Deletes the stored values" not in work.cli("apply", "--allow-data-loss").out
    with work.open() as db:
        assert stream_status(db, "s") == before
        assert tables_holding(db, "visit") == ["_batches", "_failed_snapshots", "_ledger"]


def test_a_skip_that_is_stored_while_labels_are_deleted_stays_in_the_ledger(work):
    fill(work, note="false", by="who")
    with work.open() as db:
        delete = db.store.delete

        def skip_and_delete(*arguments):
            work.feed(db, "s", [message(0, "secret-b")], 4)
            delete(*arguments)

        with patch.object(db.store, "delete", skip_and_delete):
            delete_labels(db.store, "s", ["skips"])
        assert stream_status(db, "s").skipped == 3


def test_a_private_stream_with_no_labels_takes_a_new_private_field_without_apply(work):
    text = PROJECT.format(who="true", note="true", by="null")
    work.write(text.replace("note:", "# note:"))
    with work.open() as db:
        work.feed(db, "s", [message(0, "secret-a") | {"undeclared": 1}])
    work.write(text)
    assert work.status("s")["skipped"] == 1
