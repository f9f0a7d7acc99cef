"""`check`, and what real Kafka and Postgres do beside the usual."""

import json
import socket
import socketserver
import struct
import threading
from contextlib import closing, suppress

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
)

from scripts.kafka import Broker, missing_program
from tallystream.dimensions import postgres as postgres_cache
from tallystream.dimensions.opening import open_cache
from tallystream.errors import Error, Unavailable
from tallystream.sources.kafka import topics
from tests.services import need
from tests.services.kafka import Cluster
from tests.support import eventually

SASL_HANDSHAKE = 17
PROJECT = """
kafka: {kafka}
streams:
  orders: {{topic: {topic}, {stream} fields: {{at: timestamp, shop: int}}}}
facts: {{orders: {{time: at, from: orders}}}}
metrics: {{orders: {{fact: orders}}}}
"""
ORDER = {"at": "2026-03-01T10:00:00Z", "shop": 1}


def write(work, kafka, topic, stream="", more=""):
    work.write(PROJECT.format(kafka=json.dumps(kafka), topic=topic, stream=stream) + more)


def dimension(url, query):
    settings = {"key": "id", "fields": {"id": "int"}, "postgres": {"url": url, "query": query}}
    return f"dimensions: {json.dumps({'shops': settings})}\n"


def problems(work):
    rows = work.cli("check", "--format", "json", check=False).json["rows"]
    return {row["check"]: row["problem"] for row in rows}


@pytest.mark.long
def test_check_names_each_missing_right_and_service(work, postgres, registry, monkeypatch):
    need(not missing_program(), "needs a real Kafka broker (install Java 17 and Maven)")
    monkeypatch.setattr("tallystream.checks.store.check_store", lambda project: ())
    postgres.execute("CREATE TABLE shops (id int)")
    others = dimension(postgres.url, "SELECT id FROM shops WHERE id = ANY($1)")
    others += f"registry: {{url: '{registry.url}'}}\n"
    with Broker(secure=True) as broker, Cluster(broker.address) as cluster:
        for topic in ("orders", "dead"):
            cluster.topic(name=topic)
        cluster.produce("orders", [ORDER])
        stream = "format: avro, group: metrics, dead_letters: dead,"
        write(work, broker.secure_settings, "orders", stream, others)
        assert list(problems(work).values()) == [None] * 6
        admin = AdminClient({"bootstrap.servers": broker.address})
        assert admin.list_consumer_groups().result().valid == []

        def only_describe(kind, name):
            rule = ("User:tallystream", "*", AclOperation.DESCRIBE, AclPermissionType.ALLOW)
            [made] = admin.create_acls(
                [AclBinding(kind, name, ResourcePatternType.LITERAL, *rule)]
            ).values()
            made.result()

        only_describe(ResourceType.GROUP, "metrics")
        only_describe(ResourceType.TOPIC, "dead")
        registry.auth = "user:secret"
        postgres.stop()
        found = eventually(lambda: (now := problems(work))["The topic dead can be written"] and now)
        assert "lack Write on the topic dead" in found["The topic dead can be written"]
        assert "lack Read on the group metrics" in found["The group metrics can be joined"]
        assert "its credentials" in found["The schemas of orders can be read"]
        assert "Postgres is unreachable" in found["The dimension shops can be read"]

        wrong = {**broker.secure_settings, "sasl.password": "wrong"}
        monkeypatch.setattr(topics, "TIMEOUT", 1.0)
        with topics.Topic(wrong, "orders") as topic, pytest.raises(Error) as refused:
            topic.describe()
        assert "refuses access" in str(refused.value)
        assert not isinstance(refused.value, Unavailable)


def test_a_connection_that_drops_while_logging_in_is_an_outage(real_kafka, monkeypatch):
    host, port = real_kafka.address.split(":")

    class DropsTheHandshake(socketserver.StreamRequestHandler):
        def handle(self):
            with socket.create_connection((host, port)) as broker, suppress(struct.error, OSError):
                replies = broker.makefile("rb")
                while (
                    struct.unpack_from(">h", request := sized(self.rfile), 4)[0] != SASL_HANDSHAKE
                ):
                    broker.sendall(request)
                    self.wfile.write(sized(replies))

    def sized(file):
        size = file.read(4)
        return size + file.read(struct.unpack(">i", size)[0])

    monkeypatch.setattr(topics, "TIMEOUT", 1.0)
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), DropsTheHandshake) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, args=[0.05]).start()
        settings = {
            "bootstrap.servers": f"127.0.0.1:{proxy.server_address[1]}",
            "security.protocol": "SASL_PLAINTEXT",
            **{"sasl.mechanism": "PLAIN", "sasl.username": "a", "sasl.password": "b"},
        }
        try:
            with topics.Topic(settings, "any") as topic, pytest.raises(Unavailable, match="SASL"):
                topic.describe()
        finally:
            proxy.shutdown()


def test_a_topic_that_gains_an_id_is_not_counted_again(work, real_kafka):
    topic = real_kafka.topic()
    write(work, {"bootstrap.servers": real_kafka.address}, topic)
    real_kafka.produce(topic, [ORDER] * 3)
    with pytest.MonkeyPatch.context() as old_brokers:
        old_brokers.setattr(topics.Topic, "_topic_id", lambda self: topics._NO_TOPIC_ID)
        work.cli("run", "--drain")
    real_kafka.produce(topic, [ORDER])
    work.cli("run", "--drain")
    assert work.rows("query", "orders") == [{"value": 4}]


def test_a_postgres_query_that_does_not_end_is_an_outage(work, postgres, monkeypatch):
    monkeypatch.setattr(postgres_cache, "QUERY_MILLISECONDS", 200)
    query = "SELECT id FROM unnest($1::int[]) AS id, pg_sleep(id)"
    write(work, {}, "null", more=dimension(postgres.url, query))
    with (
        work.open() as db,
        db.store.engine() as engine,
        closing(open_cache(db, "shops", engine)) as cache,
    ):
        for _ in range(8):
            assert cache.fetch(["0"])
        prepared = cache._connect().execute("SELECT count(*) FROM pg_prepared_statements")
        assert prepared.fetchone() == (0,)
        with pytest.raises(Unavailable, match="statement timeout"):
            cache.fetch(["30"])
