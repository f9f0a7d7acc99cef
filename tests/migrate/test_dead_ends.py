"""Mistakes, harmless edits and failed clean-ups leave a store that can go on."""

import re
import shlex

import pytest

from tallystream.clickhouse import statements
from tallystream.clickhouse.errors import EngineError
from tallystream.runtime.workspace import reattach
from tallystream.storage.applied import read_applied
from tests import topics
from tests.migrate.interruptions import watching
from tests.migrate.sales import load, sale, start, values, write
from tests.migrate.shop import leftovers

MISSPELT = {"id": "int", "name": "string", "citty": "string"}


def refused(work, db, text):
    before = read_applied(db.store), db.store.tables()
    for command in ("plan", "apply"):
        result = work.cli(command, check=False)
        assert result.status == 2 and text in result.err, result.err
    assert (read_applied(db.store), db.store.tables()) == before


def test_a_file_that_does_not_fit_its_dimension_is_refused_with_the_store_untouched(work):
    project = start(work)
    shops = project["dimensions"]["shops"]
    with work.open() as db:
        for mistake, text in (({"fields": MISSPELT}, "citty"), ({"file": "shop.csv"}, "shop.csv")):
            project["dimensions"]["shops"] = shops | mistake
            write(work, project)
            refused(work, db, text)
        project["dimensions"]["shops"] = shops | {"fields": MISSPELT}
        write(work, project)
        assert "citty" in work.cli("status", check=False).err
        project["dimensions"]["shops"] = shops | {"fields": MISSPELT | {"citty": "string?"}}
        write(work, project)
        assert "citty" in work.cli("plan").err


def test_a_query_that_does_not_fit_its_dimension_is_refused(work, postgres):
    postgres.execute("CREATE TABLE shops AS SELECT 1 AS id, 'Oslo' AS name, 'x' AS city")
    project = start(work)

    def use(columns, fields):
        source = {"url": postgres.url, "query": f"SELECT {columns} FROM shops WHERE id = ANY($1)"}
        project["dimensions"]["shops"] = {"key": "id", "fields": fields, "postgres": source}
        write(work, project)

    with work.open() as db:
        use("*", MISSPELT)
        refused(work, db, "no column 'citty'. Did you mean 'city'?")
        use("id, name, citty", MISSPELT)
        refused(work, db, 'column "citty" does not exist')
        use("*", {"id": "int", "name": "string", "city": "string"})
        work.cli("apply")
        postgres.stop()
        assert "cannot reach Postgres" in work.cli("plan").err


def test_a_misspelt_field_of_a_dimensions_stream_is_refused(work):
    project = start(work)
    project["streams"]["shops"] = {"fields": {"id": "int", "name": "string"}}
    project["dimensions"]["shops"] = {"key": "id", "stream": "shops"}
    write(work, project)
    with work.open() as db:
        work.feed(db, "shops", [{"id": 1, "name": "Oslo", "city": "x"}])
        project["streams"]["shops"]["fields"] = MISSPELT
        write(work, project)
        assert "citty" in work.cli("plan").out
        assert "citty" in work.cli("apply", check=False).err
        db.check_current()


@pytest.mark.parametrize("correction", ["fields", "no dimension"])
def test_a_batch_that_the_recorded_project_cannot_finish_blocks_no_correction(work, correction):
    project = start(work)
    project["dimensions"]["shops"]["fields"] = MISSPELT
    write(work, project)
    assert "citty" in load(work, "first", sale(1), sale(2), check=False).err
    project = start(work)
    if correction == "no dimension":
        del project["dimensions"]["shops"], project["facts"]["sales"]["lookups"]["shops"]
        (work.folder / "shops.csv").unlink()
    write(work, project)
    work.cli("apply")
    load(work, "first", sale(1), sale(2))
    assert values(work, "revenue") + values(work, "sold") == [(3,), (2,)]
    assert work.cli("audit").out.endswith("Passed.\n")


def test_any_command_applies_an_edit_that_puts_no_data_at_stake(work):
    project = start(work)
    project["funnels"] = {"all": {"steps": [{"name": "any", "fact": "sales"}]}}
    project["streams"]["unused"] = {"fields": {"n": "int"}}
    project["dimensions"]["unused"] = project["dimensions"]["items"]
    write(work, project)
    load(work, "first", sale(1), sale(2))
    with work.open() as worker:
        del project["metrics"]["sold"], project["funnels"], project["facts"]["sales"]["by"]
        project["metrics"]["revenue"]["where"] = "amount > 1"
        write(work, project)
        assert "any command applies it" in work.cli("plan").out
        assert values(work, "revenue") == [(2,)]

        # A worker with an older file follows the store, and does not undo the edit.
        applied, older = read_applied(worker.store), start(work)
        older["streams"], older["dimensions"] = project["streams"], project["dimensions"]
        write(work, older)
        assert reattach(worker).applied == applied

        del project["dimensions"]["unused"]
        project["streams"]["unused"]["fields"]["n"] = "string"
        write(work, project)
        assert values(work, "revenue") == [(2,)]
        project["facts"]["sales"]["from"]["sales"] = {"enabled": False}
        write(work, project)
        assert "tallystream plan" in work.cli("status", check=False).err


def test_tables_over_the_engines_limit_for_a_drop_are_dropped(work, monkeypatch):
    monkeypatch.setitem(statements.SETTINGS, "max_table_size_to_drop", 1)
    start(work)
    load(work, "first", sale(1))
    work.cli("rebuild", "sales")
    with work.open() as db:
        assert not leftovers(db)
        if not work.store:
            work.cli("store", "backup", "backup.zip")
            db.store.freeze()
    with work.open() as db:
        assert not db.store.rows("SELECT 1 FROM system.databases WHERE name LIKE '%frozen%'")


def test_a_failed_drop_blocks_no_command_and_is_made_up_for(work, monkeypatch):
    def fail(what):
        if what.startswith("before DROP"):
            raise EngineError("Not enough privileges.", "ACCESS_DENIED")

    start(work)
    load(work, "first", sale(1))
    with work.open():
        with watching(fail):
            assert "ACCESS_DENIED" in work.cli("rebuild", "sales").err
        with work.open() as db:
            assert leftovers(db) and not db.applied.pending
        work.cli("rebuild", "plain")
    with work.open() as db:
        assert not leftovers(db)
    assert values(work, "revenue") == [(1,)]


@pytest.mark.long
def test_unloading_a_drain_says_how_to_load_it_again(work, kafka):
    topic = kafka.topic(2)
    kafka.produce(topic, topics.events(100, 103), partition=0)
    topics.project(work, kafka, topic, start="latest")
    with work.open():
        work.cli("run", "--drain")
        kafka.produce(topic, topics.events(1, 3), partition=0)
        kafka.produce(topic, topics.events(3, 5), partition=1)
        work.cli("run", "--drain", "--load-id", "night")
        commands = re.findall(r"(?m)^  tallystream (.*)", work.cli("unload", "night").out)
        assert commands == ["seek events 0:3", "seek events 1:0", "run --drain events"]
        assert "tallystream seek events 0:3" in work.cli("run", "--drain").err
        for command in commands:
            assert "seek" not in work.cli(*shlex.split(command)).err
        assert values(work, "total") == [(10,)]
