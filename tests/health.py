"""A small project with something for every health panel, and ways to fill and read it."""

import json
import re
import time
from datetime import UTC, datetime
from unittest import mock

from tallystream.monitoring.panels import PANELS, Window

PROJECT = """
name: watched
kafka: {kafka}
streams:
  clicks:
    topic: {clicks}
    batch:
      interval: 50ms
    fields:
      id: int
      at: timestamp
      kind: string
      product: int
    skips: kind
  orders:
    topic: {orders}
    consume: on_demand
    snapshot: snapshot_date
    retention:
      rejects: 5d
    fields:
      id: int
      at: timestamp
      snapshot_date: date
      note:
        type: string?
        private: true
dimensions:
  products:
    key: id
    fields:
      id: int
      shop: string
    file: products.csv
    parking:
      attempts: {attempts}
      wait: {wait}
facts:
  clicks:
    time: at
    key: id
    from:
      clicks:
        where: kind = 'view'
        lookups:
          products: product
  orders:
    time: at
    key: id
    from: orders
"""


def write_project(work, kafka=None, clicks="clicks", orders="orders", attempts=20, wait="1h"):
    settings = {"bootstrap.servers": kafka.address, "client.id": clicks} if kafka else {}
    work.write("id,shop\n1,a\n", "products.csv")
    names = {"clicks": clicks, "orders": orders, "attempts": attempts, "wait": wait}
    work.write(PROJECT.format(kafka=json.dumps(settings), **names))


def clicks(count, **changes):
    click = {"at": "2026-03-01T10:00:00Z", "kind": "view", "product": 1}
    return [{"id": number, **click, **changes} for number in range(count)]


def orders(count, day="2026-03-01", **changes):
    order = {"at": "2026-03-01T10:00:00Z", "snapshot_date": day}
    return [{"id": number, **order, **changes} for number in range(count)]


def feed_at(work, db, moment, stream, messages, first, **columns):
    """Feeds a batch as if it had come at that moment."""
    with mock.patch("tallystream.ingest.pending.datetime", wraps=datetime) as clock:
        clock.now.return_value = moment
        return work.feed(db, stream, messages, first, arrived_at=moment, **columns)


def panel(db, name, stream=None, *, start=None, end=None, step=60):
    """A panel's rows, by default over the last hour."""
    end = int(end.timestamp() if end else time.time())
    start = int(start.timestamp()) if start else end - 3600
    window = Window.of(start, end, step, [stream] if stream else db.project.streams)
    return db.store.rows(PANELS[name](db.project, window))


def now():
    return datetime.now(UTC)


def targets(work, kind):
    """The generated Grafana dashboard's queries of one data source, by their panels' titles."""
    folder = work.folder / "monitoring"
    work.cli("monitoring", folder)
    board = json.loads((folder / "grafana/dashboards/watched-health.json").read_text())
    return {
        each["title"]: each["targets"][0]
        for each in board["panels"]
        if kind in each.get("datasource", {}).get("type", "")
    }


def as_grafana_sends(sql, start, end, step=60):
    """Expands what Grafana and its ClickHouse plugin would. Any other `$` name is an error."""
    macros = {
        "$__fromTime": f"toDateTime({start})",
        "$__toTime": f"toDateTime({end})",
        "$__interval_s": str(step),
        "${stream:singlequote}": "'clicks','orders'",
    }
    return re.sub(r"\$\{.*?\}|\$\w*", lambda found: macros[found[0]], sql)
