"""Events that are posted to the workers, and what the store must hold of them."""

import random
from collections import Counter
from contextlib import closing, contextmanager, suppress
from itertools import count

import httpx

from tallystream.clickhouse.connect import connect
from tallystream.project.loader import load_project
from tests.faults.rig import repeating
from tests.support import eventually

PATIENCE = 240
SIZE = 5
STREAMS = {"visits": "/api/v1/events/visits", "signins": "/v1/batch"}


class Posts:
    """A request with keys is sent until it is confirmed, and at times again. Others go once."""

    def __init__(self, rig, workers):
        self._rig, self._workers = rig, workers
        self._draw, self._ids = random.Random(rig.seed), count()
        self._client = rig.enter_context(httpx.Client(timeout=60, trust_env=False))
        self._unconfirmed, self._repeatable = [], []
        self.sent, self.confirmed = ({stream: set() for stream in STREAMS} for _ in range(2))

    @contextmanager
    def sending(self, seconds):
        with repeating(self._tick, seconds):
            yield
        eventually(lambda: self._rig.failures or not self._retry(), PATIENCE)

    def _tick(self):
        if self._retry():
            return
        stream, has_keys = self._draw.choice(list(STREAMS)), self._draw.random() < 0.7
        ids = [next(self._ids) for _ in range(SIZE)]
        self.sent[stream].update(ids)
        request = (stream, ids, has_keys)
        if not has_keys:
            self._post(*request)
            return
        self._repeatable.append(request)
        again = self._draw.choices(self._repeatable, k=self._draw.random() < 0.3)
        self._unconfirmed += [request, *again]
        self._retry()

    def _retry(self):
        self._unconfirmed = [each for each in self._unconfirmed if not self._post(*each)]
        return self._unconfirmed

    def _post(self, stream, ids, has_keys):
        events = [{"id": "bad" if _is_bad(each) else each, "email": "a@b.example"} for each in ids]
        body, headers = events, {"Idempotency-Key": str(ids[0])} if has_keys else {}
        if stream == "signins":
            named = [event | {"messageId": f"m{n}"} for event, n in zip(events, ids, strict=True)]
            body, headers = {"batch": named if has_keys else events}, {}
        with suppress(IndexError, httpx.TransportError):
            url = self._draw.choice(self._workers.serving()).serving + STREAMS[stream]
            reply = self._client.post(url, json=body, headers=headers)
            if reply.status_code == 503:
                return False
            bad = sum(map(_is_bad, ids))
            if [reply.json().get(it) for it in ("accepted", "rejected")] != [SIZE - bad, bad]:
                self._rig.failures.append(f"A post of {ids} got the answer {reply.text}")
            self.confirmed[stream].update(ids)
            return True
        return False

    def differences(self):
        """Waits for the workers to finish any interrupted batch."""
        with suppress(AssertionError):
            eventually(lambda: not self._differences(), PATIENCE)
            return []
        return self._differences()

    def _differences(self):
        found, work = [], self._rig.work
        status = work.cli("status", "--format", "json").json["streams"]
        for stream, confirmed in self.confirmed.items():
            with closing(connect(load_project(work.folder))) as store:
                rows = Counter(row["id"] for row in store.rows(f"SELECT id FROM {stream}"))
            counted = sum(row["value"] for row in work.rows("query", stream))
            wrong = {
                "were confirmed and are lost": {n for n in confirmed - set(rows) if not _is_bad(n)},
                "count twice": {n for n in rows if rows[n] > 1},
                "were never sent": set(rows) - self.sent[stream],
            }
            found += [f"{stream}: {sorted(ids)} {what}." for what, ids in wrong.items() if ids]
            if not rows.total() == counted == status[stream]["accepted"]:
                found.append(
                    f"{stream} has {rows.total()} rows, its metric is {counted}, and the ledger "
                    f"has accepted {status[stream]['accepted']}."
                )
        return found


def _is_bad(number):
    return number % 13 == 0
