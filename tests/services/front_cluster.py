"""The HTTP front's clusters: real Distributed tables, whose every shard is this one engine.

chDB cannot listen on a port, and ClickHouse reaches a shard with a database of its own only by
network. So rows cannot be split over two shards here, and there is no Keeper to replicate with.
"""

import re
from pathlib import Path

# Each shard's number of replicas, and its internal_replication.
CLUSTERS = {
    "single": [(1, True)],
    # Both shards read the same tables, so a query sees every row twice.
    "mirrored": [(2, True), (2, True)],
    "uneven": [(2, True), (1, True)],
    "unreplicated": [(2, False)],
}
ON_CLUSTER = re.compile(r"^(\s*(?:CREATE|DROP|ALTER|OPTIMIZE|TRUNCATE) [^\n(]*?) ON CLUSTER `\w+`")
REPLICATED = re.compile(r"ENGINE = Replicated(\w*MergeTree)\('[^']*', '[^']*'(?:, )?")


def configure(directory, port):
    replica = f"<replica><host>127.0.0.1</host><port>{port}</port></replica>"

    def shard(replicas, internal):
        replication = f"<internal_replication>{int(internal)}</internal_replication>"
        return f"<shard>{replication}{replica * replicas}</shard>"

    clusters = "".join(
        f"<{name}>{''.join(shard(*each) for each in shards)}</{name}>"
        for name, shards in CLUSTERS.items()
    )
    file = Path(directory, "config.xml")
    file.write_text(
        f"<clickhouse><tcp_port>{port}</tcp_port>"
        f"<remote_servers>{clusters}</remote_servers></clickhouse>"
    )
    return file


def on_one_server(sql):
    """Cluster DDL without the parts that need Keeper."""
    plain, found = ON_CLUSTER.subn(r"\1", sql)
    return REPLICATED.sub(r"ENGINE = \1(", plain) if found else sql
