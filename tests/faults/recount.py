"""What the topics hold, worked out in plain Python with none of the product's code."""

import io
import json
from collections import Counter, defaultdict
from datetime import datetime
from zoneinfo import ZoneInfo

import fastavro

from tests.faults.traffic import BROKEN, SEGMENTS

ZONE = ZoneInfo("Asia/Kolkata")
OUTCOMES = ("accepted", "skipped", "rejected", "parked")
QUERIES = [
    # The metric, its fact, measure and column, the grain, and the column to group by
    ("views", "views", len, "id", "hour", "shop"),
    ("viewed_value", "views", sum, "price", "hour", None),
    ("viewers", "views", lambda users: len(set(users)), "user", "day", None),
    ("last_prices", "last_views", sum, "price", "hour", None),
    ("line_value", "lines", sum, "cents", "hour", None),
    ("recent_value", "recent", sum, "price", "day", None),
    ("viewers", "views", lambda users: len(set(users)), "user", "day", "shop"),
    ("revenue", "payments", sum, "cents", "hour", "segment"),
    ("payers", "payments", lambda users: len(set(users)), "user", "day", None),
]


class Recount:
    def __init__(self, records, schemas, erased):
        """`records` holds each stream's messages, and `schemas` the Avro schemas by id."""
        self.outcomes = {stream: Counter() for stream in records}
        self.dead_letters = set()
        self.erased_rejects = set()
        """These are dead letters too if they came before their person's erasure."""
        self._erased = erased
        self._facts = {fact: {} for _, fact, *_ in QUERIES}
        products = [json.loads(record.value) for record in records["products"]]
        self._shops = {product["id"]: product["shop"] for product in products}
        self.outcomes["products"]["accepted"] = len(products)
        for record in records["actions"]:
            self.outcomes["actions"][self._action(record)] += 1
        for record in records["payments"]:
            self.outcomes["payments"][self._payment(record, schemas)] += 1

    def metric(self, fact, measure, column, grain, by):
        """The values that are not zero, by bucket and group."""
        groups = defaultdict(list)
        for row in self._facts[fact].values():
            if row.get("kind") == "clear":
                continue
            hour = row["at"].astimezone(ZONE).replace(minute=0, second=0, microsecond=0)
            bucket = hour.replace(hour=0) if grain == "day" else hour
            groups[bucket.isoformat(), row.get(by)].append(row[column])
        return {group: value for group, values in groups.items() if (value := measure(values))}

    def _action(self, record):
        action = None if record.value in BROKEN else json.loads(record.value)
        letter = (record.partition, record.offset, record.value)
        if action and action["user"] in self._erased:
            if action["price"] < 0:
                self.erased_rejects.add(letter)
            return "skipped"
        if action is None or action["price"] < 0:
            self.dead_letters.add(letter)
            return "rejected"
        if action["kind"] == "click":
            return "skipped"
        action["at"] = datetime.fromtimestamp(action["at"] // 1000, ZONE)
        self._keep("last_views", action["user"], action)
        if action["kind"] == "clear":
            return "accepted"
        cents = sum(item["cents"] for item in action["items"])
        self._keep("lines", action["id"], action | {"cents": cents})
        self._keep("recent", action["id"], action)
        if action["product"] not in self._shops:
            return "parked"
        self._keep("views", action["id"], action | {"shop": self._shops[action["product"]]})
        return "accepted"

    def _keep(self, fact, key, row):
        rows = self._facts[fact]
        if key not in rows or row["version"] > rows[key]["version"]:
            rows[key] = row

    def _payment(self, record, schemas):
        if record.value[0] != 0:
            return "rejected"
        schema = schemas[int.from_bytes(record.value[1:5])]
        payment = fastavro.schemaless_reader(io.BytesIO(record.value[5:]), schema)
        payment["segment"] = SEGMENTS.get(payment["user"])
        self._facts["payments"][record.partition, record.offset] = payment
        return "accepted"
