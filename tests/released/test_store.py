"""A store that the release wrote opens whole, gives the same answers, and goes on working."""

import json

import pytest

import tallystream
from tests.released.store import ANSWERS, BACKUP, inputs, unpack
from tests.released.store.answers import ask, comparable, read_views
from tests.released.store.inputs import FILES, HALF_LOADED, LINES_IN_FACTS, LINES_IN_LEDGER
from tests.released.store.recount import Recount
from tests.services.http_front import scratch_database
from tests.services.kafka import Cluster
from tests.support import Work

RECORDED = json.loads(ANSWERS.read_text())


def messages(half_loaded_lines):
    return {
        "clicks": [
            *FILES["clicks-1.jsonl"],
            *FILES["clicks-2.jsonl"],
            *FILES[HALF_LOADED][:half_loaded_lines],
        ],
        "orders": inputs.ORDERS,
        "products": inputs.PRODUCTS,
        "tickets": FILES["tickets-1.avro"] + FILES["tickets-2.avro"],
        "searches": FILES["searches.jsonl"],
    }


def assert_rows(found, expected):
    """A later version may add columns."""
    for name, rows in expected.items():
        own = [{column: row[column] for column in rows[0]} for row in found[name]]
        assert comparable(own) == rows, name


def assert_answers(found, views, queries, status):
    assert_rows(found["views"], views)
    assert_rows(found["queries"], queries)
    for stream, counts in status.items():
        assert {key: found["status"][stream][key] for key in counts} == counts, stream


def assert_as_recorded(work):
    found = ask(work)
    assert_answers(found, RECORDED["views"], RECORDED["queries"], RECORDED["status"])
    assert found["project"] == RECORDED["project"]


def assert_as_recounted(work, recount):
    found = ask(work)
    assert_answers(found, recount.views(), recount.queries(), recount.status())
    assert found["project"] == RECORDED["project"]


def assert_views(work, expected):
    with tallystream.connect(work.folder) as client:
        assert_rows(read_views(client), expected)


@pytest.fixture
def released(tmp_path):
    return Work(unpack(tmp_path / "project"))


@pytest.fixture
def cluster():
    # A cluster of its own, since the project fixes the names of the topics.
    with Cluster() as mock:
        yield mock


def test_the_recorded_answers_equal_a_recount():
    facts, ledger = (
        Recount(messages(lines), inputs.COUNTRIES, inputs.USERS)
        for lines in (LINES_IN_FACTS, LINES_IN_LEDGER)
    )
    assert_answers(RECORDED, facts.views(), facts.queries(), ledger.status())


def test_it_opens_with_no_change_and_the_same_answers(released, cluster, postgres, monkeypatch):
    inputs.use_services(monkeypatch, cluster, postgres)
    assert "There is nothing to do." in released.cli("plan").out
    assert_as_recorded(released)
    audit = released.cli("audit", "--format", "json", check=False).json
    # The release's audit names the batch that the killed load left unfinished, and nothing else.
    (failure,) = [finding for finding in audit["rows"] if finding["fails"]]
    assert (failure["kind"], failure["source"]) == ("unrecorded", HALF_LOADED)
    named = [line for first, last in failure["offsets"] for line in range(first, last + 1)]
    unfinished = range(LINES_IN_LEDGER + 1, LINES_IN_FACTS + 1)
    assert named == [line for line in unfinished if FILES[HALF_LOADED][line - 1]["kind"] != "ping"]


def test_it_goes_on_with_nothing_counted_twice(released, cluster, postgres, monkeypatch):
    inputs.use_services(monkeypatch, cluster, postgres)
    inputs.write_countries(released.folder, inputs.LATER_COUNTRIES)
    inputs.write_users(postgres, inputs.LATER_USERS)
    given = messages(len(FILES[HALF_LOADED]))

    loaded = released.rows("load", "clicks", "clicks-1.jsonl", "clicks-2.jsonl", HALF_LOADED)
    known = [len(FILES["clicks-1.jsonl"]), len(FILES["clicks-2.jsonl"]), LINES_IN_LEDGER]
    assert [row["known"] for row in loaded] == known

    cluster.produce("products", inputs.LATER_PRODUCTS, partition=0)
    cluster.produce("orders", inputs.LATER_ORDERS, partition=0)
    released.cli("run", "--drain")
    given["products"] = inputs.PRODUCTS + inputs.LATER_PRODUCTS
    given["orders"] = inputs.ORDERS + inputs.LATER_ORDERS
    released.cli("replay", "clicks")
    # The click whose product stays deleted is parked again, and the next load rejects it.
    loaded = released.rows("load", "tickets", "tickets-1.avro", "tickets-3.avro")
    assert [row["known"] for row in loaded] == [len(FILES["tickets-1.avro"]), 0]
    given["tickets"] = given["tickets"] + FILES["tickets-3.avro"]
    recount = Recount(given, inputs.LATER_COUNTRIES, inputs.LATER_USERS)
    assert_views(released, recount.views())

    released.cli("rebuild", "clicks", "--from", "2026-03-29", "--to", "2026-03-30")
    released.cli("unload", "moved")
    given["tickets"] = FILES["tickets-1.avro"] + FILES["tickets-3.avro"]
    released.cli("load", "orders", "orders-mistake.jsonl")
    given["orders"] = given["orders"] + FILES["orders-mistake.jsonl"]
    assert_as_recounted(released, Recount(given, inputs.LATER_COUNTRIES, inputs.LATER_USERS))
    released.cli("audit")


def test_the_backup_restores(tmp_path):
    work = Work(unpack(tmp_path / "project", store=False))
    work.cli("store", "restore", BACKUP)
    assert_views(work, RECORDED["views"])


def test_the_backup_restores_to_a_server(tmp_path, front):
    with scratch_database(front.url) as store:
        work = Work(unpack(tmp_path / "project", store=False), store)
        work.cli("store", "restore", BACKUP)
        assert_as_recorded(work)
