"""What ends `run`, and what does not."""

import threading

import pytest

from tallystream.clickhouse.errors import EngineError
from tallystream.runtime import service

PROJECT = "streams: {visits: {fields: {at: timestamp}}}\nfacts: {%s: {from: visits, time: at}}"


def test_a_job_that_misses_a_table_after_a_change_does_not_end_the_service(work, monkeypatch):
    work.write(PROJECT % "old")
    with work.open() as db:
        dropped = f"SELECT 1 FROM {db.fact_table('old')}"
        monkeypatch.setattr(service, "upkeep", lambda *_: [lambda _: db.store.rows(dropped)])
        running = service.Service(db, consuming=True)
        work.write(PROJECT % "new")
        work.cli("apply")
        # It follows the change. The same error is then a real one.
        with pytest.raises(EngineError):
            running.work(threading.Event())
        assert list(running.db.project.facts) == ["new"]
