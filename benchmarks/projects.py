"""Tallystream's project for each workload. Nothing in it is tuned."""

import json
from pathlib import Path

from ruamel.yaml import YAML

from benchmarks import clickstream
from benchmarks.schema import AVRO_SCHEMA, PROTO, shop_of
from benchmarks.workloads import CLICKSTREAMS

SHOP = Path(__file__).parents[1] / "examples" / "shop" / "tallystream.yaml"
_AMOUNTS = {"orders": "total * 100", "hits": "visit_id"}


def write_project(folder, brokers, topics, workload, lookup=True):
    """Its fact is `events`, and its metrics are `count` and `amount`.

    Each of `topics` gets a stream, and the first is named `events`.
    """
    project = {}
    if workload.kind in _AMOUNTS:
        stream, fact = _from_the_shop(workload.kind)
    elif workload.kind in CLICKSTREAMS:
        stream = {"fields": clickstream.FIELDS}
        fact = {"time": "at", "key": "id", "fixed_time": True, "by": "kind", "from": {"events": {}}}
    else:
        stream, fact, project = _small(folder, workload, lookup)
    amount = _AMOUNTS.get(workload.kind, "amount")
    named = {f"events{number or ''}": topic for number, topic in enumerate(topics)}
    project |= {
        "kafka": {"bootstrap.servers": brokers},
        "streams": {name: stream | {"topic": topic} for name, topic in named.items()},
        "facts": {"events": fact | {"from": dict.fromkeys(named, fact["from"]["events"])}},
        "metrics": {
            "count": {"fact": "events", "measure": "count"},
            "amount": {"fact": "events", "measure": f"sum({amount})"},
        },
    }
    (folder / "tallystream.yaml").write_text(json.dumps(project, indent=2))


def write_items(folder, count):
    rows = "".join(f"{item},{shop_of(item)}\n" for item in range(count))
    (folder / "items.csv").write_text(f"id,shop\n{rows}")


def _from_the_shop(name):
    shop = YAML(typ="safe").load(SHOP)
    stream, fact = shop["streams"][name], shop["facts"][name]
    route = fact["from"][name] if isinstance(fact["from"], dict) else {}
    return stream | {"consume": "always"}, fact | {"from": {"events": route}}


def _small(folder, workload, lookup):
    fields = dict.fromkeys(["user", "item", "amount"], "int")
    fields |= dict.fromkeys(["kind", "ref", "country"], "string")
    fields |= {"id": "uuid" if workload.kind == "uuid" else "int", "at": "timestamp"}
    stream = {"fields": {each["name"]: fields[each["name"]] for each in AVRO_SCHEMA["fields"]}}
    if workload.kind == "avro":
        (folder / "event.avsc").write_text(json.dumps(AVRO_SCHEMA))
        stream |= {"format": "avro", "schema": "event.avsc"}
    if workload.kind == "protobuf":
        (folder / "event.proto").write_text(PROTO)
        stream |= {"format": "protobuf", "schema": "event.proto"}
    route = {"columns": {name: name for name in fields} | {"ref": "toInt64(ref)"}}
    fact = {"time": "at", "key": "id", "fixed_time": True, "by": "shop", "from": {"events": route}}
    if not lookup:
        route["columns"]["shop"] = "concat('shop-', toString(item % 50))"
        return stream, fact, {}
    write_items(folder, workload.items)
    route["lookups"] = {"items": "item"}
    route["columns"]["shop"] = "items.shop"
    items = {"key": "id", "fields": {"id": "int", "shop": "string"}, "file": "items.csv"}
    return stream, fact, {"dimensions": {"items": items}}
