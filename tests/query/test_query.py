"""The edges of a query: clocks, large numbers, tenants, limits, `sql`, Parquet and Python."""

import subprocess
import sys
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet
import pytest

import tallystream
from tallystream import Client, Query, UsageError
from tallystream.clickhouse.limits import READING
from tallystream.errors import OutOfRange
from tallystream.query import groups, reader
from tallystream.query.model import Scope
from tallystream.rollups.settle import Settler
from tests.support import Work

PROJECT = """
    timezone: {zone}
    streams:
      sales:
        fields:
          at: timestamp
          owner: int?
          shop: string?
          user: uint?
          n: int?
          price: decimal(2)?
          id: uuid?
          paid: bool?
    facts:
      sales: {{time: at, by: [shop], from: sales}}
      owned:
        time: at
        by: [shop]
        tenant: owner
        from: {{sales: {{where: owner IS NOT NULL}}}}
    metrics:
      sales: {{fact: sales}}
      users: {{fact: sales, measure: unique(user)}}
      units: {{fact: sales, measure: sum(n)}}
      mean: {{fact: sales, measure: avg(n)}}
      user_sum: {{fact: sales, measure: sum(user)}}
      revenue: {{fact: sales, measure: sum(price)}}
      latest: {{fact: sales, measure: max(at)}}
      ratio: {{fact: sales, measure: "sum(intDiv(10, n))"}}
      owned: {{fact: owned}}
    funnels:
      mixed:
        steps: [{{name: own, fact: owned}}, {{name: all, fact: sales}}]
"""
ID = "0b9a6c1e-5f0e-4a57-9d55-1c2f3a4b5c6d"
SALES = [
    {"at": "2026-02-10T09:00:00Z", "owner": 7, "shop": "=1+1", "user": 1, "price": "0.10", "n": 0},
    {"at": "2026-03-01T09:00:00Z", "owner": 7, "shop": "a", "user": 1, "price": "19.99", "n": 5},
    {"at": "2026-03-01T10:00:00Z", "owner": 7, "shop": "a", "user": 2, "id": ID, "paid": True},
    {"at": "2026-03-03T09:00:00Z", "owner": 8, "shop": "' OR 1 --\\", "user": 2, "price": "5"},
    {"at": "2026-03-03T09:30:00Z"},
]


@pytest.fixture(scope="module")
def shop_folder(tmp_path_factory):
    work = Work(tmp_path_factory.mktemp("shop"))
    work.write(PROJECT.format(zone="UTC"))
    with work.open() as db:
        work.feed(db, "sales", SALES)
        Settler(db).settle(everything=True)
    return work


@pytest.fixture
def shop(shop_folder):
    with tallystream.connect(shop_folder.folder) as client:
        yield client


def values(table):
    return table["value"].to_pylist()


def live_and_settled(work, zone, messages):
    """A client on the facts alone, and then on the rollups."""
    work.write(PROJECT.format(zone=zone))
    with work.open() as db:
        work.feed(db, "sales", messages)
        yield Client(db, Scope.operator())
        assert Settler(db).settle(everything=True)
        yield Client(db, Scope.operator())


def series(client, name="sales", **options):
    rows = client.run(Query(name, **options)).to_json()["rows"]
    return {row["bucket"]: row["value"] for row in rows}


def at(*times):
    return [{"at": time, "user": index} for index, time in enumerate(times)]


def test_a_repeated_hour_is_two_buckets_and_a_skipped_one_is_none(work):
    messages = at("2024-10-27T00:30:00Z", "2024-10-27T01:30:00Z")
    for client in live_and_settled(work, "Europe/Berlin", messages):
        assert series(client, grain="hour") == {
            "2024-10-27T02:00:00+02:00": 1,
            "2024-10-27T02:00:00+01:00": 1,
        }
        assert len(series(client, grain="hour", start="2024-10-27", end="2024-10-28")) == 25
        assert len(series(client, grain="hour", start="2024-03-31", end="2024-04-01")) == 23
        assert series(client, "users", grain="day") == {"2024-10-27T00:00:00+02:00": 2}
        first, second = client.query("sales", grain="hour")["bucket"].cast(pa.int64()).to_pylist()
        assert second - first == 3600 * 10**6


