"""The services that the other tests rely on behave as they say."""

import io
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from clickhouse_connect.driver.exceptions import DatabaseError, OperationalError
from clickhouse_connect.driver.external import ExternalData
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.error import SchemaRegistryError
from confluent_kafka.serialization import MessageField, SerializationContext

from scripts.kafka import Broker, missing_program
from tests.services import need
from tests.services.http_front import Front
from tests.services.kafka import Cluster, Record


@pytest.fixture(params=["shared", "mock"])
def cluster(request):
    if request.param == "shared":
        yield request.getfixturevalue("kafka")
    else:
        with Cluster() as mock:
            yield mock


@pytest.fixture
def client(front):
    """A client of the front, with an empty table `t`."""
    client = front.client()
    client.command("CREATE TABLE t (n UInt64) ENGINE = MergeTree ORDER BY n")
    return client


def values(cluster, topic):
    return [record.value for record in cluster.read(topic)]


def test_messages_and_offsets_come_back(cluster):
    topic = cluster.topic(partitions=2)
    assert cluster.read(topic) == []
    full = Record(b"x", b"key", [("header", b"1")], timestamp=1_000, partition=1)
    cluster.produce(topic, [b"a", None, {"n": 1}, full], partition=0)
    assert values(cluster, topic) == [b"a", None, b'{"n": 1}', b"x"]
    assert cluster.read(topic)[-1] == full

    assert cluster.committed(topic, topic) == {}
    consumer = Consumer({"bootstrap.servers": cluster.address, "group.id": topic})
    consumer.commit(offsets=[TopicPartition(topic, 0, 2)], asynchronous=False)
    consumer.close()
    assert cluster.committed(topic, topic) == {0: 2}


def test_topics_can_be_cut_widened_and_recreated(real_kafka):
    topic = real_kafka.topic()
    real_kafka.produce(topic, [b"a", b"b"])
    real_kafka.delete_records(topic, before=1)
    real_kafka.add_partitions(topic, 2)
    real_kafka.produce(topic, [b"c"], partition=1)
    assert values(real_kafka, topic) == [b"b", b"c"]
    real_kafka.delete_topic(topic)
    assert values(real_kafka, real_kafka.topic(name=topic)) == []


def test_an_aborted_transaction_is_not_read(real_kafka):
    topic = real_kafka.topic()
    with real_kafka.transaction(abort=True) as produce:
        produce(topic, [b"aborted"])
    with real_kafka.transaction() as produce:
        produce(topic, [b"committed"])
    assert values(real_kafka, topic) == [b"committed"]


@pytest.mark.long
def test_a_secure_broker_keeps_its_data_over_a_restart():
    need(not missing_program(), "needs a real Kafka broker (install Java 17 and Maven)")
    with Broker(secure=True) as broker, Cluster(broker.address) as cluster:
        topic = cluster.topic()
        cluster.produce(topic, [b"kept"])
        broker.restart()
        assert values(cluster, topic) == [b"kept"]
        assert topic in AdminClient(broker.secure_settings).list_topics(timeout=30).topics


def test_postgres_keeps_its_data_while_stopped(postgres):
    postgres.execute("CREATE TABLE t AS SELECT 1 AS n")
    postgres.stop()
    with pytest.raises(psycopg.OperationalError):
        postgres.execute("SELECT 1")
    postgres.start()
    assert postgres.execute("SELECT n + %s FROM t", [1]) == [(2,)]


def test_the_registry_serves_avro_with_references(registry):
    registry.auth = "user:secret"
    registry.register("size", {"type": "enum", "name": "Size", "symbols": ["S", "L"]})
    text = '{"type": "record", "name": "Order", "fields": [{"name": "size", "type": "Size"}]}'
    schema = Schema(text, "AVRO", [SchemaReference("Size", "size", 1)])
    context = SerializationContext("orders", MessageField.VALUE)
    serialize = AvroSerializer(SchemaRegistryClient(registry.settings), schema)
    deserialize = AvroDeserializer(SchemaRegistryClient(registry.settings))
    assert deserialize(serialize({"size": "L"}, context), context) == {"size": "L"}
    assert registry.requests["GET /schemas/ids/2"] == 1


def test_the_registry_fails_with_the_documented_codes(registry):
    client = SchemaRegistryClient({"url": registry.url, "max.retries": 0})

    def failure():
        with pytest.raises(SchemaRegistryError) as caught:
            client.get_schema(7)
        return caught.value.http_status_code, caught.value.error_code

    assert failure() == (404, 40403)
    registry.stop()
    with pytest.raises(Exception, match="refused"):
        client.get_schema(7)
    registry.start()
    registry.auth = "user:secret"
    assert failure() == (401, 401)
    registry.unavailable = True
    assert failure() == (503, 503)


