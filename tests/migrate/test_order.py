"""The order of names in the project file means nothing, but for the fields of a CSV topic."""

import pytest

from tallystream.migrate.create import project_rollups
from tests.migrate.sales import load, reordered, sale, start, values, write


@pytest.mark.long
def test_reordering_everything_changes_no_column_rollup_or_parked_value(work):
    project = start(work)
    project["streams"]["sales"]["fields"]["email"] = {"type": "string?", "private": True}
    write(work, project)
    load(work, "first", sale(1), sale(2, shop=3, email="a@example.com"))
    with work.open() as db:
        rollups = project_rollups(db)

    project = write(work, reordered(project))
    assert "nothing to do" in work.cli("plan").out
    work.write("id,name\n1,Oslo\n3,Bern\n", "shops.csv")
    load(work, "second", sale(4))
    expected = [("Oslo", "jam", 5), ("Bern", "jam", 2)]
    assert values(work, "revenue", "--by", "name", "--by", "items.name") == expected
    with work.open() as db:
        assert project_rollups(db) == rollups

    # A later change records the project again.
    brands = {"key": "item", "dimension": "items", "missing": "keep"}
    project["facts"]["sales"]["lookups"]["brands"] = brands
    write(work, project)
    assert values(work, "revenue", "--by", "name", "--by", "items.name") == expected
    assert work.cli("audit").out.endswith("Passed.\n")


def test_a_lookup_may_read_one_that_is_listed_after_it(work):
    project = start(work)
    project["facts"]["sales"]["lookups"] = {"items": "shops.id", "shops": "shop"}
    write(work, project)
    load(work, "first", sale(1, shop=1), sale(2, shop=2))
    found = values(work, "revenue", "--by", "name", "--by", "items.name")
    assert found == [("Rome", "jam", 2), ("Oslo", "tea", 1)]


def test_another_order_of_a_csv_topics_fields_is_a_change(work):
    def project(*names):
        stream = {
            "topic": "t",
            "format": "csv",
            "fields": {"at": "date"} | dict.fromkeys(names, "int"),
        }
        facts = {"rows": {"time": "at", "from": "rows"}}
        metrics = {"total": {"fact": "rows", "measure": "sum(a)"}}
        write(work, {"streams": {"rows": stream}, "facts": facts, "metrics": metrics})

    project("a", "b")
    with work.open() as db:
        work.feed(db, "rows", ["2026-03-01,1,20"], encoding="csv")
    project("b", "a")
    assert "CSV rows of stream rows as at, b, a" in work.cli("query", "total", check=False).err
    work.cli("apply")
    with work.open() as db:
        work.feed(db, "rows", ["2026-03-01,3,40"], 1, encoding="csv")
    assert values(work, "total") == [(60,)]
