"""A small project that touches every kind of table, for the tests of stores."""

import json
import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from decimal import Decimal

PROJECT = """
name: shop
timezone: Europe/Berlin
streams:
  orders:
    fields: {id: int, version: int, at: timestamp, user: int, product: int, total: decimal(2)}
  products:
    fields: {id: int, shop: string}
dimensions:
  products: {key: id, stream: products}
facts:
  orders:
    time: at
    key: id
    version: version
    fixed_time: true
    lookups:
      products: product
    from: orders
    by: shop
metrics:
  revenue: {fact: orders, measure: sum(total)}
  buyers: {fact: orders, measure: unique(user)}
"""
SHOPS = {product: f"shop {product % 3}" for product in range(9)}
START = datetime(2026, 1, 30, tzinfo=UTC)


def orders(seed, count=300):
    """Versions of 200 orders. Product 9 is unknown, so its orders are parked."""
    draw = random.Random(seed)
    return [
        {
            "id": (number := draw.randrange(200)),
            "version": seed * count + index,
            "at": (START + timedelta(minutes=31 * number)).isoformat(),
            "user": draw.randrange(60),
            "product": number % 10,
            "total": f"{draw.randrange(10_000) / 100:.2f}",
        }
        for index in range(count)
    ]


def write_lines(work, name, messages):
    return work.write("".join(json.dumps(message) + "\n" for message in messages), name)


def load_products(work):
    products = [{"id": product, "shop": shop} for product, shop in SHOPS.items()]
    work.cli("load", "products", write_lines(work, "products.jsonl", products))


def load_orders(work, seed):
    """Loads some orders and one reject, and returns the orders."""
    sent = orders(seed)
    work.cli("load", "orders", write_lines(work, f"{seed}.jsonl", [*sent, {"id": "none"}]))
    return sent


def feed_orders(work, db, seed):
    """Unlike `load`, this leaves their buckets dirty."""
    sent = orders(seed)
    work.feed(db, "orders", sent, source=seed)
    return sent


def numbers(work):
    rows = work.rows("query", "revenue", "--by", "shop")
    return {row["shop"]: Decimal(row["value"]) for row in rows}, work.rows("query", "buyers")[0][
        "value"
    ]


def recount(sent):
    ordered = sorted(sent, key=lambda order: order["version"])
    current = {order["id"]: order for order in ordered if order["product"] in SHOPS}.values()
    revenue = Counter()
    for order in current:
        revenue[SHOPS[order["product"]]] += Decimal(order["total"])
    return revenue, len({order["user"] for order in current})
