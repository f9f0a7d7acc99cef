"""A Protobuf schema: a file with its imports, and the types of message in it."""

from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from google.protobuf.descriptor import Descriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError

from tallystream.errors import suggest
from tallystream.formats.protobuf.compiling import built_in, compile_file
from tallystream.formats.schemas import BadSchema


class Schema:
    def __init__(self, files: Sequence[FileDescriptorProto]) -> None:
        """The last of the files is the schema's own."""
        known = {file.name: file for file in files}
        known |= built_in((name for file in files for name in file.dependency), known)
        self.source: Any = files[-1]
        self.references: list[Any] = list(files[:-1])
        self._pool = DescriptorPool()
        order = TopologicalSorter({name: list(file.dependency) for name, file in known.items()})
        try:
            for name in order.static_order():
                if name not in known:
                    raise BadSchema(f"it imports {name}, which it does not come with")
                self._pool.Add(known[name])
        except (TypeError, CycleError) as error:
            raise BadSchema(f"it is not a valid Protobuf schema ({error.args[0]})") from None
        self._files = [self._pool.FindFileByName(file.name) for file in files]
        self.types: list[Descriptor] = list(self._files[-1].message_types_by_name.values())
        """The messages at the top of its own file."""

    def find(self, full_name: str) -> Descriptor | None:
        try:
            found: Descriptor = self._pool.FindMessageTypeByName(full_name)
        except KeyError:
            return None
        return found

    def named(self, name: str) -> Descriptor:
        """By its full name, or by the end of it where only one message has that."""
        every = [kind for file in self._files for kind in file.message_types_by_name.values()]
        for kind in every:
            every += [inner for inner in kind.nested_types if not inner.GetOptions().map_entry]
        alike = [kind for kind in every if has_name(kind, name)]
        if found := self.find(name.lstrip(".")) or (alike[0] if len(alike) == 1 else None):
            return found
        names = [kind.full_name for kind in alike or every]
        raise BadSchema(f"it has no message {name!r}. {suggest(name, names).rstrip('.')}")

    def at(self, indexes: Sequence[int], beside: Descriptor | None = None) -> Descriptor:
        """The type that a message's indexes lead to, in the schema's file or that of a type."""
        kinds = list(beside.file.message_types_by_name.values()) if beside else self.types
        for index in indexes:
            if index >= len(kinds) or kinds[index].GetOptions().map_entry:
                raise BadSchema("it has no message at the indexes that are given")
            found = kinds[index]
            kinds = list(found.nested_types)
        return found

    @property
    def outermost(self) -> list[Descriptor]:
        """Those of `types` that are not the type of another's field."""
        inside = set()
        for kind in self.types:
            parts = [kind]
            for part in parts:
                parts += part.nested_types
                inside |= {field.message_type for field in part.fields} - {kind}
        return [kind for kind in self.types if kind not in inside] or self.types


def has_name(kind: Descriptor, name: str) -> bool:
    return f".{kind.full_name}".endswith(f".{name.lstrip('.')}")


def read_schema(path: Path, folder: Path) -> Schema:
    """A `.proto` file or a descriptor set. `folder` is the project's. Raises BadSchema.

    An import is looked for beside the file, and in each folder above it as far as the project's.
    """
    try:
        content = path.read_bytes()
    except OSError as error:
        raise BadSchema(error.strerror) from None
    if path.suffix.lower() != ".proto":
        return Schema(_descriptor_set(content))
    path, folder = path.resolve(), folder.resolve()
    above = list(path.parents[1:])
    roots = above[: above.index(folder) + 1] if folder in above else [*above, folder]
    return Schema(compile_file(path, [] if path.parent == folder else roots))


def _descriptor_set(content: bytes) -> list[FileDescriptorProto]:
    try:
        files = list(FileDescriptorSet.FromString(content).file)
    except DecodeError:
        files = []
    if not files:
        raise BadSchema("it is not a descriptor set, and its name does not end in .proto")
    imported = {name for file in files for name in file.dependency}
    return sorted(files, key=lambda file: file.name not in imported)
