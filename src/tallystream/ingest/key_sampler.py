"""Samples each batch for keys that the contract does not declare."""

import json
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

import numpy as np

from tallystream.batch.classified import ClassifiedBatch
from tallystream.batch.model import JSON, JSON_FROM_CSV, Batch
from tallystream.clickhouse.base import Row
from tallystream.compiler.plans import FIELD_INVALID, KEYSET_MISMATCH, Fault
from tallystream.formats.csv.spellings import typed_cell
from tallystream.formats.debezium.events import new_row
from tallystream.formats.guess import common_type, guess_field, parse_object, type_of
from tallystream.formats.json.prefixes import without_prefix
from tallystream.formats.packing import packing_of, unpack
from tallystream.project import elements
from tallystream.project.model import Field, Project
from tallystream.rendering import plain
from tallystream.storage.database import Database
from tallystream.storage.drift_keys import delete_keys, read_keys, write_keys
from tallystream.storage.key_sets import KeySetWriter

Path = tuple[str, ...]

SAMPLE_ROWS = 200
SAMPLE_BYTES = 2**18
MAX_KEYS = 100
"""The undeclared keys that are kept for a stream. A map keyed by ids would never end."""

_REFRESH_SECONDS = 3600
_LONGEST = 80
UNNAMED = "(withheld)"
"""In place of an undeclared key of a private stream, since the key itself may be private."""


@dataclass(frozen=True)
class DeclaredField:
    name: str
    field: Field
    section: str


class DeclaredKeys:
    """The paths that a stream and its routes declare."""

    def __init__(self, project: Project, stream: str) -> None:
        groups = {f"streams.{stream}.fields": project.streams[stream].fields}
        self.essential: set[str] = set()
        """The fields that give a fact its time, key, version or tenant, which no row may lack."""
        for fact, name, route in project.routes(stream):
            own = project.facts[fact]
            roles = filter(None, [own.time, own.tenant, *own.key, *own.version])
            self.essential |= {*route.key, *(route.columns.get(role, role) for role in roles)}
            groups[f"facts.{fact}.from.{name}.fields"] = route.fields
        self.named: dict[str, DeclaredField] = {}
        self._whole: set[Path] = set()
        for section, fields in groups.items():
            for name, field in fields.items():
                self.named.setdefault(name, DeclaredField(name, field, section))
        self.in_elements: set[str] = set()
        for owner, name, field in elements.declared_fields(project, stream):
            inside = elements.message_keys(project, stream, owner, name, field)
            self.in_elements.update([name] if inside else ())
            self._whole.update(inside or field.all_keys(name))
        for *_, route in project.routes(stream):
            if route.each and route.each != elements.MESSAGE:
                self._whole.update(elements.list_field(project, stream, route).all_keys(route.each))
        self._whole.discard(())
        paths = {name: it.field.all_keys(name) for name, it in self.named.items()}
        self._paths = {
            name: own for name, own in paths.items() if own[0] and name not in self.in_elements
        }
        self.decimals = {
            own[0] for name, own in paths.items() if self.named[name].field.type.kind == "decimal"
        }
        self._parents = {path[:depth] for path in self._whole for depth in range(len(path))}

    def declares(self, path: Path) -> bool:
        inside = any(path[:depth] in self._whole for depth in range(1, len(path) + 1))
        return inside or path in self._parents

    def absent(self, message: Mapping[str, Any]) -> frozenset[str]:
        """The fields that a message has no key for. A null has one."""
        return frozenset(
            name for name, paths in self._paths.items() if not any(_has(message, p) for p in paths)
        )

    def moved(self, fields: Iterable[str], at: Path, node: object) -> Iterator[tuple[Path, object]]:
        """The keys of an undeclared object that end as the path of one of some fields does."""
        paths = {self._paths[name][0] for name in fields}
        for end in {path[depth:] for path in paths for depth in range(len(path))}:
            if _has(node, end):
                yield (*at, *end), _value_at(node, end)

    def is_safe(self, path: Path) -> bool:
        """Whether a path has only names that are in the project file."""
        return path in self._whole or (path[-1] == UNNAMED and path[:-1] in self._parents | {()})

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


