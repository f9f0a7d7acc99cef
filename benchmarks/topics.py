"""Topics that are filled before any clock starts."""

import secrets
from dataclasses import dataclass, field

import pyarrow.compute as pc
from confluent_kafka import Producer

from benchmarks.workloads import Totals, Workload
from tests.services.kafka import Cluster

PARTITIONS = 4
STEP = 100_000


@dataclass
class Topic:
    """The messages of a workload. With several streams, each has a topic and a share of them."""

    cluster: Cluster
    names: list[str]
    workload: Workload
    partitions: int = PARTITIONS
    messages: int = 0
    bytes: int = 0
    delivered: Totals = field(default_factory=Totals)
    """What a contender that takes a repeated message twice must count."""
    distinct: Totals = field(default_factory=Totals)

    @classmethod
    def create(cls, cluster, workload, partitions=PARTITIONS):
        names = [cluster.topic(partitions) for _ in range(workload.streams)]
        return cls(cluster, names, workload, partitions)

    def fill(self, first, until):
        settings = {"bootstrap.servers": self.cluster.address, "linger.ms": 20}
        producer = Producer(settings | {"queue.buffering.max.messages": 0, "max.in.flight": 1})
        for start in range(first, until, STEP):
            bodies, delivered, distinct = self.workload.messages(start, min(start + STEP, until))
            for index, body in enumerate(bodies.to_pylist()):
                name, headers = self.names[index // self.partitions % len(self.names)], {}
                if self.workload.traced:
                    headers["traceparent"] = f"00-{secrets.token_hex(16)}-{secrets.token_hex(8)}-01"
                producer.produce(name, body, None, index % self.partitions, headers=headers or None)
            producer.flush()
            self.messages += len(bodies)
            self.bytes += pc.sum(pc.binary_length(bodies)).as_py()
            self.delivered += delivered
            self.distinct += distinct
        return self

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name in self.names:
            self.cluster.delete_topic(name)
