"""`audit`, its repair and `trace`, on stores that are sound and on stores that were harmed."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tallystream.audit import blocks
from tallystream.clickhouse.cluster import local_database, on_cluster
from tallystream.clickhouse.quoting import literal
from tallystream.rollups.settle import Settler
from tallystream.storage.marks import MarkWriter
from tests.services.kafka import Record
from tests.support import eventually

PROJECT = """
    kafka: {{bootstrap.servers: "{broker}"}}
    streams:
      orders:
        topic: {topic}
        fields:
          id: int
          v: int
          at: timestamp
          shop: int
          amount: float
          note: {{type: "string?", private: {private}}}
      shops:
        fields: {{id: int, city: string, since: int}}
    dimensions:
      shops: {{stream: shops, key: id, version: since}}
    facts:
      orders: {{time: at, key: id, version: v, fixed_time: true, by: shop, from: orders}}
      large:
        time: at
        from:
          orders:
            where: amount >= 10
            lookups: {{shops: shop}}
            columns: {{at: at, city: shops.city}}
    metrics:
      revenue: {{fact: orders, measure: sum(amount)}}
      buyers: {{fact: orders, measure: unique(shop)}}
      large: {{fact: large}}
"""


def project(work, broker="", topic="null", private="false"):
    work.write(PROJECT.format(broker=broker, topic=topic, private=private))


def order(id, v=1, amount=10, shop=1):
    return {
        "id": id,
        "v": v,
        "at": f"2026-03-01T{id % 3:02}:30:00Z",
        "shop": shop,
        "amount": amount,
    }


def load(work, stream, messages, name=None):
    path = work.write("".join(f"{json.dumps(m)}\n" for m in messages), name or f"{stream}.jsonl")
    work.cli("load", stream, path.name)


def audit(work, *options):
    """The failures, as their kind, subject and offsets."""
    result = work.cli("audit", *options, "--format", "json", check=False)
    assert result.out, result.err
    found = {(f["kind"], f["subject"]): f["offsets"] for f in result.json["rows"] if f["fails"]}
    assert (result.status, result.json["passed"]) == (int(bool(found)), not found)
    return found


def numbers(work):
    with work.open() as db:
        [row] = db.store.rows("""
            SELECT (SELECT sum(amount) FROM orders) AS revenue,
                (SELECT count() FROM large) AS large""")
    assert work.rows("query", "revenue") == [{"value": row["revenue"]}]
    return row["revenue"], row["large"]


def ledger(work):
    return {name: value for name, value in work.status("orders").items() if name != "drift"}


def behind_its_back(work, **conditions):
    """Merges the tables, as time would, and deletes rows."""
    with work.open() as db:
        Settler(db).settle(everything=True)
        tables = {name.partition(".")[2]: table for name, table in db.applied.tables.items()}
        for table in tables.values():
            if cluster := db.project.store.cluster:
                table = f"{local_database(db.store.database)}.{table} {on_cluster(cluster)}"
            db.store.execute(f"OPTIMIZE TABLE {table} FINAL")
        for name, condition in conditions.items():
            db.store.delete(tables.get(name, name), condition)


def damage(work, table, harm):
    """Changes the files of a table's newest part while the store is closed."""
    with work.open() as db:
        [part] = db.store.rows(f"""
            SELECT path FROM system.parts WHERE table = {literal(table)} AND active
            ORDER BY max_block_number DESC LIMIT 1""")
    harm(Path(part["path"]))


def emptied(part):
    for file in part.iterdir():
        file.write_bytes(b"")


def scrambled(part):
    data = part / "data.bin"
    data.write_bytes(bytes(byte ^ 0x55 for byte in data.read_bytes()))


SHOPS = [{"id": 1, "city": "Oslo", "since": 2}, {"id": 1, "city": "Rome", "since": 1}]
# Lines 1 to 8: an order and its next version, a repeat, a small order, a reject, a parked one.
ORDERS = [order(1), order(1, 2, 20), order(2), order(2), order(3, amount=0.1), {"id": "x"}]
ORDERS += [order(4, shop=2), order(5)]


@pytest.fixture
def loaded(work):
    project(work)
    load(work, "shops", SHOPS)
    load(work, "orders", ORDERS)
    return work


def test_collapsed_rejected_parked_and_released_messages_pass(loaded, monkeypatch):
    monkeypatch.setattr(blocks, "AT_ONCE", 1)
    load(loaded, "orders", [order(5, 0), order(6)], "more.jsonl")
    behind_its_back(loaded)
    assert loaded.cli("audit", "--format", "json").json["rows"] == []
    load(loaded, "shops", [{"id": 2, "city": "Bern", "since": 1}], "new.jsonl")
    loaded.cli("replay")
    assert loaded.status("orders")["parked"] == 0
    assert loaded.cli("audit").out.endswith("Passed.\n")
    # The row that the message got before it was parked is still expected.
    behind_its_back(loaded, orders="id = 4")
    assert audit(loaded)["missing", "orders.orders"] == [[7, 7]]


