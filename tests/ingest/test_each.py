"""A row for each element of a list: under each kind of key, and as rows are taken back."""

import random
from collections import Counter

import pytest
from hypothesis import settings

from tallystream.audit.findings import MISSING
from tallystream.audit.repair import repair
from tallystream.audit.run import audit
from tallystream.ingest.pipeline import Pipeline
from tallystream.rollups.settle import Settler
from tallystream.runtime.erasing import erase
from tallystream.storage.key_index import index_name
from tests.ingest.line_items import FACTS, SKUS, assert_exact, outcome, project, random_order

EVERY_SKU = {*SKUS, "late"}


def merge(db):
    for table in db.store.tables() if not db.project.store.cluster else ():
        if table.startswith(("_fact_", "_index_")):
            db.store.execute(f"OPTIMIZE TABLE `{table}` FINAL")


def products(work, db, skus, first):
    work.feed(db, "products", [{"sku": sku, "shelf": sku.upper()} for sku in skus], first, source=2)


def send_orders(work, db):
    """Seeded orders in two loads, the later offsets first. Returns them by offset."""
    draw, sent = random.Random(1), {}
    messages = {offset: random_order(draw, 30) for offset in range(1, 181)}
    products(work, db, SKUS, 0)
    with Pipeline(db, "orders") as pipeline:
        for first in (91, 1):
            some = {offset: messages[offset] for offset in range(first, first + 90)}
            batch = work.batch("orders", list(some.values()), first, load_id=f"load-{first}")
            report = vars(pipeline.process(batch))
            expected = Counter(outcome(message, SKUS) for message in some.values())
            assert {key: report[key] for key in expected} == expected
            sent |= some
            assert_exact(db, sent, SKUS)
            merge(db)
            Settler(db).settle(everything=True)
        products(work, db, ["late"], 10)
        assert pipeline.release().accepted
    return messages


def test_line_items_equal_a_recount_under_each_kind_of_key(work):
    work.write(project(FACTS))
    with work.open() as db:
        assert_exact(db, send_orders(work, db), EVERY_SKU)


@pytest.mark.long
def test_line_items_equal_a_recount_after_a_repair_an_erasure_an_unload_and_a_rebuild(work):
    """Each step classifies once for each fact, so only the long profile has them all."""
    facts = FACTS if settings().max_examples > 100 else ["lines"]
    work.write(project(facts))
    with work.open() as db:
        messages = send_orders(work, db)
        for fact in db.layout.facts.values():
            table = db.fact_table(fact.name)
            for own in (table, *[index_name(table)] * fact.indexed):
                db.store.delete(own, "_index = 1")
        found = audit(db)
        missing = {finding.subject for finding in found.failures if finding.kind == MISSING}
        assert missing == {f"{fact}.orders" for fact in facts}
        assert repair(db, found).failures == []
        assert_exact(db, messages, EVERY_SKU)

        erase(db, ["user1"])
        messages = {at: it for at, it in messages.items() if it.get("user") != "user1"}
        assert_exact(db, messages, EVERY_SKU)

    work.cli("unload", "load-1")
    for fact in facts:
        work.cli("rebuild", fact, "--from", "2026-01-31", "--to", "2026-02-02")
    with work.open() as db:
        assert_exact(db, {at: it for at, it in messages.items() if at > 90}, EVERY_SKU)
        assert audit(db).failures == []
