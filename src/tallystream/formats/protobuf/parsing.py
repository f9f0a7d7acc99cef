"""Parses many bodies of one type with Google's library, and finds the corrupt ones."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

CHUNK_ROWS, CHUNK_BYTES = 4096, 2**20
"""Parsed messages take many times their size, so only so many are held at once."""
AT_ONCE = 64
"""Messages in one call of the parser. A call costs more than a small message does, but one corrupt
message fails the call, and its messages are then parsed one by one."""
_FRAME = 5


def parse(kind: Descriptor, bodies: pa.LargeBinaryArray) -> Iterator[tuple[np.ndarray, list[Any]]]:
    """In chunks: the positions of the bodies that are not corrupt, and their messages."""
    one, several = GetMessageClass(kind).FromString, _list_of(kind).FromString
    sizes = pc.binary_length(bodies).to_numpy()
    data, starts = _framed(bodies, sizes), np.append(0, np.cumsum(sizes + _FRAME))
    first = 0
    while first < len(bodies):
        until = min(first + CHUNK_ROWS, len(bodies))
        until = min(until, int(starts.searchsorted(starts[first] + CHUNK_BYTES)))
        messages, corrupt = [], []
        for start in range(first, until, AT_ONCE):
            end = min(start + AT_ONCE, until)
            try:
                messages += several(data[starts[start] : starts[end]]).messages[:]
            except DecodeError:
                for index, body in enumerate(bodies[start:end].to_pylist(), start - first):
                    try:
                        messages.append(one(body))
                    except DecodeError:
                        corrupt.append(index)
        yield np.delete(np.arange(first, until), corrupt), messages
        first = until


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
