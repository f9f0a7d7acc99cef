"""A stream's fields, from its Avro schema."""

from collections.abc import Iterator, Mapping
from typing import Any

from tallystream.formats.avro.schemas import BadSchema, Node, Schema, schema_json
from tallystream.formats.schemas import common_type, fields_of, undeclared_fields
from tallystream.project.model import Field, Project
from tallystream.project.types import MAX_PLACES, Type

_KINDS = {
    "int": "int",
    "long": "int",
    "float": "float",
    "double": "float",
    "boolean": "bool",
    "record": "object",
    "map": "object",
}


def schema_fields(schema: Any) -> dict[str, Field]:
    """From a schema as JSON gives it, or a Schema. Raises BadSchema."""
    root = (schema if isinstance(schema, Schema) else Schema(schema)).root
    if not root.records:
        raise BadSchema(f"a message must be a record or a union of records, not {root.kind}")
    return fields_of([dict(_leaves(record, (), False, (record,))) for record in root.records])


def _leaves(
    record: Node, keys: tuple[str, ...], optional: bool, above: tuple[Node, ...]
) -> Iterator[tuple[tuple[str, ...], Type]]:
    # A JSON or CSV file may lack a field that has a default. Stores remember these types.
    defaulted = {field["name"] for field in record.spec.get("fields", []) if "default" in field}
    for key, node in record.fields.items():
        may_lack = optional or node.nullable or key in defaulted
        only = node.branches[0] if len(node.branches) == 1 else None
        if only and only.fields and only not in above:
            yield from _leaves(only, (*keys, key), may_lack, (*above, only))
        else:
            yield (*keys, key), _type(node).nullable if may_lack else _type(node)


def _type(node: Node) -> Type:
    if node.kind in ("union", "null"):
        return common_type(set(map(_type, node.branches)))
    if node.kind == "array":
        item = node.inner[0]
        kind = Type("any") if item.nullable or item.kind == "array" else _type(item)
        return Type("array", item=None if kind.kind in ("any", "object", "array") else kind)
    if node.logical == "decimal":
        places = node.spec.get("scale") or 0
        return Type("decimal", places=places) if places <= MAX_PLACES else Type("string")
    if "timestamp" in node.logical:
        return Type("timestamp")
    if node.logical in ("date", "uuid"):
        return Type(node.logical)
    return Type("string" if node.logical else _KINDS.get(node.kind, "string"))


def read_schema_file(project: Project, stream: str) -> Schema:
    path = project.folder / (project.streams[stream].avro_schema or "")
    try:
        return Schema(schema_json(path.read_bytes()))
    except (OSError, BadSchema) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        message = f"cannot read an Avro schema from {path}: {cause}. Fix the path or the file."
        raise project.error(("streams", stream, "schema"), message) from None


def stream_fields(
    project: Project, name: str, applied: Mapping[str, Any] | None
) -> dict[str, Field]:
    def from_file() -> dict[str, Field]:
        return schema_fields(read_schema_file(project, name))

    def from_registry() -> dict[str, Field]:
        from tallystream.formats.avro.registry import AvroRegistry

        return schema_fields(AvroRegistry(project, project.streams[name].topic).latest())

    return undeclared_fields(project, name, applied, from_file, from_registry)
