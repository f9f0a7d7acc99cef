"""Keys that arrive undeclared, and fields that fail, each with the lines that would mend it."""

import json
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

import numpy as np

from tallystream.ingest.batch import JSON, TEXT, Batch
from tallystream.ingest.files.spellings import typed_cell
from tallystream.ingest.guess import common_type, guess_field, parse_object
from tallystream.project.model import Field, Project
from tallystream.project.types import Type
from tallystream.project.writing import field_lines, named_field
from tallystream.rendering import plain
from tallystream.sql.file_tables import KEYS
from tallystream.sql.plans import FIELD_INVALID, KEYSET_MISMATCH
from tallystream.sql.tables import REJECTS
from tallystream.state.database import Database
from tallystream.store.base import Row
from tallystream.store.quoting import literal, one_of

Path = tuple[str, ...]

SAMPLE_ROWS = 200
SAMPLE_BYTES = 2**18
MAX_KEYS = 100
"""The undeclared keys that are kept for a stream. A map keyed by ids would never end."""
WINDOW = timedelta(days=1)
"""A finding goes away this long after it was last seen."""
_REFRESH_SECONDS = 3600
_LONGEST = 80
_UNNAMED = "(withheld)"
"""In place of an undeclared key of a private stream, since the key itself may be private."""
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


@dataclass(frozen=True)
class _Declared:
    name: str
    field: Field
    section: str


class _Keys:
    """The paths that a stream and its routes declare."""

    def __init__(self, project: Project, stream: str) -> None:
        groups = {f"streams.{stream}.fields": project.streams[stream].fields}
        self.essential: set[str] = set()
        """The fields that give a fact its time, key or tenant, which no row can lack."""
        for fact, name, route in project.routes(stream):
            own = project.facts[fact]
            roles = filter(None, [own.time, own.tenant, *own.key])
            self.essential |= {*route.key, *(route.columns.get(role, role) for role in roles)}
            groups[f"facts.{fact}.from.{name}.fields"] = route.fields
        self.named: dict[str, _Declared] = {}
        self._whole: set[Path] = set()
        for section, fields in groups.items():
            for name, field in fields.items():
                self.named.setdefault(name, _Declared(name, field, section))
                self._whole.add(field.keys(name))
        self._whole.discard(())
        self._parents = {path[:depth] for path in self._whole for depth in range(len(path))}

    def declares(self, path: Path) -> bool:
        inside = any(path[:depth] in self._whole for depth in range(1, len(path) + 1))
        return inside or path in self._parents

    def is_safe(self, path: Path) -> bool:
        """Whether a path spells nothing but what the project file does."""
        return path in self._whole or (path[-1] == _UNNAMED and path[:-1] in self._parents | {()})

    def undeclared(self, node: Mapping[str, Any], at: Path = ()) -> Iterator[tuple[Path, object]]:
        """Never looks inside a declared object, whose keys may be as private as its values."""
        for key, value in node.items():
            path = (*at, key)
            if path in self._whole:
                continue
            if path not in self._parents:
                if len(key) <= _LONGEST and key.isprintable():
                    yield path, value
            elif isinstance(value, dict):
                yield from self.undeclared(value, path)


class KeyWatcher:
    """Looks at a sample of each batch, and writes only when it sees something new."""

    def __init__(self, db: Database, stream: str) -> None:
        self._db = db
        self._stream = stream
        self._keys = _Keys(db.project, stream)
        self._private = db.project.is_private(stream)
        self._paths: set[Path] = set()
        self._written: dict[tuple[Path, str], float] = {}
        self._may_hold_private_text = self._private

    def observe(self, batch: Batch) -> None:
        """Where a row has a fault, it also notes the type of the value at fault."""
        if self._may_hold_private_text:
            self._delete_private_text()
        seen: dict[Path, list[object]] = {}
        for index, message, is_text in _sample(batch):
            found = list(self._keys.undeclared(message))
            if self._private:
                found = [((*path[:-1], _UNNAMED), None) for path, _ in found]
            fault = batch.faults.get(index)
            if fault and fault.kind == FIELD_INVALID and fault.field in self._keys.named:
                path = self._keys.named[fault.field].field.keys(fault.field)
                found += [(path, _value_at(message, path))] if path else []
            for path, value in found:
                if path in self._paths or len(self._paths) < MAX_KEYS or self._keys.declares(path):
                    self._paths.add(path)
                    seen.setdefault(path, []).append(typed_cell(value) if is_text else value)
        rows = {}
        for path, values in seen.items():
            row = self._row(path, values)
            written = self._written.get((path, row["type"]))
            if written is None or time.monotonic() - written > _REFRESH_SECONDS:
                rows[path, row["type"]] = row
        self._db.store.insert(KEYS.name, list(rows.values()))
        self._written |= dict.fromkeys(rows, time.monotonic())

    def _delete_private_text(self) -> None:
        """An earlier version stored a private stream's keys. They would expire only in days."""
        own = f"stream = {literal(self._stream)}"
        rows = self._db.store.rows(f"SELECT path, example FROM {KEYS.name} WHERE {own}")
        if any(row["example"] or not self._keys.is_safe(tuple(row["path"])) for row in rows):
            self._db.store.delete(KEYS.name, own)
        self._may_hold_private_text = False

    def _row(self, path: Path, values: list[object]) -> Row:
        given = [value for value in values if value is not None]
        field, now = guess_field(path[-1], values), datetime.now(UTC)
        shown = json.dumps(plain(given[0])) if given and not self._private else ""
        return {
            "stream": self._stream,
            "path": list(path),
            "type": str(field.type) if given else "",
            "unit": field.unit or "",
            "example": shown if len(shown) <= _LONGEST else f"{shown[:_LONGEST]}...",
            "first_seen": now,
            "last_seen": now,
        }