def test_hours_in_kolkata_and_a_time_that_runs_backwards(work):
    messages = at("2024-03-01T18:30:00.010Z", "2024-03-01T18:29:59.990Z", "2024-03-02T00:10:00")
    for client in live_and_settled(work, "Asia/Kolkata", messages):
        assert series(client, grain="hour") == {
            "2024-03-01T23:00:00+05:30": 1,
            "2024-03-02T00:00:00+05:30": 2,
        }
        assert list(series(client, "users", grain="day").values()) == [1, 2]


@pytest.mark.parametrize("zone", ["UTC", "Asia/Kolkata", "America/St_Johns"])
@pytest.mark.long(but="Asia/Kolkata")
def test_far_dates_fall_on_their_own_days(work, zone):
    days = ["1900-01-02", "1969-12-31", "1970-01-01", "2161-07-04", "2299-12-30"]
    times = [f"{day}T{clock}" for day in days for clock in ("00:00:00", "23:59:59.999999")]
    refused = ["0001-01-01T00:00:00Z", "9999-12-31T00:00:00Z"]
    for client in live_and_settled(work, zone, at(*times, *refused)):
        for name in ("sales", "users"):
            months = series(client, name, grain="month")
            assert {k[:7]: v for k, v in months.items() if v} == {day[:7]: 2 for day in days}
        for day in days:
            end = date.fromordinal(date.fromisoformat(day).toordinal() + 1)
            assert list(series(client, "users", grain="day", start=day, end=end).values()) == [2]
            hours = series(client, grain="hour", start=day, end=end)
            assert [bucket[:16] for bucket in hours if hours[bucket]] == [
                f"{day}T00:00",
                f"{day}T23:00",
            ]
        with pytest.raises(UsageError, match="over 200,000 buckets"):
            client.query("sales", grain="hour")


def test_unique_is_exact_where_an_estimate_is_not(work):
    users = [index * 0x9E3779B97F4A7C15 % 2**64 for index in range(200_001)]
    messages = [
        f'{{"at": "2026-03-01T{index % 3:02}:00:00Z", "user": {user}}}'
        for index, user in enumerate(users + users[:999])
    ]
    for client in live_and_settled(work, "UTC", messages):
        assert values(client.query("users")) == [200_001]
        assert values(client.query("users", grain="day")) == [200_001]
        running = values(client.query("users", grain="hour", cumulative=True))
        assert running == [66_667, 133_334, 200_001]


def test_sums_do_not_wrap(work):
    price = "9" * 36 + ".99"
    row = {"n": 2**63 - 1, "user": 2**64 - 1, "price": price}
    messages = [{"at": f"2026-03-01T0{hour}:00:00Z", **row} for hour in (0, 0, 1)]
    for client in live_and_settled(work, "UTC", messages):
        assert values(client.query("units")) == [3 * (2**63 - 1)]
        assert values(client.query("user_sum")) == [3 * (2**64 - 1)]
        assert values(client.query("mean")) == [float(2**63 - 1)]
        total = Decimal("2" + "9" * 36 + ".97")
        assert values(client.query("revenue")) == [total]
        assert values(client.query("revenue", grain="hour", cumulative=True))[-1] == total


def test_an_empty_store_has_zeros_and_no_extremes(work):
    work.write(PROJECT.format(zone="UTC"))
    with tallystream.connect(work.folder) as client:
        totals = [values(client.query(name)) for name in ("sales", "users", "mean", "latest")]
        assert totals == [[0], [0], [None], [None]]
        assert values(client.query("mixed")) == [0, 0]
        assert client.query("sales", grain="day", by="shop").column_names == [
            "bucket",
            "shop",
            "value",
        ]
        assert client.catalogue().first is None


