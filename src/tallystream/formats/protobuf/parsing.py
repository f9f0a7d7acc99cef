"""Parses many bodies of one type with Google's library, and finds the corrupt ones."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from tallystream.formats.registry.wire import some

PARSED_BYTES = 2**18
"""A parsed message takes many times its size, so only so many bytes are parsed at once."""
COLUMN_BYTES = 2**23
"""Bytes whose columns are read at once. Each call of NumPy gives up the interpreter's lock, and
must wait while the polling thread has it. So a few large calls end sooner than many small ones."""
AT_ONCE = 64
"""Messages in one call of the parser. A call costs more than a small message does, but one corrupt
message fails the call, and its messages are then parsed one by one."""
_FRAME = 5


def valid_bodies(
    kind: Descriptor, bodies: pa.Array, size: int = PARSED_BYTES
) -> Iterator[tuple[np.ndarray, pa.LargeBinaryArray]]:
    """In chunks: the positions of the bodies that are not corrupt, and those bodies."""
    ends, first = np.cumsum(pc.binary_length(bodies).to_numpy() + _FRAME), 0
    while first < len(bodies):
        until = int(ends.searchsorted(ends[first] + size))
        chunk = bodies[first:until]
        kept = np.delete(np.arange(len(chunk)), list(_corrupt(kind, chunk)))
        if len(kept):
            yield first + kept, some(chunk, kept)
        first = until


def parse(kind: Descriptor, bodies: pa.Array) -> Iterator[tuple[np.ndarray, list[Any]]]:
    """In chunks: the positions of the bodies that are not corrupt, and their parsed messages."""
    for positions, chunk in valid_bodies(kind, bodies):
        yield positions, list(map(GetMessageClass(kind).FromString, chunk.to_pylist()))


def _corrupt(kind: Descriptor, bodies: pa.LargeBinaryArray) -> Iterator[int]:
    one, several = GetMessageClass(kind).FromString, _list_of(kind).FromString
    sizes = pc.binary_length(bodies).to_numpy()
    data, starts = _framed(bodies, sizes), np.append(0, np.cumsum(sizes + _FRAME))
    for first in range(0, len(bodies), AT_ONCE):
        bounds = starts[first : first + AT_ONCE + 1]
        try:
            several(data[bounds[0] : bounds[-1]])
        except DecodeError:
            for index, (start, end) in enumerate(pairwise(bounds.tolist()), first):
                try:
                    one(data[start + _FRAME : end])
                except DecodeError:
                    yield index


def _framed(bodies: pa.LargeBinaryArray, sizes: np.ndarray) -> bytes:
    """Each body after the tag of field 1 and its length, which is padded to four bytes."""
    frames = np.full((len(bodies), _FRAME), 0x0A, np.uint8)
    for place in range(4):
        frames[:, place + 1] = (sizes >> 7 * place) & 127 | (128 if place < 3 else 0)
    heads = pa.Array.from_buffers(pa.binary(_FRAME), len(bodies), [None, pa.py_buffer(frames)])
    nothing = pa.scalar(b"", pa.large_binary())
    joined = pc.binary_join_element_wise(heads.cast(pa.large_binary()), bodies, nothing)
    data: bytes = joined.buffers()[2].to_pybytes()
    return data


@lru_cache(maxsize=2**10)
def _list_of(kind: Descriptor) -> Any:
    """The class of a message whose one field is a list of messages of this type."""
    package = f"tallystream_lists.{kind.full_name}"
    file = FileDescriptorProto(name=package, package=package, dependency=[kind.file.name])
    file.message_type.add(name="List").field.add(
        name="messages",
        number=1,
        label=FieldDescriptor.LABEL_REPEATED,
        type=FieldDescriptor.TYPE_MESSAGE,
        type_name=f".{kind.full_name}",
    )
    kind.file.pool.Add(file)
    return GetMessageClass(kind.file.pool.FindMessageTypeByName(f"{package}.List"))
