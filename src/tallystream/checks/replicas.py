"""Checks that every replica of a cluster has the project's tables, and keeps up with them."""

from collections import defaultdict

from tallystream.clickhouse.base import Store
from tallystream.clickhouse.cluster import local_database
from tallystream.clickhouse.quoting import literal, one_of

LAG_SECONDS = 2
"""Reads refuse a replica that is a second behind, which a healthy one can be for a moment."""
_EVERY_REPLICA = {"skip_unavailable_shards": 0}


def lagging_replicas(store: Store, cluster: str, database: str) -> str | None:
    found = store.rows(
        f"""SELECT replica_name, table, absolute_delay AS seconds,
            is_readonly OR is_session_expired AS is_cut_off
        FROM clusterAllReplicas({literal(cluster)}, system.replicas)
        WHERE database = {literal(local_database(database))}
            AND (is_cut_off OR seconds >= {LAG_SECONDS})
        ORDER BY is_cut_off DESC, seconds DESC LIMIT 1 BY replica_name""",
        _EVERY_REPLICA,
    )
    problems = [
        f"The replica {row['replica_name']} cannot write {row['table']}. Restore its connection "
        "to Keeper."
        if row["is_cut_off"]
        else f"The replica {row['replica_name']} is {row['seconds']} seconds behind on "
        f"{row['table']}, and inserts wait for it. Its system.replication_queue says why."
        for row in found
    ]
    return " ".join(problems) or None


def incomplete_replicas(store: Store, cluster: str, database: str) -> str | None:
    """A server that has replaced another starts with no tables."""
    everywhere = f"clusterAllReplicas({literal(cluster)}, system.%s)"
    server = "concat(hostName(), ':', toString(tcpPort())) AS server"
    rows = store.rows(
        f"""SELECT {server}, concat(database, '.', name) AS table FROM {everywhere % "tables"}
        WHERE database IN {one_of([database, local_database(database)])}
        UNION ALL SELECT {server}, '' FROM {everywhere % "one"}""",
        _EVERY_REPLICA,
    )
    return describe_missing_tables([(row["server"], row["table"]) for row in rows])


def describe_missing_tables(held: list[tuple[str, str]]) -> str | None:
    """`held` has each server with each of its tables, and once with no name."""
    tables: dict[str, set[str]] = defaultdict(set)
    for server, table in held:
        tables[server].add(table)
    every = {table for _, table in held}
    problems = [
        f"The server {server} lacks {len(every - own)} of the tables, such as {min(every - own)}."
        for server, own in sorted(tables.items())
        if own != every
    ]
    if not problems:
        return None
    return (
        f"{' '.join(problems)} Stop the workers. If it replaces another, run SYSTEM DROP REPLICA "
        "for the old one. Then run on it the statements that SHOW CREATE gives on a complete "
        "server, for both databases and their tables."
    )
