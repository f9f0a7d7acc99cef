"""The form in which a store records its project: every key, in order, with its stored default.

A key that holds its stored default is left out of the record, and is put back when the record is
read. These defaults belong to the store's format. They stay as they are even if a default of the
project file changes, or an existing store would silently come to mean something else.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

Keys = Mapping[str, Any]
"""A section's keys. Each has its stored default, REQUIRED, or one of the classes below."""
REQUIRED = object()


@dataclass(frozen=True)
class _Nested:
    """One section. It is left out when all its keys are."""

    keys: Keys


@dataclass(frozen=True)
class _Optional:
    """One section, or null."""

    keys: Keys


@dataclass(frozen=True)
class _Several:
    """Sections by name, or in a list. They are left out when there are none."""

    keys: Keys


_FIELDS = _Several(
    {
        "type": REQUIRED,
        "unit": None,
        "pattern": None,
        "path": None,
        "header": None,
        "key": False,
        "private": False,
        "aliases": [],
    }
)
_CHECKS = _Several({"test": REQUIRED, "else": "reject"})
_CSV = _Nested(
    {"delimiter": None, "encoding": "utf-8-sig", "date_order": None, "decimal": None, "null": None}
)
_LOOKUPS = _Several({"key": REQUIRED, "dimension": None, "missing": "park"})
_STREAM: Keys = {
    "topic": None,
    "http": _Optional({"protocol": "json", "origins": []}),
    "group": None,
    "start": "earliest",
    "consume": "always",
    "format": "json",
    "compression": [],
    "envelope": None,
    "decimals": None,
    "schema": None,
    "message": None,
    "csv": _CSV,
    "timezone": None,
    "extra_keys": "allow",
    "ignore_keys": [],
    "coerce": True,
    "fields": _FIELDS,
    "checks": _CHECKS,
    "skips": _Optional({"by": REQUIRED, "expected": None}),
    "snapshot": None,
    "dead_letters": None,
    "batch": _Nested({"rows": 250_000, "bytes": 2**25, "interval": "1.000s"}),
    "retention": _Nested({"raw": "259200.000s", "rejects": "2592000.000s"}),
}
_DIMENSION: Keys = {
    "key": REQUIRED,
    "fields": _FIELDS,
    "file": None,
    "csv": _CSV,
    "stream": None,
    "version": [],
    # The URL is not recorded, since it can hold a password.
    "postgres": _Optional({"query": REQUIRED}),
    "refresh": "300.000s",
    "parking": _Nested({"attempts": 20, "wait": "10.000s", "longest_wait": "3600.000s"}),
    "person": None,
    "where": None,
}
_ROUTE: Keys = {
    "stream": None,
    "enabled": True,
    "where": None,
    "fields": _FIELDS,
    "checks": _CHECKS,
    "lookups": _LOOKUPS,
    "columns": {},
    "key": [],
    "delete": None,
    "each": None,
}
_FACT: Keys = {
    "time": REQUIRED,
    "from": _Several(_ROUTE),
    "key": [],
    "version": [],
    "fixed_time": False,
    "types": {},
    "lookups": _LOOKUPS,
    "by": [],
    "tenant": None,
    "expose": None,
    "person": None,
    "retention": None,
}
_METRIC: Keys = {
    "fact": None,
    "measure": "count",
    "where": None,
    "title": None,
    "window": None,
    "formula": None,
    "unit": None,
}
_FUNNEL: Keys = {
    "steps": _Several({"name": REQUIRED, "fact": REQUIRED, "where": None}),
    "actor": None,
    "within": None,
    "title": None,
}
_COHORT_EVENT: Keys = {"fact": REQUIRED, "where": None}
_COHORT: Keys = {
    "actor": REQUIRED,
    "start": _Nested(_COHORT_EVENT),
    "return": _Optional(_COHORT_EVENT),
    "title": None,
}
# The connections (`kafka`, `registry` and `store`) are not recorded, since they hold secrets.
_PROJECT: Keys = {
    "name": "tallystream",
    "timezone": "UTC",
    "streams": _Several(_STREAM),
    "dimensions": _Several(_DIMENSION),
    "facts": _Several(_FACT),
    "metrics": _Several(_METRIC),
    "funnels": _Several(_FUNNEL),
    "cohorts": _Several(_COHORT),
}


def without_defaults(section: Mapping[str, Any], keys: Keys = _PROJECT) -> dict[str, Any]:
    """The record of a project that is given as JSON values, with every key."""
    record = {}
    for key, rule in keys.items():
        value = _apply(without_defaults, rule, section[key])
        if value != _default(rule):
            record[key] = value
    return record


def with_defaults(record: Mapping[str, Any], keys: Keys = _PROJECT) -> dict[str, Any]:
    """A record with the keys that it leaves out."""
    return {
        key: _apply(with_defaults, rule, record.get(key, _default(rule)))
        for key, rule in keys.items()
    }


def _default(rule: object) -> object:
    if isinstance(rule, _Nested | _Several):
        return {}
    return None if isinstance(rule, _Optional) else rule


def _apply(convert: Callable[[Any, Keys], Any], rule: object, value: Any) -> Any:
    """Converts the sections in a key's value."""
    if isinstance(rule, _Several) and isinstance(value, list):
        return [convert(section, rule.keys) for section in value]
    if isinstance(rule, _Several):
        return {name: convert(section, rule.keys) for name, section in value.items()}
    if isinstance(rule, _Nested | _Optional) and value is not None:
        return convert(value, rule.keys)
    return value
