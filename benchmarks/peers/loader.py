"""A hand-written loader: confluent-kafka, msgspec and clickhouse-connect, on the same engine."""

import io
import time
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated
from uuid import UUID

import clickhouse_connect
import fastavro
import msgspec

from benchmarks.peers import polls, read_job, read_shops, report
from benchmarks.schema import AVRO_SCHEMA, HIT_REST

BATCH = 100_000
TIME, LABEL = "DateTime64(3, 'UTC')", "LowCardinality(String)"
job = read_job()
shops = read_shops(job)
schema = fastavro.parse_schema(AVRO_SCHEMA)
Key = UUID if job.workload == "uuid" else int
Money = Annotated[str, msgspec.Meta(pattern=r"^\d+\.\d{2}$")]


class Event(msgspec.Struct, gc=False):
    id: Key
    at: datetime
    user: int
    item: int
    kind: str
    amount: int
    ref: str
    country: str


class Order(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    order_id: str
    user_id: int
    status: str
    items_total: Money
    discount: Money
    delivery: Money
    total: Money
    created_at: datetime
    updated_at: datetime
    snapshot_date: date
    items: msgspec.Raw


Hit = msgspec.defstruct(
    "Hit",
    [
        *((name, int) for name in ("WatchID", "VisitID", "ClientID")),
        ("EventDate", date),
        ("UTCEventTime", datetime),
        *((name, type(value)) for name, value in HIT_REST.items()),
    ],
    forbid_unknown_fields=True,
    gc=False,
)


def event_row(e):
    return e.id, e.at, e.amount, e.user, e.item, e.kind, int(e.ref), e.country, shops[e.item]


def order_row(o):
    money = map(Decimal, (o.total, o.items_total, o.discount, o.delivery))
    times = o.updated_at, o.snapshot_date
    return o.order_id, o.created_at, *money, o.user_id, o.status, *times, bytes(o.items)


def hit_row(h):
    numbers = h.WatchID, h.UTCEventTime, h.VisitID, h.ClientID, h.EventDate, h.DeviceCategory
    texts = h.EventType, h.URL, h.Referer, h.LastTrafficSource, h.UTMCampaign, h.Browser
    return *numbers, *texts, h.RegionCity, h.purchaseID, h.productID, h.productCategory


def from_avro(value):
    return Event(**fastavro.schemaless_reader(io.BytesIO(value), schema))


# The first three columns are the key, the time and the amount.
EVENT = [TIME, "Int64", "Int64", "Int64", LABEL, "Int64", LABEL, LABEL]
ORDER = ["String", TIME, *["Decimal(18, 2)"] * 4, "Int64", LABEL, TIME, "Date", "String"]
HIT = ["UInt64", TIME, "UInt64", "UInt64", "Date", "UInt8", *["String"] * 7, *["Array(String)"] * 3]
decode, to_row, types = {
    "small": (msgspec.json.Decoder(Event).decode, event_row, ["Int64", *EVENT]),
    "uuid": (msgspec.json.Decoder(Event).decode, event_row, ["UUID", *EVENT]),
    "avro": (from_avro, event_row, ["Int64", *EVENT]),
    "orders": (msgspec.json.Decoder(Order).decode, order_row, ORDER),
    "hits": (msgspec.json.Decoder(Hit).decode, hit_row, HIT),
}[job.workload]

client = clickhouse_connect.get_client(interface="chdb", path=f"{job.folder}/data")
columns = ", ".join(f"c{number} {kind}" for number, kind in enumerate(types))
client.command(f"CREATE TABLE events ({columns}) ENGINE = MergeTree ORDER BY (c1, c0)")
context = client.create_insert_context("events")
rows = []
for consumer, messages in polls(job):
    for message in messages:
        try:
            rows.append(to_row(decode(message.value())))
        except (ValueError, EOFError, IndexError):
            continue
    if len(rows) >= BATCH or not job.left:
        if rows:
            client.insert(data=rows, context=context)
        consumer.commit(asynchronous=False)
        rows, stopped = [], time.time()
count, amount = client.query("SELECT count(), sum(c2) FROM events").first_row
report(job, stopped, count, int(amount * 100 if job.workload == "orders" else amount))