def test_deleted_rows_are_named_and_restored(loaded):
    before, status = numbers(loaded), ledger(loaded)
    behind_its_back(loaded, orders="id = 1", large="_offset IN (3, 4, 8)", shops="1")
    behind_its_back(loaded, _rejects="1", _parked="1")
    assert audit(loaded) == {
        ("missing", "orders.orders"): [[1, 2]],
        ("missing", "large.orders"): [[3, 4], [8, 8]],
        ("missing", "dimensions.shops"): [[1, 2]],
        ("missing", "rejects"): [[6, 6]],
        ("missing", "parked"): [[7, 7]],
        **{("rollup", fact): [] for fact in ("orders", "large")},
    }
    said = loaded.cli("audit", check=False).out
    assert (
        "large.orders, stream orders, orders.jsonl, partition 0, offsets 3-4, 8 (3 in all)" in said
    )
    assert audit(loaded, "--repair") == {}
    assert (numbers(loaded), ledger(loaded)) == (before, status)
    assert len(loaded.rows("rejects")) == 1


@pytest.mark.long
def test_a_lost_version_is_found_behind_the_older_one(loaded):
    load(loaded, "orders", [order(5, 2, 1)], "more.jsonl")
    with loaded.open() as db:
        db.store.delete(db.fact_table("orders"), "id = 5 AND v = 2")
    assert audit(loaded)["missing", "orders.orders"] == [[1, 1]]


@pytest.mark.long
def test_without_originals_loss_is_still_found_and_can_be_accepted(loaded):
    behind_its_back(loaded, _raw="1")
    notes = loaded.cli("audit", "--format", "json").json["rows"]
    assert {note["subject"]: (note["kind"], note["offsets"]) for note in notes} == {
        "orders.orders": ("unverified", [[1, 1], [4, 4]]),
        "dimensions.shops": ("unverified", [[2, 2]]),
    }
    behind_its_back(loaded, orders="id = 5", large="_offset = 8")
    gone = {("missing", "large.orders"): [[8, 8]]}
    assert audit(loaded) == {**gone, ("rollup", "orders"): [], ("rollup", "large"): []}
    assert audit(loaded, "--repair") == gone
    assert audit(loaded, "--accept-loss") == {}
    assert "This loss was accepted." in loaded.cli("audit").out


@pytest.mark.long
def test_rollups_marks_and_ledger_entries_that_were_lost_are_restored(loaded, monkeypatch):
    # On a server, rows this new would be taken for a load under way.
    monkeypatch.setattr("tallystream.audit.streams.LOADING", timedelta())
    before, status = numbers(loaded), ledger(loaded)
    with loaded.open() as db:
        Settler(db).settle(everything=True)
        hourly = next(t for t in db.store.tables() if t.startswith("_rollup_large_hour"))
    behind_its_back(loaded, **{hourly: "1"}, _marks="1", _ledger="stream = 'orders'")
    assert audit(loaded) == {
        ("unrecorded", ""): [[1, 8]],
        ("rollup", "orders"): [],
        ("rollup", "large"): [],
    }
    assert audit(loaded, "--repair") == {}
    assert (numbers(loaded), ledger(loaded)) == (before, status)
    assert loaded.rows("query", "large") == [{"value": before[1]}]


@pytest.mark.long
def test_a_broken_promise_of_fixed_time_is_found(loaded):
    load(loaded, "orders", [{**order(2), "at": "2026-05-01T00:00:00Z"}], "moved.jsonl")
    result = loaded.cli("audit", "--repair", check=False)
    assert result.status == 1
    assert "`fixed_time` is broken for 1 of the keys" in result.out
    assert "2 at 0:3 and 0:1" in result.out


@pytest.mark.long
def test_a_batch_on_its_way_and_rejects_past_their_retention_pass(work, monkeypatch):
    project(work)
    close, seen = MarkWriter.close, []

    def close_and_audit(writer):
        close(writer)
        seen.append(audit(work))

    with work.open() as db:
        work.feed(db, "shops", SHOPS)
        long_ago = datetime.now(UTC) - timedelta(days=31)
        work.feed(db, "orders", ["broken", order(1)], arrived_at=long_ago)
        db.store.delete("_rejects", "1")
        with monkeypatch.context() as patch:
            patch.setattr(MarkWriter, "close", close_and_audit)
            work.feed(db, "orders", [order(2), "broken"], first=2)
        db.store.delete("_rejects", "1")
    assert seen == [{}]
    assert audit(work) == {("missing", "rejects"): [[3, 3]]}


