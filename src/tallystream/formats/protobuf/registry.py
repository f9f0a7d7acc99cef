"""Protobuf schemas from a schema registry."""

import base64
import binascii
from collections.abc import Iterable

from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message import DecodeError

from tallystream.formats.protobuf.compiling import built_in, compile_text
from tallystream.formats.protobuf.schemas import Schema
from tallystream.formats.registry.client import References, Registry
from tallystream.formats.schemas import BadSchema


class ProtobufRegistry(Registry[Schema]):
    schema_type = "PROTOBUF"
    form = "serialized"

    def parse(self, text: str, references: References) -> Schema:
        files: dict[str, FileDescriptorProto] = {}
        for name, own in [*references, ("(schema)", text)]:
            if name not in files:
                imported = (it for file in files.values() for it in file.dependency)
                file = _descriptor(own, (files | built_in(imported, files)).values())
                file.name = name
                files[name] = file
        return Schema(list(files.values()))


def _descriptor(text: str, imports: Iterable[FileDescriptorProto]) -> FileDescriptorProto:
    """Confluent's registry gives a descriptor in base64. Some others give only `.proto` text."""
    try:
        return FileDescriptorProto.FromString(base64.b64decode(text.encode(), validate=True))
    except binascii.Error:
        return compile_text(text, imports)
    except DecodeError:
        raise BadSchema("it is not a Protobuf descriptor") from None