def _sample(batch: Batch) -> Iterator[tuple[int, dict[str, Any], bool]]:
    count = min(len(batch), SAMPLE_ROWS)
    budget = SAMPLE_BYTES
    values, encodings = batch.rows["value"], batch.rows["encoding"]
    for index in np.random.default_rng().choice(len(batch), count, replace=False).tolist():
        encoding, value = encodings[index].as_py(), values[index].as_py()
        if value and encoding in (JSON, TEXT):
            if message := parse_object(value):
                yield index, message, encoding == TEXT
            if (budget := budget - len(value)) < 0:
                return


def _value_at(node: object, path: Path) -> object:
    for key in path:
        node = node.get(key) if isinstance(node, dict) else None
    return node


def drift(db: Database, stream: str) -> list[Finding]:
    """What the last day's messages held that the contract does not expect."""
    keys, since = _Keys(db.project, stream), literal(datetime.now(UTC) - WINDOW)
    private = db.project.is_private(stream)
    seen: dict[Path, list[Row]] = {}
    for row in db.store.rows(f"""
        SELECT path, type, unit, max(example) AS shown, min(first_seen) AS since FROM {KEYS.name}
        WHERE stream = {literal(stream)} GROUP BY ALL HAVING max(last_seen) > {since}
        ORDER BY path, since"""):
        path = tuple(row["path"])
        if not private or keys.is_safe(path):
            seen.setdefault(path, []).append({**row, "shown": ""} if private else row)
    findings = []
    for row in db.store.rows(f"""
        SELECT field, count() AS messages, min(rejected_at) AS since,
            countIf(class = {literal(KEYSET_MISMATCH)}) AS missing
        FROM {REJECTS.name} FINAL
        WHERE stream = {literal(stream)} AND NOT resolved AND field IN {one_of(keys.named)}
            AND (class = {literal(FIELD_INVALID)} OR reason = 'missing')
        GROUP BY field HAVING max(rejected_at) > {since} ORDER BY messages DESC, field"""):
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


def _failing(declared: _Declared, counts: Row, rows: list[Row], essential: bool) -> Finding:
    field, messages, missing = declared.field, counts["messages"], counts["missing"]
    types = [Type.parse(row["type"]) if row["type"] else field.type.nullable for row in rows]
    kind = common_type([field.type, *types]) or field.type
    is_stray = messages - missing == 1 and kind.kind in ("string", "any")
    if is_stray or (essential and field.type.kind in _TIMES and kind.kind not in _TIMES):
        kind = field.type
    optional = field.type.optional if essential else kind.optional or missing > 0
    sampled: str = max((row["unit"] for row in rows), default="")
    unit = field.unit or sampled or None
    changes = {
        "type": replace(kind, optional=optional),
        "unit": unit if kind.kind in _TIMES else None,
    }
    mended = field.model_copy(update=changes)
    causes = {"missing": missing, f"not a valid {field.type.required}": messages - missing}
    said = " and ".join(f"{cause} in {count:,}" for cause, count in causes.items() if count)
    return Finding(
        "failing",
        declared.name,
        f"The field {declared.name} is {said} rejected message{'s' * (messages > 1)}.",
        counts["since"],
        declared.section,
        "\n".join(field_lines(declared.name, mended)) if mended != field else "",
        _example(rows),
        messages,
    )
