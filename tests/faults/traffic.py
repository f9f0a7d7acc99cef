"""Seeded messages: duplicates, new versions, deletes, late events, bad ones and late products."""

import io
import json
import random
import struct
from collections import deque
from datetime import UTC, datetime, timedelta

import fastavro
from confluent_kafka import Producer

START = datetime(2026, 3, 1, tzinfo=UTC)
TICK = timedelta(minutes=20)
"""Event time moves on, so a bucket that went wrong is seldom mended by a later write."""
USERS = 5000
SEGMENTS = {user: f"segment {user % 4}" for user in range(USERS) if user % 50}
BROKEN = (b"{", b"[]", b'{"id": "none"}')


class Traffic:
    def __init__(self, seed, address, topics, registry):
        self._draw = random.Random(seed)
        self._producer = Producer(
            {"bootstrap.servers": address, "log_level": 0, "reconnect.backoff.max.ms": 500}
            | {"topic.metadata.refresh.interval.ms": 1000, "queue.buffering.max.messages": 0}
        )
        self._topics = topics
        self._registry = registry
        self._recent = deque(maxlen=2000)
        self.ticks = self._serial = 0
        self.schemas = {}
        self.erased = set()
        self.deletes = True
        self.evolve()

    def evolve(self):
        """Moves payments to a schema that no worker has seen."""
        at = {"type": "long", "logicalType": "timestamp-millis"}
        types = {"at": at, "user": "long", "cents": "long", f"added{len(self.schemas)}": "int"}
        fields = [{"name": name, "type": kind, "default": 0} for name, kind in types.items()]
        schema = {"type": "record", "name": "Payment", "fields": fields}
        self.schemas[self._registry.register("payments", schema)] = fastavro.parse_schema(schema)

    def tick(self, size):
        """Sends some actions, and in turn payments or a product. One key keeps them together."""
        self.ticks += 1
        key = str(self._draw.random())
        messages = [("actions", self._action()) for _ in range(size)]
        if self.ticks % 2:
            messages += [("payments", self._payment()) for _ in range(size // 2)]
        elif self.ticks % 16:
            product = {"id": self.ticks // 2, "shop": f"shop {self._draw.randrange(5)}"}
            messages.append(("products", json.dumps(product)))
        for stream, value in messages:
            self._producer.produce(self._topics[stream], value, key)
        self._producer.poll(0)

    def recent_users(self):
        return sorted({action["user"] for action in list(self._recent)})

    def flush(self):
        self._producer.flush()

    def _time(self):
        late = timedelta(days=20) if self._draw.random() < 0.05 else TICK
        return START + self.ticks * TICK - self._draw.random() * late

    def _action(self):
        draw, chance = self._draw, self._draw.random()
        if chance < 0.002:
            return draw.choice(BROKEN)
        if chance < 0.13 and self._recent:
            return json.dumps(draw.choice(self._recent))
        self._serial += 1
        if chance < 0.25 and self._recent:
            action = dict(draw.choice(self._recent))
        else:
            action = {
                "id": self._serial,
                "kind": draw.choices(["view", "click", "clear"], [85, 10, 5 * self.deletes])[0],
                "at": int(self._time().timestamp() * 1000),
                "user": draw.randrange(USERS),
                # Some are sent in a moment, and every eighth never is.
                "product": max(0, self.ticks // 2 + draw.choice([2, *range(-11, 0)])),
            }
        # Versions are distinct, and not in the order of arrival.
        action["version"] = draw.randrange(100) * 10**9 + self._serial
        action["price"] = draw.randrange(-400, 10_000)
        action["items"] = [{"cents": draw.randrange(1, 1000)} for _ in range(draw.randrange(4))]
        self._recent.append(action)
        return json.dumps(action)

    def _payment(self):
        if self._draw.random() < 0.02:
            return b"not Avro"
        number = max(self.schemas)
        user, cents = self._draw.randrange(USERS), self._draw.randrange(10_000)
        body = io.BytesIO()
        payment = {"at": self._time(), "user": user, "cents": cents}
        fastavro.schemaless_writer(body, self.schemas[number], payment)
        return struct.pack(">bI", 0, number) + body.getvalue()
