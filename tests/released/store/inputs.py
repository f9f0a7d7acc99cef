"""The messages and dimension rows that the store was given, and those that the tests add."""

import json
from datetime import UTC, datetime, timedelta
from uuid import UUID

import fastavro

from tests.services.kafka import Record

# The clocks in Berlin go forward on the second day.
START = datetime(2026, 3, 28, 20, tzinfo=UTC)
PRIVATE = "private-marker"


def at(minutes):
    return START + timedelta(minutes=minutes)


def click(n, **changes):
    return {
        "id": n,
        "kind": ("view", "cart", "view", "buy", "view", "buy", "ping")[n % 7],
        "at": at(n * 17).isoformat(),
        "user": n % 13 or None,
        "product": 1 + n % 3,
        "country": ("DE", "FR", "US", "DE")[n % 4],
        "price": f"{1 + n * 7 % 40}.{n * 13 % 100:02}",
        "quantity": 1 + n % 5,
        **changes,
    }


def order(n, revision, status="paid", user=None):
    return {
        "id": n,
        "created_at": at(n * 190).isoformat(),
        "revision": revision,
        "user": user or 1 + n % 2,
        "status": status,
        "total": f"{n * 10 + (revision or 0)}.25",
    }


def product(n, shop, revision):
    return Record({"id": n, "shop": shop, "revision": revision}, key=str(n))


def ticket(n, version, days=0, state="open"):
    return {
        "id": str(UUID(int=n)),
        "due_at": at(n * 300 + days * 24 * 60),
        "updated_at": at(version),
        "state": state,
        "hours": n + version / 4,
    }


def search(n, country):
    return {"at": at(n * 230).isoformat(), "country": country, "text": PRIVATE + "!" * n}


COUNTRIES = {"DE": "Europe", "FR": "Europe", "US": "America"}
LATER_COUNTRIES = {**COUNTRIES, "JP": "Asia"}
USERS = {1: "free", 2: "team"}
LATER_USERS = {**USERS, 3: "trial"}

PRODUCTS = [
    product(1, "acme", 1),
    product(2, "acme", 1),
    product(2, "bolt", 3),
    product(2, "outdated", 2),
    product(3, "crane", 1),
    product(4, "deleted", 1),
    Record(None, key="4"),
]
LATER_PRODUCTS = [product(2, "outdated", 2), product(5, "bolt", 1)]

ORDERS = [
    *(order(n, 2) for n in range(1, 11)),
    order(1, 2),
    order(2, 3, "cancelled"),
    order(3, 1, "new"),
    order(11, None, "new"),
    order(12, 1, user=3),
]
LATER_ORDERS = [
    *ORDERS[:3],
    order(4, 5, "cancelled"),
    order(5, 1, "new"),
    order(6, None, "new"),
    order(11, 1),
    order(13, 1),
]

FILES = {
    "clicks-1.jsonl": [
        *(click(n) for n in range(40)),
        click(3),
        click(40, country="JP"),
        click(42, country="JP"),
        click(43, country="XX"),
        click(44, product=5),
        click(46, product=4),
        click(47, quantity=0),
        click(49, price="free"),
        {"id": 50},
        "{broken",
    ],
    "clicks-2.jsonl": [click(n) for n in range(51, 66)],
    # The load was killed in its second batch. That batch shares hours with the first file.
    "clicks-3.jsonl": [click(n) for n in (*range(70, 100), *range(30, 40), *range(100, 120))],
    "orders-mistake.jsonl": [order(7, 9, "cancelled"), order(14, 1)],
    "tickets-1.avro": [ticket(n, 2) for n in range(1, 9)],
    "tickets-2.avro": [ticket(1, 3, 40), ticket(2, 3, -70, "closed"), ticket(3, 1, 5)],
    "searches.jsonl": [
        *(search(n, ("DE", "US")[n % 2]) for n in range(6)),
        search(6, "JP"),
        search(7, "XX"),
        {**search(8, "DE"), "at": "never"},
    ],
    # Only the tests load this one.
    "tickets-3.avro": [ticket(1, 2), ticket(2, 4, 400), ticket(4, 3, -1), ticket(9, 1)],
}
HALF_LOADED = "clicks-3.jsonl"
LINES_IN_LEDGER, LINES_IN_FACTS = 20, 40

_TIME = {"type": "long", "logicalType": "timestamp-micros"}
_TICKET = {"id": "string", "due_at": _TIME, "updated_at": _TIME, "state": "string"}


def write_files(folder):
    fields = [
        {"name": name, "type": kind} for name, kind in (_TICKET | {"hours": "double"}).items()
    ]
    for name, messages in FILES.items():
        if name.endswith(".avro"):
            with (folder / name).open("wb") as file:
                fastavro.writer(file, {"type": "record", "name": "T", "fields": fields}, messages)
        else:
            lines = [each if isinstance(each, str) else json.dumps(each) for each in messages]
            (folder / name).write_text("\n".join(lines) + "\n")
    write_countries(folder, COUNTRIES)


def write_countries(folder, countries):
    lines = [f"{code},{region}\n" for code, region in countries.items()]
    (folder / "countries.csv").write_text("code,region\n" + "".join(lines))


def write_users(postgres, users):
    postgres.execute("DROP TABLE IF EXISTS users; CREATE TABLE users (id bigint, plan text)")
    for row in users.items():
        postgres.execute("INSERT INTO users VALUES (%s, %s)", row)


def use_services(environment, cluster, postgres):
    """Points the project at a new `Cluster`, whose topics are new to the store, and at Postgres.

    `environment` is a `pytest.MonkeyPatch`.
    """
    for name in ("orders", "products"):
        cluster.topic(2, name=name)
    environment.setenv("RELEASED_KAFKA", cluster.address)
    write_users(postgres, USERS)
    environment.setenv("RELEASED_POSTGRES", postgres.url)
