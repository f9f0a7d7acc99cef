"""The roles that a server needs: one for Tallystream, and one that only reads."""

from tallystream.clickhouse.cluster import READS, local_database, on_cluster
from tallystream.clickhouse.quoting import name
from tallystream.clickhouse.statements import SETTINGS, assignments

_WRITER = [
    *("SELECT", "INSERT", "ALTER TABLE", "OPTIMIZE", "TRUNCATE", "CHECK"),
    *("CREATE DATABASE", "CREATE TABLE", "CREATE VIEW", "DROP TABLE", "DROP VIEW"),
]
_ENGINES = ("MergeTree", "ReplacingMergeTree", "AggregatingMergeTree")
_SYSTEM_TABLES = ("clusters", "detached_parts", "one", "parts", "replicas", "tables")
_EXACT = ("do_not_merge_across_partitions_select_final", "use_skip_indexes_if_final_exact_mode")


def scratch_prefix(database: str) -> str:
    """What the names of the databases that `store check` makes begin with."""
    return f"_check_{database}_"


def writer_privileges(database: str, cluster: str | None) -> dict[str, list[str]]:
    """By what they are granted on."""
    engines = [*(f"Replicated{e}" for e in _ENGINES), "Distributed"] if cluster else _ENGINES
    return {
        **{f"{name(each)}.*": _WRITER for each in _databases(database, cluster)},
        f"{name(scratch_prefix(database))}*.*": [*_WRITER, "DROP DATABASE"],
        **{engine: ["TABLE ENGINE"] for engine in engines},
        **{f"system.{table}": ["SELECT"] for table in _SYSTEM_TABLES},
        **({"*.*": ["CLUSTER", "REMOTE", "CREATE TEMPORARY TABLE"]} if cluster else {}),
    }


def _databases(database: str, cluster: str | None) -> list[str]:
    return [database, local_database(database)] if cluster else [database]


def grants(database: str, cluster: str | None = None) -> list[str]:
    """Statements for an administrator. Running them again changes nothing."""
    writer, analyst = name(f"{database}_writer"), name(f"{database}_analyst")
    where = f" {on_cluster(cluster)}" if cluster else ""
    databases = _databases(database, cluster)
    writes = [
        f"{', '.join(privileges)} ON {target}"
        for target, privileges in writer_privileges(database, cluster).items()
    ]
    # An analyst's client does not send our settings, and the views are exact only under these.
    exact = {**{key: SETTINGS[key] for key in _EXACT}, **(READS if cluster else {})}
    return [
        f"CREATE ROLE IF NOT EXISTS {writer}{where}",
        *(f"GRANT{where} {privilege} TO {writer}" for privilege in writes),
        f"CREATE ROLE IF NOT EXISTS {analyst}{where} SETTINGS {assignments(exact)}",
        *(f"GRANT{where} SELECT ON {name(each)}.* TO {analyst}" for each in databases),
    ]
