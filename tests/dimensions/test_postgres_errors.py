"""An error of a Postgres dimension's query costs only the keys that cause it, and is shown."""

import time

import pytest
from structlog.testing import capture_logs

from tallystream.errors import ProjectError
from tallystream.ingest.pipeline import Pipeline

PROJECT = """
    streams:
      sales:
        fields: {{at: timestamp, shop: int, note: {{type: string?, private: {private}}}}}
    dimensions:
      shops:
        key: id
        fields: {{id: int, city: string}}
        postgres: {{url: "{url}", query: "SELECT id, city FROM shops WHERE id = ANY($1)"}}
        parking: {{attempts: 1, wait: 1ms}}
    facts:
      sales: {{time: at, from: sales, lookups: {{shops: shop}}}}
"""
SHOPS = """
    CREATE FUNCTION city(id int) RETURNS text LANGUAGE plpgsql AS $$ BEGIN
        IF id = 2 THEN RETURN 'Oslo'::text::int; END IF;
        IF id = 3 THEN RAISE 'shop is closed'; END IF;
        IF id = 5 THEN RAISE 'shop is locked' USING ERRCODE = '55000'; END IF;
        IF id = 6 THEN RETURN (SELECT unnest(ARRAY['a', 'b'])); END IF;
        IF id = 9 THEN RETURN (SELECT name FROM no_such_table); END IF;
        RETURN 'Rome';
    END $$;
    CREATE TABLE ids AS SELECT generate_series(1, 9) AS id;
    CREATE VIEW shops AS SELECT id, city(id) AS city FROM (SELECT id FROM ids) AS chosen;
    ALTER FUNCTION city STABLE
"""
CAUSES = {2: "invalid input syntax", 3: "shop is closed", 5: "shop is locked", 6: "more than one"}


def sales(work, *shops, first=0):
    messages = [{"at": "2026-01-05T10:30:00Z", "shop": shop} for shop in shops]
    return work.batch("sales", messages, first)


def process_and_give_up(work, db, pipeline):
    """Returns the logged causes, and the reason of each shop's reject."""
    with capture_logs() as logs:
        report = pipeline.process(sales(work, *range(8)))
    assert (report.accepted, report.parked) == (3, 5)
    time.sleep(0.01)
    pipeline.release()
    rejects = db.store.rows("SELECT offset, reason FROM _rejects")
    return [log["cause"] for log in logs if "cause" in log], dict(map(dict.values, rejects))


def test_a_failing_key_costs_only_itself_and_a_failing_query_stops_the_batch(work, postgres):
    postgres.execute(SHOPS)
    work.write(PROJECT.format(url=postgres.url, private="false"))
    with work.open() as db, Pipeline(db, "sales") as pipeline:
        logged, reasons = process_and_give_up(work, db, pipeline)
        assert reasons[0] == "no row came"
        for shop, cause in CAUSES.items():
            assert cause in reasons[shop]
            assert any(cause in line for line in logged)

        batch = sales(work, 8, 9, first=8)
        with pytest.raises(ProjectError, match="no_such_table"):
            pipeline.process(batch)
        view = "CREATE OR REPLACE VIEW shops AS SELECT id, ({})::text AS city FROM ids"
        postgres.execute(view.format("1 / 0"))
        with pytest.raises(ProjectError, match="division by zero"):
            pipeline.process(batch)
        postgres.execute(view.format("1 / (id - id)"))
        with capture_logs() as logs:
            assert pipeline.process(batch).parked == 2
        assert any("division by zero" in log.get("cause", "") for log in logs)


@pytest.mark.parametrize(
    ("private", "city"),
    [("true", "string"), ("false", "{type: string, private: true}")],
    ids=["of the stream", "of the dimension"],
)
def test_with_a_private_field_only_the_code_is_told(work, postgres, private, city):
    postgres.execute(SHOPS)
    text = PROJECT.format(url=postgres.url, private=private)
    work.write(text.replace("city: string", f"city: {city}"))
    with work.open() as db, Pipeline(db, "sales") as pipeline:
        logged, reasons = process_and_give_up(work, db, pipeline)
    for said in (str(logged), str(reasons)):
        assert "22P02" in said
        assert "Oslo" not in said


def test_a_row_that_lacks_a_member_of_a_json_column_costs_only_itself(work, postgres):
    postgres.execute("""
        CREATE TABLE shops (id int, address jsonb);
        INSERT INTO shops VALUES (1, '{"city": "Oslo"}'), (2, '{}'), (3, NULL)""")
    text = PROJECT.format(url=postgres.url, private="false").replace("id, city FROM", "* FROM")
    work.write(text.replace("city: string", "city: {type: string, path: [address, city]}"))
    with work.open() as db, Pipeline(db, "sales") as pipeline:
        with capture_logs() as logs:
            report = pipeline.process(sales(work, 1, 2, 3))
        assert (report.accepted, report.parked) == (1, 2)
        assert ("city", "missing") in [(log.get("field"), log.get("reason")) for log in logs]

        postgres.execute("ALTER TABLE shops RENAME address TO place; INSERT INTO shops VALUES (4)")
        with pytest.raises(ProjectError, match="no column 'city'"):
            pipeline.process(sales(work, 4, first=3))
