"""From the client's message objects to a batch.

This is the only work that is done in Python for each message, so every loop here runs in C.
"""

from collections.abc import Sequence
from datetime import UTC, datetime
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
from confluent_kafka import Message

from tallystream.batch.model import HEADERS, TIMESTAMP, Batch, Fault
from tallystream.compiler.plans import FIELD_INVALID

_YEAR_2300 = int(datetime(2300, 1, 1, tzinfo=UTC).timestamp() * 1000)
_BAD_HEADER = Fault(FIELD_INVALID, "", "a header's name is not UTF-8")


def to_batch(stream: str, messages: Sequence[Message], **constants: Any) -> Batch:
    """`constants` are the `source`, `encoding` and `load_id`."""
    size = len(messages)
    headers, unreadable = read_headers(messages)
    sent = np.fromiter(map(itemgetter(1), map(Message.timestamp, messages)), np.int64, size)
    return Batch.of(
        stream,
        dict.fromkeys(unreadable, _BAD_HEADER),
        partition=np.fromiter(map(Message.partition, messages), np.int32, size),
        offset=np.fromiter(map(Message.offset, messages), np.int64, size),
        sent_at=pa.array(sent * 1000, TIMESTAMP, mask=(sent < 0) | (sent >= _YEAR_2300)),
        arrived_at=datetime.now(UTC),
        value=pa.array(list(map(Message.value, messages)), pa.binary()),
        key=_column(list(map(Message.key, messages)), pa.binary()),
        headers=_column(headers, HEADERS),
        **constants,
    )


def joined(batches: Sequence[Batch]) -> Batch:
    faults: dict[int, Fault] = {}
    first = 0
    for batch in batches:
        faults |= {first + index: fault for index, fault in batch.faults.items()}
        first += len(batch)
    rows = pa.concat_tables(batch.rows for batch in batches).combine_chunks()
    return Batch(batches[0].stream, rows, faults)


def read_headers(messages: Sequence[Message]) -> tuple[list[Any], list[int]]:
    """Each message's headers, and the indexes of the messages whose headers cannot be read.

    Call it once for a message: asking again for headers that failed crashes the client.
    """
    headers: list[Any] = []
    unreadable = []
    remaining = map(Message.headers, messages)
    while len(headers) < len(messages):
        try:
            headers.extend(remaining)
        except (SystemError, UnicodeDecodeError):
            unreadable.append(len(headers))
            headers.append(None)
    return headers, unreadable


def _column(values: list[Any], kind: pa.DataType) -> pa.Array:
    absent = values[:1] == [None] and values.count(None) == len(values)
    return pa.nulls(len(values), kind) if absent else pa.array(values, kind)
