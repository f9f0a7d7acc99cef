"""`plan`, `apply`, `rebuild` and `unload`, one case at a time."""

import json

import pytest

from tallystream.ingest.pipeline import Pipeline
from tallystream.storage.database import SchemaChanged

PROJECT = """
    timezone: UTC
    streams:
      sales:
        fields: {id: int, v: int, at: timestamp, shop: int, amount: int}
    dimensions:
      shops: {key: id, fields: {id: int, city: string}, file: shops.csv}
    facts:
      sales:
        time: at
        key: id
        version: v
        fixed_time: true
        lookups: {shops: shop}
        from: sales
    metrics:
      revenue: {fact: sales, measure: sum(amount)}
"""


def sale(id, amount, v=1, **more):
    at = f"2026-03-{id:02}T23:30:00Z"
    return {"id": id, "v": v, "at": at, "shop": 1, "amount": amount, **more}


def load(work, name, *messages):
    work.write("".join(f"{json.dumps(message)}\n" for message in messages), f"{name}.jsonl")
    work.cli("load", "sales", f"{name}.jsonl", "--load-id", name)


def values(work, *query):
    return [tuple(row.values()) for row in work.rows("query", *query)]


def expire_raw(work, condition="1"):
    with work.open() as db:
        db.store.delete("_raw", condition)


@pytest.fixture
def shop(work):
    work.write(PROJECT)
    work.write("id,city\n1,Oslo\n", "shops.csv")
    load(work, "first", sale(1, 10, tip=3), sale(2, 20, tip=4))
    return work


@pytest.mark.long
def test_any_command_applies_an_addition_and_fills_it_from_history(shop):
    expire_raw(shop, "offset = 1")
    added = PROJECT.replace("amount: int}", 'amount: int, tip: "int?"}')
    shop.write(f"{added}      tips: {{fact: sales, measure: sum(tip)}}\n")
    plan = shop.cli("plan", "--sql").out
    assert all(text in plan for text in ("Cannot redo 1 message", "CREATE TABLE", "only adds"))
    assert values(shop, "tips") + values(shop, "revenue") == [(4,), (30,)]
    assert "nothing to do" in shop.cli("plan").out


def test_a_new_time_zone_needs_apply_and_stops_a_worker_on_the_old_one(shop):
    commits = []
    with shop.open() as db, Pipeline(db, "sales") as worker:
        shop.write(PROJECT.replace("UTC", "Asia/Tokyo"))
        refused = shop.cli("query", "revenue", check=False)
        assert (refused.status, "tallystream plan" in refused.err) == (1, True)
        shop.cli("apply")
        with pytest.raises(SchemaChanged):
            worker.process(shop.batch("sales", [sale(3, 5)]), commit=lambda: commits.append(1))
    assert not commits
    assert values(shop, "revenue", "--grain", "day") == [
        ("2026-03-02T00:00:00+09:00", 10),
        ("2026-03-03T00:00:00+09:00", 20),
    ]


def test_a_step_that_destroys_data_is_refused_with_its_cost(shop):
    shop.write(PROJECT.replace("amount: int}", "amount: int}\n        checks: {big: amount > 10}"))
    refused = shop.cli("apply", check=False)
    assert refused.status == 1
    assert "Rejects 1 message" in refused.err and "--allow-data-loss" in refused.err
    shop.cli("apply", "--allow-data-loss")
    assert values(shop, "revenue") == [(20,)]
    assert shop.status("sales")["rejects"] == {"rule_failed": 1}


def test_a_rebuild_redoes_its_range_and_keeps_what_it_cannot_redo(shop):
    load(shop, "second", sale(3, 30), sale(4, 40))
    expire_raw(shop, "load_id = 'first' AND offset = 2")
    shop.write("id,city\n1,Rome\n", "shops.csv")
    command = ["rebuild", "sales", "--from", "2026-03-02", "--to", "2026-03-04"]
    shop.cli(*command, "--dry-run")
    assert values(shop, "revenue", "--by", "city") == [("Oslo", 100)]
    assert "Redoes 1 row" in shop.cli(*command).out
    assert values(shop, "revenue", "--by", "city") == [("Oslo", 70), ("Rome", 30)]
    assert shop.cli("audit").out.endswith("Passed.\n")


def test_taking_back_a_load_restores_the_versions_that_it_displaced(shop):
    wrong = sale(1, 999, v=2), sale(3, 5), {"id": "bad"}
    load(shop, "wrong", *wrong)
    assert values(shop, "revenue") == [(1024,)]
    shop.cli("unload", "wrong")
    assert (values(shop, "revenue"), shop.rows("rejects")) == ([(30,)], [])
    assert shop.status("sales")["arrived"] == 2
    assert shop.cli("audit").out.endswith("Passed.\n")
    load(shop, "wrong", *wrong)
    assert (values(shop, "revenue"), shop.status("sales")["arrived"]) == ([(1024,)], 5)
