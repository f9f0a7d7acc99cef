"""Keys that arrive undeclared, and fields that fail or are renamed, each with advice."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Literal

from tallystream.clickhouse.base import Row
from tallystream.formats.guess import common_type
from tallystream.ingest.key_sampler import MAX_KEYS, DeclaredField, DeclaredKeys, Path
from tallystream.monitoring.advice import Advice, Adviser
from tallystream.monitoring.renames import Candidate, best_matches, candidates, changes_unit, fits
from tallystream.project.model import Field
from tallystream.project.types import Type
from tallystream.project.writing import named_field
from tallystream.storage.database import Database
from tallystream.storage.drift_keys import read_keys
from tallystream.storage.key_sets import KeySet, key_hash, read_key_sets
from tallystream.storage.rejects import failing_fields

WINDOW = timedelta(days=1)
"""A finding goes away this long after it was last seen."""
MAX_CANDIDATES = 3
_TIMES = ("date", "timestamp")


@dataclass(frozen=True)
class Finding:
    kind: Literal["undeclared", "failing", "renamed"]
    field: str
    summary: str
    """What was found, for a person."""
    since: datetime
    section: str
    lines: str = ""
    """With `section`, `condition` and `commands`, the advice that is most likely right. Empty if
    there is none, or if the messages do not tell which of the `alternatives` is."""
    example: str | None = None
    """A value, as JSON. Never for a stream with private fields."""
    messages: int | None = None
    """For a failing field, how many it has rejected."""
    condition: str = ""
    commands: Sequence[str] = ()
    alternatives: Sequence[Advice] = ()

    def advising(self, advice: Advice | None, *alternatives: Advice) -> "Finding":
        return replace(self, **(vars(advice) if advice else {}), alternatives=[*alternatives])


def drift(db: Database, stream: str) -> list[Finding]:
    """What the last day's messages had that the contract does not expect."""
    return list(_Drift(db, stream).findings())


