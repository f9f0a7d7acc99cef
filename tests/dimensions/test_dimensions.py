"""Dimensions, parking and `replay`."""

import time

import pytest

from tallystream.errors import Unavailable
from tallystream.ingest.pipeline import Pipeline

PROJECT = """
    streams:
      sales:
        fields: {{at: timestamp, shop: int, amount: {amount}}}
      shops:
        fields: {{id: int, city: string, v: int}}
    dimensions:
      shops: {{key: id, {source}}}
    facts:
      sales: {{time: at, from: sales, lookups: {{shops: shop}}, by: city}}
      all_sales: {{time: at, from: sales}}
    metrics:
      revenue: {{fact: sales, measure: sum(amount)}}
      sold: {{fact: all_sales}}
"""
STREAM = "stream: shops, version: v"
FIELDS = "fields: {id: int, city: string}"


def project(work, source=STREAM, amount="int"):
    work.write(PROJECT.format(source=source, amount=amount))


def sale(shop, amount=1):
    return {"at": "2026-01-05T10:30:00Z", "shop": shop, "amount": amount}


def shop(id, city, v=1):
    return {"id": id, "city": city, "v": v}


def cities(db):
    return [row["city"] for row in db.store.rows("SELECT city FROM sales ORDER BY _offset")]


def outcomes(work):
    status = work.status("sales")
    return [status[outcome] for outcome in ("arrived", "accepted", "parked", "rejected")]


def test_the_highest_version_is_looked_up_and_written_rows_keep_their_values(work):
    project(work)
    with work.open() as db, Pipeline(db, "sales") as sales:
        work.feed(db, "shops", [shop(1, "Oslo", 2), shop(1, "Rome", 1)])
        sales.process(work.batch("sales", [sale(1)]))
        work.feed(db, "shops", [shop(1, "Bern", 3)], 2)
        sales.process(work.batch("sales", [sale(1), sale(1)]))
        assert cities(db) == ["Oslo", "Bern"]
        work.feed(db, "shops", [None], 3, key=[b"1"])
        assert sales.process(work.batch("sales", [sale(1)], 2)).parked == 1


def test_a_parked_event_holds_up_nothing_and_lands_in_its_own_hour(work):
    project(work)
    with work.open() as db:
        work.feed(db, "shops", [shop(1, "Oslo")])
        work.feed(db, "sales", [sale(2, 10), sale(1, 1)])
    assert outcomes(work) == [2, 1, 1, 0]
    assert work.rows("query", "sold") == [{"value": 2}]
    work.write('{"id": 2, "city": "Rome", "v": 1}\n', "shops.jsonl")
    work.cli("load", "shops", "shops.jsonl")
    assert outcomes(work) == [2, 2, 0, 0]
    assert work.rows("query", "revenue", "--grain", "hour") == [
        {"bucket": "2026-01-05T10:00:00+00:00", "value": 11}
    ]
    assert work.rows("query", "sold") == [{"value": 2}]


def test_a_gap_is_rejected_and_a_replay_takes_it_in_once(work):
    project(work, f"{STREAM}, parking: {{attempts: 2, wait: 1ms}}")
    with work.open() as db, Pipeline(db, "sales") as sales:
        sales.process(work.batch("sales", [sale(1, 10), sale(1, 2.5), "{"]))
        attempts = []
        for _ in range(2):
            time.sleep(0.01)
            attempts.append(sales.release().rejects)
        assert attempts == [{}, {"dimension_gap": 1}]
        work.feed(db, "shops", [shop(1, "Oslo")])

    [dry] = work.rows("replay", "sales", "--dry-run")
    assert (dry["accepted"], dry["rejected"], outcomes(work)) == (1, 2, [3, 0, 0, 3])
    for accepted in (1, 0):
        assert work.rows("replay", "sales")[0]["accepted"] == accepted
        assert outcomes(work) == [3, 1, 0, 2]
        assert work.rows("query", "revenue") + work.rows("query", "sold") == [
            {"value": 10},
            {"value": 1},
        ]
    assert [row["class"] for row in work.rows("rejects")].count("dimension_gap") == 0


def test_a_file_is_read_again_when_it_changes_and_a_broken_one_pauses(work):
    project(work, f"{FIELDS}, file: shops.csv")
    work.write("Shops\n\nID;City\n1;Oslo\n", "shops.csv")
    with work.open() as db, Pipeline(db, "sales") as sales:
        sales.process(work.batch("sales", [sale(1)]))
        work.write("id,city\n1,Rome\n1,Bern\n", "shops.csv")
        batch = work.batch("sales", [sale(1)], 1)
        with pytest.raises(Unavailable, match="'1' twice"):
            sales.process(batch)
        work.write("id,city\n1,Rome\n", "shops.csv")
        assert sales.process(batch).redelivered == 0
        assert cities(db) == ["Oslo", "Rome"]
        assert db.store.rows("SELECT count() AS n FROM _raw") == [{"n": 2}]


@pytest.mark.parametrize(("refresh", "second"), [("1h", "Oslo"), ("1ms", "Rome")])
def test_postgres_is_cached_for_the_refresh_period(work, postgres, refresh, second):
    postgres.execute("CREATE TABLE shops AS SELECT 1 AS id, 'Oslo' AS city")
    query = "SELECT id, city FROM shops WHERE id = ANY($1)"
    source = f'postgres: {{url: "{postgres.url}", query: "{query}"}}'
    project(work, f"{FIELDS}, refresh: {refresh}, {source}")
    with work.open() as db, Pipeline(db, "sales") as sales:
        sales.process(work.batch("sales", [sale(1)]))
        postgres.execute("UPDATE shops SET city = 'Rome'; INSERT INTO shops VALUES (2, 'Bern')")
        postgres.restart()
        report = sales.process(work.batch("sales", [sale(1), sale(2), sale(2**40)], 1))
        assert (cities(db), report.parked) == (["Oslo", second, "Bern"], 1)