def test_a_message_is_traced_to_its_outcome_and_rows(loaded):
    def trace(line):
        [found] = loaded.rows("trace", "orders.jsonl", 0, line)
        rows = {f["route"]: (f["state"], f["row"] and f["row"]["_offset"]) for f in found["facts"]}
        return found, rows

    behind_its_back(loaded, large="_offset = 8")
    found, rows = trace(1)
    assert (found["outcome"], json.loads(found["raw"])) == ("accepted", ORDERS[0])
    assert rows == {"orders.orders": ("superseded", 2), "large.orders": ("current", 1)}
    assert found["facts"][1]["row"]["city"] == "Oslo"
    assert trace(6)[0]["rejected"]["class"] == "keyset_mismatch"
    found, rows = trace(7)
    assert found["parked"]["waits"] == [{"route": "large.orders", "dimension": "shops", "key": "2"}]
    assert rows == {"orders.orders": ("current", 7)}
    assert trace(8)[1]["large.orders"] == ("missing", None)
    assert trace(2**40)[0]["outcome"] == "not read"
    assert "superseded" in loaded.cli("trace", "shops", 0, 2).out
    unknown = loaded.cli("trace", "order", 0, 1, check=False)
    assert (unknown.status, "Did you mean 'orders'?" in unknown.err) == (2, True)


@pytest.fixture
def topic(work, real_kafka):
    """The topic of a private stream, so that Kafka has the only copy of its messages."""
    name = real_kafka.topic()
    project(work, real_kafka.address, name, private="true")
    load(work, "shops", SHOPS)
    return name


def gaps(work):
    report = work.cli("audit", "--format", "json").json
    assert report["rows"] == []
    [partition] = [row for row in report["partitions"] if row["stream"] == "orders"]
    return partition["messages"], partition["gaps"], partition["unread"]


@pytest.mark.long
def test_a_transactional_topic_passes_and_hides_no_message(work, real_kafka, topic):
    for abort, messages in [(False, ORDERS), (True, [order(8)]), (False, [order(9)])]:
        with real_kafka.transaction(abort) as produce:
            produce(topic, messages)
    work.cli("run", "--drain")
    real_kafka.produce(topic, [order(10)])
    behind_its_back(work)
    assert gaps(work) == (9, 4, 1)
    assert work.rows("trace", topic, 0, 9)[0]["outcome"] == "no message"
    assert work.rows("trace", topic, 0, 0)[0]["facts"][0]["state"] == "superseded"
    behind_its_back(work, _ledger="entry = 'rejected'", _rejects="1")
    assert audit(work) == {("unrecorded", ""): [[5, 5]]}
    assert audit(work, "--repair") == {}
    assert work.status("orders")["rejected"] == 1


def test_a_compacted_topic_passes(work, real_kafka):
    settings = {"cleanup.policy": "compact", "segment.ms": 1, "min.cleanable.dirty.ratio": 0}
    topic = real_kafka.topic(config=settings)
    project(work, real_kafka.address, topic)
    load(work, "shops", SHOPS)
    keys = [1, 2, 3, 2, 4, 2]
    real_kafka.produce(topic, [Record(order(k, v), key=str(k)) for v, k in enumerate(keys)])
    real_kafka.produce(topic, [Record(order(5), key="5")])
    eventually(lambda: len(real_kafka.read(topic)) == 5)
    work.cli("run", "--drain")
    assert gaps(work) == (5, 2, 0)


@pytest.mark.parametrize("harm", ["deleted", emptied, scrambled])
@pytest.mark.long(but="scrambled")
def test_rows_that_are_deleted_or_damaged_come_back_from_kafka(work, real_kafka, topic, harm):
    for ids in (range(5), range(5, 9)):
        real_kafka.produce(topic, [order(id) for id in ids])
        work.cli("run", "--drain")
    if harm == "deleted":
        behind_its_back(work, orders="id >= 5")
    elif work.store:
        pytest.skip("a server's files are out of reach")
    else:
        damage(work, "_fact_orders_1", harm)
    assert audit(work)["missing", "orders.orders"] == [[5, 8]]
    assert audit(work, "--repair") == {}
    assert numbers(work) == (90, 9)


@pytest.mark.long
def test_retention_that_passes_the_consumer_is_loss(work, real_kafka, topic):
    real_kafka.produce(topic, [order(id) for id in range(10)])
    work.cli("run", "--drain")
    real_kafka.produce(topic, [order(id) for id in range(10, 60)])
    real_kafka.delete_records(topic, 50)
    lost = {("lost", ""): [[10, 49]]}
    assert audit(work) == lost
    work.cli("run", "--drain")
    assert audit(work, "--repair") == lost
    assert work.rows("trace", topic, 0, 10)[0]["outcome"] == "lost"
    assert audit(work, "--accept-loss") == {}
    assert work.status("orders")["lost"] == 40


def test_it_passes_while_a_worker_runs(work, real_kafka, topic):
    work.spawn("run", "--port", 0)
    for first in range(0, 1500, 500):
        real_kafka.produce(topic, [order(n // 2, n % 3) for n in range(first, first + 500)])
        eventually(lambda first=first: work.status("orders")["arrived"] >= first)
        assert audit(work) == {}
