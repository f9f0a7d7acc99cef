"""A served project with tenants, and its events for a plain recount."""

import random
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import httpx
import pytest

from tallystream.query.model import Scope
from tallystream.rollups.settle import Settler
from tallystream.web.server import serving
from tallystream.web.tokens import VARIABLE, issue
from tests.support import Work

SECRET = "a secret of more than thirty-two bytes, for the tests alone"
SCRIPT = "<script>document.title='run'</script><img src=x onerror=alert(1)>"
ODD = [SCRIPT, 'O\'Neil\\ "x"', "=1+1", "", None]
PAGES = {
    "acme": ["home", "cart", "help", *ODD],
    "zenith": ["home", "zenith-launch"],
}
BIG_ID = 2**63 - 1
PROJECT = """
name: storefronts
timezone: {zone}
streams:
  actions:
    fields:
      at: timestamp
      shop: string
      page: string?
      country: string
      user: string
      kind: string
      price: decimal(2)
      till: int
facts:
  actions:
    time: at
    from: actions
    by: [shop, page, country]
    tenant: shop
    expose: [page, country]
  internal:
    time: at
    from:
      actions:
        columns: {{at: at, shop: shop}}
    by: [shop]
metrics:
  actions: {{fact: actions}}
  visitors: {{fact: actions, measure: unique(user)}}
  revenue: {{fact: actions, measure: sum(price), where: kind = 'buy'}}
  internal_total: {{fact: internal}}
funnels:
  checkout:
    actor: user
    steps:
      - {{name: Viewed, fact: actions, where: kind = 'view'}}
      - {{name: Bought, fact: actions, where: kind = 'buy'}}
"""


def token(tenant=None, secret=SECRET, lifetime=timedelta(hours=1)):
    scope = Scope.operator() if tenant is None else Scope.for_tenant(tenant)
    return issue(secret.encode(), scope, lifetime)


def bearer(text):
    return {"Authorization": f"Bearer {text}"}


class Storefronts:
    """It is about noon in its zone and no event is near noon, so the clock moves no figure."""

    def __init__(self, work):
        self.work = work
        self.zone = f"Etc/GMT{datetime.now(UTC).hour - 12:+}"
        now = datetime.now(ZoneInfo(self.zone))
        self.midnight = now.replace(hour=0, minute=0, second=0, microsecond=0)
        self.events = []
        self.db = None
        self._sent = 0

    def day(self, shift):
        return self.midnight + timedelta(days=shift)

    def event(self, **fields):
        usual = {"shop": "acme", "page": "home", "country": "DE", "user": "u1", "kind": "view"}
        return {"at": self.midnight, **usual, "price": Decimal("1.00"), "till": 1, **fields}

    def add(self, events, bad=()):
        messages = [{**e, "at": e["at"].isoformat(), "price": str(e["price"])} for e in events]
        self.work.feed(self.db, "actions", [*messages, *bad], first=self._sent)
        self._sent += len(messages) + len(bad)
        self.events += events

    def history(self):
        rng = random.Random(4)
        for _ in range(1500):
            shop = rng.choice(["acme", "acme", "zenith"])
            at = self.day(-rng.randrange(65)) + timedelta(hours=rng.choice([1, 7, 9, 18, 22]))
            if at < self.midnight + timedelta(hours=12):
                yield self.event(
                    at=at + timedelta(seconds=rng.randrange(3600)),
                    shop=shop,
                    page=rng.choice(PAGES[shop]),
                    country=rng.choice(["DE", "DE", "FR", "BR"]),
                    user=f"person-{rng.randrange(90)}",
                    kind=rng.choice(["view", "view", "buy"]),
                    price=Decimal(rng.randrange(1, 50_000)).scaleb(-2),
                    till=rng.choice([BIG_ID, BIG_ID - 1]),
                )

    def among(self, start=None, end=None, **wanted):
        """The events from one day to another, counted from today, with these values."""
        return [
            event
            for event in self.events
            if (start is None or event["at"] >= self.day(start))
            and (end is None or event["at"] < self.day(end))
            and all(event[column] == value for column, value in wanted.items())
        ]

    @contextmanager
    def served(self, secret="", **options):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv(VARIABLE, secret)
            server = serving(options.pop("current", lambda: self.db), **options)
            with server as url, httpx.Client(base_url=url, timeout=90, trust_env=False) as client:
                patch.undo()
                client.url = url
                yield client


def recount(events):
    """Each metric of the fact with tenants."""
    return {
        "actions": len(events),
        "visitors": len({event["user"] for event in events}),
        "revenue": sum((e["price"] for e in events if e["kind"] == "buy"), Decimal("0.00")),
    }


def recount_checkout(events):
    first = {}
    for event in sorted(events, key=lambda event: event["at"]):
        if event["kind"] == "view":
            first.setdefault(event["user"], event["at"])
    buys = [event for event in events if event["kind"] == "buy" and event["user"] in first]
    return [len(first), len({e["user"] for e in buys if e["at"] >= first[e["user"]]})]


@pytest.fixture(scope="module")
def shops(tmp_path_factory):
    shops = Storefronts(Work(tmp_path_factory.mktemp("storefronts")))
    shops.work.write(PROJECT.format(zone=shops.zone))
    with shops.work.open() as shops.db:
        shops.add(list(shops.history()), bad=['{"shop": "zenith", "at": "zenith-reject"}'])
        Settler(shops.db).settle(everything=True)
        yield shops


@pytest.fixture(scope="module")
def local(shops):
    """A client of a server with no secret."""
    with shops.served() as client:
        yield client


@pytest.fixture(scope="module")
def guarded(shops):
    """A client of a server with a secret."""
    with shops.served(SECRET) as client:
        yield client
