"""Turns `.proto` text into descriptors, with Google's compiler."""

import importlib
import os
import re
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet

from tallystream.formats.schemas import BadSchema

_BUILT_IN = re.compile(r"(google/(?:protobuf|type|api|rpc)|confluent(?:/types?)?)/\w+\.proto")
_NOT_FOUND = re.compile(r"^(\S+): File not found\.", re.MULTILINE)


def compile_file(
    path: Path, roots: Sequence[Path] = (), given: Iterable[FileDescriptorProto] = ()
) -> list[FileDescriptorProto]:
    """The file, after all that it imports: from `given`, its own folder, or the `roots`."""
    known = {file.name: file for file in given}
    with TemporaryDirectory() as scratch:
        result, imports = Path(scratch, "result"), Path(scratch, "imports")
        # The compiler writes its errors straight to standard error, so it gets its own process.
        command = [
            *(sys.executable, "-P", "-m", "grpc_tools.protoc", "--include_imports"),
            *(f"--descriptor_set_in={imports}", f"--descriptor_set_out={result}"),
            *(f"-I{os.path.relpath(root, path.parent)}" for root in (path.parent, *roots)),
            f"./{path.name}",
        ]
        for _ in range(2):
            imports.write_bytes(FileDescriptorSet(file=known.values()).SerializeToString())
            done = subprocess.run(
                command, cwd=path.parent, capture_output=True, text=True, errors="replace"
            )
            if not done.returncode:
                return list(FileDescriptorSet.FromString(result.read_bytes()).file)
            if not (found := built_in(_NOT_FOUND.findall(done.stderr), known)):
                break
            known |= found
    errors = [line for line in done.stderr.splitlines() if ": warning: " not in line]
    raise BadSchema(next(iter(errors), "the compiler failed").rstrip("."))


def compile_text(text: str, given: Iterable[FileDescriptorProto]) -> FileDescriptorProto:
    with TemporaryDirectory() as folder:
        path = Path(folder, "(schema)")
        path.write_text(text, encoding="utf-8", errors="replace")
        return compile_file(path, given=given)[-1]


def built_in(
    names: Iterable[str], known: Mapping[str, FileDescriptorProto]
) -> dict[str, FileDescriptorProto]:
    """Google's and Confluent's common files among `names`, and their imports, unless `known`."""
    found: dict[str, FileDescriptorProto] = {}
    for name in names:
        if name in known or name in found or not _BUILT_IN.fullmatch(name):
            continue
        package = "confluent_kafka.schema_registry." if name.startswith("confluent") else ""
        try:
            module = importlib.import_module(f"{package}{name[:-6].replace('/', '.')}_pb2")
        except ImportError:
            continue
        file = FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
        found |= built_in(file.dependency, {**known, **found}) | {name: file}
    return found
