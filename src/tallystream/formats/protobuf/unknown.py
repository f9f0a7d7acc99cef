"""Finds the messages whose unknown fields must reject them.

The parser sets a field aside as unknown if its bytes are of another type than the schema's, and the
field then has its default value. A sum would take that for a zero.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, compress
from operator import attrgetter, methodcaller
from typing import Any

import numpy as np
from google.protobuf.unknown_fields import UnknownFieldSet

from tallystream.compiler.plans import FIELD_INVALID, KEYSET_MISMATCH, Contract, Fault
from tallystream.formats.protobuf.records import Member, Record, record_of

_UNDECLARED = Fault(KEYSET_MISMATCH, "", "a field is not in the schema")
_VARINT = 0
_OTHER_TYPE = "its bytes are of another type than the schema gives it"


class _Wanted(dict[str, "_Wanted"]):
    """The keys that a contract reads in one message, each with those below it."""

    whole = False
    """Whether a field reads all of the message."""
    field = ""
    """The name of a field that reads it, or a part of it."""


class UnknownFields:
    def __init__(self, contract: Contract) -> None:
        self._closed = contract.closed
        self._wanted = _Wanted()
        read = (slot for slot in contract.slots if contract.keeps(slot) or contract.closed)
        for slot in (slot for slot in read if slot.keys):
            node = self._wanted
            for key in slot.keys:
                node = node.setdefault(key, _Wanted())
                node.field = node.field or slot.name
            node.whole = True

    def faults(self, record: Record, messages: Sequence[Any]) -> dict[int, Fault]:
        """By the index of the message."""
        return dict(self._check(record, messages, np.arange(len(messages)), self._wanted))

    def _check(
        self, record: Record, messages: Sequence[Any], owners: np.ndarray, wanted: _Wanted
    ) -> Iterator[tuple[int, Fault]]:
        numbers = {
            member.field.number: (member, wanted if wanted.whole else wanted[key])
            for key, member in record.members.items()
            if wanted.whole or key in wanted
        }
        for index in compress(range(len(messages)), map(UnknownFieldSet, messages)):
            for unknown in UnknownFieldSet(messages[index]):
                if found := numbers.get(unknown.field_number):
                    # proto2 also sets aside a number that its enum lacks.
                    if not (found[0].item.enum_type and unknown.wire_type == _VARINT):
                        yield int(owners[index]), Fault(FIELD_INVALID, found[1].field, _OTHER_TYPE)
                elif self._closed and not wanted.whole:
                    yield int(owners[index]), _UNDECLARED
        for member, below in numbers.values():
            if kind := member.item.message_type:
                inner, places = _inside(member, messages)
                if member.is_map or not member.record:
                    below = _whole(below.field)
                if inner:
                    own = member.record or record_of(kind)
                    yield from self._check(own, inner, owners[places], below)


def _whole(field: str) -> _Wanted:
    wanted = _Wanted()
    wanted.whole, wanted.field = True, field
    return wanted


def _inside(member: Member, messages: Sequence[Any]) -> tuple[list[Any], np.ndarray]:
    """The messages in a field of some messages, each with the index of the one that holds it."""
    name, places = member.field.name, np.arange(len(messages))
    if not member.field.is_repeated:
        has = list(map(methodcaller("HasField", name), messages))
        return list(map(attrgetter(name), compress(messages, has))), places[has]
    lists: Iterable[Any] = map(attrgetter(name), messages)
    lists = [list(each.values()) if member.is_map else each[:] for each in lists]
    return list(chain.from_iterable(lists)), places.repeat(list(map(len, lists)))
