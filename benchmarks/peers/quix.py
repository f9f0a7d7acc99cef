"""Quix Streams: looks up the shop, and counts by hour and shop in a dict."""

import time
from collections import Counter

from quixstreams import Application
from quixstreams.models.serializers.avro import AvroDeserializer

from benchmarks.peers import CLIENT, read_job, read_shops, report, start_clock
from benchmarks.schema import AVRO_SCHEMA

job = read_job()
avro = job.workload == "avro"
shops = read_shops(job)
counts, amounts = Counter(), Counter()
left, stopped = job.messages, None


def count(event):
    global left, stopped
    if left == job.messages:
        start_clock(job)
    at = event["at"]
    key = (at.day, at.hour) if avro else at[:13], shops[event["item"]]
    counts[key] += 1
    amounts[key] += event["amount"]
    left -= 1
    if not left:
        stopped = time.time()
        app.stop()


app = Application(
    job.brokers,
    consumer_group=job.group,
    auto_offset_reset="earliest",
    consumer_extra_config=CLIENT,
    state_dir=job.folder,
    loglevel="WARNING",
)
for name in job.topics:
    topic = app.topic(name, value_deserializer=AvroDeserializer(AVRO_SCHEMA) if avro else "json")
    app.dataframe(topic).update(count)
app.run()
report(job, stopped, counts.total(), amounts.total())
