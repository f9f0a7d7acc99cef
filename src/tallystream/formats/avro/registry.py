"""Avro schemas from a schema registry."""

from tallystream.formats.avro.schemas import Schema, schema_json
from tallystream.formats.registry.client import References, Registry


class AvroRegistry(Registry[Schema]):
    schema_type = "AVRO"

    def parse(self, text: str, references: References) -> Schema:
        return Schema(schema_json(text), [schema_json(own) for _, own in references])

    def other_versions(self, writer: Schema) -> list[Schema]:
        return self.versions_around(writer, [writer.root.name] if writer.root.name else [])
