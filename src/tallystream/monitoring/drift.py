"""Keys that arrive undeclared, and fields that fail, each with the lines that would fix it."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Literal

from tallystream.clickhouse.base import Row
from tallystream.formats.guess import common_type
from tallystream.ingest.key_sampler import MAX_KEYS, DeclaredField, DeclaredKeys, Path
from tallystream.project.model import Field
from tallystream.project.types import Type
from tallystream.project.writing import field_lines, named_field
from tallystream.storage.database import Database
from tallystream.storage.drift_keys import read_keys
from tallystream.storage.rejects import failing_fields

WINDOW = timedelta(days=1)
"""A finding goes away this long after it was last seen."""
_TIMES = ("date", "timestamp")


@dataclass(frozen=True)
class Finding:
    kind: Literal["undeclared", "failing"]
    field: str
    summary: str
    """One sentence for a person."""
    since: datetime
    section: str
    """Where the lines go in the project file, such as `streams.actions.fields`."""
    lines: str
    """YAML for that section. Empty when no other declaration would take the values, and for the
    undeclared keys of a private stream."""
    example: str | None = None
    """A value, as JSON. Never for a stream with private fields."""
    messages: int | None = None
    """For a failing field, how many it has rejected."""


def drift(db: Database, stream: str) -> list[Finding]:
    """What the last day's messages had that the contract does not expect."""
    keys, since = DeclaredKeys(db.project, stream), datetime.now(UTC) - WINDOW
    private = db.project.is_private(stream)
    seen: dict[Path, list[Row]] = {}
    for row in read_keys(db.store, stream, since):
        path = tuple(row["path"])
        if not private or keys.is_safe(path):
            seen.setdefault(path, []).append({**row, "shown": ""} if private else row)
    findings = []
    for row in failing_fields(db.store, stream, keys.named, since):
        declared = keys.named[row["field"]]
        rows = seen.get(declared.field.keys(declared.name), [])
        findings.append(_failing(declared, row, rows, declared.name in keys.essential))
    taken = set(keys.named)
    for path in [path for path in seen if not keys.declares(path)][:MAX_KEYS]:
        rows = seen[path]
        findings.append(
            _unnamed(stream, path, rows) if private else _undeclared(stream, path, rows, taken)
        )
        taken.add(findings[-1].field)
    return findings


def _example(rows: list[Row]) -> str | None:
    return next((row["shown"] for row in rows if row["shown"]), None)


def _undeclared(stream: str, path: Path, rows: list[Row], taken: set[str]) -> Finding:
    kind = common_type(Type.parse(row["type"]) for row in rows if row["type"]) or Type("string")
    unit = max(row["unit"] for row in rows) if kind.kind == "timestamp" else ""
    # Messages from before the key came lack it, so it can only be optional.
    name, field = named_field(path, Field(type=kind.nullable, unit=unit or None), taken)
    return Finding(
        "undeclared",
        name,
        f"The key {'.'.join(path)} arrives, and no field declares it.",
        min(row["since"] for row in rows),
        f"streams.{stream}.fields",
        "\n".join(field_lines(name, field)),
        _example(rows),
    )


def _unnamed(stream: str, path: Path, rows: list[Row]) -> Finding:
    where = f" in {'.'.join(path[:-1])}" if path[:-1] else ""
    return Finding(
        "undeclared",
        ".".join(path),
        f"Keys arrive{where} that no field declares. Their names may be private and are not kept.",
        min(row["since"] for row in rows),
        f"streams.{stream}.fields",
        "",
    )


def _failing(declared: DeclaredField, counts: Row, rows: list[Row], essential: bool) -> Finding:
    field, messages, missing = declared.field, counts["messages"], counts["missing"]
    types = [Type.parse(row["type"]) if row["type"] else field.type.nullable for row in rows]
    kind = common_type([field.type, *types]) or field.type
    is_one_off = messages - missing == 1 and kind.kind in ("string", "any")
    if is_one_off or (essential and field.type.kind in _TIMES and kind.kind not in _TIMES):
        kind = field.type
    optional = field.type.optional if essential else kind.optional or missing > 0
    sampled: str = max((row["unit"] for row in rows), default="")
    unit = field.unit or sampled or None
    changes = {
        "type": replace(kind, optional=optional),
        "unit": unit if kind.kind in _TIMES else None,
    }
    fixed = field.model_copy(update=changes)
    causes = {"missing": missing, f"not a valid {field.type.required}": messages - missing}
    said = " and ".join(f"{cause} in {count:,}" for cause, count in causes.items() if count)
    return Finding(
        "failing",
        declared.name,
        f"The field {declared.name} is {said} rejected message{'s' * (messages > 1)}.",
        counts["since"],
        declared.section,
        "\n".join(field_lines(declared.name, fixed)) if fixed != field else "",
        _example(rows),
        messages,
    )
