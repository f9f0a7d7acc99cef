"""A project as a dict that tests edit, with lookups in two files that share a column's name."""

import json
from copy import deepcopy

PROJECT = {
    "streams": {
        "sales": {
            "fields": {"at": "timestamp", "shop": "int", "item": "int", "amount": "int"},
            "checks": {"positive": "amount > 0", "small": "amount < 1000"},
        },
        "returns": {"fields": {"at": "timestamp", "shop": "int", "item": "int", "amount": "int"}},
    },
    "dimensions": {
        "shops": {"key": "id", "fields": {"id": "int", "name": "string"}, "file": "shops.csv"},
        "items": {"key": "id", "fields": {"id": "int", "name": "string"}, "file": "items.csv"},
    },
    "facts": {
        "sales": {
            "time": "at",
            "lookups": {"shops": "shop", "items": "item"},
            "from": {"sales": {}, "returns": {}},
            "by": ["name", "item"],
        },
        "plain": {"time": "at", "from": {"sales": {"columns": {"at": "at", "paid": "amount"}}}},
    },
    "metrics": {"revenue": {"fact": "sales", "measure": "sum(amount)"}, "sold": {"fact": "plain"}},
}
FILES = {"shops.csv": "id,name\n1,Oslo\n2,Rome\n", "items.csv": "id,name\n1,tea\n2,jam\n"}


def start(work):
    """Writes the files, and returns a project to edit."""
    for name, text in FILES.items():
        work.write(text, name)
    return write(work, deepcopy(PROJECT))


def write(work, project):
    work.write("".join(f"{key}: {json.dumps(value)}\n" for key, value in project.items()))
    return project


def reordered(value, arrange=reversed):
    """Every mapping, and every `by`, in another order."""
    if not isinstance(value, dict):
        return value
    return {
        key: list(arrange(value[key])) if key == "by" else reordered(value[key], arrange)
        for key in arrange(list(value))
    }


def sale(amount, shop=1, item=2, **more):
    at = f"2026-03-01T{amount % 24:02}:30:00Z"
    return {"at": at, "shop": shop, "item": item, "amount": amount, **more}


def load(work, name, *messages, check=True):
    work.write("".join(f"{json.dumps(message)}\n" for message in messages), f"{name}.jsonl")
    return work.cli("load", "sales", f"{name}.jsonl", "--load-id", name, check=check)


def values(work, *query):
    return [tuple(row.values()) for row in work.rows("query", *query)]
