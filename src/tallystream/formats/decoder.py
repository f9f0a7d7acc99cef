"""Applies a contract to staged messages of any encoding."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import lru_cache
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallystream.batch.model import JSON, JSON_FROM_CSV, Batch
from tallystream.batch.staging import STAGED, among, stage
from tallystream.clickhouse.engine import Engine
from tallystream.clickhouse.quoting import numbers as number_list
from tallystream.compiler import contract as contracts
from tallystream.compiler.plans import Contract, Fault
from tallystream.formats.debezium.unwrap import CHANGES, Encodings, unwrap, unwrapping_select
from tallystream.formats.decoded import Decoded, Transcoder
from tallystream.formats.json.prefixes import without_prefixes
from tallystream.formats.json.shapes import Shape, fast_select, learn_shape
from tallystream.formats.packing import unlisted_compression_faults, unpacked

SAMPLE = 64
"""Messages that a shape is learnt from at a time."""
SAMPLE_BYTES = 2**16
FEW = 0.05
"""If no more than this share of a batch is left, another fast select would not pay."""
Texts = Callable[[np.ndarray], list[bytes | None]]
"""Gives the JSON of some rows."""


class Decoder:
    def __init__(
        self,
        engine: Engine,
        contract: Contract,
        transcoders: Mapping[str, Transcoder] | None = None,
        compression: Collection[str] = (),
    ) -> None:
        self._engine = engine
        self._compression = compression
        self._contract = contract
        self._transcoders = transcoders
        self._faults = contracts.faults(contract)
        self.transcoded: list[Batch] = []
        coercing = replace(contract, coerce=True)
        reader = _ChangeReader if contract.changes else _JsonReader
        self._readers = {JSON: reader(contract), JSON_FROM_CSV: reader(coercing)}

    def decode(
        self, batch: Batch, table: str, staged: str = STAGED, *, divisible: bool = False
    ) -> dict[int, Fault]:
        """Fills `table` with the fields of a staged batch, and returns the faults by row.

        If the batch is `divisible`, it may raise BatchTooLarge.
        """
        into, self.transcoded = Decoded(self._engine, table), []
        given = batch
        batch = without_prefixes(unpacked(batch, self._compression, divisible=divisible))
        if batch is not given:
            stage(self._engine, batch, staged := "unpacked")
        readable = np.ones(len(batch), bool)
        readable[list(batch.faults)] = False
        encodings = batch.rows["encoding"]
        for encoding in pc.unique(encodings).to_pylist():
            rows = np.flatnonzero(readable & pc.equal(encodings, encoding).to_numpy())
            if encoding in self._readers:
                self._readers[encoding].read(batch.rows["value"], staged, rows, into)
            elif self._transcoders is not None and len(rows):
                self._transcode(batch, self._transcoders[encoding], staged, rows, into)
        if not into.created:
            nothing = f"SELECT * FROM {staged} WHERE 0"
            if self._contract.changes:
                nothing = unwrapping_select(self._contract, nothing)
            into.ensure(contracts.full_select(self._contract, nothing))
        found = self._engine.query(f"SELECT _row, _fault, _detail FROM {table} WHERE _fault != 0")
        faults = {**into.faults, **batch.faults}
        for row, code, detail in zip(*found.to_pydict().values(), strict=True):
            fault = self._faults[code - 1]
            faults[row] = replace(fault, field=detail[:200]) if fault in contracts.NAMED else fault
        if rejected := [row for row in faults if row not in given.faults]:
            faults |= unlisted_compression_faults(given, rejected, self._compression)
        return faults

    def _transcode(
        self, batch: Batch, transcode: Transcoder, staged: str, rows: np.ndarray, into: Decoded
    ) -> None:
        reader = self._readers[JSON_FROM_CSV if transcode.coerce else JSON]
        # The JSON reader has the faults for a tombstone and an empty or oversized message.
        sizes = pc.binary_length(batch.rows["value"]).fill_null(-1).to_numpy()[rows]
        sized = (sizes >= (0 if transcode.reads_empty else 1)) & (sizes <= contracts.MAX_BYTES)
        reader.read_slowly(staged, rows[~sized], into)
        texts = transcode(batch, rows[sized], into) if sized.any() else {}
        if texts:
            numbers = np.fromiter(texts, np.uint32)
            stage(self._engine, _as_json(batch, texts), "transcoded", numbers)
            reader.read_slowly("transcoded", numbers, into)
        if seen := into.samples | dict(islice(texts.items(), SAMPLE)):
            self.transcoded.append(_as_json(batch, seen))


def _as_json(batch: Batch, texts: Mapping[int, bytes]) -> Batch:
    part = batch.take(list(texts)).with_column("value", pa.array(texts.values(), pa.binary()))
    return part.with_column("encoding", pa.repeat(JSON_FROM_CSV, len(part)))


class _JsonReader:
    """The fast selects for messages of a known shape, and the full one for the rest."""

    def __init__(self, contract: Contract) -> None:
        self._contract = contract
        self._shape: Shape | None = None
        self._fast: list[str] = []

    def read(self, values: pa.ChunkedArray, staged: str, rows: np.ndarray, into: Decoded) -> None:
        def texts(some: np.ndarray) -> list[bytes | None]:
            return [values[int(row)].as_py() for row in some]

        self.read_by_shape(texts, staged, rows, into, are_all=len(rows) == len(values))

    def read_by_shape(
        self, texts: Texts, staged: str, rows: np.ndarray, into: Decoded, *, are_all: bool
    ) -> None:
        if not len(rows):
            return
        if self._shape is None:
            self._learn(texts, rows, None)
        rest = rows
        for select in list(self._fast):
            chosen = "true" if are_all and rest is rows else among(into.engine, "chosen", rest)
            into.add(f"WITH messages AS (SELECT * FROM {staged} WHERE {chosen}) {select}")
            rest = into.missing(rows)
            if len(rest) <= len(rows) * FEW:
                break
            if len(rest) > len(rows) / 2:
                self._fast.remove(select)
        self.read_slowly(staged, rest, into)
        if len(rest) > len(rows) / 2:
            self._shape = None
        elif len(rest) > len(rows) * FEW:
            self._learn(texts, rest, self._shape)

    def read_slowly(self, staged: str, rows: np.ndarray, into: Decoded) -> None:
        def select(part: np.ndarray) -> str:
            source = f"SELECT * FROM {staged} WHERE {among(into.engine, 'chosen', part)}"
            return contracts.full_select(self._contract, source)

        into.add_in_parts(rows, select)

    def _learn(self, texts: Texts, rows: np.ndarray, known: Shape | None) -> None:
        spread = rows[:: len(rows) // SAMPLE + 1]
        sample = [text for text in texts(spread) if text and len(text) <= SAMPLE_BYTES]
        self._shape = learn_shape(self._contract, sample, known)
        selects = (
            fast_select(self._contract, self._shape, "SELECT * FROM messages", any_order=any_order)
            for any_order in (False, True)
        )
        self._fast = [select for select in selects if select]


class _ChangeReader(_JsonReader):
    """Unwraps change events, and reads their rows as JSON."""

    def __init__(self, contract: Contract) -> None:
        super().__init__(contract)
        self._reader_for = lru_cache(maxsize=32)(self._new_reader)

    def read(self, values: pa.ChunkedArray, staged: str, rows: np.ndarray, into: Decoded) -> None:
        self._read(staged, rows, into, are_all=len(rows) == len(values))

    def read_slowly(self, staged: str, rows: np.ndarray, into: Decoded) -> None:
        self._read(staged, rows, into, are_all=False)

    def _read(self, staged: str, rows: np.ndarray, into: Decoded, *, are_all: bool) -> None:
        if not len(rows):
            return
        engine = into.engine

        def texts(some: np.ndarray) -> list[bytes | None]:
            found = engine.query(f"SELECT _value FROM {CHANGES} WHERE _row IN {number_list(some)}")
            return list(found["_value"].cast(pa.binary()).to_pylist())

        chosen = "true" if are_all else among(engine, "chosen", rows)
        unwrapped = unwrap(engine, self._contract, f"SELECT * FROM {staged} WHERE {chosen}")
        into.faults |= unwrapped.faults
        for encodings, parts in unwrapped.groups.items():
            own = np.concatenate(parts)
            reader = self._reader_for(encodings)
            reader.read_by_shape(texts, CHANGES, own, into, are_all=len(own) == len(rows))

    def _new_reader(self, encodings: Encodings) -> _JsonReader:
        pairs = zip(self._contract.slots, encodings, strict=True)
        slots = tuple(replace(slot, encoding=encoding) for slot, encoding in pairs)
        return _JsonReader(replace(self._contract, slots=slots))