def test_filters_take_every_type_and_keep_text_as_text(shop):
    for where, count in [
        ({"shop": "' OR 1 --\\"}, 1),
        ({"shop": ["a", None]}, 3),
        ({"shop": "a", "user": 2}, 1),
        ({"price": "5.0"}, 1),
        ({"id": ID.upper()}, 1),
        ({"paid": True}, 1),
        ({"at": datetime(2026, 3, 1, 9, tzinfo=UTC)}, 1),
        ({"user": 2**64 - 1}, 0),
    ]:
        assert values(shop.query("sales", where=where)) == [count], where
    for column in shop.catalogue().metrics[0].columns:
        assert sum(values(shop.query("sales", by=column))) == len(SALES)
        assert values(shop.query("sales", by=column, grain="month", top=1))
    assert shop.values("sales", "shop", limit=1) == ["a"]
    assert shop.values("sales", "shop", search="or") == ["' OR 1 --\\"]


def test_a_filter_on_zero_keeps_negative_zero(work):
    work.write("""
        streams: {e: {fields: {at: timestamp, x: float}}}
        facts: {e: {time: at, from: {e: {columns: {at: at, x: round(x)}}}}}
        metrics: {n: {fact: e}}""")
    with work.open() as db:
        work.feed(db, "e", [{"at": "2026-03-01T09:00:00Z", "x": x} for x in (-0.25, 0.25, 1)])
        client = Client(db, Scope.operator())
        counts = [values(client.query("n", where=[("x", sign, 0)])) for sign in ("=", "!=")]
        assert counts == [[2], [1]]


def test_zero_and_negative_zero_are_one_group_and_one_value(work):
    work.write("""
        streams: {e: {fields: {at: timestamp, x: float?}}}
        facts: {e: {time: at, from: {e: {columns: {at: at, x: round(x)}}}, by: [x]}}
        metrics: {n: {fact: e}, sizes: {fact: e, measure: unique(x)}}""")
    with work.open() as db:
        work.feed(db, "e", [{"at": "2026-03-01T09:00:00Z", "x": x} for x in (-0.25, 0.25, 1, None)])
        client = Client(db, Scope.operator())
        for _ in ("from the fact", "from the rollups"):
            groups = client.query("n", by="x").to_pylist()
            assert {str(it["x"]): it["value"] for it in groups} == {"0.0": 2, "1.0": 1, "None": 1}
            assert values(client.query("sizes", grain="day")) == [2]
            Settler(db).settle(everything=True)


def test_a_result_that_is_too_large_says_what_to_do(work):
    work.write("""
        streams: {e: {fields: {at: timestamp, x: float}}}
        facts: {e: {time: at, from: e}}
        metrics: {total: {fact: e, measure: sum(x)}}""")
    with work.open() as db:
        work.feed(db, "e", [{"at": "2026-03-01T09:00:00Z", "x": 1e308}] * 2)
        with pytest.raises(OutOfRange, match="Filter out the rows"):
            Client(db, Scope.operator()).query("total")


@pytest.mark.parametrize("name", ["visits", "comeback"])
def test_two_groups_never_share_a_column_of_the_result(work, name):
    work.write("""
        streams: {visits: {fields: {at: timestamp, user: int, value: int, by_value: int}}}
        facts: {visits: {time: at, from: visits}}
        metrics: {visits: {fact: visits}}
        cohorts: {comeback: {actor: user, start: visits}}
    """)
    with work.open() as db, pytest.raises(UsageError, match="would have one name"):
        Client(db, Scope.operator()).query(name, by=["value", "by_value"])


def test_a_row_on_which_a_measure_fails_is_left_out(shop):
    assert values(shop.query("ratio")) == values(shop.query("ratio", where={"user": 1})) == [2]


