"""What the store is asked, through the command line and the public Python interface."""

import json
from datetime import UTC, datetime
from decimal import Decimal

import tallystream

VIEWS = ("clicks", "orders", "tickets", "contacts", "searches", "dimension_products")
_BY = {
    "clicks": "shop",
    "visitors": "region",
    "buyer_groups": "shop",
    "sales": "region",
    "average_quantity": "shop",
    "lowest_price": "shop",
    "largest_basket": "region",
    "orders": "plan",
    "revenue": "status",
    "tickets": "state",
    "open_hours": "state",
    "contacts": "channel",
    "letters": "region",
}
QUERIES = {
    **{f"{name} by day and {by}": (name, "day", by, None) for name, by in _BY.items()},
    **{f"{name} by hour": (name, "hour", None, None) for name in ("clicks", "contacts")},
    "visitors by day": ("visitors", "day", None, None),
    "visitors": ("visitors", None, None, None),
    "sales of acme": ("sales", None, "region", "acme"),
    "checkout": ("checkout", None, None, None),
}
"""A metric or funnel, a grain, a column to group by, and a tenant."""


def ask(work):
    with tallystream.connect(work.folder) as client:
        views = read_views(client)
        queries = {}
        for title, (name, grain, by, tenant) in QUERIES.items():
            reader = client.for_tenant(tenant) if tenant else client
            rows = reader.query(name, grain=grain, by=by or ()).to_pylist()
            # Buckets that only fill a gap in a series are left out.
            queries[title] = [row for row in rows if row["value"]]
        (applied,) = client.sql("""
            SELECT JSONExtractRaw(record, 'definition') AS project FROM _applied
            WHERE project != '' ORDER BY revision DESC LIMIT 1""").to_pylist()
    status = work.cli("status", "--format", "json").json["streams"]
    for stream in status.values():
        # Findings of drift expire after a day.
        del stream["drift"]
    return {
        "project": json.loads(applied["project"]),
        "status": status,
        "views": views,
        "queries": {title: comparable(rows) for title, rows in queries.items()},
    }


def read_views(client):
    return {name: comparable(client.sql(f"SELECT * FROM {name}").to_pylist()) for name in VIEWS}


def comparable(rows):
    """Rows as JSON values, in a fixed order."""
    plain = [{column: _plain(value) for column, value in row.items()} for row in rows]
    return sorted(plain, key=lambda row: json.dumps(row, sort_keys=True))


def _plain(value):
    if isinstance(value, datetime):
        return value.astimezone(UTC).isoformat()
    if isinstance(value, Decimal):
        return f"{value.normalize():f}"
    return value if isinstance(value, int | float | None) else str(value)