class KeySampler:
    """Looks at a sample of each batch, and writes only when it sees something new."""

    def __init__(self, db: Database, stream: str) -> None:
        self._db = db
        self._stream = stream
        self._keys = DeclaredKeys(db.project, stream)
        self._private = db.project.is_private(stream)
        self._changes = bool(db.project.streams[stream].envelope)
        self._settings = db.project.streams[stream]
        self._sets = KeySetWriter(db.store, stream)
        self._paths: set[Path] = set()
        self._written: dict[tuple[Path, str], float] = {}
        self._may_hold_private_text = self._private

    def sample(self, classified: ClassifiedBatch) -> None:
        """Rejects get a sample of their own, since they may be few among many messages."""
        batch, faults = classified.batch, classified.faults
        rejects = replace(batch, faults=faults).take(list(faults)) if faults else None
        for messages in filter(None, (batch, *classified.transcoded, rejects)):
            self.observe(messages)
        self._sets.write()

    def observe(self, batch: Batch) -> None:
        """Where a row has a fault, it also notes the type of the value at fault."""
        if self._may_hold_private_text:
            self._delete_private_text()
        seen: dict[Path, list[object]] = {}
        for index, message, is_text in _sample(batch):
            if self._changes:
                # A decoder's JSON is marked as text, but holds typed values.
                message, is_text = new_row(message) or {}, False
            fault = batch.faults.get(index)
            found = self._undeclared(message, fault)
            is_own = fault and fault.field in self._keys.named.keys() - self._keys.in_elements
            if fault and fault.kind == FIELD_INVALID and is_own:
                paths = self._keys.named[fault.field].field.all_keys(fault.field)
                given = [it for path in paths if (it := _value_at(message, path)) is not None]
                found += [(paths[0], next(iter(given), None))] if paths[0] else []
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
        write_keys(self._db.store, list(rows.values()))
        self._written |= dict.fromkeys(rows, time.monotonic())

    def _undeclared(
        self, message: dict[str, Any], fault: Fault | None
    ) -> list[tuple[Path, object]]:
        """Also notes the message's key set. An ignored key may yet be a field's new name."""
        every, absent = list(self._keys.undeclared(message)), self._keys.absent(message)
        found = [(path, value) for path, value in every if not self._is_unwanted(path)]
        if self._private:
            found = [((*path[:-1], UNNAMED), None) for path, _ in found]
        elif absent:
            objects = [(path, value) for path, value in found if isinstance(value, dict)]
            found += [inner for outer in objects for inner in self._keys.moved(absent, *outer)]
        if message:
            paths = [
                path for path, _ in found if path in self._paths or len(self._paths) < MAX_KEYS
            ]
            paths += [(UNNAMED,)] * (len(paths) < len(every))
            rejected = fault is not None and fault.kind == KEYSET_MISMATCH
            self._sets.add(absent, frozenset(paths[: MAX_KEYS + 1]), rejected)
        return found

    def _is_unwanted(self, path: Path) -> bool:
        """Keys that are ignored by their beginning may be without number."""
        is_listed = ".".join(path) in self._settings.ignore_keys
        return self._settings.ignores(path) and (self._private or not is_listed)

    def _delete_private_text(self) -> None:
        """An earlier version stored a private stream's keys. They would expire only in days."""
        rows = read_keys(self._db.store, self._stream)
        if any(row["shown"] or not self._keys.is_safe(tuple(row["path"])) for row in rows):
            delete_keys(self._db.store, self._stream)
        self._may_hold_private_text = False

    def _row(self, path: Path, values: list[object]) -> Row:
        given = [value for value in values if value is not None]
        field, now = guess_field(path[-1], values), datetime.now(UTC)
        if path in self._keys.decimals and field.type.kind == "float":
            # A declared decimal stays exact, whatever its name.
            exact = common_type(map(type_of, given)) or field.type
            field = Field(type=replace(exact, optional=field.type.optional))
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
        if value and encoding in (JSON, JSON_FROM_CSV):
            if packing := packing_of(value):
                content = unpack(value, packing)
                value = content if isinstance(content, bytes) else value
            if message := parse_object(without_prefix(value)):
                yield index, message, encoding == JSON_FROM_CSV
            if (budget := budget - len(value)) < 0:
                return


def _has(node: object, path: Path) -> bool:
    for key in path:
        if not isinstance(node, dict) or key not in node:
            return False
        node = node[key]
    return True


def _value_at(node: object, path: Path) -> object:
    for key in path:
        node = node.get(key) if isinstance(node, dict) else None
    return node
