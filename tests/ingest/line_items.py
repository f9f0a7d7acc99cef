"""Orders with line items under each kind of key, and a plain recount of them."""

import json
from collections import Counter
from datetime import UTC, datetime, timedelta

from ruamel.yaml import YAML

from tallystream.query.model import Query, Scope
from tallystream.query.run import run_query

PROJECT = """
streams:
  orders:
    fields: {id: int, rev: int, kind: string, user: string?, at: timestamp?, placed: timestamp?}
  products:
    fields: {sku: string, shelf: string}
dimensions:
  products: {key: sku, stream: products}
facts:
  sent:                           # no key
    time: at
    person: user
    from:
      orders:
        each: items
        where: kind = 'order' AND item.qty > 0
        fields: &item {item.sku: string, item.qty: int, item.day: int, item.gone: bool?}
        columns: &columns
          id: id
          rev: rev
          user: user
          at: at + INTERVAL item.day DAY
          sku: item.sku
          qty: item.qty
  skus:                           # a key with an element's field, whose time moves
    time: at
    key: [id, sku]
    version: rev
    from:
      orders:
        {each: items, where: kind = 'order', delete: item.gone, fields: *item, columns: *columns}
  fixed:                          # the same, with no key index
    time: at
    key: [id, sku]
    version: rev
    fixed_time: true
    from:
      orders:
        each: items
        where: kind = 'order'
        fields: *item
        columns: {<<: *columns, at: placed}
  lines:                          # a key of the message alone
    time: at
    key: id
    version: rev
    person: user
    lookups: {products: item.sku}
    from:
      orders:
        each: items
        where: kind != 'note' AND item.qty > 0
        delete: kind = 'cancel'
        fields: *item
        columns: {<<: *columns, shelf: products.shelf}
metrics:
  sent: {fact: sent, measure: sum(qty)}
  skus: {fact: skus, measure: sum(qty)}
  fixed: {fact: fixed, measure: sum(qty)}
  lines: {fact: lines, measure: sum(qty)}
"""
START = datetime(2026, 1, 30, tzinfo=UTC)
SKUS = "abcde"
FACTS = ("sent", "skus", "fixed", "lines")


def project(facts):
    """PROJECT with only some of its facts."""
    sections = YAML(typ="safe").load(PROJECT)
    for section in ("facts", "metrics"):
        sections[section] = {fact: sections[section][fact] for fact in facts}
    return "".join(f"{key}: {json.dumps(value)}\n" for key, value in sections.items())


def random_order(draw, keys):
    key, kind = draw.randrange(keys), draw.choices(["order", "cancel", "note"], [16, 1, 1])[0]
    message = {"id": key, "rev": draw.randrange(5), "kind": kind}
    if kind != "order":
        return message
    items = [
        {
            "sku": draw.choice(SKUS) if draw.random() < 0.95 else "late",
            "qty": draw.randrange(8) if draw.random() < 0.98 else "many",
            "day": draw.choice([0, 0, 0, 1, 40]),
            "gone": draw.random() < 0.1,
        }
        for _ in range(draw.choice([0, 1, 1, 2, 3, 5]))
    ]
    at = START + timedelta(days=draw.choice([0, 1, 40]))
    times = {"at": at.isoformat(), "placed": (START + timedelta(days=key)).isoformat()}
    return {**message, **times, "user": f"user{draw.randrange(6)}", "items": items}


def outcome(message, skus):
    items = message.get("items", [])
    if any(item["qty"] == "many" for item in items):
        return "rejected"
    if any(item["sku"] not in skus and item["qty"] > 0 for item in items):
        return "parked"
    return "skipped" if message["kind"] == "note" else "accepted"


def recount(messages, skus):
    """Each fact's rows. `messages` go by offset, and `skus` are those that have a product."""
    sent, by_sku, fixed, by_id = [], {}, {}, {}

    def keep(best, key, rank, rows):
        if key not in best or rank > best[key][0]:
            best[key] = rank, rows

    for offset, message in messages.items():
        state, key, rev = outcome(message, skus), message["id"], message["rev"]
        if state in ("rejected", "skipped"):
            continue
        taken = []
        for index, item in enumerate(message.get("items", [])):
            at = datetime.fromisoformat(message["at"]) + timedelta(days=item["day"])
            row = (key, item["sku"], item["qty"], index, str(at.date()))
            taken += [row] * (item["qty"] > 0)
            rank = rev, item["gone"], -offset, -index
            keep(by_sku, (key, item["sku"]), rank, [row] * (not item["gone"]))
            placed = (*row[:4], message["placed"][:10])
            keep(fixed, (key, item["sku"]), (rev, -offset, -index), [placed])
        sent += taken
        if state == "accepted":
            keep(by_id, key, (rev, message["kind"] == "cancel", -offset), taken)
    keyed = {"skus": by_sku, "fixed": fixed, "lines": by_id}
    rows = {fact: [r for _, own in best.values() for r in own] for fact, best in keyed.items()}
    return {fact: sorted(own) for fact, own in {"sent": sent, **rows}.items()}


def assert_exact(db, messages, skus):
    for fact in db.layout.facts:
        expected = recount(messages, skus)[fact]
        found = db.store.rows(f"SELECT id, sku, qty, _index, toString(toDate(at)) FROM {fact}")
        assert sorted(tuple(row.values()) for row in found) == expected, fact
        daily = Counter()
        for _, _, qty, _, day in expected:
            daily[day] += qty
        rows = run_query(db, Query(fact, "day"), Scope.operator()).rows
        assert {str(row["bucket"].date()): row["value"] for row in rows if row["value"]} == +daily
