# Two shards of two replicas, for the test suite. The first server also serves alone.
name: tallystream-tests

x-server: &server
  image: clickhouse/clickhouse-server:26.8.34.13
  volumes:
    - ./cluster.xml:/etc/clickhouse-server/config.d/cluster.xml:ro
  depends_on: [keeper]
  healthcheck:
    test: [CMD, clickhouse-client, --query, "SELECT 1 FROM system.zookeeper WHERE path = '/'"]
    interval: 2s
    retries: 60

x-open: &open
  CLICKHOUSE_SKIP_USER_SETUP: 1

services:
  keeper:
    image: clickhouse/clickhouse-keeper:26.8.34.13
    volumes:
      - ./keeper.xml:/etc/clickhouse-keeper/keeper_config.xml:ro
  a1:
    <<: *server
    hostname: a1
    environment: {<<: *open, SHARD: a, REPLICA: a1}
    ports:
      - 127.0.0.1:8123:8123
  a2:
    <<: *server
    hostname: a2
    environment: {<<: *open, SHARD: a, REPLICA: a2}
  b1:
    <<: *server
    hostname: b1
    environment: {<<: *open, SHARD: b, REPLICA: b1}
  b2:
    <<: *server
    hostname: b2
    environment: {<<: *open, SHARD: b, REPLICA: b2}
