<clickhouse>
    <remote_servers>
        <sharded>
            <shard>
                <internal_replication>true</internal_replication>
                <replica><host>a1</host><port>9000</port></replica>
                <replica><host>a2</host><port>9000</port></replica>
            </shard>
            <shard>
                <internal_replication>true</internal_replication>
                <replica><host>b1</host><port>9000</port></replica>
                <replica><host>b2</host><port>9000</port></replica>
            </shard>
        </sharded>
    </remote_servers>
    <zookeeper>
        <node><host>keeper</host><port>9181</port></node>
    </zookeeper>
    <macros>
        <shard from_env="SHARD"/>
        <replica from_env="REPLICA"/>
    </macros>
</clickhouse>
