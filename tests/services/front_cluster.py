"""The HTTP front's clusters: real Distributed tables, whose every shard is this one engine.

chDB cannot listen on a port, and ClickHouse reaches a shard with a database of its own only by
network. So the shards of a cluster share one table here, and each reads only the rows that the
sharding key gives it. No table is replicated: that needs a port too.
"""

import re
from pathlib import Path
from xml.sax.saxutils import escape

# Each shard's number of replicas, and its internal_replication.
CLUSTERS = {
    "single": [(1, True)],
    "sharded": [(1, True), (1, True)],
    # An insert reaches the one table once for each replica.
    "replicated": [(3, True)],
    "uneven": [(2, True), (1, True)],
    "unreplicated": [(2, False)],
}
ON_CLUSTER = re.compile(
    r"^(\s*(?:CREATE|DROP|ALTER|DELETE|OPTIMIZE|TRUNCATE) [^\n(]*?) ON CLUSTER `\w+`"
)
REPLICATED = re.compile(r"ENGINE = Replicated(\w*MergeTree)\('[^']*', '[^']*'(?:, )?")
DISTRIBUTED = "SELECT engine_full FROM system.tables WHERE engine = 'Distributed'"
SHARDED = re.compile(r"Distributed\('sharded', '(.*?)', '(.*?)', (.*)\)")


def configure(directory, port, grants, profile):
    replica = f"<replica><host>127.0.0.1</host><port>{port}</port></replica>"

    def shard(replicas, internal):
        replication = f"<internal_replication>{int(internal)}</internal_replication>"
        return f"<shard>{replication}{replica * replicas}</shard>"

    clusters = "".join(
        f"<{name}>{''.join(shard(*each) for each in shards)}</{name}>"
        for name, shards in CLUSTERS.items()
    )
    file = Path(directory, "config.xml")
    file.write_text(f"""
        <clickhouse>
            <tcp_port>{port}</tcp_port>
            <remote_servers>{clusters}</remote_servers>
            <zookeeper><implementation>testkeeper</implementation></zookeeper>
            <macros><shard>1</shard><replica>1</replica></macros>
            {_limited_user(directory, grants, profile) if grants else ""}
        </clickhouse>""")
    return file


def on_one_server(sql):
    """Cluster DDL without the parts that need other servers."""
    plain, found = ON_CLUSTER.subn(r"\1", sql)
    return REPLICATED.sub(r"ENGINE = \1(", plain) if found else sql


def shard_filters(engines):
    """The setting that shows each shard of `sharded` its own rows of these Distributed engines."""

    def quoted(text):
        return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"

    filters = [
        f"{quoted(f'{found[1]}.{found[2]}')}: {quoted(f'shardNum() IN (0, {found[3]} % 2 + 1)')}"
        for found in filter(None, map(SHARDED.match, engines))
    ]
    return {"additional_table_filters": f"{{{', '.join(filters)}}}"} if filters else {}


def _limited_user(directory, grants, profile):
    """The profile's `constraints` are given as XML."""
    defaults = "".join(f"<{key}>{value}</{key}>" for key, value in profile.items())
    file = Path(directory, "users.xml")
    file.write_text(f"""
        <clickhouse>
            <profiles><default>{defaults}</default></profiles>
            <users><default>
                <password/>
                <networks><ip>::/0</ip></networks>
                <profile>default</profile>
                <grants>{"".join(f"<query>{escape(grant)}</query>" for grant in grants)}</grants>
            </default></users>
        </clickhouse>""")
    return f"""
        <users_config>{file}</users_config>
        <access_control_improvements>
            <table_engines_require_grant>true</table_engines_require_grant>
        </access_control_improvements>"""
