"""Posted events, on two workers of one store: one with no secret, and one with a secret."""

import gzip
import json
import os
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from decimal import Decimal
from types import SimpleNamespace
from unittest.mock import patch

import httpx
import jwt
import pytest

from tallystream.clickhouse.errors import StoreUnavailable
from tallystream.clickhouse.shared import share
from tallystream.query.model import Scope
from tallystream.runtime.service import Service
from tallystream.sources.http.posts import NotStored
from tallystream.storage.ledger import Ledger
from tallystream.web import bodies, events
from tallystream.web.server import serving
from tallystream.web.tokens import VARIABLE, issue, issue_writer
from tests.disk import tables_holding
from tests.services import segment
from tests.services.http_front import scratch_database
from tests.support import Work, eventually

SECRET, HOUR, SITE = b"s" * 32, timedelta(hours=1), "https://shop.example"
PATIENCE = 200
ORDERS = "/api/v1/events/orders"
PROJECT = """
streams:
  orders:
    http:
      origins: https://shop.example
    fields:
      label: string
      user: string?
      total: decimal(2)
      agent: {type: "string?", header: User-Agent}
      token: {type: "string?", header: Authorization}
  calls:
    http: segment
    fields:
      type: string
      userId: string
      timestamp: timestamp
      properties.total: decimal(2)?
  files:
    fields: {id: int}
facts:
  orders:
    time: at
    person: user
    from:
      orders:
        where: total != 0
        columns: {at: _sent_at, label: label, user: user, total: total, agent: agent}
  calls:
    time: at
    from:
      calls:
        columns: {at: timestamp, user: userId, type: type, total: properties.total}
metrics:
  revenue: {fact: orders, measure: sum(total)}
"""


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def writer(stream):
    return issue_writer(SECRET, stream, HOUR)


@contextmanager
def worker(db, secret=b""):
    service, stop = Service(db, consuming=True), threading.Event()
    with ExitStack() as held:
        with patch.dict(os.environ, {VARIABLE: secret.decode()}):
            ready = service.reasons_not_ready
            url = held.enter_context(serving(lambda: service.db, ready=ready, inbox=service.inbox))
        ended = held.enter_context(ThreadPoolExecutor(1)).submit(service.work, stop)
        held.callback(stop.set)
        client = held.enter_context(httpx.Client(base_url=url, timeout=PATIENCE, trust_env=False))
        client.service = service
        yield client
    ended.result()


@pytest.fixture(scope="module")
def site(tmp_path_factory, request):
    with ExitStack() as held:
        held.enter_context(patch.object(events, "MAX_WAIT_SECONDS", PATIENCE))
        store = None
        if url := os.environ.get("TALLYSTREAM_TEST_STORE"):
            url = request.getfixturevalue("front_server").url if url == "front" else url
            cluster = os.environ.get("TALLYSTREAM_TEST_CLUSTER")
            store = held.enter_context(scratch_database(url, cluster))
        work = Work(tmp_path_factory.mktemp("events"), store)
        work.write(PROJECT)
        db = held.enter_context(work.open())
        held.enter_context(share(db.store))
        local, guarded = (held.enter_context(worker(db, secret)) for secret in (b"", SECRET))
        yield SimpleNamespace(work=work, db=db, local=local, guarded=guarded)


def order(label, total=1, **more):
    return {"label": label, "total": total, **more}


def totals(site, label):
    rows = site.db.store.rows(f"SELECT total FROM orders WHERE label = '{label}' ORDER BY total")
    return [row["total"] for row in rows]


def counts(reply):
    assert reply.status_code == 200, reply.text
    names = ("accepted", "skipped", "rejected", "parked", "redelivered")
    return {name: count for name in names if (count := reply.json()[name])}


def test_each_form_is_stored_by_the_time_of_its_answer(site):
    lines = b'{"label": "forms", "total": 12345678901234.56}\n{"label": "forms", "total": 4}\n'
    mixed = [order("forms", 2), order("forms", "many"), order("forms", 0), 7]
    with ThreadPoolExecutor() as pool:
        one, array, packed, nothing = pool.map(
            lambda options: site.local.post(ORDERS, **options),
            [
                {"json": order("forms"), "headers": {"User-Agent": "till", **bearer("hush")}},
                {"json": mixed},
                {"content": gzip.compress(lines), "headers": {"Content-Encoding": "gzip"}},
                {"json": []},
            ],
        )
    assert [counts(it) for it in (one, packed, nothing)] == [{"accepted": 1}, {"accepted": 2}, {}]
    assert counts(array) == {"accepted": 1, "skipped": 1, "rejected": 2}
    assert [(it["index"], it["field"]) for it in array.json()["rejects"]] == [(1, "total"), (3, "")]
    assert totals(site, "forms") == [1, 2, 4, Decimal("12345678901234.56")]
    [trace] = site.work.rows("trace", "orders", 0, one.json()["first_offset"])
    assert (trace["source"], trace["facts"][0]["row"]["agent"]) == ("http", "till")
    assert tables_holding(site.db, "hush") == []


