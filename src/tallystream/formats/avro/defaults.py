"""A field's default, from the JSON of a schema to the bytes that a writer would have sent."""

import io
from contextlib import suppress
from typing import Any

import fastavro

from tallystream.formats.avro.schemas import Node

_BITS = {"int": 32, "long": 64}


def encoded_default(node: Node, spec: dict[str, Any]) -> bytes | None:
    """None if the field `spec` has no default, or one that is not of its type."""
    try:
        return _encoded(node, spec["default"])
    except (KeyError, ValueError, OverflowError, RecursionError):
        return None


def _encoded(node: Node, value: Any) -> bytes:
    kind = node.kind
    match value:
        case _ if kind == "union":
            for index, branch in enumerate(node.inner):
                with suppress(KeyError, ValueError):
                    return _primitive("long", index) + _encoded(branch, value)
        case None if kind == "null":
            return b""
        case bool():
            if kind == "boolean":
                return _primitive(kind, value)
        case int() if kind in _BITS and -(limit := 2 ** (_BITS[kind] - 1)) <= value < limit:
            return _primitive(kind, value)
        case int() | float() | "NaN" | "Infinity" | "-Infinity" if kind in ("float", "double"):
            return _primitive(kind, float(value))
        case str() if kind in ("string", "bytes"):
            return _primitive("bytes", value.encode("utf-8" if kind == "string" else "latin-1"))
        case str() if kind == "fixed" and len(value) == node.spec["size"]:
            return value.encode("latin-1")
        case str() if kind == "enum":
            return _primitive("long", node.spec["symbols"].index(value))
        case list() if kind == "array":
            return _block([_encoded(node.inner[0], item) for item in value])
        case dict() if kind == "map":
            pairs = value.items()
            return _block([_primitive("string", k) + _encoded(node.inner[0], v) for k, v in pairs])
        case dict() if kind == "record":
            return b"".join(
                _encoded(child, value[key] if key in value else spec["default"])
                for (key, child), spec in zip(
                    node.fields.items(), node.spec.get("fields", []), strict=True
                )
            )
    raise ValueError(f"not a default for {kind}")


def _primitive(kind: str, value: object) -> bytes:
    written = io.BytesIO()
    fastavro.schemaless_writer(written, kind, value)
    return written.getvalue()


def _block(items: list[bytes]) -> bytes:
    return (_primitive("long", len(items)) + b"".join(items) if items else b"") + b"\0"
