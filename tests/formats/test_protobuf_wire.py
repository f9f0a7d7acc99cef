"""The columns that are read from messages' bytes, against Google's parser."""

import random
import struct

import numpy as np
import pyarrow as pa
import pytest
from google.protobuf.message_factory import GetMessageClass

from tallystream.formats.protobuf import columns
from tallystream.formats.protobuf.parsing import COLUMN_BYTES, valid_bodies
from tallystream.formats.protobuf.records import Values, record_of
from tests.formats.protobuf import compiled

BY_WIRE_TYPE = {
    0: ["int32", "int64", "uint32", "uint64", "sint32", "sint64", "bool", "Kind"],
    1: ["fixed64", "sfixed64", "double"],
    2: ["string", "bytes"],
    5: ["fixed32", "sfixed32", "float"],
}
TYPES, WIRE_TYPES = zip(*((it, n) for n, own in BY_WIRE_TYPE.items() for it in own), strict=True)


def schema(syntax):
    label = "optional" if syntax == "proto2" else ""
    single = (f"{label} {kind} one_{kind} = {n};" for n, kind in enumerate(TYPES, 1))
    lists = (f"repeated {kind} list_{kind} = {n};" for n, kind in enumerate(TYPES, 17))
    return f"""syntax = "{syntax}"; enum Kind {{ A = 0; B = 1; }}
        message All {{ {" ".join([*single, *lists])} {label} All inner = 33;
            oneof choice {{ int32 left = 34; Kind right = 35; }} }}"""


def varint(number, padding=0):
    groups = [number >> shift & 127 for shift in range(0, number.bit_length() or 1, 7)]
    groups += [0] * min(padding, 10 - len(groups))
    return bytes([*(group | 128 for group in groups[:-1]), groups[-1]])


def value(chance, wire_type):
    if wire_type == 0:
        return varint(chance.getrandbits(chance.choice([1, 1, 7, 32, 57, 64])), chance.randrange(2))
    if wire_type == 2:
        return sized(chance.choice([b"", b"a", "é".encode() * 70, b"\0"]))
    return struct.pack("<d" if wire_type == 1 else "<f", chance.choice([0, -1.5, 0.1, 1e30]))


def sized(data):
    return varint(len(data)) + data


def message(chance, depth=0):
    """In any order, packed or not, and now and then with repeats, groups or another type."""
    parts = []
    for number in chance.choices(range(1, 38), k=chance.randrange(7)):
        wire_type = WIRE_TYPES[(number - 1) % 16] if number <= 32 else 0
        if chance.random() < 0.02:
            wire_type = chance.choice([0, 1, 2, 5])
        if number == 33 and depth < 2:
            parts.append(varint(number << 3 | 2) + sized(message(chance, depth + 1)))
        elif number == 37:
            parts.append(varint(number << 3 | 3) + b"\x08\x05" + varint(number << 3 | 4))
        elif 16 < number <= 32 and wire_type != 2 and chance.random() < 0.6:
            packed = b"".join(value(chance, wire_type) for _ in range(chance.randrange(4)))
            parts.append(varint(number << 3 | 2) + sized(packed))
        else:
            parts.append(varint(number << 3 | wire_type) + value(chance, wire_type))
    return b"".join(parts)


@pytest.mark.parametrize("syntax", ["proto2", "proto3"])
def test_every_value_is_the_parsers(syntax):
    chance, root = random.Random(syntax), record_of(compiled(schema(syntax)).named("All"))
    written = [message(chance) + varint(33 << 3 | 2) * n + sized(message(chance)) * n
               for n in [0, 1] * 750]  # fmt: skip
    values = pa.array(written, pa.large_binary())
    [(_, bodies)] = valid_bodies(root.descriptor, values, COLUMN_BYTES)
    parse = GetMessageClass(root.descriptor).FromString
    expected = [Values().of_message(root, parse(body)) for body in bodies.to_pylist()]
    for above, objects in (
        ((), expected),
        ((root.members["inner"],), [e.get("inner", {}) for e in expected]),
    ):
        for key in sorted(root.keys - {"inner"}):
            chunk, member = columns.Chunk(root, bodies, closed=False), root.members.get(key)
            if member is None:
                found = columns.oneof_column(above, root.descriptor.oneofs_by_name[key], chunk)
            else:
                leaf = columns.leaf_of(member.field, member.single.type, exact_text=False)
                if member.field.is_repeated:
                    found = columns.list_column((*above, member), leaf, False, chunk)
                else:
                    found = columns.value_column((*above, member), leaf, chunk)
            rows = np.flatnonzero(chunk.fits)
            assert len(rows) > len(written) / 3
            assert found.take(rows).to_pylist() == [objects[row].get(key) for row in rows], key
