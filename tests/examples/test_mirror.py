"""examples/mirror behind real Debezium, Postgres and Kafka. Postgres gives the right numbers."""

import json
import random
import shutil
import uuid
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from tests.conftest import need
from tests.examples.support import EXAMPLES
from tests.services.debezium import JARS, Debezium
from tests.services.postgres import Postgres, find_programs
from tests.support import eventually

MIRROR = EXAMPLES / "mirror"
DAY = "to_char({} AT TIME ZONE 'UTC', 'YYYY-MM-DD')"
PAID = "FROM orders JOIN customers ON customer = customers.id WHERE status = 'paid'"
METRICS = {
    "orders --grain day": f"SELECT {DAY.format('placed_at')}, count(*) FROM orders GROUP BY 1",
    "orders --by due": "SELECT due::text, count(*) FROM orders GROUP BY 1",
    "weight --by status": "SELECT status, sum(weight) FROM orders GROUP BY 1",
    "revenue --grain day": f"SELECT paid_at::date::text, sum(total) {PAID} GROUP BY 1",
    "units --by sku": """SELECT item ->> 'sku', sum((item ->> 'quantity')::int)
        FROM orders, jsonb_array_elements(items) AS item GROUP BY 1""",
    "buyers --by country": f"SELECT country, count(DISTINCT customer) {PAID} GROUP BY 1",
}


def change_orders(postgres, rng, count):
    """Inserts, updates, changes of key and deletes, on few keys, so that deleted ones return."""
    statements = []
    for _ in range(count):
        key, other = rng.sample(range(40), 2)
        at = datetime(2026, 3, 1, tzinfo=UTC) + timedelta(microseconds=rng.randrange(4 * 10**11))
        total, weight = Decimal(rng.randrange(-5000, 10**7)) / 100, Decimal(rng.randrange(9999)) / 8
        status = rng.choice(["new", "paid", "paid", "refunded"])
        skus = rng.choices("abc", k=rng.randrange(4))
        items = json.dumps([{"sku": sku, "quantity": rng.randrange(1, 9)} for sku in skus])
        statement = rng.choice(
            [
                f"""INSERT INTO orders VALUES ({key}, {other % 9}, '{status}', {total}, {weight},
                    '{at}', '{at}', '{at.date()}', '{items}') ON CONFLICT DO NOTHING"""
            ]
            * 3
            + [
                f"UPDATE orders SET status = '{status}', total = {total} WHERE id % 13 = {key}",
                f"UPDATE orders SET placed_at = '{at}', paid_at = '{at}' WHERE id = {key}",
                f"""UPDATE orders SET id = {other}
                    WHERE id = {key} AND NOT EXISTS (SELECT FROM orders WHERE id = {other})""",
                f"UPDATE orders SET items = '{items}' WHERE id % 13 = {key % 13}",
                f"DELETE FROM orders WHERE id = {key}",
            ]
        )
        statements.append(statement)
    for first in range(0, count, 10):
        postgres.execute(";".join(statements[first : first + 10]))


@pytest.mark.long
def test_every_metric_equals_the_same_sql_on_postgres(work, real_kafka, tmp_path):
    need(find_programs(), "needs a Postgres server (initdb was not found)")
    need(JARS.is_dir() or shutil.which("mvn"), "needs Maven, to fetch Debezium")
    rng, prefix = random.Random(13), f"db{uuid.uuid4().hex[:8]}"
    topic = real_kafka.topic(2, name=f"{prefix}.public.orders")
    real_kafka.topic(2, name=f"{prefix}.public.customers")
    project = (MIRROR / "tallystream.yaml").read_text().replace("db.public", f"{prefix}.public")
    work.write(project.replace("${KAFKA:-localhost:9092}", real_kafka.address))

    def events():
        return [json.loads(it.value)["payload"] for it in real_kafka.read(topic) if it.value]

    def await_all(marker):
        """Changes are sent in order, so the others are there once this row's delete is."""
        postgres.execute(f"INSERT INTO orders VALUES ({marker}, 0, '', 0, 0, now(), now(), now())")
        postgres.execute(f"DELETE FROM orders WHERE id = {marker}")
        eventually(
            lambda: (
                debezium.check()
                or any(it["op"] == "d" and it["before"]["id"] == marker for it in events())
            )
        )

    def compare():
        for stream in ("customers", "orders"):
            work.cli("run", "--drain", stream)
        for query, sql in METRICS.items():
            found = {}
            for row in work.rows("query", *query.split()):
                label, value = row.values()
                found[str(label)[:10]] = Decimal(str(value or 0))
            expected = dict(postgres.execute(sql))
            assert expected
            assert {label: value for label, value in found.items() if value} == expected, query

    with Postgres("--wal_level=logical") as postgres:
        postgres.execute((MIRROR / "schema.sql").read_text())
        postgres.execute("""
            INSERT INTO customers SELECT n, (ARRAY['DE', 'FR', 'NL'])[n % 3 + 1], 'a@example.com'
            FROM generate_series(0, 11) AS n""")
        change_orders(postgres, rng, 40)
        settings = {
            "database.hostname": "127.0.0.1",
            "database.port": postgres.port,
            "topic.prefix": prefix,
            "poll.interval.ms": 50,
            # Postgres then keeps the changes that the connector is to send again.
            "flush.lsn.source": "false",
        }
        properties = (MIRROR / "connector.properties").read_text()
        with Debezium(tmp_path, real_kafka.address, properties, settings) as debezium:
            eventually(lambda: debezium.check() or events())
            await_all(999)
            offsets = tmp_path / "offsets"
            eventually(lambda: offsets.exists() and b"lsn_proc" in offsets.read_bytes())
            early = eventually(offsets.read_bytes)
            change_orders(postgres, rng, 60)
            postgres.execute("DELETE FROM customers WHERE id > 9")
            await_all(1000)

            # As if it had been killed before it recorded its progress.
            debezium.stop(kill=True)
            offsets.write_bytes(early)
            change_orders(postgres, rng, 40)
            debezium.start()
            change_orders(postgres, rng, 40)
            await_all(1001)

        assert {it["op"] for it in events()} == {"r", "c", "u", "d"}
        updates = [it["source"]["lsn"] for it in events() if it["op"] == "u"]
        assert len(set(updates)) < len(updates), "no change was sent again"
        compare()
    status = work.status("orders")
    assert status["rejected"] == status["parked"] == 0
    assert work.rows("sql", "SELECT count() AS n FROM dimension_customers") == [{"n": 10}]

    fresh = tmp_path / "fresh"
    guesses = work.cli("init", "--topic", topic, "--kafka", real_kafka.address, "--project", fresh)
    assert "accepts every message" in guesses.out
    assert "The Kafka key" in (fresh / "tallystream.yaml").read_text()
