"""Chooses the reader's schema for each writer's schema that a stream meets."""

from functools import cached_property
from typing import TYPE_CHECKING

from tallystream.compiler.plans import Contract
from tallystream.formats.avro.fields import read_schema_file
from tallystream.formats.avro.resolution import (
    Resolved,
    by_reader,
    by_versions,
    prefer_written,
    wanted_by,
)
from tallystream.formats.avro.schemas import Schema
from tallystream.project import elements
from tallystream.project.model import Project

if TYPE_CHECKING:
    from tallystream.formats.avro.registry import AvroRegistry


class Readers:
    """The stream's `schema` file is the reader's. Without one, the registry's versions are.

    The latest version is never the reader's as such: each one that a producer registers would then
    change what a replay or a rebuild makes of old messages.
    """

    def __init__(self, project: Project, stream: str, contract: Contract) -> None:
        self._project = project
        self._stream = stream
        self._changes = contract.changes
        self._wanted = wanted_by((slot.name, slot.field) for slot in contract.slots)
        self._renamed = [
            slot.field.all_keys(slot.name)
            for slot in contract.slots
            if slot.field.aliases and slot.keys
        ]
        for route, name, field in elements.declared_fields(project, stream):
            names = elements.message_keys(project, stream, route, name, field)
            if names and all(names):
                self._wanted |= wanted_by([(name, elements.at_keys(field, names))])
                self._renamed += [names] if field.aliases else []
        self._known: dict[Schema, tuple[list[Schema], Resolved]] = {}

    @cached_property
    def file(self) -> Schema | None:
        given = self._project.streams[self._stream].avro_schema
        return read_schema_file(self._project, self._stream) if given else None

    @cached_property
    def registry(self) -> "AvroRegistry | None":
        if not self._project.registry.get("url"):
            return None
        # The client takes a while to import.
        from tallystream.formats.avro.registry import AvroRegistry

        return AvroRegistry(self._project, self._project.streams[self._stream].topic)

    def resolved(self, writer: Schema) -> Schema:
        """The registry is asked for versions only if the writer lacks a field of the contract."""
        if self._changes:
            # A change event holds the table's columns as they were, so nothing is resolved.
            return writer
        if writer not in self._known:
            if self.file:
                self._known[writer] = [], by_reader(writer, self.file, self._wanted)
            else:
                self._known[writer] = [], by_versions(writer, [], self._wanted)
        used, resolved = self._known[writer]
        topic = self._project.streams[self._stream].topic
        if not (resolved.complete or self.file) and topic and self.registry:
            versions = self.registry.other_versions(writer)
            if versions != used:
                resolved = by_versions(writer, versions, self._wanted)
                self._known[writer] = versions, resolved
        for names in self._renamed:
            prefer_written(resolved.schema.root, names)
        return resolved.schema
