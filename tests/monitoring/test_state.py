"""The state of each stream: its rules on made-up evidence, then on services that are stopped."""

import json
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from unittest import mock

import httpx
import pytest

from tallystream.batch import attempts
from tallystream.clickhouse.errors import StoreUnavailable
from tallystream.errors import Unavailable
from tallystream.monitoring.secrets import without_secrets
from tallystream.monitoring.state import Evidence, Sample, StreamState, stream_state, summary
from tallystream.project.loader import load_project
from tallystream.project.model import Stream
from tallystream.runtime import reporting
from tallystream.storage.workers import WorkerReport
from tallystream.web import state as route
from tallystream.web.service import running
from tests.formats.avro import AT, MILLIS, bare, framed, record
from tests.services.kafka import Cluster
from tests.support import eventually

NOW = datetime(2026, 3, 1, 12, tzinfo=UTC)
TOPIC, HTTP, FILES = Stream(topic="t"), Stream(http=True), Stream()
ON_DEMAND = Stream(topic="t", consume="on_demand")


def ago(seconds):
    return None if seconds is None else NOW - timedelta(seconds=seconds)


def report(role="ingesting", age=1, since=1000, job="", on=""):
    return WorkerReport("s", 2, role, ago(since), job, on, "Why." * bool(job)), age


def sample(lag=0, at=5, waiting=5, whole=5):
    return Sample(ago(at), lag, ago(waiting), ago(whole))


UP, WATCHING = report(), report("watching")
POSTGRES = report(job="consume", on="postgres", since=40)
NO_BROKER = report("watching", job="sample", on="broker", since=20)
# The stream, the age of its last batch, its sample and reports; then state, wait, lag and as_of.
RULES = {
    "a quiet producer": (TOPIC, 9000, sample(), [UP], ("current", None, 0, 5)),
    "steady traffic": (TOPIC, 1, sample(80, whole=15), [UP], ("current", None, 80, 15)),
    "a first backlog": (TOPIC, 1, sample(900, whole=None), [UP], ("catching_up", None, 900, None)),
    "too slow": (TOPIC, 1, sample(9, 5, 290, 300), [UP], ("catching_up", None, 9, 300)),
    "no sample yet": (TOPIC, None, None, [report(since=1)], ("catching_up", None, None, None)),
    "an open transaction": (TOPIC, 300, sample(9, 5, 290, 300), [UP], ("stale", "broker", 9, 300)),
    "a worker that has just come": (
        *(TOPIC, 300, sample(9, 5, 290, 300), [report(since=2), WATCHING]),
        ("catching_up", None, 9, 300),
    ),
    "one of two is stuck": (TOPIC, 1, sample(), [UP, POSTGRES], ("stale", "postgres", 0, 5)),
    "the stuck one was killed": (
        *(TOPIC, 1, sample(), [UP, (POSTGRES[0], 31)]),
        ("current", None, 0, 5),
    ),
    "no broker": (TOPIC, 50, sample(0, 25, 25, 25), [UP, NO_BROKER], ("stale", "broker", None, 25)),
    "no broker for one sampler": (TOPIC, 50, sample(), [UP, NO_BROKER], ("current", None, 0, 5)),
    "only a server": (TOPIC, 50, sample(3, whole=15), [WATCHING], ("stale", "worker", 3, 15)),
    "killed": (TOPIC, 50, sample(0, 40, 40, 40), [report(age=40)], ("stale", "worker", None, 40)),
    "stopped": (TOPIC, 50, sample(), [report("stopped")], ("stale", "worker", None, 5)),
    "crashed": (TOPIC, 50, sample(), [WATCHING, report("failed")], ("failed", "worker", 0, 5)),
    "crashed and replaced": (TOPIC, 1, sample(), [report("failed"), UP], ("current", None, 0, 5)),
    "files": (FILES, 9000, None, [], ("current", None, None, 9000)),
    "an idle intake": (HTTP, 9000, None, [UP], ("current", None, None, 0)),
    "a stuck intake": (HTTP, 50, None, [POSTGRES], ("stale", "postgres", None, 40)),
    "no intake": (HTTP, 90, None, [report("stopped", 60, 60)], ("stale", "worker", None, 60)),
    "awaiting a drain": (
        *(ON_DEMAND, 900, sample(7, 5, 700, 710), [WATCHING]),
        ("stale", "drain", 7, 710),
    ),
    "drained": (ON_DEMAND, 80, None, [report("drained", 70, 90)], ("current", None, None, 90)),
    "a failed drain": (ON_DEMAND, 80, None, [report("failed")], ("failed", "worker", None, None)),
}