class _Drift:
    def __init__(self, db: Database, stream: str) -> None:
        self._settings, self._adviser = db.project.streams[stream], Adviser(db, stream)
        self._keys, self._since = DeclaredKeys(db.project, stream), datetime.now(UTC) - WINDOW
        self._private = db.project.is_private(stream)
        self._seen: dict[Path, list[Row]] = {}
        for row in read_keys(db.store, stream, self._since):
            path = tuple(row["path"])
            if not self._private or self._keys.is_safe(path):
                self._seen.setdefault(path, []).append(
                    row | {"shown": ""} if self._private else row
                )
        paths = [path for path in self._seen if not self._keys.declares(path)][:MAX_KEYS]
        self._undeclared = {path: _guessed(self._seen[path]) for path in paths}
        failing = failing_fields(db.store, stream, self._keys.named, self._since)
        self._failing = {row["field"]: row for row in failing}
        self._sets = read_key_sets(db.store, stream) if paths or failing else {}
        self._candidates = {name: self._candidates_for(it) for name, it in self._keys.named.items()}
        self._renamed = best_matches([it for own in self._candidates.values() for it in own])

    def findings(self) -> Iterator[Finding]:
        for name in dict.fromkeys([*self._failing, *self._renamed]):
            declared = self._keys.named[name]
            yield self._rename(declared) if name in self._renamed else self._failure(declared)
        taken = set(self._keys.named)
        for path in self._undeclared:
            # An object is listed for the keys inside it, unless one of them is a new name.
            is_inner = any(path[:depth] in self._undeclared for depth in range(1, len(path)))
            is_new_name = any(new[: len(path)] == path for new in self._renamed.values())
            if not (is_inner or is_new_name or self._settings.ignores(path)):
                finding = self._unnamed(path) if self._private else self._new_key(path, taken)
                taken.add(finding.field)
                yield finding

    def _missing_in(self, declared: DeclaredField) -> list[KeySet]:
        """A reject names only its first missing field, which stands for those of its section."""
        named = self._keys.named
        first = {n for n, row in self._failing.items() if row["missing"]}
        first = {name for name in first if named[name].section == declared.section}
        return [
            each
            for each, at in self._sets.items()
            if each.rejected and at > self._since and declared.name in each.absent
            if first & each.absent
        ]

    def _candidates_for(self, declared: DeclaredField) -> list[Candidate]:
        if self._private or not declared.field.keys(declared.name):
            return []
        missing = self._missing_in(declared)
        # Where nothing is rejected, `ignore_keys` is the way to say that a key is no new name.
        keys = {
            path: guessed
            for path, guessed in self._undeclared.items()
            if not (declared.field.type.optional and self._settings.ignores(path))
        }
        return candidates(declared.name, declared.field, keys, self._sets, missing)

    def _alias(self, declared: DeclaredField, path: Path) -> Advice:
        key, old = ".".join(path), declared.field
        renamed = replace(declared, field=old.model_copy(update={"aliases": [*old.aliases, key]}))
        condition = f"If {key} is the new name of {declared.name}"
        if changes_unit(declared.name, path):
            condition += ", with the same unit and meaning"
        since = self._first_seen(path) if old.type.optional else None
        return self._adviser.declare(condition, renamed, replay=True, since=since)

    def _first_seen(self, path: Path) -> datetime:
        first: datetime = min(row["since"] for row in self._seen[path])
        return first

    def _rename(self, declared: DeclaredField) -> Finding:
        name, path = declared.name, self._renamed[declared.name]
        counts, key = self._failing.get(name), ".".join(path)
        said = f"The key {key} arrives in place of {name}."
        if counts:
            said += f" {_failure_text(declared, counts)}"
        elif declared.field.type.optional:
            said += f" Those messages are accepted, and count as having no {name}."
            if not self._settings.topic and self._adviser.has_expired(self._first_seen(path)):
                said += " To correct rows whose raw rows have expired, unload and load them again."
        finding = Finding(
            "renamed",
            name,
            said,
            self._first_seen(path),
            declared.section,
            example=_example(self._seen[path]),
            messages=counts["messages"] if counts else None,
        )
        others = [self._alias(declared, it.path) for it in self._others(name) if it.path != path]
        if declared.field.type.optional:
            new = self._as_field(path, set(self._keys.named))
            others.append(self._adviser.declare(f"If {key} is another value", new, replay=True))
            others += self._adviser.ignore(key)
        return finding.advising(self._alias(declared, path), *others)

    def _others(self, name: str) -> list[Candidate]:
        free = [it for it in self._candidates[name] if it.path not in self._renamed.values()]
        return free[:MAX_CANDIDATES]

    def _failure(self, declared: DeclaredField) -> Finding:
        name, counts = declared.name, self._failing[declared.name]
        rows = self._seen.get(declared.field.keys(name), [])
        said = _failure_text(declared, counts)
        finding = Finding(
            "failing",
            name,
            said,
            counts["since"],
            declared.section,
            example=_example(rows),
            messages=counts["messages"],
        )
        essential, advice = name in self._keys.essential, None
        wider = replace(declared, field=_wider(declared.field, counts, rows, essential))
        is_optional = wider.field.type.optional and not declared.field.type.optional
        if wider != declared and self._adviser.compiles(wider):
            condition = "If these values are right"
            if is_optional:
                condition = f"If these messages rightly have no {name}, and are to count without it"
            advice = self._adviser.declare(condition, wider, replay=True)
        aliases = list(self._possible_aliases(declared)) if counts["missing"] else []
        if counts["missing"] and (doubt := self._doubt(declared, bool(aliases))):
            finding = replace(finding, summary=f"{said} {doubt}")
            return finding.advising(None, *aliases, *filter(None, [advice]))
        if not advice:
            remedy = "No safe change was found. If the messages are wrong, fix the producer."
            finding = replace(finding, summary=f"{said} {remedy}")
        return finding.advising(advice)

    def _possible_aliases(self, declared: DeclaredField) -> Iterator[Advice]:
        """Undeclared keys, and optional fields, which a new name becomes when it is declared."""
        yield from (self._alias(declared, each.path) for each in self._others(declared.name))
        missing = self._missing_in(declared)
        for name, other in self._keys.named.items():
            path = other.field.keys(name)
            is_there = any(name not in each.absent for each in missing)
            is_free = other.field.type.optional and other.field.private == declared.field.private
            is_key = path and not any("." in key for key in path)
            if is_there and is_free and is_key and fits(declared.field, other.field):
                yield self._alias(declared, path)

    def _doubt(self, declared: DeclaredField, has_aliases: bool) -> str | None:
        """Why making a missing field optional could drop values that the messages hold."""
        missing = self._missing_in(declared)
        explained = set(map(key_hash, self._renamed.values()))
        if has_aliases:
            return "Another key of those messages may be its new name."
        if any(each.undeclared - explained for each in missing):
            keys = "They have undeclared keys"
        elif not missing and declared.field.keys(declared.name):
            keys = "Their keys were not sampled"
        else:
            return None
        return f"{keys}. If one is its new name, add that to the field's `aliases`."

    def _as_field(self, path: Path, taken: set[str]) -> DeclaredField:
        name, guessed = named_field(path, self._undeclared[path], taken)
        return DeclaredField(name, guessed, self._adviser.section)

    def _new_key(self, path: Path, taken: set[str]) -> Finding:
        new, key, rows = self._as_field(path, taken), ".".join(path), self._seen[path]
        said = f"The key {key} arrives, and no field declares it."
        closed = self._settings.extra_keys == "reject"
        declare = self._adviser.declare("To take it", new, replay=closed)
        claims = [it for own in self._candidates.values() for it in own if it.path == path]
        claims = [it for it in claims if it.field not in self._renamed]
        aliases = [
            self._alias(self._keys.named[it.field], path)
            for it in claims[:MAX_CANDIDATES]
            if it.field not in self._failing
        ]
        finding = Finding(
            "undeclared", new.name, said, self._first_seen(path), new.section, "", _example(rows)
        )
        if likely := [it.field for it in claims if it.is_likely or it.field in self._failing]:
            finding = replace(finding, summary=f"{said} It may stand for {' or '.join(likely)}.")
            declare = replace(declare, condition="If it is a new value")
            return finding.advising(None, *aliases, declare, *self._adviser.ignore(key))
        return finding.advising(declare, *aliases, *self._adviser.ignore(key))

    def _unnamed(self, path: Path) -> Finding:
        where = f" in {'.'.join(path[:-1])}" if path[:-1] else ""
        said = (
            f"Keys arrive{where} that no field declares. Their names may be private and are not "
            "kept. Declare them, or list them in the stream's `ignore_keys`."
        )
        since = self._first_seen(path)
        return Finding("undeclared", ".".join(path), said, since, self._adviser.section)


def _example(rows: list[Row]) -> str | None:
    return next((row["shown"] for row in rows if row["shown"]), None)


def _guessed(rows: list[Row]) -> Field:
    kind = common_type(Type.parse(row["type"]) for row in rows if row["type"]) or Type("string")
    unit = max(row["unit"] for row in rows) if kind.kind == "timestamp" else ""
    # Messages from before the key came lack it, so it can only be optional.
    return Field(type=kind.nullable, unit=unit or None)


def _failure_text(declared: DeclaredField, counts: Row) -> str:
    messages, missing = counts["messages"], counts["missing"]
    causes = {"missing": missing, f"not a valid {declared.field.type.required}": messages - missing}
    said = " and ".join(f"{cause} in {count:,}" for cause, count in causes.items() if count)
    return f"The field {declared.name} is {said} rejected message{'s' * (messages > 1)}."


def _wider(field: Field, counts: Row, rows: list[Row], essential: bool) -> Field:
    """The field as it would take the sampled values."""
    messages, missing = counts["messages"], counts["missing"]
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
    return field.model_copy(update=changes)
