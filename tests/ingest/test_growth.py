"""Work whose statements must not grow with the number of messages, streams or fields."""

import pytest

from tallystream.clickhouse.engine import Engine
from tallystream.compiler.contract import full_select
from tallystream.dimensions import caches
from tallystream.ingest.pipeline import Pipeline
from tallystream.storage import resolvable
from tests.compiler.test_contract import contract_of

AT = "2026-03-01T10:00:00Z"


@pytest.fixture
def statements(monkeypatch):
    seen, fetch = [], Engine.fetch
    monkeypatch.setattr(Engine, "fetch", lambda it, *a: seen.append(a[0]) or fetch(it, *a))
    return seen


@pytest.mark.parametrize(
    ("expression", "good", "value", "bad"),
    [
        ("toYear(parseDateTimeBestEffort(t))", "1 May 2020", 2020, "x{}"),
        ("toYear(parseDateTime(t, '%d.%m.%Y'))", "01.05.2020", 2020, "x{}"),
        ("toString(toIPv4(t))", "1.2.3.4", "1.2.3.4", "x{}"),
        ("base64Decode(t)", "YQ==", "a", "!{}"),
        ("length(splitByChar(',', t)) + throwIf(t = 'no')", "a,b", 2, "no"),
    ],
)
def test_an_expression_that_throws_on_many(work, statements, expression, good, value, bad):
    work.write(f"""
        streams:
          s:
            fields: {{at: timestamp, t: string}}
        facts:
          f:
            time: at
            from:
              s:
                columns: {{at: at, v: "{expression}"}}
    """)
    messages = [{"at": AT, "t": text} for n in range(500) for text in (good, bad.format(n))]
    with work.open() as db:
        statements.clear()
        report = work.feed(db, "s", messages)
        assert len(statements) < 80
        assert (report.accepted, report.rejected) == (500, 500)
        assert db.store.rows("SELECT DISTINCT v FROM f") == [{"v": value}]


def test_the_full_contract_reads_all_fields_of_a_type_with_one_expression():
    def parsers(count):
        contract = contract_of({f"f{n}": "timestamp" for n in range(count)})
        return full_select(contract, "rows").count("parseDateTime")

    assert parsers(500) == parsers(1) > 0


def test_parked_messages_are_released_in_pages(work, statements, monkeypatch):
    monkeypatch.setattr(resolvable, "PAGE_ROWS", 400)
    work.write("""
        streams:
          s:
            fields: {at: timestamp, p: string}
          d:
            fields: {id: string, shop: string}
        dimensions:
          d: {key: id, stream: d}
        facts:
          f: {time: at, lookups: {d: p}, from: s}
    """)
    with work.open() as db, Pipeline(db, "s") as pipeline:
        for partition in (0, 1):
            keys = [f"key-{partition}-{n}" for n in range(500)]
            work.feed(db, "s", [{"at": AT, "p": key} for key in keys], partition=partition)
            come = [{"id": key, "shop": "a"} for key in keys[partition::2]]
            work.feed(db, "d", come, partition=partition)
        statements.clear()
        report = pipeline.release()
        assert (report.accepted, report.parked) == (500, 0)
        assert not any("key-0-2" in sql for sql in statements)


def test_streams_share_one_reading_of_a_dimensions_file(work, monkeypatch):
    readings, read = [], caches.read_chunks
    monkeypatch.setattr(caches, "read_chunks", lambda *a: readings.append(a) or read(*a))
    work.write("id,shop\n1,a\n", "d.csv")
    work.write("""
        streams:
          s:
            fields: {at: timestamp, p: int}
          t:
            fields: {at: timestamp, p: int}
        dimensions:
          d: {key: id, file: d.csv, fields: {id: int, shop: string}}
        facts:
          f: {time: at, lookups: {d: p}, from: [s, t]}
    """)
    with work.open() as db:
        for first, shop in enumerate(["a", "bb"]):
            for stream in "st":
                assert work.feed(db, stream, [{"at": AT, "p": 1}], first).accepted == 1
            assert len(readings) == first + 1
            assert db.store.rows(f"SELECT count() AS n FROM f WHERE shop = '{shop}'") == [{"n": 2}]
            work.write("id,shop\n1,bb\n", "d.csv")
