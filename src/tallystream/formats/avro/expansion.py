"""Finds the records whose few bytes stand for more values than a message may hold.

A null, an empty record and a fixed of size 0 take no bytes. So ten bytes can be an array of
billions of them, which a decoder would try to build.
"""

import io
from typing import Any

import fastavro

from tallystream.compiler.contract import MAX_BYTES
from tallystream.formats.avro.schemas import Node


def can_expand(node: Node, repeated: bool = False, seen: set[Any] | None = None) -> bool:
    """Whether an array or a map holds a value that takes no bytes. Few schemas have one."""
    seen = set() if seen is None else seen
    if (node, repeated) in seen:
        return False
    seen.add((node, repeated))
    if repeated and _empty_values(node):
        return True
    # A union's null takes the byte that chooses it.
    inner = node.branches if node.kind == "union" else [*node.fields.values(), *node.inner]
    return any(can_expand(each, repeated or node.kind in ("array", "map"), seen) for each in inner)


def is_too_large(root: Node, body: bytes) -> bool:
    """Raises ValueError for a corrupt body."""
    try:
        return skip_if_too_large(root, io.BytesIO(body))
    except (EOFError, LookupError, ArithmeticError, MemoryError):
        raise ValueError("corrupt") from None


def skip_if_too_large(root: Node, stream: io.BytesIO) -> bool:
    """Moves past the next record if it has more values than its JSON could have bytes."""
    start = stream.tell()
    if _skip(root, stream) > MAX_BYTES:
        return True
    stream.seek(start)
    return False


def _empty_values(node: Node, above: tuple[Node, ...] = ()) -> int:
    """The number of values in a type that takes no bytes; 0 for any other type."""
    if node.kind == "record" and node not in above:
        counts = [_empty_values(each, (*above, node)) for each in node.fields.values()]
        return 1 + sum(counts) if all(counts) else 0
    return int(node.kind == "null" or (node.kind == "fixed" and node.spec["size"] == 0))


def _skip(node: Node, stream: io.BytesIO) -> int:
    """Moves past one value, and returns the number of values in it."""
    match node.kind:
        case "record":
            return 1 + sum(_skip(each, stream) for each in node.fields.values())
        case "union":
            return _skip(node.inner[_long(stream)], stream)
        case "array" | "map":
            return 1 + _skip_items(node, stream)
        case "enum":
            _long(stream)
        case "fixed":
            if len(stream.read(node.spec["size"])) < node.spec["size"]:
                raise EOFError
        case _:
            fastavro.schemaless_reader(stream, "bytes" if node.kind == "string" else node.kind)
    return 1


def _skip_items(node: Node, stream: io.BytesIO) -> int:
    values, item = 0, node.inner[0]
    while count := _long(stream):
        if count < 0:
            # The block's size in bytes.
            _long(stream)
        if node.kind == "array" and (each := _empty_values(item)):
            values += abs(count) * each
            continue
        for _ in range(abs(count)):
            if node.kind == "map":
                fastavro.schemaless_reader(stream, "bytes")
            values += _skip(item, stream)
    return values


def _long(stream: io.BytesIO) -> int:
    number: Any = fastavro.schemaless_reader(stream, "long")
    return int(number)