def test_the_previous_period_of_a_month_is_a_month(shop):
    result = shop.run(Query("revenue", start="2026-03-01", end="2026-04-01", compare=True))
    reply = result.to_json()
    assert reply["rows"] == [{"value": "24.99"}]
    assert reply["previous"] == {
        "range": {"from": "2026-02-01T00:00:00+00:00", "to": "2026-03-01T00:00:00+00:00"},
        "rows": [{"value": "0.10"}],
    }
    assert result.freshness.last_batch_at <= result.freshness.as_of


def test_a_tenant_sees_aggregates_of_its_own_rows(shop):
    tenant = shop.for_tenant(7)
    assert values(tenant.query("owned")) == [3]
    assert values(tenant.query("owned", where={"shop": "' OR 1 --\\"})) == [0]
    assert tenant.values("owned", "shop") == ["a", "=1+1"]
    catalogue = tenant.catalogue()
    assert [(metric.name, list(metric.columns)) for metric in catalogue.metrics] == [
        ("owned", ["shop"])
    ]
    assert (catalogue.funnels, catalogue.last.day) == ([], 1)
    assert tenant.run(Query("owned")).freshness.last_batch_at is None


def test_a_scope_fails_closed(shop):
    assert values(shop.for_tenant(9).query("owned")) == [0]
    for wrong in ("", "acme", "07", " 7", "7.0", "7 OR 1", "*", 2**64 + 7):
        client = shop.for_tenant(wrong)
        for read, *arguments in (
            (client.query, "owned"),
            (client.values, "owned", "shop"),
            (client.catalogue,),
        ):
            with pytest.raises(UsageError) as error:
                read(*arguments)
            assert f"'{wrong}' is not a value of 'owner', which is int" in str(error.value)
    tenant = shop.for_tenant(7)
    for refused in (
        lambda: tenant.query("sales"),
        lambda: tenant.query("mixed"),
        lambda: tenant.query("owned", by="user"),
        lambda: tenant.query("owned", where={"owner": 8}),
        lambda: tenant.values("owned", "user"),
        lambda: tenant.values("sales", "shop"),
        lambda: tenant.sql("SELECT 1"),
        lambda: tenant.for_tenant(8),
        lambda: shop.for_tenant(None),
    ):
        with pytest.raises(UsageError) as error:
            refused()
        assert "revenue" not in str(error.value)
        assert "price" not in str(error.value)
    with pytest.raises(ValueError, match="scope"):
        Scope.for_tenant(None)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("sale", "Did you mean 'sales'?"),
        ("sales --by shops", "Did you mean 'shop'?"),
        ("sales --grain decade", "hour, day, week, month"),
        ("sales --where shop", "COLUMN=VALUE"),
        ("sales --where user=-1", "'-1' is not a value of 'user'"),
        ("sales --where price=1.005", "'1.005' is not a value of 'price'"),
        ("sales --from 2026-02-30", "'2026-02-30' is not a date"),
        ("sales --from 9999-12-31", "from 1900 to 2299"),
        ("sales --from 2026-03-01 --to 2026-03-01", "`to` is exclusive"),
        ("sales --cumulative", "needs a grain"),
        ("sales --top 3", "Name a column"),
        ("sales --by shop --top 0", "from 1 to 100,000"),
        ("sales --compare", "needs a range"),
        ("sales --grain hour --from 1900-01-01 --to 2299-01-01", "over 200,000 buckets"),
        ("sales --output sales.csv", "Name a .parquet file"),
    ],
)
def test_a_wrong_query_is_named(shop_folder, arguments, said):
    result = shop_folder.cli("query", *arguments.split(), check=False)
    assert (result.status, result.out) == (2, "")
    assert said in result.err