def test_a_key_counts_once_between_workers(site):
    def post(number):
        client = (site.local, site.guarded)[number % 2]
        key = {"Idempotency-Key": f"key {number // 4}", **bearer(writer("orders"))}
        body = [order("keys", 1 + number // 4), order("keys", "bad")]
        return client.post(ORDERS, json=body, headers=key)

    with ThreadPoolExecutor(20) as pool:
        replies = [counts(each) for each in pool.map(post, range(40))]
    assert totals(site, "keys") == list(range(1, 11))
    assert replies.count({"accepted": 1, "rejected": 1}) == 10
    assert replies.count({"accepted": 1, "rejected": 1, "redelivered": 2}) == 30
    [row] = site.db.store.rows("SELECT count() AS n FROM _batches WHERE stream = 'orders'")
    assert row["n"] < 30
    for body in ([order("keys", 50)] * 2, order("keys", 1)):
        other = site.local.post(ORDERS, json=body, headers={"Idempotency-Key": '"key 0"'})
        assert other.status_code == 422
    assert totals(site, "keys") == list(range(1, 11))


def test_a_write_token_reads_nothing_and_no_other_token_writes(site, monkeypatch):
    monkeypatch.setenv(VARIABLE, SECRET.decode())
    token = site.work.cli("token", "--write", "orders").out.strip()
    assert jwt.decode(token, options={"verify_signature": False})["exp"] > time.time() + 300 * 86400
    assert site.work.cli("token", "--write", "a", "--tenant", "b", check=False).status == 2
    for route, operations in site.guarded.get("/openapi.json").json()["paths"].items():
        if "get" in operations and route not in ("/healthz", "/readyz"):
            assert site.guarded.get(route, headers=bearer(token)).status_code == 403, route
    refused = [
        (401, {}),
        (401, bearer(issue_writer(SECRET, "orders", -HOUR))),
        (401, bearer(issue_writer(SECRET.upper(), "orders", HOUR))),
        (403, bearer(writer("files"))),
        (403, bearer(issue(SECRET, Scope.operator(), HOUR))),
        (403, bearer(issue(SECRET, Scope.for_tenant("acme"), HOUR))),
    ]
    for status, headers in refused:
        for path in (ORDERS, "/v1/track"):
            reply = site.guarded.post(path, json=order("tokens"), headers=headers)
            assert (reply.status_code, list(reply.json())) == (status, ["error"])
    assert site.guarded.post("/v1/track", json={"writeKey": token}).status_code == 403
    reply = site.guarded.post(ORDERS, json=order("tokens"), headers=bearer(token))
    assert "first_offset" not in reply.json()
    assert totals(site, "tokens") == [1]


def test_only_listed_sites_may_post(site):
    token = bearer(writer("orders"))
    asks = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "x-own"}
    for client in (site.local, site.guarded):
        for path, origin in [
            (ORDERS, "https://other.example"),
            (ORDERS, "null"),
            ("/v1/page", SITE),
        ]:
            headers = {"Origin": origin, **asks, **(token if path == ORDERS else {})}
            assert client.options(path, headers=headers).status_code == 403
            body = order("sites", userId="u", writeKey=writer("calls"))
            assert client.post(path, json=body, headers=headers).status_code == 403
        own = {"Origin": SITE, "Sec-Fetch-Site": "cross-site"}
        allowed = client.options(ORDERS, headers=own | asks)
        assert allowed.headers["access-control-allow-headers"] == "x-own"
        stored = client.post(ORDERS, json=order("sites"), headers=own | token)
        for reply in (allowed, stored, client.post(ORDERS, headers=own | token)):
            assert reply.headers["access-control-allow-origin"] == SITE
    assert site.local.get("/api/v1/query/revenue", headers={"Origin": SITE}).status_code == 403
    assert site.local.post(ORDERS, json={}, headers={"Host": "shop.example"}).status_code == 403
    assert totals(site, "sites") == [1, 1]


def test_a_bad_request_stores_nothing(site, monkeypatch):
    event = json.dumps(order("refused")).encode()
    large = event + b" " * bodies.MAX_BYTES
    for status, path, content, headers in [
        (404, "/api/v1/events/files", event, {}),
        (404, "/v1/tracks", event, {}),
        (400, ORDERS, b"[" + event, {}),
        (400, ORDERS, gzip.compress(event)[:-5], {}),
        (400, ORDERS, event, {"Content-Encoding": "gzip"}),
        (400, ORDERS, event, {"Idempotency-Key": ""}),
        (415, ORDERS, event, {"Content-Encoding": "br"}),
        (413, ORDERS, gzip.compress(large, 1), {}),
        (413, "/v1/batch", iter([large]), {}),
    ]:
        reply = site.local.post(path, content=content, headers=headers)
        assert (reply.status_code, list(reply.json())) == (status, ["error"]), reply.text
    # The answer comes before any of the body is sent.
    with socket.create_connection(("127.0.0.1", site.local.base_url.port), 30) as line:
        head = f"POST {ORDERS} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {2**40}\r\n\r\n"
        line.sendall(head.encode())
        assert line.recv(12) == b"HTTP/1.1 413"
    monkeypatch.setattr(bodies, "MAX_HELD_BYTES", bodies.REQUEST_BYTES + 10)
    busy = site.local.post(ORDERS, content=event)
    assert (busy.status_code, "retry-after" in busy.headers) == (429, True)
    assert totals(site, "refused") == []


def test_no_event_is_confirmed_while_the_store_fails(site, monkeypatch):
    def post(total):
        return site.local.post(ORDERS, json=order("outage", total))

    monkeypatch.setattr("tallystream.retry.FIRST_WAIT", 0.3)
    with ThreadPoolExecutor(1) as pool:
        with patch.object(Ledger, "write", side_effect=StoreUnavailable("No space.")):
            begun = pool.submit(post, 1)
            eventually(lambda: site.local.get("/readyz").status_code == 503)
            refused = post(2)
            assert (refused.status_code, "retry-after" in refused.headers) == (503, True)
            assert not begun.done()
        assert counts(begun.result()) == {"accepted": 1}
    assert totals(site, "outage") == [1]


PYTHON = """
from segment.analytics import Client
failures = []
client = Client(sys.argv[1], host=sys.argv[2], gzip=True, on_error=lambda *it: failures.append(it))
client.identify("python", {"name": "Zoë"})
client.page("python", name="Home")
client.track("python", "Paid", {"total": 19.99})
client.track("python", "Paid", {"total": float("nan")})
client.shutdown()
sys.exit(str(failures) if failures else 0)
"""
NODE = """
const client = new Analytics({ writeKey: process.argv[1], host: process.argv[2] });
client.on("error", () => { process.exitCode = 1; });
client.identify({ userId: "node", traits: { name: "Zoë" } });
client.page({ userId: "node", name: "Home" });
client.track({ userId: "node", event: "Paid", properties: { total: 19.99 } });
client.closeAndFlush({ timeout: 60000 });
"""


def test_segments_sdks_retry_a_stored_batch_and_it_counts_once(site, monkeypatch):
    receipt, seen, redelivered = events._receipt, set(), []

    async def lose_the_first_answer(inbox, post):
        answer = await receipt(inbox, post)
        redelivered.append(answer.redelivered)
        if new := {key.hash for key in post.keys} - seen:
            seen.update(new)
            raise NotStored("The answer was lost.")
        return answer

    monkeypatch.setattr(events, "_receipt", lose_the_first_answer)
    arguments = [writer("calls"), str(site.guarded.base_url)]
    environment = os.environ | {"no_proxy": "127.0.0.1"}
    with ThreadPoolExecutor() as pool:
        for result in pool.map(
            lambda sdk: subprocess.run([*sdk, *arguments], env=environment, timeout=120),
            [segment.python_command(PYTHON), segment.node_command(NODE)],
        ):
            assert result.returncode == 0
    assert sum(redelivered) >= len(seen) == 7
    monkeypatch.undo()
    call = {"userId": "curl", "messageId": "m", "writeKey": arguments[0]}
    assert counts(site.guarded.post("/v1/screen", json=call)) == {"accepted": 1}
    again = site.local.post("/v1/batch", json={"batch": [call, call]}, auth=("anything", ""))
    assert (counts(again), again.json()["success"]) == ({"accepted": 2, "redelivered": 2}, True)
    rows = site.db.store.rows("SELECT user, type, total FROM calls ORDER BY user, type")
    each = [("identify", None), ("page", None), ("track", Decimal("19.99"))]
    wanted = [("curl", "screen", None), *((sdk, *it) for sdk in ("node", "python") for it in each)]
    assert [tuple(row.values()) for row in rows] == wanted
    assert tables_holding(site.db, arguments[0]) == []


@pytest.mark.long
def test_posted_events_are_replayed_rebuilt_and_erased(site):
    """It changes the project, so it comes last."""
    body = [order("life", 1, user="kim-4711"), order("life", "2.125"), order("life", 3)]
    key = {"Idempotency-Key": "life"}
    assert counts(site.local.post(ORDERS, json=body, headers=key)) == {"accepted": 2, "rejected": 1}
    site.work.write(PROJECT.replace("total: decimal(2)\n", "total: decimal(3)\n"))
    site.work.cli("apply")
    # The worker learns of the change in the middle of this batch.
    assert counts(site.local.post(ORDERS, json=order("life", "4.125"))) == {"accepted": 1}
    site.work.cli("replay", "orders")
    site.work.cli("erase", "kim-4711")
    again = counts(site.local.post(ORDERS, json=body, headers=key))
    assert again == {"accepted": 2, "skipped": 1, "redelivered": 3}
    site.work.cli("rebuild", "orders")
    assert totals(site, "life") == [2.125, 3, 4.125]
    assert tables_holding(site.db, "kim-4711") == []
    assert site.work.cli("audit").out.endswith("Passed.\n")
    [row] = site.db.store.rows("SELECT count() AS n FROM orders")
    assert site.work.status("orders")["accepted"] == row["n"]
