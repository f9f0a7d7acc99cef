"""An Avro schema as a tree, and the reading of one record by it.

Only what decides how bytes are decoded can make a schema bad. Names, aliases, defaults and logical
types that break the specification are passed over, as Avro's own readers mostly do.
"""

import io
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import fastavro

from tallystream.formats.avro.logical import OURS, is_known
from tallystream.formats.schemas import BadSchema as BadSchema

_PRIMITIVES = ("null", "boolean", "int", "long", "float", "double", "bytes", "string")
MAX_SCALE = 1_000


@dataclass(eq=False)
class Node:
    kind: str
    """Avro's name of the type, or `union`."""
    logical: str = ""
    spec: dict[str, Any] = field(default_factory=dict)
    """The type as the schema's JSON gives it."""
    fields: dict[str, "Node"] = field(default_factory=dict, repr=False)
    """A record's fields, in the order of its bytes."""
    inner: list["Node"] = field(default_factory=list, repr=False)
    """A union's branches, or the one type of an array's or a map's items."""
    name: str = ""
    """The full name of a record, an enum or a fixed."""
    copies: dict[str, str] = field(default_factory=dict)
    """After resolution, a record's further keys, each with the field whose value it has."""
    defaults: dict[str, Any] = field(default_factory=dict)
    """After resolution, a record's keys that are not in its bytes, with their values."""

    @property
    def branches(self) -> list["Node"]:
        """The types that a value can have, but for null."""
        return [n for n in (self.inner if self.kind == "union" else [self]) if n.kind != "null"]

    @property
    def nullable(self) -> bool:
        return len(self.branches) < (len(self.inner) if self.kind == "union" else 1)

    @property
    def records(self) -> list["Node"]:
        return [branch for branch in self.branches if branch.kind == "record"]

    @property
    def scale(self) -> int | None:
        """A decimal's places; None if the schema gives no number that can be used."""
        given = str(self.spec.get("scale") or 0)
        usable = given.isdecimal() and len(given) < 10 and int(given) <= MAX_SCALE
        return int(given) if usable else None


class Schema:
    def __init__(self, schema: Any, references: Sequence[Any] = ()) -> None:
        """From JSON's values or a Node. `references` define named types that it needs."""
        self.source = schema
        self.references = list(references)
        parser = _Parser()
        try:
            for reference in references:
                parser.parse(reference, "")
            self.root = schema if isinstance(schema, Node) else parser.parse(schema, "")
        except KeyError as error:
            raise BadSchema(f"a type or a field lacks the key {error}") from None
        except (TypeError, ValueError, AttributeError, RecursionError) as error:
            raise BadSchema(f"it is not an Avro schema ({type(error).__name__})") from None

    @cached_property
    def parsed(self) -> Any:
        """For fastavro's reader."""
        return fastavro.parse_schema(_for_fastavro(self.root, {}))

    @cached_property
    def branches(self) -> list["Schema"]:
        """Of a schema that is a union, in their order."""
        return [Schema(node) for node in self.root.inner] if self.root.kind == "union" else []

    def read(self, body: bytes) -> Any:
        """Logical values come as a contract reads them. Raises ValueError for a corrupt body."""
        stream = io.BytesIO(body)
        try:
            record = fastavro.schemaless_reader(stream, self.parsed)
        except (EOFError, LookupError, ArithmeticError, RecursionError, MemoryError):
            raise ValueError("corrupt") from None
        if stream.read(1):
            raise ValueError("trailing bytes")
        return record


def schema_json(text: str | bytes) -> Any:
    """A `doc` may hold a raw line break, or text in another encoding."""
    try:
        text = text.decode("utf-8-sig", "replace") if isinstance(text, bytes) else text
        return json.loads(text, strict=False)
    except (ValueError, RecursionError) as error:
        raise BadSchema(f"it is not JSON ({error})") from None


