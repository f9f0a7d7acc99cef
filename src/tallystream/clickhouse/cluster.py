"""A store on a sharded, replicated cluster.

Statements name Distributed tables. The rows are in Replicated tables of the same names, in a
second database.
"""

from pathlib import Path

from tallystream.clickhouse.base import ANY_SIZE, DELETING, Table, deletion
from tallystream.clickhouse.quoting import literal, name, names
from tallystream.clickhouse.server import ServerStore
from tallystream.clickhouse.statements import Settings
from tallystream.errors import Error, suggest
from tallystream.project.model import StoreSettings

READS: Settings = {
    # Every shard answers, and one server merges their states: distinct counts stay exact.
    "skip_unavailable_shards": 0,
    "optimize_skip_unused_shards": 0,
    "distributed_group_by_no_merge": 0,
    # A subquery sees all shards, not only the one that it runs on.
    "distributed_product_mode": "global",
    "prefer_global_in_and_join": 1,
    # A replica that is still copying, such as a new one, is not asked.
    "max_replica_delay_for_distributed_queries": 1,
    "fallback_to_stale_replicas_for_distributed_queries": 0,
}
"""What any reader needs for an exact answer."""
FIRST_REPLICA: Settings = {"load_balancing": "in_order", "prefer_localhost_replica": 0}
"""An insert is visible on one replica before it is confirmed. With every statement on the same
replica, a read never misses a row that an earlier one saw."""
WRITES: Settings = {
    "distributed_foreground_insert": 1,
    "insert_shard_id": 0,
    # Otherwise INSERT SELECT leaves each row on the shard that read it, whatever its key.
    "parallel_distributed_insert_select": 0,
    "insert_quorum_parallel": 1,
    "insert_quorum_timeout": 60_000,
    "distributed_ddl_output_mode": "throw",
    "distributed_ddl_task_timeout": 180,
}
_REPLICATION = "'/clickhouse/tables/{shard}/{database}/{table}', '{replica}'"


def local_database(database: str) -> str:
    return f"{database}_local"


def on_cluster(cluster: str) -> str:
    return f"ON CLUSTER {name(cluster)}"


def replicated(engine: str) -> str:
    """The Replicated form of a MergeTree engine."""
    family, _, arguments = engine.removesuffix(")").partition("(")
    return f"Replicated{family}({', '.join(filter(None, [_REPLICATION, arguments]))})"


def sharding_key(table: Table) -> str:
    return f"cityHash64({names(table.shard_by)})" if table.shard_by else "0"


class ClusterStore(ServerStore):
    def __init__(self, settings: StoreSettings, database: str, folder: Path = Path()) -> None:
        self._cluster = settings.cluster or ""
        self._everywhere = on_cluster(self._cluster)
        super().__init__(settings, database, folder)

    def create(self, table: Table) -> None:
        # Cluster DDL waits for every server, so it is sent only when needed.
        if table.name in self.tables():
            return
        local = self._local(table.name)
        definition = self._definition(table, replicated(table.engine))
        self.execute(f"CREATE TABLE IF NOT EXISTS {local} {self._everywhere} {definition}")
        place = ", ".join(map(literal, (self._cluster, local_database(self.database), table.name)))
        self.execute(
            f"CREATE TABLE IF NOT EXISTS {self._distributed(table.name)} {self._everywhere} "
            f"AS {local} ENGINE = Distributed({place}, {sharding_key(table)})"
        )

    def create_view(self, view: str, select: str) -> None:
        self.execute(
            f"CREATE OR REPLACE VIEW {self._distributed(view)} {self._everywhere} AS {select}"
        )

    def drop(self, table: str) -> None:
        # The name goes last, so that a drop that was interrupted is found and done again.
        for target in (self._local(table), self._distributed(table)):
            self.execute(f"DROP TABLE IF EXISTS {target} {self._everywhere} SYNC", ANY_SIZE)

    def delete(self, table: str, condition: str, *, rewrite: bool = True) -> None:
        everywhere = f"{self._local(table)} {self._everywhere}"
        self.execute(deletion(everywhere, condition, rewrite=rewrite), DELETING)

    def link(self, table: str, source: str) -> None:
        attach = f"ATTACH PARTITION ALL FROM {self._local(source)}"
        everywhere = f"{self._local(table)} {self._everywhere}"
        self.execute(f"ALTER TABLE {everywhere} {attach}", {"alter_sync": 2})

    def physical(self, table: str) -> str:
        return f"{self._local(table)} {self._everywhere}"

    def modify_column(self, table: str, column: str, engine_type: str) -> None:
        change = f"MODIFY COLUMN {name(column)} {engine_type}"
        for target in (self._local(table), self._distributed(table)):
            self.execute(f"ALTER TABLE {target} {self._everywhere} {change}", {"alter_sync": 2})

    def _local(self, table: str) -> str:
        return f"{name(local_database(self.database))}.{name(table)}"

    def _distributed(self, table: str) -> str:
        return f"{name(self.database)}.{name(table)}"

    def _prepare(self) -> None:
        weights, replicas = self._shape()
        # With a quorum of all, no replica lacks a confirmed row. A majority would need serial
        # quorum inserts, which refuse a second worker's insert while the first one's is under way.
        self._settings |= {**READS, **FIRST_REPLICA, **WRITES, "insert_quorum": replicas}
        spread = f"shards of weights {', '.join(map(str, weights))}"
        self._create_database(self.database, spread, self._everywhere)
        self._create_database(local_database(self.database), spread, self._everywhere)

    def _shape(self) -> tuple[list[int], int]:
        """Each shard's weight, and the number of replicas that they all have."""
        found = self.rows("""
            SELECT cluster, any(shard_weight) AS weight, count() AS replicas,
                min(internal_replication) AS internal
            FROM system.clusters GROUP BY cluster, shard_num ORDER BY cluster, shard_num""")
        shards = [shard for shard in found if shard["cluster"] == self._cluster]
        if not shards:
            known = suggest(self._cluster, (shard["cluster"] for shard in found))
            raise Error(f"The server at {self.address} has no cluster {self._cluster!r}. {known}")
        replicas = [shard["replicas"] for shard in shards]
        if len(set(replicas)) > 1:
            raise Error(
                f"The shards of {self._cluster!r} have {', '.join(map(str, replicas))} replicas. "
                "Give each the same number, since one quorum applies to all."
            )
        if replicas[0] > 1 and not all(shard["internal"] for shard in shards):
            raise Error(
                f"Set internal_replication on every shard of {self._cluster!r}. Without it, each "
                "row would be written once for every replica."
            )
        return [shard["weight"] for shard in shards], replicas[0]
