"""Uses one small project through the CLI, HTTP and Python, and notes the form of every output."""

import json
import re
from contextlib import closing
from datetime import UTC, datetime, timedelta

import httpx
from prometheus_client.parser import text_string_to_metric_families

import tallystream
from tests.services.kafka import Cluster
from tests.support import Work, eventually

PROJECT = """
kafka: {bootstrap.servers: "BROKER"}
streams:
  sales:
    topic: sales
    batch: {interval: 50ms}
    snapshot: day
    skips: kind
    checks:
      small: {test: id < 2, else: warn}
    fields:
      id: int
      at: timestamp
      kind: string
      shop: int
      day: date
      price: decimal(2)
      units: uint?
      weight: float?
      paid: bool?
      basket: uuid?
      tags: array(string)?
  shops:
    topic: shops
    consume: on_demand
    fields: {id: int, city: string}
dimensions:
  shops: {key: id, stream: shops}
  cities: {key: city, fields: {city: string, region: string}, file: cities.csv}
facts:
  sales:
    time: at
    key: id
    fixed_time: true
    by: city
    lookups: {shops: shop, cities: shops.city}
    from:
      sales: {where: kind = 'sale'}
metrics:
  sold: {fact: sales}
  revenue: {fact: sales, measure: sum(price)}
funnels:
  buying:
    actor: shop
    within: 1h
    steps: [{name: any, fact: sales}, {name: paid, fact: sales, where: paid}]
"""
SERIES = "query revenue --grain day --by city --from today-2d --to tomorrow --compare"
JSON_COMMANDS = [
    SERIES,
    "query buying",
    "sql SELECT * FROM sales",
    "status",
    "rejects",
    "replay --dry-run",
    "audit",
    "trace sales 0 0",
    "trace sales 0 3",
]
CSV_COMMANDS = [SERIES, "status", "rejects", "replay shops", "audit", "trace sales 0 0"]
FAILING_COMMANDS = [
    "no-such-command",
    "status --no-such-flag",
    "status --project no-such-folder",
    "query no_such_metric",
    "load sales no-such-file",
    "load shops spreadsheet.xlsx",
]
REQUESTS = [
    "/",
    "/docs",
    "/health",
    "/healthz",
    "/readyz",
    "/api/v1/catalogue",
    "/api/v1/query/revenue?grain=day&by=city&from=today-2d&to=tomorrow&compare=true",
    "/api/v1/query/revenue?grain=day&by=city&from=today-2d&compare=true&format=csv",
    "/api/v1/query/buying",
    "/api/v1/values/sales?column=city",
    "/api/v1/health",
    "/api/v1/health/rejects",
    "/api/v1/health/messages?stream=sales&class=field_invalid&field=price",
    "/api/v1/query/no_such_metric",
    "/api/v1/query/sold?grain=decade",
    "/api/v1/query/sold?no_such_parameter=1",
    "/no-such-route",
]


def shape(value, path="$", found=None):
    """The JSON type at each path. A path that only ever holds null may hold any type."""
    found = {} if found is None else found
    types = found.setdefault(path, {})
    if isinstance(value, dict):
        for key, item in value.items():
            shape(item, f"{path}.{key}", found)
    elif isinstance(value, list):
        for item in value:
            shape(item, f"{path}[]", found)
    if value is not None:
        # A JSON reader need not tell 1 from 1.0.
        name = "number" if type(value) in (int, float) else type(value).__name__
        types["type"] = " or ".join(sorted({name, *types.get("type", name).split(" or ")}))
    return found