@pytest.mark.parametrize("compress", [False, "lz4", "zstd", "gzip"])
def test_the_front_takes_and_gives_rows(front, client, compress):
    client = front.client(compress=compress)
    assert client.insert("t", [[1], [2]]).written_rows == 2
    client.insert_arrow("t", pa.table({"n": [3]}))
    assert client.query("SELECT n FROM t ORDER BY n").result_rows == [(1,), (2,), (3,)]


@pytest.mark.parametrize("name", ["Arrow", "ArrowStream", "Native", "Parquet"])
def test_the_front_reads_the_formats_it_writes(client, name):
    client.raw_insert("t", ["n"], client.raw_query("SELECT 7::UInt64 AS n", fmt=name), fmt=name)
    output = client.raw_query("SELECT n FROM t", fmt="Parquet")
    assert pq.read_table(io.BytesIO(output)).to_pydict() == {"n": [7]}


def test_the_front_binds_parameters_input_and_external_data(client):
    for text in ("a\t'b\\", "long" * 5000):
        assert client.query("SELECT {s:String}", {"s": text}).first_row == (text,)
    client.command("INSERT INTO t SELECT m + 1 FROM input('m UInt8') FORMAT CSV", data="1\n")
    data = bytes(range(256))
    external = ExternalData(file_name="e", data=data, fmt="RowBinary", structure="m UInt8")
    client.command("INSERT INTO t SELECT sum(m) FROM e", external_data=external)
    assert client.command("SELECT sum(n) FROM t") == 2 + sum(data)


@pytest.mark.parametrize("session_has_state", [False, True])
def test_a_setting_lasts_for_one_request(front, client, session_has_state):
    if session_has_state:
        client.command("CREATE TEMPORARY TABLE mine (n UInt8)")
    ask = "SELECT getSetting('max_block_size')"
    assert client.command(ask, settings={"max_block_size": 7}) == 7
    with pytest.raises(DatabaseError, match="READONLY"):
        client.command("DROP TABLE t", settings={"readonly": 1})
    assert client.command(ask) != 7
    assert client.command("EXISTS TEMPORARY TABLE mine") == session_has_state
    assert not front.client().command("EXISTS TEMPORARY TABLE mine")
    client.command("CREATE DATABASE other")
    assert front.client(database="other").command("SELECT currentDatabase()") == "other"
    assert client.command("SELECT currentDatabase()") == "default"


def test_the_front_refuses_what_a_server_refuses(client):
    for sql, code in [("SELECT * FROM absent", 60), ("SELECT 1; SELECT 2", 62), ("1 + 1", 62)]:
        with pytest.raises(DatabaseError) as caught:
            client.command(sql)
        assert caught.value.code == code


def test_the_front_runs_requests_side_by_side(front):
    slow, quick = front.client(), front.client()
    with ThreadPoolExecutor() as pool:
        sleeping = pool.submit(slow.command, "SELECT sleep(1)")
        while not sleeping.done():
            if quick.command("SELECT count() FROM system.processes") == 2:
                return
    pytest.fail("No query ran beside the slow one")


@pytest.mark.parametrize(
    ("kind", "rows"), [("down", 0), ("error", 0), ("partial_insert", 2), ("lose_reply", 4)]
)
@pytest.mark.parametrize(
    "rest", ["SELECT * FROM numbers(4)", "VALUES (1), (2), (3), (4)", "FORMAT CSV\n1\n2\n3\n4"]
)
def test_a_fault_leaves_the_stated_rows(front, client, kind, rows, rest):
    front.fault(kind, match="INSERT INTO t")
    with pytest.raises(DatabaseError):
        client.command(f"INSERT INTO t (n) {rest}")
    assert client.command("SELECT count() FROM t") == rows * front.fired[kind]


def test_a_fault_ends_by_count_or_by_healing(front, client):
    front.fault("slow", seconds=0.2, times=1)
    began = time.monotonic()
    assert client.command("SELECT 1") == client.command("SELECT 1") == 1
    assert time.monotonic() - began >= 0.2
    front.fault("error", code=241)
    with pytest.raises(DatabaseError, match="MEMORY_LIMIT_EXCEEDED"):
        client.command("SELECT 1")
    front.heal()
    assert client.command("SELECT 1") == 1
    assert front.fired == {"slow": 1, "error": 1}


def test_a_secure_front_keeps_its_data_while_stopped():
    with Front("writer", "p@ss", tls=True) as front:
        with pytest.raises(DatabaseError, match="AUTHENTICATION_FAILED"):
            front.client(password="wrong")
        client = front.client(dsn=front.url, username=None, password="")
        client.command("CREATE TABLE t ENGINE = MergeTree ORDER BY n AS SELECT 5 AS n")
        front.stop()
        with pytest.raises(OperationalError):
            client.command("SELECT 1")
        front.start()
        assert client.command("SELECT n FROM t") == 5
