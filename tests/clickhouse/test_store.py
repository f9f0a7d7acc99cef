"""What every kind of store must do.

With TALLYSTREAM_TEST_STORE set, the same tests also run on that server or cluster.
"""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import numpy as np
import pytest

from tallystream.clickhouse.base import Table
from tallystream.clickhouse.connect import connect_embedded, connect_server
from tallystream.clickhouse.embedded import EmbeddedStore
from tallystream.clickhouse.errors import EngineError
from tallystream.clickhouse.quoting import among_numbers
from tallystream.clickhouse.shared import SocketStore
from tallystream.clickhouse.statements import SETTINGS
from tallystream.errors import Error, Unavailable
from tallystream.project.model import StoreSettings
from tests.services.http_front import scratch_database

HOLDER = """
import sys
from contextlib import closing, nullcontext
from pathlib import Path
from tallystream.clickhouse.embedded import EmbeddedStore
from tallystream.clickhouse.shared import share

with closing(EmbeddedStore(Path(sys.argv[1]), "shop")) as store:
    with share(store) if sys.argv[2] == "True" else nullcontext():
        print(flush=True)
        sys.stdin.read()
"""
CHOSEN = os.environ.get("TALLYSTREAM_TEST_STORE", "front")
KINDS = ["embedded", "guest", "front", "front cluster", *(["server"] if CHOSEN != "front" else [])]
VERSIONS = Table(
    "versions",
    {"id": "UInt64", "version": "UInt64", "user": "UInt64", "day": "Date32"},
    order_by=["id"],
    engine="ReplacingMergeTree(version)",
    partition_by="toYYYYMM(day)",
    shard_by=["id"],
)
PLAIN = Table("plain", {"n": "UInt64"}, order_by=["n"])