def outputs(work):
    found = {"exit codes": {}, "command json": {}, "csv headers": {}}

    def run(command, output=None, work=work):
        words = command.split(" ", 1 if command.startswith("sql") else -1)
        result = work.cli(*words, *(["--format", output] if output else []), check=False)
        found["exit codes"][command] = result.status
        assert result.out or not output, f"{command}: {result.err}"
        if output == "json":
            found["command json"][command] = shape(result.json)
        elif output == "csv":
            found["csv headers"][command] = result.out.splitlines()[0].split(",")

    with Cluster() as kafka, closing(work):
        work.write(PROJECT.replace("BROKER", kafka.address))
        work.write('{"id": 2, "city": "Oslo"}\n', "shops.jsonl")
        work.write("PK\x03\x04", "spreadsheet.xlsx")
        kafka.produce(kafka.topic(name="shops"), [{"id": 1, "city": "Oslo"}] * 2)
        kafka.produce(kafka.topic(name="sales"), sales := _sales())
        server = work.spawn("run", "--port", 0)
        address = eventually(lambda: re.search(r"http://127\.0\.0\.1:\d+", work.log()))[0]
        with httpx.Client(base_url=address, timeout=60, trust_env=False) as http:
            # The missing dimension file makes the first batch wait, which counts as a retry.
            eventually(lambda: "cities.csv" in work.log())
            work.write("city,region\nOslo,north\n", "cities.tmp").rename(work.folder / "cities.csv")
            # The audit reports the offset that this passes over.
            run("seek shops 1", "json")
            run("seek shops 1", "csv")
            run("run --drain shops", "json")
            run("run --drain shops", "csv")
            eventually(lambda: http.get("/api/v1/query/sold").json()["rows"] == [{"value": 1}])
            # The drain may have stored that sale, and the server counts only rows that it routes.
            kafka.produce("sales", sales[:1])
            eventually(lambda: "tallystream_routed_rows_total{" in http.get("/metrics").text)
            run("load shops shops.jsonl", "json")
            run("load shops shops.jsonl", "csv")
            eventually(lambda: "tallystream_lag_messages{" in http.get("/metrics").text)
            for output, commands in (("json", JSON_COMMANDS), ("csv", CSV_COMMANDS)):
                for command in commands:
                    run(command, output)
            for command in FAILING_COMMANDS:
                run(command)
            found["replies"] = {request: _reply(http.get(request)) for request in REQUESTS}
            found["prometheus"] = _prometheus(http.get("/metrics").text)
            found["openapi"] = http.get("/openapi.json").json()
        found |= _from_python(work)
        run("store backup backup.zip", "json")
        server.terminate()
        found["exit codes"]["run, after SIGTERM"] = server.wait(60)
    empty = Work(work.folder / "empty")
    empty.write((work.folder / "tallystream.yaml").read_text())
    run("store restore ../backup.zip", "json", empty)
    return found


def _sales():
    at = datetime.now(UTC) - timedelta(minutes=1)
    sale = {"at": at.isoformat(), "kind": "sale", "shop": 1, "day": "2026-03-01", "price": "1.50"}
    sale |= {"units": 1, "weight": 0.5, "paid": True, "tags": ["a"], "undeclared": 1}
    sale |= {"basket": "00000000-0000-4000-8000-000000000001"}
    changes = [{}, {"shop": 2}, {"shop": 9}, {"price": "free"}, {"kind": "view"}]
    return [json.dumps({"id": id, **sale, **change}) for id, change in enumerate(changes)]


def _reply(response):
    kind = response.headers["content-type"].partition(";")[0]
    found = {"status": response.status_code, "content type": kind}
    if kind == "application/json":
        found["json"] = shape(response.json())
    elif kind == "text/csv":
        found["header"] = response.text.splitlines()[0].split(",")
    return found


def _prometheus(text):
    """A series' labels are one value, since a new label would split the series."""
    return {
        sample.name: {"type": family.type, "labels": ", ".join(sorted(sample.labels))}
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name.startswith("tallystream_")
    }


def _from_python(work):
    with tallystream.connect(work.folder) as client:
        views = {
            view: {row["name"]: row["type"] for row in client.sql(f"DESCRIBE {view}").to_pylist()}
            for view in ("sales", "dimension_shops")
        }
        catalogue = client.catalogue()
        result = client.run(tallystream.Query("revenue", "day", ("city",)))
        tables = {"revenue": result.to_arrow(), "buying": client.query("buying")}
    returned = {
        "Result.freshness": result.freshness,
        "Catalogue.metrics[]": catalogue.metrics[0],
        "Catalogue.funnels[]": catalogue.funnels[0],
    }
    return {
        "views": views,
        "returned types": {name: type(value) for name, value in returned.items()},
        "python results": {
            "Result.to_json": shape(result.to_json()),
            "Catalogue.to_json": shape(catalogue.to_json()),
            "ProjectError": {"any of": sorted(vars(tallystream.ProjectError("wrong", "file", 1)))},
            **{name: [f"{c.name} {c.type}" for c in it.schema] for name, it in tables.items()},
        },
    }
