"""The upgrade of the released store: its plan, its check of the disk, and kills at its steps."""

import re

import pytest

from tallystream.clickhouse.connect import connect
from tallystream.migrate import upgrade
from tallystream.project.loader import load_project
from tallystream.storage import key_index
from tests.migrate.interruptions import killed
from tests.released.store import unpack
from tests.released.test_store import RECORDED, assert_views
from tests.support import Work


@pytest.fixture
def released(tmp_path):
    return Work(unpack(tmp_path / "project"))


def state(work):
    """The store's tables, and the formats of the two records that every version reads."""
    store = connect(load_project(work.folder))
    try:
        records = store.rows("""
            SELECT format, JSONHas(record, 'definition') AS whole FROM _applied
            ORDER BY revision DESC, author LIMIT 1 BY whole""")
        return store.tables(), {bool(row["whole"]): row["format"] for row in records}
    finally:
        store.close()


def test_a_dry_run_and_a_full_disk_change_nothing(released, monkeypatch):
    before = state(released)
    plan = released.cli("store", "upgrade", "--dry-run", "--sql").out
    assert "from format 1 to 2" in plan
    assert "Copy the rows of tickets to its key index." in plan
    assert "CREATE TABLE `_index_fact_tickets" in plan
    monkeypatch.setattr(upgrade, "free_bytes", lambda _: 0)
    refused = released.cli("status", check=False)
    assert refused.status == 1
    assert "0 MiB are free. Nothing was changed." in refused.err
    assert state(released) == before


def test_it_goes_on_after_a_kill_at_each_step(released, monkeypatch):
    monkeypatch.setattr(key_index, "ROWS_AT_ONCE", 10)
    moments = [
        "after INSERT INTO _applied",
        "after CREATE TABLE _index",
        "after INSERT INTO _index",
        "after INSERT INTO _fact",
        "after INSERT INTO _marks",
        "before CREATE VIEW",
    ]
    for moment in moments:
        assert killed(released, moment, "store", "upgrade"), moment
        # The release refuses a store when either record has a newer format than its own.
        assert 2 in state(released)[1].values()
    assert_views(released, RECORDED["views"])
    tables, formats = state(released)
    assert formats == {True: 2, False: 2}
    assert [table for table in tables if re.match("_scratch|_fact_tickets.*\\d$", table)] == []
