"""Reads Protobuf messages: as columns where the contract allows, and otherwise by way of JSON."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from tallystream.batch.model import Batch
from tallystream.batch.staging import STAGED
from tallystream.compiler.contract import CARRIED, typed_select
from tallystream.compiler.plans import NOT_AN_OBJECT, Contract, Fault
from tallystream.formats.chunks import TOO_LARGE
from tallystream.formats.decoded import Decoded
from tallystream.formats.json_values import to_json
from tallystream.formats.protobuf.bulk import Bulk, plan_bulk
from tallystream.formats.protobuf.parsing import COLUMN_BYTES, PARSED_BYTES, parse, valid_bodies
from tallystream.formats.protobuf.readers import Readers
from tallystream.formats.protobuf.records import Record, TooLarge, Values
from tallystream.formats.protobuf.unknown import UnknownFields
from tallystream.formats.registry.wire import by_schema
from tallystream.formats.schemas import BadSchema
from tallystream.project.model import Project

_CORRUPT = Fault(NOT_AN_OBJECT, "", "not one Protobuf message of its schema")


class ProtobufDecoder:
    coerce = False
    reads_empty = True

    def __init__(self, project: Project, stream: str, contract: Contract) -> None:
        self._contract = contract
        self._readers = Readers(project, stream, contract)
        self._unknown = UnknownFields(contract)
        self._bulk_for = lru_cache(maxsize=256)(partial(plan_bulk, contract=contract))

    def __call__(self, batch: Batch, rows: np.ndarray, into: Decoded) -> dict[int, bytes]:
        texts: dict[int, bytes] = {}
        for record, own, bodies in self._by_record(batch, rows, into):
            if bulk := self._bulk_for(record):
                self._in_bulk(bulk, own, bodies, into)
                rest = np.flatnonzero(np.isin(own, into.missing(own), kind="table"))
                own, bodies = own[rest], bodies.take(rest)
            for numbers, messages in self._parsed(record, own, bodies, into):
                for row, message in zip(numbers.tolist(), messages, strict=True):
                    try:
                        texts[row] = as_json(record, message)
                    except TooLarge:
                        into.faults[row] = TOO_LARGE
        return texts

    def _by_record(
        self, batch: Batch, rows: np.ndarray, into: Decoded
    ) -> Iterator[tuple[Record, np.ndarray, pa.Array]]:
        # Every id is looked up before any is resolved, since a new one may bring a new version.
        written: dict[Any, list[Any]] = {}
        for group in by_schema(batch, rows, indexed=True):
            try:
                written.setdefault(self._readers.writer(group.name), []).append(group)
            except BadSchema as error:
                fault = Fault(NOT_AN_OBJECT, "", str(error))
                into.faults |= dict.fromkeys(group.rows.tolist(), fault)
        for writer, groups in written.items():
            own = np.concatenate([group.rows for group in groups])
            yield self._readers.record(*writer), own, pa.concat_arrays([g.bodies for g in groups])

    def _parsed(
        self, record: Record, rows: np.ndarray, bodies: pa.Array, into: Decoded
    ) -> Iterator[tuple[np.ndarray, list[Any]]]:
        """Chunks of rows with their messages. The other rows get their faults."""
        corrupt = np.ones(len(rows), bool)
        for positions, messages in parse(record.descriptor, bodies):
            corrupt[positions] = False
            own = rows[positions]
            if faults := self._unknown.faults(record, messages):
                into.faults |= {int(own[index]): fault for index, fault in faults.items()}
                messages = [each for index, each in enumerate(messages) if index not in faults]
                own = np.delete(own, list(faults))
            if messages:
                yield own, messages
        into.faults |= dict.fromkeys(rows[corrupt].tolist(), _CORRUPT)

    def _in_bulk(self, bulk: Bulk, rows: np.ndarray, bodies: pa.Array, into: Decoded) -> None:
        tables: list[pa.Table] = []
        size = PARSED_BYTES if bulk.unknown else COLUMN_BYTES
        for positions, chunk in valid_bodies(bulk.root.descriptor, bodies, size):
            if not tables:
                [(_, [first])] = parse(bulk.root.descriptor, chunk[:1])
                with suppress(TooLarge):
                    into.samples[int(rows[positions[0]])] = as_json(bulk.root, first)
            tables.append(bulk.table(chunk, rows[positions]))
        if not sum(map(len, tables)):
            return
        listed = "".join(f", {column}" for column in bulk.columns)
        columns = f"assumeNotNull(row) AS _row{listed}"
        into.engine.stage("records", pa.concat_tables(tables).combine_chunks(), columns)
        joined = f"""
            SELECT * FROM records AS decoded
            INNER JOIN (SELECT {CARRIED}, _headers FROM {STAGED}) AS envelopes USING (_row)"""
        into.add(typed_select(self._contract, joined, bulk.decoded))


def as_json(record: Record, message: Any) -> bytes:
    return to_json(Values().of_message(record, message))