@pytest.mark.parametrize("case", RULES)
def test_the_rules(case):
    stream, batch, taken, reports, (state, waiting_for, lag, as_of) = RULES[case]
    found = stream_state("s", stream, Evidence(ago(batch), taken, reports), NOW)
    assert (found.state, found.waiting_for, found.lag) == (state, waiting_for, lag)
    assert (found.as_of, found.last_success) == (ago(as_of), ago(batch))
    assert bool(found.cause) == (state != "current" or case == "a quiet producer")


def test_the_whole_is_as_old_as_its_oldest_live_stream():
    live = StreamState("current", "topic", as_of=ago(5))
    loaded = StreamState("current", "files", as_of=ago(9000))
    nightly = StreamState("stale", "drain", waiting_for="drain", as_of=ago(800), cause="Later.")
    whole = summary({"a": live, "b": replace(live, as_of=ago(9)), "c": loaded, "d": nightly})
    assert (whole.state, whole.as_of, whole.cause) == ("current", ago(9), None)
    assert summary({"a": live, "b": replace(live, as_of=None)}).as_of is None
    down = StreamState("stale", "topic", waiting_for="broker", cause="No a.")
    outage = summary({"a": down, "b": replace(down, cause="No b."), "c": down, "d": live})
    assert (outage.state, outage.cause) == ("stale", "a, c: No a. Also waiting: b.")
    alone = summary({"c": loaded, "d": nightly})
    assert (alone.state, alone.as_of, alone.cause) == ("stale", ago(800), "d: Later.")


def test_a_wait_ends_with_a_success_or_with_time_and_a_hang_is_one():
    held = attempts.Attempts()

    def fail(error):
        with pytest.raises(Unavailable), held.watch("s", "consume", "broker"):
            raise error
        return held.waits("s")["consume"]

    assert fail(Unavailable("Gone.")).waiting_for == "broker"
    quoting = fail(StoreUnavailable("Cannot store 'planted'", "TOO_MANY_PARTS"))
    assert (quoting.waiting_for, quoting.cause) == ("store", "The store failed (TOO_MANY_PARTS).")
    with mock.patch.object(attempts, "REMEMBERED_SECONDS", 0):
        assert held.waits("s") == {}
    with held.watch("s", "consume"):
        assert held.waits("s") != {} == held.waits("other")
    with held.watch("s", "consume"), mock.patch.object(attempts, "HUNG_SECONDS", -1):
        assert "under way" in held.waits("s")["consume"].cause
    assert held.waits("s") == {}


def test_no_password_stays_in_a_cause(work):
    file = work.write("""
        kafka: {bootstrap.servers: "SASL_SSL://me:one@k:9092", sasl.password: two}
        registry: {url: "https://me:thr%65e@r", basic.auth.user.info: "me:four"}
        streams: {s: {fields: {id: int}}}
        dimensions:
          a: {key: id, fields: {id: int}, postgres: {url: "postgresql://u:five@six@h/d", query: $1}}
          b: {key: id, fields: {id: int}, postgres: {url: "host=h password=seven", query: $1}}
        """)
    said = "me:one@k:9092 two, three me:four; cannot resolve 'six@h' (seven). Someone is at k:9092."
    assert without_secrets(said, load_project(file)) == (
        "me:***@k:9092 ***, *** ***; cannot resolve '***@h' (***). Someone is at k:9092."
    )


PROJECT = """
kafka: {{bootstrap.servers: "{kafka}"}}
registry: {registry}
store: {{url: "{store}"}}
streams:
  plain: {{topic: plain, fields: &fields {{at: timestamp, n: int}}, batch: &b {{interval: 50ms}}}}
  coded: {{topic: coded, format: avro, fields: *fields, batch: *b}}
  priced: {{topic: priced, fields: *fields, batch: *b}}
  listed: {{topic: listed, fields: *fields, batch: *b}}
  loaded: {{fields: *fields}}
  posted: {{http: true, fields: *fields}}
dimensions:
  prices:
    key: id
    fields: {{id: int}}
    postgres: {{url: "{postgres}", query: "SELECT unnest($1::bigint[]) AS id"}}
  names: {{key: id, fields: {{id: int}}, file: names.csv}}
facts:
  plain: {{time: at, from: plain, tenant: n}}
  coded: {{time: at, from: coded}}
  priced: {{time: at, from: priced, lookups: {{prices: n}}}}
  listed: {{time: at, from: listed, lookups: {{names: n}}}}
  loaded: {{time: at, from: loaded}}
"""
TOPICS = ("plain", "coded", "priced", "listed")


