"""Rows that a message must not keep: after a late rejection, a completed line or a crash."""

import json
from contextlib import contextmanager, suppress
from itertools import count
from unittest.mock import patch

import pytest

from tallystream.errors import Error
from tallystream.ingest.classifier import Classifier
from tallystream.ingest.pipeline import Pipeline
from tallystream.runtime.loading import load_file
from tallystream.storage.key_index import index_name
from tallystream.storage.ledger import Ledger

PROJECT = """
streams:
  sales:
    fields: {id: int, rev: int, at: timestamp, shop: int?, to: {type: "string?", private: PRIVATE}}
  shops:
    fields: {opened: timestamp, size: int, id: int}
dimensions:
  shops: {stream: shops, key: id}
  latest: {stream: sales, key: id, version: rev}
facts:
  keyless: {time: at, from: sales}
  fixed: {time: at, key: id, version: rev, fixed_time: true, from: sales}
  moving: {time: at, key: id, version: rev, from: sales}
  visits:
    time: opened
    from:
      sales:
        where: shop > 0 AND shops.size != 0
        lookups: {shops: shop}
        checks: {sized: shops.size > 0}
        columns: {id: id, rev: rev, opened: "ifNull(shops.opened, at)"}
"""
AT = "2026-03-01T00:00:00Z"
TABLES = ("keyless", "fixed", "moving", "latest", "visits")
OTHERS = ("fixed", "moving", "latest")


@pytest.fixture
def db(work, request):
    """The parameter lists the tables to leave out, and `private` for a private stream."""
    options = getattr(request, "param", ())
    lines = PROJECT.replace("PRIVATE", json.dumps("private" in options)).splitlines()
    work.write("\n".join(line for line in lines if line.split(":")[0].strip() not in options))
    with work.open() as opened:
        yield opened


def sale(key, rev=1, shop=None):
    return {"id": key, "rev": rev, "at": AT, "shop": shop}


def shop(key, size=1, month=1):
    return {"id": key, "size": size, "opened": f"2026-{month:02}-01T00:00:00Z"}


def stored(db):
    """The `id` and `rev` of each table's rows."""
    tables = [table for table in TABLES if table in {*db.project.facts, *db.project.dimensions}]
    views = {t: f"{db.applied.tables.get(f'dimensions.{t}', t)}" for t in tables}
    selects = [
        f"SELECT '{t}' AS name, id, rev FROM {view}{' FINAL' * (t != view)}"
        for t, view in views.items()
    ]
    rows = db.store.rows(" UNION ALL ".join(selects))
    return {t: sorted((r["id"], r["rev"]) for r in rows if r["name"] == t) for t in tables}


def everywhere(db, rows, **others):
    return dict.fromkeys(stored(db), rows) | others


def merge(db):
    if not db.project.store.cluster:
        tables = db.applied.tables.values()
        for table in db.store.tables() & {*tables, *map(index_name, tables)}:
            db.store.execute(f"OPTIMIZE TABLE `{table}` FINAL")


@contextmanager
def killed_before_the_ledger():
    write = Ledger.write

    def dying(self, stream, *arguments):
        if stream == "sales":
            raise Error("killed")
        write(self, stream, *arguments)

    with patch.object(Ledger, "write", dying), pytest.raises(Error, match="killed"):
        yield


@contextmanager
def killed_after_deletion(db, number):
    delete, deletions = db.store.delete, count(1)

    def dying(*arguments, **options):
        delete(*arguments, **options)
        if next(deletions) == number:
            raise Error("killed")

    with patch.object(db.store, "delete", dying), suppress(Error):
        yield


@pytest.mark.parametrize("db", [("keyless", "fixed")], indirect=True)
def test_a_message_that_is_rejected_on_release_leaves_every_table(work, db):
    work.feed(db, "sales", [sale(1), sale(1, 2, shop=7), sale(2, shop=7), sale(3, shop=8)])
    merge(db)
    work.feed(db, "shops", [shop(7, size=-1), shop(8, size=0)])
    with Pipeline(db, "sales") as pipeline:
        with killed_after_deletion(db, 2):
            pipeline.release()
        # Rows are gone by now, so the messages stay rejected although the check would pass.
        work.feed(db, "shops", [shop(7)], 2)
        report = pipeline.release()
    assert (report.rejected, report.accepted) == (2, 1)
    assert stored(db) == everywhere(db, [(1, 1), (3, 1)], visits=[])


@pytest.mark.parametrize(
    ("db", "parked"), [((*OTHERS, "keyless"), False), ((*OTHERS, "private"), True)], indirect=["db"]
)
def test_an_event_counts_once_when_its_lookup_changes_after_a_crash(work, db, parked):
    batch = work.batch("sales", [sale(key, shop=key) for key in (1, 2, 3, 4)])

    def attempt():
        with Pipeline(db, "sales") as pipeline:
            return pipeline.release() if parked else pipeline.process(batch)

    if parked:
        work.feed(db, "sales", [sale(key, shop=key) for key in (1, 2, 3, 4)])
    work.feed(db, "shops", [shop(key) for key in (1, 2, 3, 4)])
    with killed_before_the_ledger():
        attempt()
    work.feed(db, "shops", [shop(1, month=2), shop(2, size=0), shop(3, size=-1)], 4)
    report = attempt()
    assert (report.accepted + report.skipped, report.rejected) == (3, 1)
    assert stored(db) == everywhere(db, [(1, 1), (2, 1), (4, 1)], visits=[(1, 1), (4, 1)])


def test_a_message_that_waits_twice_survives_a_crash_between_its_releases(work):
    second = '  later: {time: at, lookups: {shops: "shop + 1"}, from: {sales: {columns: {at: at}}}}'
    lines = PROJECT.replace("PRIVATE", "false").splitlines()
    left_out = (*OTHERS, "keyless")
    work.write(
        "\n".join([*(it for it in lines if it.split(":")[0].strip() not in left_out), second])
    )
    with work.open() as db, Pipeline(db, "sales") as pipeline:
        pipeline.process(work.batch("sales", [sale(1, shop=1)]))
        work.feed(db, "shops", [shop(1)])
        with killed_before_the_ledger():
            pipeline.release()
        work.feed(db, "shops", [shop(2)], 1)
        assert pipeline.release().routed == {"later.sales": 1}
        assert stored(db) == {"visits": [(1, 1)]}


@pytest.mark.parametrize("db", [("keyless", "moving", "latest")], indirect=True)
def test_a_completed_line_replaces_all_that_came_of_its_half(work, db):
    def load(stream, text):
        with Pipeline(db, stream) as pipeline:
            return load_file(db, pipeline, stream, str(work.write(text, "f.csv")), "x")

    text = f"at,rev,id\n{AT},1,12\n{AT},2,1250\n"
    load("sales", text[:-3])
    merge(db)
    with killed_after_deletion(db, 1):
        load("sales", text)
    assert load("sales", text).already_loaded == 1
    assert stored(db) == everywhere(db, [(12, 1), (1250, 2)], visits=[])
    [raw] = db.store.rows("SELECT value FROM _raw WHERE stream = 'sales' AND offset = 3")
    assert "1250" in raw["value"]

    text = f"opened,size,id\n{AT},1,78\n"
    load("shops", text[:-2])
    with Classifier(db, "sales") as other:
        cache = other.caches["shops"]
        cache.refresh()
        assert cache.found(["7", "78"]) == ["7"]
        load("shops", text)
        cache.refresh()
        assert cache.found(["7", "78"]) == ["78"]
