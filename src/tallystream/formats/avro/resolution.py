"""Avro's schema resolution: a writer's schema, changed to give the keys that a contract reads.

The result decodes the same bytes. Its fields have the reader's names, its enums the reader's
symbols, and its records carry the defaults. So the engine and fastavro both read by it, and neither
resolves anything. Promotions are left to the contract, which converts every value to its field's
type. So is whatever the specification calls an error: the value passes as it was written.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tallystream.formats.avro.defaults import encoded_default
from tallystream.formats.avro.schemas import Node, Schema
from tallystream.formats.schemas import RECORD_NAME as RECORD_NAME
from tallystream.project.model import Field
from tallystream.project.types import NUMBERS

Wanted = frozenset[tuple[tuple[str, ...], str]]
"""The keys that lead to each of a contract's fields, with the kind of its type or its items."""


def wanted_by(fields: Iterable[tuple[str, Field]]) -> Wanted:
    return frozenset(
        (keys, (field.type.item or field.type).kind)
        for name, field in fields
        for keys in field.all_keys(name)
    )


@dataclass(frozen=True)
class Resolved:
    schema: Schema
    complete: bool
    """Whether every wanted key has a value, so that no further version could change anything."""


def by_reader(writer: Schema, reader: Schema, wanted: Wanted) -> Resolved:
    """Gives every field of the reader's schema, at every depth."""
    return _Resolution(whole=True).of(writer, [reader], wanted)


def by_versions(writer: Schema, versions: Sequence[Schema], wanted: Wanted) -> Resolved:
    """Gives each wanted key that the writer lacks from the first version with a value for it."""
    return _Resolution(whole=False).of(writer, versions, wanted)


def prefer_written(root: Node, names: Sequence[tuple[str, ...]]) -> None:
    """If a record is written with one of a field's names, takes the default from the others.

    `root` is newly resolved. `names` are the keys of the field and of each of its aliases.
    """
    for record in _records(root):
        if any(_is_written(record, keys) for keys in names):
            for keys in names:
                _drop_default(record, keys)


def _records(node: Node) -> list[Node]:
    """The records that a value can be, or can list."""
    items = [branch.inner[0] for branch in node.branches if branch.kind == "array"]
    return [record for each in (node, *items) for record in each.records]


def _is_written(record: Node, keys: tuple[str, ...]) -> bool:
    child = record.fields.get(record.copies.get(keys[0], keys[0]))
    if child is None or len(keys) == 1:
        return child is not None
    return any(_is_written(inner, keys[1:]) for inner in _records(child))


def _drop_default(record: Node, keys: tuple[str, ...]) -> None:
    value: Any = record.defaults
    for key in keys[:-1]:
        value = value.get(key) if isinstance(value, dict) else None
    if isinstance(value, dict):
        value.pop(keys[-1], None)
    if len(keys) > 1 and (child := record.fields.get(keys[0])):
        for inner in _records(child):
            _drop_default(inner, keys[1:])


@dataclass(frozen=True)
class _Default:
    node: Node
    body: bytes


_Source = str | _Default
"""Where a key's value comes from: a field of the writer, or a default."""