@pytest.mark.long
def test_a_server_that_consumes_nothing_names_what_each_stream_waits_for(
    work, front, registry, postgres, monkeypatch
):
    monkeypatch.setenv("TALLYSTREAM_SECRET", "s" * 64)
    monkeypatch.setattr(reporting, "CHECK_SECONDS", 0.1)
    monkeypatch.setattr(route, "REUSE_SECONDS", 0.5)
    monkeypatch.setattr("tallystream.retry.LONGEST_WAIT", 1)
    monkeypatch.setattr("tallystream.monitoring.sampler.SAMPLE_SECONDS", 2)
    monkeypatch.setattr(route, "TIMEOUT_SECONDS", 60)
    event, schema = {"at": "2026-03-01T10:00:00Z", "n": 1}, record("E", at=MILLIS, n="long")
    coded = framed(registry.register("coded-value", schema), bare(schema, {"at": AT, "n": 1}))
    with ExitStack() as held:
        kafka = held.enter_context(Cluster())
        places = {"kafka": kafka.address, "store": front.url, "postgres": postgres.url}
        work.write(PROJECT.format(registry=json.dumps(registry.settings), **places))
        names = work.write("id\n1\n", "names.csv")
        for topic in TOPICS:
            kafka.produce(kafka.topic(name=topic), [coded if topic == "coded" else event])
        url = held.enter_context(running(work.folder, consuming=False)).url
        tokens = {"operator": work.cli("token").out, "tenant": work.cli("token", "--tenant", 1).out}
        client = held.enter_context(httpx.Client(base_url=url, timeout=60))

        def state(caller="operator"):
            headers = {"Authorization": f"Bearer {tokens[caller].strip()}"}
            return client.get("/api/v1/state", headers=headers).raise_for_status().json()

        def await_streams(key, **expected):
            def reached():
                found = state()
                return all(found["streams"][n][key] == it for n, it in expected.items()) and found

            return eventually(reached)

        found = await_streams("lag", **dict.fromkeys(TOPICS, 1), loaded=None)
        assert (found["state"], found["as_of"]) == ("stale", None)
        assert {found["streams"][name]["waiting_for"] for name in (*TOPICS, "posted")} == {"worker"}
        assert found["streams"]["loaded"]["cause"] == "No message has ever arrived."
        assert client.get("/api/v1/state").status_code == 401

        registry.stop()
        postgres.stop()
        names.unlink()
        with running(work.folder):
            waits = {"plain": None, "coded": "registry", "priced": "postgres", "listed": "file"}
            await_streams("state", plain="current", posted="current")
            found = await_streams("waiting_for", **waits)
            assert all(word in found["cause"] for word in ("registry", "Postgres", "names.csv"))
            status = work.cli("status", "--format", "json").json
            assert (status["state"], status["cause"]) == ("stale", found["cause"])
            assert {name: status["streams"][name]["waiting_for"] for name in waits} == waits
            assert "State: stale, waiting for Postgres" in work.cli("status").out
            own = state("tenant")
            assert own.pop("as_of")
            assert own == {"state": "current", "cause": None, "streams": {}}

            registry.start()
            postgres.start()
            work.write("id\n1\n", "names.csv")
            found = await_streams("state", **dict.fromkeys(TOPICS, "current"))
            assert all(found["streams"][name]["last_success"] for name in TOPICS)

            front.fault("down")
            down = await_streams("waiting_for", plain="store", loaded="store")
            assert (down["state"], down["as_of"] >= found["as_of"]) == ("failed", True)
            assert (state("tenant")["state"], state("tenant")["cause"]) == ("failed", None)
            front.heal()
            front.fault("slow", match="FROM _workers", seconds=3, times=1)
            with mock.patch.object(route, "TIMEOUT_SECONDS", 1):
                eventually(lambda: "has not answered" in (state()["cause"] or ""))
            await_streams("state", plain="current")

        await_streams("waiting_for", plain="worker")
        monkeypatch.setattr("tallystream.sources.kafka.topics.TIMEOUT", 1.0)
        kafka.close()
        found = await_streams("waiting_for", plain="broker")
        assert found["streams"]["plain"]["lag"] is None
        assert "Cannot reach Kafka" in found["cause"]

        assert work.cli("run", "--drain", "plain", check=False).status == 1
        with work.open() as db:
            rows = db.store.rows("SELECT role FROM _workers FINAL WHERE stream = 'plain'")
        assert sorted(row["role"] for row in rows) == ["failed", "stopped", "watching"]
