"""Reads Avro messages: in the engine where their schema allows, and otherwise by way of JSON."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallystream.batch.model import Batch
from tallystream.batch.staging import STAGED
from tallystream.clickhouse.quoting import name
from tallystream.compiler.contract import CARRIED, typed_select
from tallystream.compiler.plans import NOT_AN_OBJECT, Contract, Fault
from tallystream.formats.avro.bulk import Bulk, plan_bulk
from tallystream.formats.avro.changes import with_plain_values
from tallystream.formats.avro.expansion import can_expand, is_too_large
from tallystream.formats.avro.framing import CORRUPT, WHOLE, frame
from tallystream.formats.avro.readers import Readers
from tallystream.formats.avro.schemas import BadSchema, Schema
from tallystream.formats.chunks import TOO_LARGE
from tallystream.formats.decoded import Decoded
from tallystream.formats.json_values import to_json
from tallystream.formats.registry.wire import bodies_of, by_prefix, by_schema, some
from tallystream.project.model import Project

_CORRUPT = Fault(NOT_AN_OBJECT, "", "not one Avro record of its schema")
_NO_SCHEMA_ID = Fault(NOT_AN_OBJECT, "", "no schema id: not in Confluent's wire format")


class AvroDecoder:
    coerce = False
    reads_empty = False

    def __init__(self, project: Project, stream: str, contract: Contract) -> None:
        self._contract = contract
        self._bulks: dict[Schema, Bulk | None] = {}
        self._readers = Readers(project, stream, contract)
        if not (self._readers.registry or self._readers.file):
            remedy = "Set `registry.url`, or give a `schema` file for messages with no id."
            raise project.error(("streams", stream), f"Avro messages need a schema. {remedy}")

    def __call__(self, batch: Batch, rows: np.ndarray, into: Decoded) -> dict[int, bytes]:
        texts: dict[int, bytes] = {}
        # Every id is looked up before any is resolved, since a new one may bring a new version.
        written = list(self._by_writer(batch, rows, into))
        changes = self._contract.changes
        groups = [
            group
            for writer, own, bodies in written
            for group in _by_branch(self._readers.resolved(writer), own, bodies)
        ]
        for schema, own, bodies in groups:
            states = frame(schema.root, bodies)
            into.faults |= dict.fromkeys(own[states == CORRUPT].tolist(), _CORRUPT)
            rest, whole = np.flatnonzero(states != CORRUPT), np.flatnonzero(states == WHOLE)
            if schema not in self._bulks:
                self._bulks[schema] = None if changes else plan_bulk(schema.root, self._contract)
            if len(whole) and (bulk := self._bulks[schema]):
                self._in_bulk(bulk, some(bodies, whole), own[whole], into)
                rest = np.searchsorted(own, into.missing(own[rest]))
                with suppress(ValueError):
                    into.samples[int(own[whole[0]])] = to_json(
                        schema.read(bodies[whole[0]].as_py())
                    )
            expands = len(rest) and can_expand(schema.root)
            for row, body in zip(own[rest].tolist(), bodies.take(rest).to_pylist(), strict=True):
                try:
                    if expands and is_too_large(schema.root, body):
                        into.faults[row] = TOO_LARGE
                    elif changes:
                        texts[row] = to_json(with_plain_values(schema.read(body), schema))
                    else:
                        texts[row] = to_json(schema.read(body))
                except (ValueError, RecursionError):
                    into.faults[row] = _CORRUPT
        return texts

    def _by_writer(
        self, batch: Batch, rows: np.ndarray, into: Decoded
    ) -> Iterator[tuple[Schema, np.ndarray, pa.Array]]:
        registry = self._readers.registry
        if registry is None:
            assert self._readers.file
            yield self._readers.file, rows, bodies_of(batch, rows)
            return
        for named, own, bodies in by_schema(batch, rows, indexed=False):
            if named is None:
                into.faults |= dict.fromkeys(own.tolist(), _NO_SCHEMA_ID)
                continue
            try:
                writer = registry.schema(named.id)
            except BadSchema as error:
                fault = Fault(NOT_AN_OBJECT, "", f"{named.label}: {error}")
                into.faults |= dict.fromkeys(own.tolist(), fault)
            else:
                yield writer, own, bodies

    def _in_bulk(self, bulk: Bulk, bodies: pa.Array, rows: np.ndarray, into: Decoded) -> None:
        columns = ", ".join(f"{name(column)} {kind}" for column, kind in bulk.columns.items())
        into.engine.execute(
            f"CREATE OR REPLACE TEMPORARY TABLE records ({columns}) ENGINE = Memory"
        )
        into.engine.insert("INSERT INTO records", bulk.container(bodies, rows), "Avro")
        joined = f"""
            SELECT * FROM (SELECT *, reinterpretAsUInt32(row) AS _row FROM records) AS decoded
            INNER JOIN (SELECT {CARRIED}, _headers FROM {STAGED}) AS envelopes USING (_row)
            WHERE {bulk.valid}"""
        into.add(typed_select(self._contract, joined, bulk.decoded))


def _by_branch(
    schema: Schema, rows: np.ndarray, bodies: pa.Array
) -> Iterator[tuple[Schema, np.ndarray, pa.Array]]:
    """Splits the messages of a union by their branch, so that each record type is read in bulk."""
    if not schema.branches:
        yield schema, rows, bodies
        return
    # The numbers of the first 64 branches take one byte.
    branches = {bytes([2 * index]): branch for index, branch in enumerate(schema.branches[:64])}
    for prefix, part in by_prefix(bodies, 1):
        own = some(bodies, part)
        if prefix in branches:
            yield branches[prefix], rows[part], pc.binary_replace_slice(own, 0, 1, b"")
        else:
            yield schema, rows[part], own