def test_limits_on_groups_rows_time_and_memory(shop, monkeypatch):
    with pytest.raises(UsageError, match="over 1,000,000 rows"):
        shop.query("mixed", grain="hour", by="shop", start="2004-01-01", end="2026-09-01")
    with monkeypatch.context() as patch:
        patch.setattr(groups, "MAX_GROUPS", 3)
        with pytest.raises(UsageError, match="over 3 groups"):
            shop.query("sales", by="shop")
        assert values(shop.query("sales", by="shop", top=1)) == [2]
    endless = "SELECT uniqExact(number % {}) FROM system.numbers"
    monkeypatch.setitem(READING, "max_memory_usage", 2**25)
    with pytest.raises(UsageError, match="of memory"):
        reader.Reader(shop._reads.db).rows(endless.format(2**62))
    monkeypatch.setattr(reader, "MAX_SECONDS", 0.1)
    with pytest.raises(UsageError, match=r"took over 0\.1 seconds"):
        reader.Reader(shop._reads.db).rows(endless.format(2))


def test_sql_only_reads(shop, tmp_path):
    table = shop._reads.db.fact_table("sales")
    for statement in (
        "DROP VIEW sales",
        f"/* SELECT */ TRUNCATE TABLE {table}",
        f"SELECT 1; DROP TABLE {table}",
        f"ALTER TABLE {table} DELETE WHERE 1",
        f"WITH 1 AS one INSERT INTO {table} (n) SELECT one",
        f"INSERT INTO FUNCTION file('{tmp_path}/out.csv') SELECT 1",
        f"SELECT 1 INTO OUTFILE '{tmp_path}/out.csv'",
        f"SHOW TABLES INTO OUTFILE '{tmp_path}/out.csv'",
        "SELECT 1 SETTINGS readonly = 0",
        "SELECT 1 FORMAT CSV",
        "SYSTEM STOP MERGES",
        "SET max_threads = 1",
        "",
    ):
        with pytest.raises(UsageError):
            shop.sql(statement)
    assert shop.sql("select count() as n from sales; -- all").to_pylist() == [{"n": len(SALES)}]
    assert not list(tmp_path.iterdir())
    with pytest.raises(UsageError, match="The views are: owned, sales"):
        shop.sql("SELECT * FROM sale")


def test_sql_prints_every_type(shop_folder):
    select = """SELECT id, price, toStartOfHour(toDateTime(at)) AS hour, toInt128(-5) AS wide,
        unhex('FF') AS bytes, [n] AS list FROM sales WHERE paid"""
    assert shop_folder.rows("sql", select) == [
        {
            "id": ID,
            "price": None,
            "hour": "2026-03-01T10:00:00+00:00",
            "wide": "-5",
            "bytes": "\\xff",
            "list": [None],
        }
    ]


def test_the_command_python_and_parquet_give_the_same_rows(shop_folder, tmp_path):
    options = ("revenue", "--grain", "month", "--by", "shop", "--where", "owner=7")
    shop_folder.cli("query", *options, "--output", tmp_path / "query.parquet")
    shop_folder.cli("sql", "SELECT * FROM sales ORDER BY at", "--output", tmp_path / "sql.parquet")
    with tallystream.connect(shop_folder.folder) as client:
        table = client.query("revenue", grain="month", by="shop", where={"owner": 7})
    assert pyarrow.parquet.read_table(tmp_path / "query.parquet") == table
    assert table.schema.field("value").type == pa.decimal128(38, 2)
    assert [str(value) for value in values(table)] == ["0.10", "0.00", "0.00", "19.99"]
    assert shop_folder.cli("query", *options, "--format", "csv").out.splitlines()[:2] == [
        "bucket,shop,value",
        "2026-02-01T00:00:00+00:00,'=1+1,0.10",
    ]
    facts = pyarrow.parquet.read_table(tmp_path / "sql.parquet")
    assert facts["shop"].to_pylist() == [sale.get("shop") for sale in SALES]
    missing = shop_folder.cli("query", "sales", "--output", tmp_path / "no/x.parquet", check=False)
    assert (missing.status, "Cannot write" in missing.err) == (1, True)


def test_the_public_names_exist_and_load_on_demand():
    assert all(getattr(tallystream, name) for name in tallystream.__all__)
    script = "import sys, tallystream; sys.exit('chdb' in sys.modules or 'pyarrow' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
