"""Events for a stream that `apply` has added, at a worker that has yet to learn of it."""

from datetime import timedelta

import httpx

from tallystream.clickhouse.shared import share
from tallystream.web.server import serving
from tallystream.web.tokens import VARIABLE, issue_writer

SECRET = "s" * 32
BEFORE = "streams: {files: {fields: {id: int}}}"
AFTER = """
streams:
  files: {fields: {id: int}}
  orders: {http: true, fields: {id: int}}
  calls: {http: segment, fields: {type: string}}
"""


def statuses(db, monkeypatch):
    found = []
    for secret in ("", SECRET):
        monkeypatch.setenv(VARIABLE, secret)
        with serving(lambda: db) as url:
            for path, stream in [("/api/v1/events/orders", "orders"), ("/v1/track", "calls")]:
                token = issue_writer(SECRET.encode(), stream, timedelta(hours=1))
                headers = {"Authorization": f"Bearer {token}"}
                reply = httpx.post(url + path, json={}, headers=headers, trust_env=False)
                found.append(reply.status_code)
    return found


def test_the_sender_is_told_to_try_again(work, monkeypatch):
    work.write(BEFORE)
    with work.open() as db, share(db.store):
        assert statuses(db, monkeypatch) == [404, 404, 404, 403]
        work.write(AFTER)
        work.cli("apply")
        assert statuses(db, monkeypatch) == [503] * 4
