"""Chooses the type by which each of a stream's messages is read."""

from typing import TYPE_CHECKING

from google.protobuf.descriptor import Descriptor

from tallystream.compiler.plans import Contract
from tallystream.formats.protobuf.records import Record
from tallystream.formats.protobuf.resolution import Resolved, resolve, wanted_by
from tallystream.formats.protobuf.schemas import Schema, has_name, read_schema
from tallystream.formats.registry.wire import SchemaName
from tallystream.formats.schemas import BadSchema
from tallystream.project.model import Project

if TYPE_CHECKING:
    from tallystream.formats.protobuf.registry import ProtobufRegistry


class SchemaFile:
    """A stream's `schema`, and the type in it that `message` names or that is the only one."""

    def __init__(self, project: Project, stream: str) -> None:
        self._project, self._at = project, ("streams", stream)
        settings = project.streams[stream]
        path = project.folder / (settings.avro_schema or "")
        try:
            self.schema = read_schema(path, project.folder)
        except BadSchema as error:
            text = f"cannot read a Protobuf schema from {path}: {error}. Fix the path or the file."
            raise project.error((*self._at, "schema"), text) from None
        self.type = self.schema.types[0] if len(self.schema.types) == 1 else None
        if settings.message:
            try:
                self.type = self.schema.named(settings.message)
            except BadSchema as error:
                text = f"{settings.avro_schema}: {error}.".replace("?.", "?")
                raise project.error((*self._at, "message"), text) from None

    def only_type(self) -> Descriptor:
        if self.type is None:
            names = ", ".join(kind.full_name for kind in self.schema.types)
            text = f"the file has several messages. Add `message`, with one of {names}."
            text = text if names else "the file has no message. Name one that has."
            raise self._project.error((*self._at, "schema"), text)
        return self.type


class Readers:
    """The stream's `schema` file is the reader's, for each type that it has. For the others, the
    writer's own schema is, with what the registry's other versions know of the keys that it lacks.
    """

    def __init__(self, project: Project, stream: str, contract: Contract) -> None:
        self._settings = project.streams[stream]
        self._wanted = wanted_by(project, stream, contract)
        self._known: dict[Descriptor, tuple[list[Descriptor], Resolved]] = {}
        self._file = SchemaFile(project, stream) if self._settings.avro_schema else None
        self._registry: ProtobufRegistry | None = None
        if project.registry.get("url"):
            # The client takes a while to import.
            from tallystream.formats.protobuf import registry

            self._registry = registry.ProtobufRegistry(project, self._settings.topic)
        elif self._file:
            self._file.only_type()
        else:
            remedy = "Give a `schema` file, or set `registry.url`."
            raise project.error(("streams", stream), f"Protobuf messages need a schema. {remedy}")

    def writer(self, name: SchemaName | None) -> tuple[Descriptor, Schema | None]:
        """The type to parse by, with its schema if that is the registry's. Raises BadSchema."""
        file = self._file
        if name is None:
            if file and file.type:
                return file.type, None
            remedy = "Set `message`" if file else "Give the stream a `schema` file"
            raise BadSchema(f"no schema id: not in Confluent's wire format. {remedy}")
        try:
            if self._registry is None:
                assert file
                return self._checked(file.schema.at(name.indexes, file.type)), None
            schema = self._registry.schema(name.id)
            kind = self._checked(schema.at(name.indexes))
        except BadSchema as error:
            raise BadSchema(f"{name.label}: {error}") from None
        own = file.schema.find(kind.full_name) if file else None
        return (own, None) if own else (kind, schema)

    def _checked(self, kind: Descriptor) -> Descriptor:
        wanted = self._settings.message
        if wanted and not has_name(kind, wanted):
            raise BadSchema(f"a message of type {kind.full_name}, and `message` is {wanted}")
        return kind

    def record(self, kind: Descriptor, schema: Schema | None) -> Record:
        """The registry is asked for versions only if the writer lacks a field of the contract."""
        if kind not in self._known:
            self._known[kind] = [], resolve(kind, [], self._wanted)
        used, resolved = self._known[kind]
        if (used or not resolved.complete) and schema and self._registry and self._settings.topic:
            others = self._registry.versions_around(schema, [kind.full_name])
            versions = [found for other in others if (found := _same_type(kind, other))]
            if versions != used:
                resolved = resolve(kind, versions, self._wanted)
                self._known[kind] = versions, resolved
        return resolved.record


def _same_type(kind: Descriptor, version: Schema) -> Descriptor | None:
    """Types match without their packages."""
    alike = (other for other in version.types if other.name == kind.name)
    return version.find(kind.full_name) or next(alike, None)
