"""Traffic for examples/shop: hits, and the snapshots of the orders that they lead to."""

import itertools
import random
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from tallystream.demo.traffic import DAY, Message, Row, Skewed, World, as_json

CITIES = ("Berlin", "Hamburg", "Munich", "Cologne", "Frankfurt", "Leipzig", "Dresden", "Bremen")
CATEGORIES = ("coffee", "tea", "kettles", "grinders", "cups", "filters")
CART_RATES = {"organic": 0.3, "direct": 0.4, "ad": 0.18, "social": 0.12, "email": 0.5}
DEVICES = (
    (2, "Chrome", "Android", "Pixel 9", 412, 915),
    (1, "Chrome", "Windows", "", 1920, 1080),
    (2, "Safari", "iOS", "iPhone", 393, 852),
    (1, "Firefox", "Linux", "", 2560, 1440),
    (3, "Safari", "iPadOS", "iPad", 820, 1180),
)
SITE = "https://shop.example"
FLAWS: tuple[Row, ...] = (
    {"total": 19.9},
    {"user_id": "guest"},
    {"discount": "-5.00"},
    {"coupon": "WINTER"},
)


class Product(NamedTuple):
    id: str
    category: str
    cents: int


class Shop(World):
    visits = 24_000

    def __init__(self, rng: random.Random) -> None:
        super().__init__(rng)
        category = Skewed(rng, CATEGORIES)
        products = [
            Product(f"P{number:03}", category(), int(rng.lognormvariate(3, 0.6)) * 100 + 99)
            for number in range(120)
        ]
        self._product = Skewed(rng, products, 0.8)
        self._source = Skewed(rng, CART_RATES)
        self._city = Skewed(rng, CITIES)
        self._device = Skewed(rng, DEVICES, 0.8)
        self._clients: list[Row] = []
        self._ids = itertools.count(1_000_001)

    def visit(self, at: float, pace: float) -> Iterator[Message]:
        rng, source = self.rng, self._source()
        if not self._clients or rng.random() < 0.6:
            self._clients.append(self._new_client())
            client = self._clients[-1]
        else:
            # Recent clients are the likeliest to come back, and a few stay for months.
            client = self._clients[-int(len(self._clients) ** (rng.random() ** 0.35))]
        visit = client | self._arrival(source)
        cart = []
        for _ in range(1 + int(rng.expovariate(0.5))):
            product = self._product()
            yield self._hit(at, visit, "pageview", [product])
            at += rng.expovariate(1 / pace)
            if rng.random() < CART_RATES[source] / 2:
                cart.append(product)
                yield self._hit(at, visit, "add_to_cart", [product])
        if cart and rng.random() < 0.5:
            order = f"O{next(self._ids)}"
            yield self._hit(at + pace, visit, "purchase", cart, order)
            yield from self._snapshots(at + pace, order, client["ClientID"] % 10**9, cart)

    def _new_client(self) -> Row:
        category, browser, system, model, width, height = self._device()
        city = self._city()
        return {
            "ClientID": self.rng.getrandbits(64),
            "CounterID": 1,
            "ClientTimeZone": 60,
            "Sign": 1,
            "Browser": browser,
            "BrowserMajorVersion": 18 if browser == "Safari" else 140,
            "BrowserLanguage": "de",
            "OperatingSystem": system,
            "OperatingSystemRoot": system,
            "DeviceCategory": category,
            "MobilePhoneModel": model,
            "ScreenWidth": width,
            "ScreenHeight": height,
            "IPAddress": f"203.0.113.{self.rng.randrange(256)}",
            "RegionCountry": "DE",
            "RegionCity": city,
            "RegionCountryID": 96,
            "RegionCityID": 100 + CITIES.index(city),
            "ParsedParamsKey1": [self.rng.choice("AB")],
        }

    def _arrival(self, source: str) -> Row:
        tagged = source in ("ad", "email")
        return {
            "VisitID": next(self._ids),
            "Referer": "" if source == "direct" else f"https://{source}.example/",
            "UTMSource": source if tagged else "",
            "UTMMedium": "cpc" if source == "ad" else "",
            "UTMCampaign": self.rng.choice(CATEGORIES) if tagged else "",
            "UTMContent": "",
            "UTMTerm": "",
            "LastTrafficSource": source,
            "HasGCLID": int(source == "ad"),
            "YCLID": 0,
        }

    def _hit(
        self, at: float, visit: Row, event: str, products: list[Product], order: str = ""
    ) -> Message:
        time = _instant(at)
        traded = [] if event == "pageview" else products
        hit = {
            "WatchID": next(self._ids),
            "EventDate": time[:10],
            "UTCEventTime": f"{time[:19]}Z",
            "EventType": event,
            "URL": f"{SITE}/checkout" if order else f"{SITE}/product/{products[0].id}",
            "Title": "Checkout" if order else products[0].id,
            **visit,
            "GoalsReached": [2 if order else 1] if traded else [],
            "purchaseID": [order] if order else [],
            "purchaseRevenue": [sum(it.cents for it in traded) / 100] if order else [],
            "purchaseCurrency": ["EUR"] if order else [],
            "purchaseCoupon": [],
            "productID": [it.id for it in traded],
            "productName": [f"{it.category} {it.id}" for it in traded],
            "productCategory": [it.category for it in traded],
            "productPrice": [it.cents for it in traded],
            "productQuantity": [1] * len(traded),
            "productEventType": ["purchase" if order else "add"] * len(traded),
            "ecommerce": "",
        }
        if self.rng.random() < 0.002:
            hit["ClientID"] = "undefined"
        return Message(at, "hits", as_json(hit).encode(), str(visit["ClientID"]))

    def _snapshots(
        self, at: float, order: str, user: int, cart: list[Product]
    ) -> Iterator[Message]:
        """The order as each of four days' snapshots shows it."""
        items = sum(product.cents for product in cart)
        discount = items // 10 if self.rng.random() < 0.2 else 0
        delivery = 0 if items >= 5000 else 490
        cancelled = self.rng.random() < 0.08
        statuses = ("created", "cancelled") if cancelled else ("created", "shipped", "delivered")
        for day in range(4):
            change = min(day, len(statuses) - 1)
            snapshot = {
                "order_id": order,
                "user_id": user,
                "status": statuses[change],
                "items_total": _money(items),
                "discount": _money(discount),
                "delivery": _money(delivery),
                "total": _money(items - discount + delivery),
                "created_at": _instant(at),
                "updated_at": _instant(at + change * DAY),
                "snapshot_date": _instant(at + day * DAY)[:10],
                "items": [{"product_id": product.id, "quantity": 1} for product in cart],
            }
            if self.rng.random() < 0.005:
                snapshot.update(self.rng.choice(FLAWS))
            yield Message(at + day * DAY, "orders", as_json(snapshot).encode(), order)


def _instant(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC).isoformat(timespec='milliseconds')[:23]}Z"


def _money(cents: int) -> str:
    return f"{cents // 100}.{cents % 100:02}"
