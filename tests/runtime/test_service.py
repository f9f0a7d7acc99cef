"""What ends `run`, and what does not."""

import threading

import pytest

from tallystream.clickhouse.base import Store
from tallystream.clickhouse.errors import EngineError, StoreUnavailable
from tallystream.runtime import service
from tallystream.web.service import running
from tests.support import eventually

PROJECT = "streams: {visits: {fields: {at: timestamp}}}\nfacts: {%s: {from: visits, time: at}}"


def test_a_job_that_misses_a_table_after_a_change_does_not_end_the_service(work, monkeypatch):
    work.write(PROJECT % "old")
    with work.open() as db:
        dropped = f"SELECT 1 FROM {db.fact_table('old')}"
        monkeypatch.setattr(service, "upkeep", lambda *_: [lambda _: db.store.rows(dropped)])
        serving = service.Service(db, consuming=True)
        work.write(PROJECT % "new")
        work.cli("apply")
        # It follows the change. The same error is then a real one.
        with pytest.raises(EngineError):
            serving.work(threading.Event())
        assert list(serving.db.project.facts) == ["new"]


@pytest.mark.parametrize("failing", ["streams", "job"], ids=["checking topics", "working"])
def test_a_store_that_fails_just_after_it_was_opened_is_waited_for(
    work, kafka, monkeypatch, failing
):
    topic = kafka.topic()
    kafka.produce(topic, [b'{"at": "2026-01-01T00:00:00Z"}'])
    project = (PROJECT % "visits").replace("{fields", f"{{topic: {topic}, fields")
    work.write(f"kafka: {{bootstrap.servers: '{kafka.address}'}}\n{project}")
    query, start, failed = Store.query, service.Service.__init__, set()

    def fail_once_in_each_thread(*arguments, **options):
        name = threading.current_thread().name
        if name.startswith(failing) and name not in failed:
            failed.add(name)
            raise StoreUnavailable("The connection was lost.")
        return query(*arguments, **options)

    def start_failing(*arguments):
        monkeypatch.setattr(Store, "query", fail_once_in_each_thread)
        start(*arguments)

    monkeypatch.setattr(service.Service, "__init__", start_failing)
    with running(work.folder) as started:
        assert failed or failing == "job"
        eventually(lambda: started.db.store.rows("SELECT 1 FROM visits"))
    assert failed
