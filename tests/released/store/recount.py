"""The views, metrics and ledger totals of the released store, worked out in plain Python."""

from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

from tests.released.store.answers import QUERIES, comparable

ZONE = ZoneInfo("Europe/Berlin")


class Recount:
    """Takes each stream's distinct messages. A repeat at another position is another message."""

    def __init__(self, messages, countries, users):
        self.messages, self.countries, self.users = messages, countries, users
        self.products = {}
        for record in messages["products"]:
            key, new = int(record.key), record.value
            if new is None:
                del self.products[key]
            elif new["revision"] >= self.products.get(key, new)["revision"]:
                self.products[key] = new

    def outcome(self, stream, message):
        """`accepted`, `skipped`, `parked`, or a class of reject."""
        if stream == "orders":
            return "accepted" if message["user"] in self.users else "parked"
        if stream in ("products", "tickets"):
            return "accepted"
        if isinstance(message, str):
            return "not_an_object"
        if "at" not in message:
            return "keyset_mismatch"
        if message["at"] == "never" or message.get("price") == "free":
            return "field_invalid"
        if stream == "clicks":
            if message["quantity"] <= 0:
                return "rule_failed"
            if message["kind"] == "ping":
                return "skipped"
            if message["product"] not in self.products:
                return "dimension_gap"
        return "accepted" if message["country"] in self.countries else "parked"

    def status(self):
        streams = {}
        for stream, messages in self.messages.items():
            outcomes = Counter(self.outcome(stream, message) for message in messages)
            counts = {name: outcomes.pop(name, 0) for name in ("accepted", "skipped", "parked")}
            streams[stream] = {
                "arrived": len(messages),
                **counts,
                "rejected": outcomes.total(),
                "rejects": dict(outcomes),
                "lost": 0,
            }
        return streams

    def _with(self, stream, *outcomes):
        return [each for each in self.messages[stream] if self.outcome(stream, each) in outcomes]

    def _rows(self):
        time = datetime.fromisoformat
        clicks = [
            {
                **{column: click[column] for column in ("id", "kind", "user", "quantity")},
                "at": time(click["at"]),
                "shop": self.products[click["product"]]["shop"],
                "region": self.countries[click["country"]],
                "price": Decimal(click["price"]),
            }
            for click in self._with("clicks", "accepted")
        ]
        orders = [
            {
                **{column: order[column] for column in ("id", "revision", "status")},
                "created_at": time(order["created_at"]),
                "total": Decimal(order["total"]),
                "plan": self.users[order["user"]],
            }
            for order in _newest(self._with("orders", "accepted"), lambda o: o["revision"] or 0)
        ]
        # These routes look nothing up, so they take a message that another fact has parked.
        bought = [c for c in self._with("clicks", "accepted", "parked") if c["kind"] == "buy"]
        contacts = {("click", click["id"], click["at"]) for click in bought}
        contacts |= {("order", o["id"], o["created_at"]) for o in self.messages["orders"]}
        searches = [
            {"at": time(s["at"]), "region": self.countries[s["country"]], "letters": len(s["text"])}
            for s in self._with("searches", "accepted")
        ]
        return {
            "clicks": clicks,
            "orders": orders,
            "tickets": _newest(self.messages["tickets"], lambda ticket: ticket["updated_at"]),
            "contacts": [{"channel": c, "id": n, "at": time(at)} for c, n, at in contacts],
            "searches": searches,
            "dimension_products": list(self.products.values()),
        }

    def views(self):
        return {name: comparable(rows) for name, rows in self._rows().items()}

    def queries(self):
        facts, answers = self._rows(), {}
        for title, (name, grain, by, tenant) in QUERIES.items():
            if name == "checkout":
                answers[title] = comparable(_checkout(facts["clicks"]))
                continue
            fact, measure = _METRICS[name]
            groups = defaultdict(list)
            for row in facts[fact]:
                if tenant is None or row["shop"] == tenant:
                    group = {"bucket": _bucket(row[_TIMES.get(fact, "at")], grain)} if grain else {}
                    groups[tuple((group | ({by: row[by]} if by else {})).items())].append(row)
            rows = [{**dict(group), "value": measure(own)} for group, own in groups.items()]
            answers[title] = comparable(row for row in rows if row["value"])
        return answers


def _newest(messages, version):
    return list({message["id"]: message for message in sorted(messages, key=version)}.values())


def _bucket(moment, grain):
    if grain == "hour":
        return moment.astimezone(UTC).replace(minute=0)
    return moment.astimezone(ZONE).replace(hour=0, minute=0, fold=0)


def _checkout(clicks):
    views, buys = (_of(clicks, kind) for kind in ("view", "buy"))
    bought = {
        view["user"]
        for view in views
        for buy in buys
        if view["user"] == buy["user"]
        and view["at"] <= buy["at"] <= view["at"] + timedelta(hours=4)
    }
    steps = {"Viewed": {view["user"] for view in views}, "Bought": bought}
    return [{"step": step, "value": len(users - {None})} for step, users in steps.items()]


def _of(clicks, *kinds):
    return [click for click in clicks if click["kind"] in kinds]


_TIMES = {"orders": "created_at", "tickets": "due_at"}
_METRICS = {
    **{fact: (fact, len) for fact in ("clicks", "orders", "tickets", "contacts")},
    "visitors": ("clicks", lambda rows: len({r["user"] for r in rows} - {None})),
    "buyer_groups": (
        "clicks",
        lambda rows: len({r["user"] % 5 for r in _of(rows, "buy") if r["user"]}),
    ),
    "sales": ("clicks", lambda rows: sum(r["price"] * r["quantity"] for r in _of(rows, "buy"))),
    "average_quantity": ("clicks", lambda rows: sum(r["quantity"] for r in rows) / len(rows)),
    "lowest_price": (
        "clicks",
        lambda rows: min((r["price"] for r in _of(rows, "cart", "buy")), default=None),
    ),
    "largest_basket": ("clicks", lambda rows: max(r["quantity"] * 2 + 1 for r in rows)),
    "revenue": ("orders", lambda rows: sum(r["total"] for r in rows if r["status"] != "cancelled")),
    "open_hours": ("tickets", lambda rows: sum(r["hours"] for r in rows if r["state"] == "open")),
    "letters": ("searches", lambda rows: sum(r["letters"] for r in rows)),
}