class _Parser:
    def __init__(self) -> None:
        self._named: dict[str, Node] = {}
        self._ambiguous: set[str] = set()

    def parse(self, schema: Any, namespace: str) -> Node:
        if isinstance(schema, list):
            return Node("union", inner=[self.parse(branch, namespace) for branch in schema])
        if isinstance(schema, str):
            return Node(schema) if schema in _PRIMITIVES else self._referred(schema, namespace)
        kind = "record" if schema["type"] == "error" else schema["type"]
        if kind in _PRIMITIVES:
            return _annotated(Node(kind, spec=schema))
        if kind in ("array", "map"):
            item = self.parse(schema["items" if kind == "array" else "values"], namespace)
            return Node(kind, spec=schema, inner=[item])
        if kind in ("record", "enum", "fixed"):
            return self._defined(kind, schema, namespace)
        return self.parse(kind, namespace)

    def _referred(self, name: str, namespace: str) -> Node:
        full = next((n for n in (_full_name(name, namespace), name) if n in self._named), None)
        if full is None:
            raise BadSchema(f"the type {name!r} is not defined")
        if full in self._ambiguous:
            raise BadSchema(f"the type {name!r} is defined twice, in different ways")
        return self._named[full]

    def _defined(self, kind: str, schema: dict[str, Any], namespace: str) -> Node:
        name = _full_name(str(schema.get("name", "")), schema.get("namespace", namespace))
        node = Node(kind, spec=dict(schema), name=name)
        if self._named.setdefault(name, node).spec != schema:
            self._ambiguous.add(name)
        if kind == "enum":
            node.spec["symbols"] = [str(symbol) for symbol in schema["symbols"]]
        elif kind == "fixed":
            if not str(schema["size"]).isdecimal() or int(schema["size"]) >= 2**31:
                raise BadSchema(f"the fixed type {name!r} has the size {schema['size']!r}")
            node.spec["size"] = int(schema["size"])
            _annotated(node)
        else:
            for each in schema.get("fields", []):
                if (key := str(each["name"])) in node.fields:
                    raise BadSchema(f"the record {name!r} has two fields named {key!r}")
                node.fields[key] = self.parse(each["type"], name.rpartition(".")[0])
        return node


def _full_name(name: str, namespace: object) -> str:
    return f"{namespace}.{name}" if namespace and "." not in name else name.lstrip(".")


def _annotated(node: Node) -> Node:
    """An invalid logical type leaves the underlying type."""
    logical, size = node.spec.get("logicalType"), node.spec.get("size", 0)
    valid = is_known(node.kind, logical)
    if valid and logical == "decimal":
        scale, precision = node.spec.get("scale") or 0, node.spec.get("precision") or 0
        valid = isinstance(scale, int) and isinstance(precision, int) and scale >= 0
        if valid and precision:
            most = (8 * size - 1) * math.log10(2) if node.kind == "fixed" else math.inf
            valid = scale <= precision <= most
    elif logical == "uuid" and node.kind == "fixed":
        valid = size == 16
    node.logical = str(logical) if valid else ""
    return node


def _for_fastavro(node: Node, names: dict[Node, str]) -> Any:
    """The schema with our own names and readers, and nothing that fastavro could refuse."""
    if node in names:
        return names[node]
    if node.kind == "union":
        return [_for_fastavro(branch, names) for branch in node.inner]
    plain: dict[str, Any] = {"type": node.kind}
    if node.kind in ("record", "enum", "fixed"):
        plain["name"] = names[node] = f"T{len(names)}"
    if node.logical:
        plain |= {"logicalType": f"{OURS}{node.logical}", "scale": node.scale}
    match node.kind:
        case "array" | "map":
            key = "items" if node.kind == "array" else "values"
            plain[key] = _for_fastavro(node.inner[0], names)
        case "fixed":
            plain["size"] = node.spec["size"]
        case "enum":
            read_as = {f"S{index}": symbol for index, symbol in enumerate(node.spec["symbols"])}
            plain |= {"symbols": list(read_as), "logicalType": f"{OURS}symbol", "read_as": read_as}
        case "record":
            plain["fields"] = [
                {"name": key, "type": _for_fastavro(child, names)}
                for key, child in node.fields.items()
            ]
            if node.copies or node.defaults:
                plain["logicalType"] = f"{OURS}completed"
                plain |= {"copies": node.copies, "defaults": node.defaults}
    return plain if len(plain) > 1 else node.kind