@contextmanager
def holder(folder, shares=True):
    """Another process that holds a store, until its standard input is closed."""
    command = [sys.executable, "-c", HOLDER, str(folder), str(shares)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        yield process


@pytest.fixture(scope="module", params=KINDS)
def any_store(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    with ExitStack() as stack:
        if request.param == "guest":
            stack.enter_context(holder(folder))
        if request.param in ("embedded", "guest"):
            store = connect_embedded(folder, "shop")
            assert isinstance(store, SocketStore) == (request.param == "guest")
        else:
            if request.param == "server":
                place = CHOSEN, os.environ.get("TALLYSTREAM_TEST_CLUSTER")
            else:
                url = request.getfixturevalue("front_server").url
                place = url, "sharded" if "cluster" in request.param else None
            settings = StoreSettings(**stack.enter_context(scratch_database(*place)))
            store = connect_server(settings, settings.database, Path())
        yield stack.enter_context(closing(store))


@pytest.fixture
def store(any_store):
    yield any_store
    for table in any_store.tables():
        any_store.drop(table)


def write(store, table, select):
    with store.engine() as engine:
        store.write(table.name, list(table.columns), select, engine)


def value(store, sql, settings=None):
    [row] = store.rows(sql, settings)
    [found] = row.values()
    return found


def test_values_come_back_as_they_went_in(store):
    cells = {
        "text 'quoted`": ("String", "a'b\\c\n\0%s {x:UInt8} é; FORMAT CSV"),
        "id": ("UUID", UUID(int=2**127 + 5)),
        "big": ("UInt64", 2**64 - 1),
        "money": ("Decimal(38, 2)", Decimal("12345678901234567.89")),
        "at": ("DateTime64(6, 'UTC')", datetime(1969, 12, 31, 23, 59, 59, 999999, UTC)),
        "day": ("Date32", date(2161, 2, 28)),
        "nothing": ("Nullable(Int64)", None),
        "flag": ("Bool", True),
        "label": ("LowCardinality(String)", "x"),
        "items": ("Array(Nullable(String))", ["a", None]),
    }
    columns = {column: kind for column, (kind, _) in cells.items()}
    row = {column: cell for column, (_, cell) in cells.items()}
    store.create(Table("odd-name", columns, order_by=["id"], shard_by=["id", "money", "at"]))
    store.insert("odd-name", [row])
    store.write_native("odd-name", list(row), store.fetch("SELECT * FROM `odd-name`", "Native"))
    assert store.rows("SELECT * FROM `odd-name`") == [row, row]


def test_a_write_matches_columns_by_position(store):
    store.create(VERSIONS)
    write(store, VERSIONS, "SELECT 7 AS user, toNullable(2), toNullable(2), toDate('2026-01-02')")
    write(store, VERSIONS, "SELECT 1, 1, 1, today() WHERE 0")
    assert store.rows("SELECT * FROM versions") == [
        {"id": 7, "version": 2, "user": 2, "day": date(2026, 1, 2)}
    ]


def test_a_path_that_the_engine_would_cut_short_is_refused(tmp_path):
    with pytest.raises(Error, match="Rename or move"):
        EmbeddedStore(tmp_path / "what?" / "store", "test")
    assert not list(tmp_path.iterdir())


def test_a_native_column_that_the_table_lacks_is_an_error(store):
    store.create(PLAIN)
    with pytest.raises(EngineError):
        store.write_native("plain", ["n"], store.fetch("SELECT 5 AS m", "Native"))
    assert value(store, "SELECT count() FROM plain") == 0


def test_look_alike_inserts_are_all_kept(store):
    store.create(Table(**vars(PLAIN) | {"settings": {"non_replicated_deduplication_window": 9}}))
    for _ in range(2):
        store.insert("plain", [{"n": 5}])
        store.execute("INSERT INTO plain SELECT 5 ORDER BY ALL")
        write(store, PLAIN, "SELECT 5")
    assert value(store, "SELECT sum(n) FROM plain") == 30


def test_the_versions_of_a_key_meet_across_partitions_and_shards(store):
    store.create(VERSIONS)
    write(store, VERSIONS, "SELECT number, 2, number % 7, toDate32('2026-05-01') FROM numbers(500)")
    store.execute("INSERT INTO versions SELECT 499 - id, 1, 99, day - 60 FROM versions")
    store.create_view("latest", "SELECT * FROM versions FINAL")
    assert value(store, "SELECT sum(user) FROM latest") == sum(n % 7 for n in range(500))
    assert value(store, "SELECT count() FROM latest WHERE day < '2026-04-01'") == 0


def test_distinct_counts_and_subqueries_see_every_row(store):
    store.create(VERSIONS)
    rows = "SELECT number, 1, number % 80001, toDate32('2026-05-01') FROM numbers(160000)"
    write(store, VERSIONS, rows)
    assert value(store, "SELECT count(DISTINCT user) FROM versions FINAL") == 80_001
    users = "SELECT user FROM versions FINAL WHERE id < 100"
    assert value(store, f"SELECT count() FROM versions FINAL WHERE user IN ({users})") == 200
    assert value(store, f"SELECT count() FROM versions JOIN ({users}) AS u USING user") == 200


@pytest.mark.parametrize("any_store", ["embedded", "front"], indirect=True)
def test_a_table_can_be_read_while_listed_rows_are_being_deleted(store):
    store.create(PLAIN)
    store.insert("plain", [{"n": n} for n in (1, 2, 2**63 + 2)])
    store.execute("SYSTEM STOP MERGES plain")
    listed = among_numbers("n", np.array([1, 2**63 + 2], np.uint64))
    store.execute(f"ALTER TABLE plain DELETE WHERE {listed}", {"mutations_sync": 0})
    assert store.rows("SELECT n FROM plain") == [{"n": 2}]


def test_tables_are_created_emptied_and_dropped(store):
    for _ in range(2):
        store.create(PLAIN)
        store.create_view("view", "SELECT n FROM plain")
    assert store.tables() == {"plain", "view"}
    store.insert("plain", [{"n": n} for n in range(5)])
    store.delete("plain", "n % 2 = 0")
    assert store.rows("SELECT n FROM view ORDER BY n") == [{"n": 1}, {"n": 3}]
    for table in ("view", "plain", "plain"):
        store.drop(table)
    assert store.tables() == set()
    store.create(PLAIN)
    assert store.rows("SELECT * FROM plain") == []


def test_our_settings_hold_and_a_statements_own_last_for_it_alone(store):
    store.create(PLAIN)
    held = {row["name"]: row["value"] for row in store.rows("SELECT * FROM system.settings")}
    assert all(held[key] == str(wanted) for key, wanted in SETTINGS.items() if key in held)
    assert value(store, "SELECT count() FROM plain", {"readonly": 1, "max_threads": 1}) == 0
    with pytest.raises(EngineError) as refused:
        store.execute("INSERT INTO plain VALUES (1)", {"readonly": 1})
    assert refused.value.code == "READONLY"
    store.insert("plain", [{"n": 1}])
    assert value(store, "SELECT count() FROM plain") == 1


@pytest.mark.parametrize(
    ("sql", "code", "passing"),
    [
        ("SELECT * FROM absent", "UNKNOWN_TABLE", False),
        ("SELECT toUInt8('(TOO_MANY_PARTS)')", "CANNOT_PARSE_TEXT", False),
        ("SELECT toUInt8('\\xFF')", "CANNOT_PARSE_TEXT", False),
        (
            "SELECT throwIf(number = 300000) FROM numbers(400000)",
            "FUNCTION_THROW_IF_VALUE_IS_NON_ZERO",
            False,
        ),
        (
            "SELECT groupArray(number) FROM numbers(1e8) SETTINGS max_memory_usage = 1e7",
            "MEMORY_LIMIT_EXCEEDED",
            True,
        ),
    ],
)
def test_an_error_has_its_code_and_says_whether_to_retry(store, sql, code, passing):
    with pytest.raises(EngineError) as caught:
        store.rows(sql)
    assert (caught.value.code, isinstance(caught.value, Unavailable)) == (code, passing)
    assert value(store, "SELECT 1") == 1


def test_a_large_statement_and_a_large_result_pass(store):
    text = "x" * 3_000_000
    assert value(store, f"SELECT '{text}' AS text") == text


def test_threads_share_a_store(store):
    store.create(PLAIN)

    def insert_and_read(n):
        store.insert("plain", [{"n": n}])
        return value(store, f"SELECT n FROM plain WHERE n = {n}")

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(insert_and_read, range(16))) == list(range(16))