class _Resolution:
    def __init__(self, *, whole: bool) -> None:
        self._whole = whole
        self._complete = True
        self._records: dict[tuple[Node, tuple[Node, ...], Wanted], Node] = {}
        self._defaults: list[tuple[Node, str, Node, bytes]] = []

    def of(self, writer: Schema, others: Sequence[Schema], wanted: Wanted) -> Resolved:
        named = frozenset(each for each in wanted if each[0] == (RECORD_NAME,))
        roots = [other.root for other in others]
        # A topic can hold several types of record, so at the top only the name tells them apart.
        root = self._resolved(writer.root, roots, wanted - named, by_name=True)
        # Defaults are read last: the type of one can be a record that was still being resolved.
        for record, key, node, body in self._defaults:
            record.defaults[key] = Schema(node).read(body)
        if named:
            root = _with_record_name(root)
        return Resolved(Schema(root), self._complete)

    def _resolved(
        self, node: Node, others: Sequence[Node], wanted: Wanted, *, by_name: bool = False
    ) -> Node:
        if node.kind == "union":
            kinds = [branch.kind for branch in node.inner]
            inner = [
                self._resolved(each, others, wanted, by_name=by_name or kinds.count(each.kind) > 1)
                for each in node.inner
            ]
            return replace(node, inner=inner)
        same = tuple(_same_types(node, others, by_name))
        if node.kind == "record" and (wanted or (self._whole and same)):
            return self._record(node, same, wanted)
        if node.kind in ("array", "map"):
            items = [other.inner[0] for other in same]
            inside = frozenset((keys[1:], kind) for keys, kind in wanted if keys)
            item = self._resolved(node.inner[0], items, inside if node.kind == "map" else wanted)
            return replace(node, inner=[item])
        if node.kind == "enum" and self._whole and same:
            return _with_readers_symbols(node, same[0])
        numeric = any(not keys and kind in NUMBERS for keys, kind in wanted)
        if (
            numeric
            and node.kind in ("bytes", "fixed")
            and node.spec.get("logicalType") == "decimal"
        ):
            # Its annotation may be invalid, but its bytes must never be read as a number's text.
            return replace(node, logical="decimal")
        return node

    def _record(self, node: Node, others: tuple[Node, ...], wanted: Wanted) -> Node:
        if known := self._records.get((node, others, wanted)):
            return known
        name = others[0].name if self._whole and others else node.name
        record = Node("record", spec=node.spec, name=name)
        self._records[node, others, wanted] = record
        sources, types = _sources(node, others)
        keys = dict.fromkeys(others[0].fields if self._whole and others else ())
        keys |= dict.fromkeys(sorted(path[0] for path, _ in wanted if path))
        self._complete &= keys.keys() <= sources.keys()

        def resolved(source: _Source, child: Node, names: list[str]) -> Node:
            below = frozenset((p[1:], kind) for p, kind in wanted if p and p[0] in names)
            return self._resolved(child, types.get(source, []), below)

        for own, child in node.fields.items():
            names = [key for key in keys if sources.get(key) == own] or [own]
            first = own if own in names else names[0]
            record.fields[first] = resolved(own, child, names)
            record.copies |= {key: first for key in names if key != first}
        for key in keys:
            if isinstance(default := sources.get(key), _Default):
                child = resolved(default, default.node, [key])
                self._defaults.append((record, key, child, default.body))
        return record


def _sources(
    writer: Node, others: Sequence[Node]
) -> tuple[dict[str, _Source], dict[_Source, list[Node]]]:
    """The source of every name that a field has had, and each source's type in `others`."""
    sources: dict[str, _Source] = {}
    types: dict[_Source, list[Node]] = {}
    for record in (writer, *others):
        specs = record.spec.get("fields", [])
        for (key, child), spec in zip(record.fields.items(), specs, strict=True):
            aliases = [alias for alias in _aliases(spec) if alias not in record.fields]
            known = [sources[name] for name in (key, *aliases) if name in sources]
            source = key if record is writer else sources.get(key)
            source = source or next((each for each in known if isinstance(each, str)), None)
            if source is None and (body := encoded_default(child, spec)) is not None:
                source = _Default(child, body)
            if source := source or next(iter(known), None):
                for name in (key, *aliases):
                    sources.setdefault(name, source)
                if record is not writer:
                    types.setdefault(source, []).append(child)
    return sources, types


def _aliases(spec: Mapping[str, Any]) -> list[str]:
    given = spec.get("aliases")
    return [
        name for name in (given if isinstance(given, list) else [given]) if isinstance(name, str)
    ]


def short_names(node: Node) -> set[str]:
    """Types match without their namespaces."""
    return {name.rpartition(".")[2] for name in (node.name, *_aliases(node.spec))}


def _same_types(node: Node, others: Sequence[Node], by_name: bool) -> Iterator[Node]:
    """In each of `others`, the type or the union's branch that stands for `node`."""
    names = short_names(node)
    for other in others:
        alike = [branch for branch in other.branches if branch.kind == node.kind]
        found = (
            [each for each in alike if node.name in (each.name, *_aliases(each.spec))]
            or [each for each in alike if names & short_names(each)]
            or (alike if len(alike) == 1 and not by_name else [])
        )
        if found:
            names |= short_names(found[0])
            yield found[0]


def _with_readers_symbols(node: Node, reader: Node) -> Node:
    known, default = reader.spec["symbols"], reader.spec.get("default")
    if default not in known:
        return node
    symbols = [symbol if symbol in known else default for symbol in node.spec["symbols"]]
    return replace(node, spec={**node.spec, "symbols": symbols})


def _with_record_name(node: Node) -> Node:
    if node.kind == "union":
        return replace(node, inner=list(map(_with_record_name, node.inner)))
    if node.kind != "record" or RECORD_NAME in node.fields:
        return node
    return replace(node, defaults={**node.defaults, RECORD_NAME: node.name})
