"""The messages of each workload, and the totals that a contender must arrive at."""

import io
import json
import re
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache

import fastavro
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf.message_factory import GetMessageClass

from benchmarks import clickstream
from benchmarks.schema import AVRO_SCHEMA, HIT_REST, ITEMS, PROTO
from tallystream.batch.model import JSON, Batch
from tallystream.formats.protobuf.compiling import compile_text
from tallystream.formats.protobuf.schemas import Schema

START_MS = 1_772_323_200_000
"""2026-03-01. A million events span a day."""
BAD, REPEATED = 0.01, 0.05

_EVENT = (
    '"at":"$at","user":$user,"item":$item,"kind":"$kind","amount":$amount,"ref":"$ref",'
    '"country":"$country"}'
)
TEMPLATES = {
    "small": '{"id":$id,' + _EVENT,
    "uuid": '{"id":"$uuid",' + _EVENT,
    "orders": (
        '{"order_id":"order-$id","user_id":$user,"status":"$kind","items_total":"$money",'
        '"discount":"0.00","delivery":"0.00","total":"$money","created_at":"$at",'
        '"updated_at":"$at","snapshot_date":"$day",'
        '"items":[{"product_id":"P$item","quantity":1,"price":"$money"}]}'
    ),
    "hits": (
        '{"WatchID":$id,"VisitID":$amount,"ClientID":$user,"EventDate":"$day",'
        '"UTCEventTime":"$at",' + json.dumps(HIT_REST, separators=(",", ":"))[1:]
    ),
}


@dataclass(frozen=True)
class Totals:
    count: int = 0
    amount: int = 0

    def __add__(self, other):
        return Totals(self.count + other.count, self.amount + other.amount)


@dataclass(frozen=True)
class Workload:
    kind: str
    """A key of TEMPLATES, BINARY or CLICKSTREAMS."""
    dirty: bool = False
    items: int = ITEMS
    streams: int = 1
    traced: bool = False
    """Whether each message has a `traceparent` header."""

    def messages(self, first, until):
        """The bodies, the totals of the good deliveries, and those of the distinct events."""
        chance = np.random.default_rng(first)
        ids = np.arange(first, until)
        flaws = np.zeros(len(ids), np.int64)
        if self.dirty:
            earlier = np.maximum(first, ids - chance.integers(1, 5000, len(ids)))
            ids = np.where(chance.random(len(ids)) < REPEATED, earlier, ids)
            flaws = (chance.random(len(ids)) < BAD) * chance.integers(1, 4, len(ids))
        columns = self._columns(ids)
        if encode := (BINARY | CLICKSTREAMS).get(self.kind):
            bodies = pa.array(encode(columns), pa.binary())
        else:
            bodies = _fill(TEMPLATES[self.kind], columns)
        if self.dirty:
            bodies = bodies.to_pylist()
            for row in np.flatnonzero(flaws):
                bodies[row] = self._spoil(bodies[row], flaws[row])
            bodies = pa.array(bodies, pa.binary())
        good = ids[flaws == 0]
        return bodies, _totals(good), _totals(np.unique(good))

    def batch(self, first, until):
        """The same messages, ready for the batch path, and the totals of the distinct events."""
        bodies, _, distinct = self.messages(first, until)
        now, encoding = datetime.now(UTC), self.kind if self.kind in BINARY else JSON
        place = {"source": 1, "offset": np.arange(first, until), "encoding": encoding}
        return Batch.of("events", value=bodies, sent_at=now, arrived_at=now, **place), distinct

    def _columns(self, ids):
        millis = START_MS + ids * 864 // 10
        amounts = _amounts(ids)
        days = pa.array(millis, pa.timestamp("ms")).cast(pa.string())
        columns = {
            "id": ids + 1_000_000,
            "millis": millis,
            "at": pc.binary_join_element_wise(pc.replace_substring(days, " ", "T"), "Z", ""),
            "day": pc.utf8_slice_codeunits(days, 0, 10),
            "user": _scatter(ids, 1, 200_000),
            "item": _scatter(ids, 2, self.items),
            "kind": pa.array(["view", "click", "cart", "purchase"]).take(_scatter(ids, 3, 4)),
            "amount": amounts,
            "ref": pa.array(_scatter(ids, 4, 90_000) + 10_000).cast(pa.string()),
            "country": pa.array(["DE", "FR", "US", "IN", "BR"]).take(_scatter(ids, 5, 5)),
        }
        if self.kind == "orders":
            columns["money"] = [f"{cents // 100}.{cents % 100:02}" for cents in amounts.tolist()]
        if self.kind == "uuid":
            halves = zip(*(_scatter(ids, salt, 2**63).tolist() for salt in (6, 7)), strict=True)
            columns["uuid"] = [str(uuid.UUID(int=a << 65 | b, version=4)) for a, b in halves]
        return pa.table(columns)

    def _spoil(self, body, flaw):
        """Flaw 1 is a cut-off message, 2 a wrong type, and 3 text that cannot be cast."""
        if self.kind == "protobuf":
            # Half of a message can be a whole one, so it is cut inside its last field.
            return body[:-1] if flaw < 3 else body[:-5] + b"x" + body[-4:]
        if flaw == 1 or (flaw == 2 and self.kind == "avro"):
            return body[: len(body) // 2]
        if self.kind == "avro":
            return body[:-4] + b"x" + body[-3:]
        if flaw == 2:
            return re.sub(rb'("(?:user|user_id|ClientID)":)\d+', rb'\1"guest"', body)
        if self.kind in CLICKSTREAMS:
            return body.replace(b'"at":"', b'"at":"x')
        return re.sub(rb'("(?:ref|total|EventDate)":")', rb"\1x", body)


def _scatter(ids, salt, bound):
    """A random-looking number that depends on the id alone, so that a repeat is the same event."""
    mixed = (ids.astype(np.uint64) * np.uint64(8) + np.uint64(salt)) * np.uint64(0x9E3779B97F4A7C15)
    for shift in (30, 27):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(0xBF58476D1CE4E5B9)
    return ((mixed ^ (mixed >> np.uint64(31))) % np.uint64(bound)).astype(np.int64)


def _amounts(ids):
    return _scatter(ids, 0, 20_000)


def _totals(ids):
    return Totals(len(ids), int(_amounts(ids).sum()))


def _fill(template, columns):
    parts = re.split(r"\$(\w+)", template)
    parts[1::2] = [columns[name].cast(pa.string()) for name in parts[1::2]]
    return pc.binary_join_element_wise(*parts, "").combine_chunks().cast(pa.binary())


def _avro(columns):
    schema, bodies = fastavro.parse_schema(AVRO_SCHEMA), []
    columns = columns.drop_columns(["at", "day"]).rename_columns({"millis": "at"})
    for record in columns.to_pylist():
        fastavro.schemaless_writer(body := io.BytesIO(), schema, record)
        bodies.append(body.getvalue())
    return bodies


@cache
def _event_class():
    return GetMessageClass(Schema([compile_text(PROTO, [])]).named("Event"))


def _protobuf(columns):
    event, bodies = _event_class(), []
    for record in columns.drop_columns(["at", "day"]).to_pylist():
        seconds, millis = divmod(record.pop("millis"), 1000)
        at = {"seconds": seconds, "nanos": millis * 10**6}
        bodies.append(event(at=at, **record).SerializeToString())
    return bodies


BINARY = {"avro": _avro, "protobuf": _protobuf}
CLICKSTREAMS = {"mixed": clickstream.mixed, "uniform": clickstream.uniform}
