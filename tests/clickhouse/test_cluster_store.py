"""Sharding, on the engine's own Distributed tables. `services/front_cluster.py` says how."""

from contextlib import closing
from pathlib import Path

import pytest

from tallystream.clickhouse.cluster import replicated, sharding_key
from tallystream.clickhouse.connect import connect_server
from tallystream.clickhouse.quoting import literal
from tallystream.errors import Error
from tallystream.migrate.create import project_rollups, target_tables
from tallystream.project.model import StoreSettings
from tallystream.rollups.settle import Settler
from tallystream.storage import tables
from tests import orders
from tests.clickhouse.test_store import PLAIN, VERSIONS, value, write
from tests.support import Work

ROWS = "SELECT number, {0}, number % 80001, toDate32('2026-05-01') FROM numbers(160000)"


def connect(front, cluster):
    return closing(connect_server(StoreSettings(url=front.url, cluster=cluster), "shop", Path()))


def test_the_versions_of_a_key_meet_in_one_of_two_databases(front):
    """Each part that the Distributed table writes is moved to a database of its shard's own."""
    with connect(front, "sharded") as store:
        store.create(VERSIONS)
        store.execute("SYSTEM STOP MERGES shop_local.versions")
        for version in (2, 1):
            write(store, VERSIONS, ROWS.format(version))
        parts = store.rows(f"""
            SELECT _part AS name, groupUniqArray({sharding_key(VERSIONS)} % 2 + 1) AS shards
            FROM shop_local.versions GROUP BY name""")
        assert sorted(part["shards"] for part in parts) == [[1], [1], [2], [2]]
        for shard in (1, 2):
            own = [part["name"] for part in parts if part["shards"] == [shard]]
            store.execute(f"CREATE DATABASE shard{shard}")
            store.execute(f"CREATE TABLE shard{shard}.t AS shop_local.versions")
            store.execute(f"SYSTEM STOP MERGES shard{shard}.t")
            store.execute(f"""
                INSERT INTO shard{shard}.t
                SELECT * FROM shop_local.versions WHERE _part IN {literal(own)}""")
        store.execute("CREATE TABLE own AS shard1.t ENGINE = Merge(REGEXP('^shard'), '^t$')")
        store.execute("CREATE TABLE both AS own ENGINE = Distributed('sharded', shop, own)")
        own = literal("_database = concat('shard', toString(shardNum()))")
        ask = f"""
            SELECT count() AS rows, min(version) AS version, count(DISTINCT user) AS users
            FROM both FINAL SETTINGS additional_table_filters = {{'shop.own': {own}}}"""
        assert store.rows(ask) == [{"rows": 160_000, "version": 2, "users": 80_001}]
        apart = store.rows(ask, {"distributed_group_by_no_merge": 1})
        assert sum(shard["rows"] for shard in apart) == 160_000
        assert sum(shard["users"] for shard in apart) > 110_000


def test_every_table_can_be_replicated_and_keeps_equal_keys_on_one_shard(tmp_path, front):
    work = Work(tmp_path, {"url": front.url})
    work.write(orders.PROJECT)
    with work.open() as db:
        ours = [table for target in db.applied.tables for table in target_tables(db, target)]
        ours += project_rollups(db)
        for table in (*tables.SYSTEM, *ours):
            assert set(table.shard_by) <= set(table.order_by), table.name
            definition = table.definition(replicated(table.engine))
            db.store.execute(f"CREATE TABLE `copy{table.name}` {definition}")
            engine = f"SELECT engine FROM system.tables WHERE name = 'copy{table.name}'"
            assert value(db.store, engine).startswith("Replicated")


def test_writes_wait_for_every_replica_and_reads_refuse_a_stale_one(front):
    with connect(front, "replicated") as store:
        store.create(PLAIN)
        write(store, PLAIN, "SELECT 1")
        store.execute("INSERT INTO plain SELECT n FROM plain")
        store.rows("SELECT * FROM plain")
    wanted = {
        "distributed_foreground_insert": "1",
        "insert_quorum": "3",
        "skip_unavailable_shards": "0",
        "fallback_to_stale_replicas_for_distributed_queries": "0",
        "load_balancing": "in_order",
    }
    for statement in front.statements[-3:]:
        assert statement["settings"].items() >= wanted.items()


@pytest.mark.long
def test_no_bucket_is_settled_while_every_replica_is_stale(tmp_path, front):
    work = Work(tmp_path, {"url": front.url, "cluster": "sharded"})
    work.write(orders.PROJECT)
    orders.load_products(work)
    with work.open() as db:
        sent = orders.feed_orders(work, db, 1)
        settler = Settler(db)
        front.fault("error", "INSERT INTO `_rollup", code=369)
        with pytest.raises(Error, match="ALL_REPLICAS_ARE_STALE"):
            settler.settle(everything=True)
        front.heal()
        assert settler.settle(everything=True)
        shards = "SELECT uniqExact(shardNum()) FROM " + db.fact_table("orders")
        assert value(db.store, shards) == 2
    assert orders.numbers(work) == orders.recount(sent)


@pytest.mark.parametrize(
    ("cluster", "advice"),
    [
        ("shardde", "Did you mean 'sharded'"),
        ("uneven", "the same number"),
        ("unreplicated", "internal_replication"),
        ("single", "made by Tallystream on shards of weights 1, 1"),
        (None, "would now be on one server"),
    ],
)
def test_a_cluster_that_would_give_wrong_numbers_is_refused(front, cluster, advice):
    with connect(front, "sharded"), pytest.raises(Error, match=advice), connect(front, cluster):
        pass
