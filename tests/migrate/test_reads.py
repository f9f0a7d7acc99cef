"""A read that meets a swap gives the old figure or the new one."""

import httpx
import pytest

import tallystream
from tallystream.query.reader import Reader
from tallystream.web.server import serving
from tests.migrate.interruptions import at, watching
from tests.migrate.sales import sale, start, values, write

STEPS = [{"name": "any", "fact": "sales"}, {"name": "big", "fact": "sales", "where": "amount > 1"}]
BOTH = "SELECT (SELECT count() FROM sales) AS sales, (SELECT count() FROM plain) AS plain"


@pytest.fixture
def db(work, hasty):
    """No hour is settled, so a read finds the rows by their marks."""
    project = start(work)
    write(work, project | {"funnels": {"sizes": {"steps": STEPS}}})
    with work.open() as db:
        work.feed(db, "sales", [sale(1), sale(2)])
        work.feed(db, "sales", [sale(4, shop=2)], 2, load_id="wrong")
        db.store.exclusive = False
        yield db


@pytest.mark.long
def test_every_kind_of_read_is_old_or_new_at_each_step_of_a_swap(work, db):
    reads = {
        "metric": lambda c: c.query("revenue")["value"].to_pylist(),
        "funnel": lambda c: c.query("sizes")["value"].to_pylist(),
        "catalogue": lambda c: c.catalogue().last.hour,
        "values": lambda c: c.values("sales", "name"),
        "sql": lambda c: list(c.sql(BOTH).to_pylist()[0].values()),
    }
    old = [[7], [3, 2], 4, ["Oslo", "Rome"], [3, 3]]
    new = [[3], [2, 1], 2, ["Oslo"], [2, 2]]
    moments = [
        "after INSERT INTO _applied",
        "after CREATE VIEW",
        "after DELETE FROM _marks",
        "after DROP TABLE _fact",
    ]
    for number, moment in enumerate(moments):
        with tallystream.connect(work.folder) as operator:
            found = []

            def read(operator=operator, found=found):
                found.extend(each(operator) for each in reads.values())

            with watching(at(moment, read)):
                work.cli("unload", "wrong")
            assert found == (new if number else old), moment
            assert [each(operator) for each in reads.values()] == new
        with work.open() as current:
            work.feed(current, "sales", [sale(4, shop=2)], 2, load_id="wrong")


def test_a_swap_between_the_statements_of_a_read_makes_it_start_again(work, db, monkeypatch):
    real, swaps = Reader.rows, [("unload", "wrong")]

    def rows(reader, sql):
        found = real(reader, sql)
        if swaps:
            work.cli(*swaps.pop())
        return found

    monkeypatch.setattr(Reader, "rows", rows)
    assert values(work, "revenue") == [(3,)]


def test_a_query_answers_while_a_rebuild_has_paused_ingestion(work, db):
    found = []
    with watching(at("after INSERT INTO _applied", lambda: found.extend(values(work, "revenue")))):
        work.cli("rebuild", "sales")
    assert found == [(7,)]


def test_the_api_follows_a_change_that_its_process_has_not_noticed(work, db):
    project = start(work)
    project["facts"]["plain"]["from"]["sales"]["columns"]["paid"] = "amount * 2"
    project["metrics"]["paid"] = {"fact": "plain", "measure": "sum(paid)"}
    write(work, project)
    work.cli("apply")
    with serving(lambda: db) as url, httpx.Client(base_url=url, trust_env=False) as api:
        assert api.get("/api/v1/query/paid").json()["rows"] == [{"value": 14}]
        assert api.get("/api/v1/catalogue").json()["funnels"] == []
        assert sorted(api.get("/api/v1/values/plain?column=paid").json()["values"]) == [2, 4, 8]
