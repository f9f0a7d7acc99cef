# Two workers and an API process, with Kafka, ClickHouse, Prometheus and Grafana, on one machine.
# docs/operations.md has the commands.
name: tallystream

x-tallystream: &tallystream
  build: ..
  environment: &environment
    KAFKA: kafka:19092
    CLICKHOUSE_URL: http://writer:${WRITER_PASSWORD:?see deploy/secrets.sh}@clickhouse:8123
    TALLYSTREAM_SECRET: ${TALLYSTREAM_SECRET:?see deploy/secrets.sh}
  volumes:
    - &project ${PROJECT:-../examples/shop}:/project:ro
  depends_on:
    clickhouse:
      condition: service_healthy
    topics:
      condition: service_completed_successfully
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - import urllib.request as r; r.urlopen("http://127.0.0.1:8000/readyz")
    interval: 10s
    start_period: 1m
  stop_grace_period: 30s
  restart: unless-stopped

x-after-setup: &after-setup
  depends_on:
    setup:
      condition: service_completed_successfully
  restart: unless-stopped

services:
  worker-1: *tallystream
  worker-2: *tallystream

  api:
    <<: *tallystream
    command: [run, --no-consume, --host, 0.0.0.0]
    ports:
      - 127.0.0.1:8000:8000

  setup:
    build: ..
    # New volumes belong to root.
    user: "0"
    entrypoint: [sh, /setup.sh, /generated]
    environment:
      <<: *environment
      WRITER_PASSWORD: ${WRITER_PASSWORD}
      ANALYST_PASSWORD: ${ANALYST_PASSWORD:?see deploy/secrets.sh}
    volumes:
      - *project
      - ./setup.sh:/setup.sh:ro
      - clickhouse-users:/generated/clickhouse
      - prometheus-config:/generated/prometheus
      - grafana-config:/generated/grafana

  kafka:
    image: &kafka apache/kafka:4.1.2
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: INSIDE://:19092,OUTSIDE://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    ports:
      - 127.0.0.1:9092:9092
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 15s
      start_period: 1m
    restart: unless-stopped

  topics:
    image: *kafka
    entrypoint: [sh, -ec]
    command:
      - |
        for topic in ${TOPICS:-shop.hits shop.orders}; do
          /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:19092 \
            --create --if-not-exists --partitions 4 --topic "$$topic"
        done
    depends_on:
      kafka:
        condition: service_healthy

  clickhouse:
    <<: *after-setup
    image: clickhouse/clickhouse-server:26.8.34.13
    environment:
      CLICKHOUSE_USER: admin
      CLICKHOUSE_PASSWORD: ${ADMIN_PASSWORD:?see deploy/secrets.sh}
      CLICKHOUSE_DEFAULT_ACCESS_MANAGEMENT: 1
      # Not only on an empty volume, so that another PROJECT's database gets its grants.
      CLICKHOUSE_ALWAYS_RUN_INITDB_SCRIPTS: 1
    ports:
      - 127.0.0.1:8123:8123
    volumes:
      - clickhouse:/var/lib/clickhouse
      - clickhouse-users:/docker-entrypoint-initdb.d:ro,nocopy
    ulimits:
      nofile: 262144
    healthcheck:
      # While the image makes the users, the server answers on loopback only.
      test: [CMD, wget, --quiet, --spider, "http://clickhouse:8123/ping"]
      interval: 5s
      start_period: 1m

  prometheus:
    <<: *after-setup
    image: prom/prometheus:v3.5.0
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - prometheus:/prometheus
      - prometheus-config:/etc/prometheus:ro,nocopy

  grafana:
    <<: *after-setup
    image: grafana/grafana:13.0.3
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${ADMIN_PASSWORD}
      GF_PLUGINS_PREINSTALL_SYNC: grafana-clickhouse-datasource@4.23.5
      PROMETHEUS_URL: http://prometheus:9090
      CLICKHOUSE_USER: analyst
      CLICKHOUSE_PASSWORD: ${ANALYST_PASSWORD}
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - grafana:/var/lib/grafana
      - grafana-config:/etc/grafana/provisioning:ro,nocopy

volumes:
  kafka:
  clickhouse:
  clickhouse-users:
  prometheus:
  prometheus-config:
  grafana:
  grafana-config:
