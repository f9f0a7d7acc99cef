"""A clickstream of twelve event types, and uniform messages of the same size to compare it with.

Each type has its own keys, and a fifth of the optional ones are left out. The keys come in one of
four orders, as from four clients. Texts have escapes and letters that are not ASCII.
"""

import json
import random

FIELDS = {
    "id": "int",
    "at": "timestamp",
    "user": "int",
    "kind": "string",
    "amount": "int",
    "context.country": "string",
    "context.page.url": "string?",
    "context.page.title": "string?",
    "product": "int?",
    "query": "string?",
    "order.id": "string?",
    "order.total": "float?",
}
"""What the project declares. The messages have other keys too."""

_TEXTS = ["Café crème", 'The "best" 12" pizza', "東京の天気", "a\\b\tc", "Größe 😀", "plain words"]
_OWN_KEYS = {
    "page_view": {"referrer": "https://search.example/?q=a", "load_ms": 182},
    "scroll": {"depth": 0.75, "direction": "down"},
    "click": {"element": {"tag": "a", "classes": ["nav", "top"]}, "x": 310, "y": 42},
    "search": {"query": str, "results": 18, "filters": {"brand": ["a", "b"], "in_stock": True}},
    "product_view": {"product": int, "variant": str},
    "add_to_cart": {"product": int, "quantity": 2, "price": 19.99},
    "remove_from_cart": {"product": int, "quantity": 1},
    "checkout": {"step": 2, "cart": [{"sku": "P1", "quantity": 2}, {"sku": "P7", "quantity": 1}]},
    "purchase": {"order": {"id": "A-1042", "total": 59.9, "currency": "EUR"}, "coupon": None},
    "sign_up": {"method": "email", "newsletter": False},
    "video_play": {"video": {"title": str, "seconds": 212.5}, "muted": True},
    "error": {"message": str, "stack": "at main (app.js:1)\nat run (app.js:9)", "fatal": False},
}
_KINDS = list(_OWN_KEYS)
_ORDERS = (list, lambda keys: keys[::-1], sorted, lambda keys: [*keys[3:], *keys[:3]])


def mixed(columns):
    return [_mixed(row, random.Random(row["id"])) for row in columns.to_pylist()]


def uniform(columns):
    """One type in one order, in ASCII, with as many bytes as the mean of the mixed messages."""
    own = {"product": 4711, "query": "plain words", "results": 18}
    return [
        _dumps(_common(row, "search", "Plain words") | own, False) for row in columns.to_pylist()
    ]


def _common(row, kind, title):
    page = {"url": f"https://shop.example/p/{row['item']}", "title": title}
    return {
        **{key: row[key] for key in ("id", "at", "user")},
        "kind": kind,
        "amount": row["amount"],
        "session": f"s-{row['ref']}",
        "context": {"country": row["country"], "page": page, "device": {"os": "Android"}},
    }


def _mixed(row, draw):
    def filled(value):
        if isinstance(value, dict):
            return {key: filled(item) for key, item in value.items()}
        return draw.choice(_TEXTS) if value is str else row["item"] if value is int else value

    kind, order = draw.choice(_KINDS), draw.choice(_ORDERS)
    own = {key: filled(value) for key, value in _OWN_KEYS[kind].items() if draw.random() < 0.8}
    event = _common(row, kind, draw.choice(_TEXTS)) | own
    return _dumps(_reordered(event, order), draw.random() < 0.5)


def _reordered(value, order):
    if not isinstance(value, dict):
        return value
    return {key: _reordered(value[key], order) for key in order(list(value))}


def _dumps(event, escaped):
    return json.dumps(event, ensure_ascii=escaped, separators=(",", ":")).encode()
