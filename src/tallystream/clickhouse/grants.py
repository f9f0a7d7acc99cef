"""The roles that a server needs: one for Tallystream, and one that only reads."""

from tallystream.clickhouse.cluster import READS, local_database, on_cluster
from tallystream.clickhouse.quoting import name
from tallystream.clickhouse.statements import SETTINGS, assignments

_WRITER = (
    "SELECT, INSERT, ALTER TABLE, OPTIMIZE, TRUNCATE, "
    "CREATE DATABASE, CREATE TABLE, CREATE VIEW, DROP TABLE, DROP VIEW"
)
_ENGINES = ("MergeTree", "ReplacingMergeTree", "AggregatingMergeTree")
_SYSTEM_TABLES = ("clusters", "detached_parts", "parts")
_EXACT = ("do_not_merge_across_partitions_select_final", "use_skip_indexes_if_final_exact_mode")


def grants(database: str, cluster: str | None = None) -> list[str]:
    """Statements for an administrator. Running them again changes nothing."""
    writer, analyst = name(f"{database}_writer"), name(f"{database}_analyst")
    where = f" {on_cluster(cluster)}" if cluster else ""
    databases = [database, local_database(database)] if cluster else [database]
    engines = [*(f"Replicated{e}" for e in _ENGINES), "Distributed"] if cluster else _ENGINES
    writes = [
        *(f"{_WRITER} ON {name(each)}.*" for each in databases),
        *(f"TABLE ENGINE ON {engine}" for engine in engines),
        *(f"SELECT ON system.{table}" for table in _SYSTEM_TABLES),
        *(["CLUSTER, REMOTE ON *.*"] if cluster else []),
    ]
    # An analyst's client does not send our settings, and the views are exact only under these.
    exact = {**{key: SETTINGS[key] for key in _EXACT}, **(READS if cluster else {})}
    return [
        f"CREATE ROLE IF NOT EXISTS {writer}{where}",
        *(f"GRANT{where} {privilege} TO {writer}" for privilege in writes),
        f"CREATE ROLE IF NOT EXISTS {analyst}{where} SETTINGS {assignments(exact)}",
        *(f"GRANT{where} SELECT ON {name(each)}.* TO {analyst}" for each in databases),
    ]
