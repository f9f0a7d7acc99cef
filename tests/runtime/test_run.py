"""`tallystream run` as a process: signals, kills and other commands beside it."""

import gzip
import random
import re
import signal
import time
from collections import Counter

import httpx
import pytest

from tests.support import eventually
from tests.topics import events


def served(work):
    return eventually(lambda: re.findall(r"Serving on (\S+)", work.log()))[-1]


def test_run_serves_shares_its_store_and_stops_cleanly(work, real_kafka):
    live, scheduled = real_kafka.topic(), real_kafka.topic()
    work.write(f"""
        kafka: {{bootstrap.servers: "{real_kafka.address}"}}
        streams:
          live: {{topic: {live}, group: {live}, fields: &fields {{n: int, at: timestamp}}}}
          scheduled: {{topic: {scheduled}, consume: on_demand, fields: *fields}}
        facts:
          events: {{time: at, from: [live, scheduled]}}
        metrics:
          total: {{fact: events, measure: sum(n)}}
    """)
    real_kafka.produce(scheduled, events(100, 102))
    real_kafka.produce(live, events(0, 5))
    process = work.spawn("run", "--port", 0)
    url = served(work)

    def total():
        return httpx.get(f"{url}/api/v1/query/total", timeout=60).json()["rows"][0]["value"]

    eventually(lambda: total() == 10)
    assert work.rows("run", "--drain", "scheduled")[0]["accepted"] == 2
    assert total() == 211
    process.send_signal(signal.SIGTERM)
    assert process.wait(60) == 0
    assert real_kafka.committed(live, live) == {0: 5}
    assert "Traceback" not in work.log()


@pytest.mark.long
def test_kills_and_a_replay_leave_every_number_right(work, real_kafka):
    topic = real_kafka.topic(3)
    work.write("key,shop\n" + "".join(f"{n},s{n % 3}\n" for n in range(9)), "items.csv")
    work.write(f"""
        kafka:
          bootstrap.servers: {real_kafka.address}
          session.timeout.ms: 1500
          heartbeat.interval.ms: 200
        streams:
          sales:
            topic: {topic}
            batch: {{rows: 150}}
            fields: {{id: int, v: int, kind: string, item: int, user: int, n: int, at: timestamp}}
        dimensions:
          items: {{key: key, fields: {{key: int, shop: string}}, file: items.csv}}
        facts:
          sales:
            time: at
            key: id
            version: v
            fixed_time: true
            by: shop
            from:
              sales: {{where: kind = 'sale', lookups: {{items: item}}}}
        metrics:
          sales: {{fact: sales}}
          total: {{fact: sales, measure: sum(n)}}
          users: {{fact: sales, measure: unique(user)}}
    """)
    chance, expected, current = random.Random(1), Counter(), {}

    def message(version):
        number = chance.randrange(1500)
        event = {"id": number, "v": version, "at": f"2026-03-01T{number % 24:02}:00:00Z"}
        event |= {"item": number % 10, "user": chance.randrange(400), "n": chance.randrange(99)}
        event["kind"] = chance.choices(["sale", "view", None], [90, 5, 5])[0]
        outcome = {"view": "skipped", None: "rejected"}.get(event["kind"])
        outcome = outcome or ("parked" if event["item"] == 9 else "accepted")
        expected[outcome] += 1
        if outcome == "accepted":
            current[number] = event
        return event

    def check():
        assert work.status("sales").items() >= {"arrived": expected.total(), **expected}.items()
        for shop in range(3):
            rows = [event for event in current.values() if event["item"] % 3 == shop]
            recount = len(rows), sum(r["n"] for r in rows), len({r["user"] for r in rows})
            for metric, value in zip(("sales", "total", "users"), recount, strict=True):
                assert work.rows("query", metric, "--where", f"shop=s{shop}") == [{"value": value}]

    for kill in range(5):
        real_kafka.produce(topic, [message(900 * kill + index) for index in range(900)])
        before = work.log().count('"consumed"') if kill else 0
        process = work.spawn("run", "--port", 0)
        eventually(lambda: work.log().count('"consumed"') > before)  # noqa: B023
        time.sleep(chance.uniform(0, 0.5))
        process.kill()
        process.wait()
    with work.open():
        work.cli("run", "--drain")
        check()
        work.cli("seek", "sales", 0)
        assert work.rows("run", "--drain")[0]["redelivered"] == expected.total()
        check()


def test_wikipedia_edits_give_the_published_answers(work, real_kafka, shared_data):
    topic = real_kafka.topic(3)
    with gzip.open(shared_data / "wikiticker-2015-09-12-sampled.json.gz") as lines:
        real_kafka.produce(topic, [line.rstrip() for line in lines])
    work.write(f"""
        kafka: {{bootstrap.servers: "{real_kafka.address}"}}
        streams:
          edits:
            topic: {topic}
            fields: {{time: timestamp, page: string, user: string, added: int}}
        facts:
          edits: {{time: time, from: edits}}
        metrics:
          edits: {{fact: edits}}
          editors: {{fact: edits, measure: unique(user)}}
          added: {{fact: edits, measure: sum(added)}}
    """)
    work.spawn("run", "--port", 0)
    served(work)
    eventually(lambda: work.status("edits")["accepted"] == 39_244)

    top = work.rows("query", "edits", "--by", "page", "--top", 10)
    assert [row["value"] for row in top] == [33, 28, 27, 21, 20, 18, 18, 18, 17, 17]
    assert [row["page"] for row in top[:3]] == [
        "Wikipedia:Vandalismusmeldung",
        "User:Cyde/List of candidates for speedy deletion/Subpage",
        "Jeremy Corbyn",
    ]
    assert work.rows("query", "editors") == [{"value": 10_531}]
    assert work.rows("query", "added") == [{"value": 9_385_573}]
