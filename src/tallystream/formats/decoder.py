"""Applies a contract to staged messages of any encoding."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import islice
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallystream.batch.model import JSON, TEXT, Batch
from tallystream.batch.staging import STAGED, among, array_of, stage
from tallystream.clickhouse import memory
from tallystream.clickhouse.engine import Engine
from tallystream.clickhouse.errors import EngineError
from tallystream.compiler import contract as contracts
from tallystream.compiler.plans import NOT_AN_OBJECT, Contract, Fault
from tallystream.formats.json.shapes import Shape, fast_select, learn_shape

SAMPLE = 64
"""Messages that a shape is learnt from at a time."""
SAMPLE_BYTES = 2**16
_TOO_LARGE = Fault(NOT_AN_OBJECT, "", "needs too much memory to parse")


class Decoded:
    """A temporary table that gathers the results of several selects over one contract."""

    def __init__(self, engine: Engine, table: str) -> None:
        self.engine = engine
        self.table = table
        self.faults: dict[int, Fault] = {}
        """The faults of rows that never reached the table."""
        self.samples: dict[int, bytes] = {}
        """A few rows of other encodings, as JSON."""
        self._created = False

    def add(self, select: str) -> None:
        """If the select needs too much memory, `missing` gives the rows that it left out."""
        try:
            self._add(select)
        except EngineError as error:
            if not memory.is_too_large(error):
                raise

    def add_in_parts(self, rows: np.ndarray, select: Callable[[np.ndarray], str]) -> None:
        """Adds as many rows at a time as fit in memory, and rejects those that do not fit alone."""

        def add(first: int, until: int) -> None:
            # A failed insert can leave some of its rows.
            part = rows if until - first == len(rows) else self.missing(rows[first:until])
            self._add(select(part))

        for index, _ in memory.failures(add, len(rows), memory.is_too_large):
            self.faults[int(rows[index])] = _TOO_LARGE

    def _add(self, select: str) -> None:
        select = memory.limited(self.engine, select)
        if self._created:
            self.engine.execute(f"INSERT INTO {self.table} {select}")
        else:
            self.engine.keep(self.table, select)
        self._created = True

    def missing(self, rows: np.ndarray) -> np.ndarray:
        """The given row numbers that the table does not hold yet."""
        if not self._created or not len(rows):
            return rows
        found = self.engine.query(f"SELECT groupArray(_row) AS rows FROM {self.table}")
        return rows[np.isin(rows, array_of(found, "rows"), invert=True, kind="table")]

    def ensure(self, empty_select: str) -> None:
        if not self._created:
            self._add(empty_select)


class Transcoder(Protocol):
    """Reads messages in a format other than JSON."""

    coerce: bool
    """Whether its JSON holds every value as text, which the contract must then convert."""

    def __call__(self, batch: Batch, rows: np.ndarray, into: Decoded) -> Mapping[int, bytes]:
        """Adds what it can to `into`, and gives JSON for the other rows that it can read."""


class Decoder:
    def __init__(
        self,
        engine: Engine,
        contract: Contract,
        transcoders: Mapping[str, Transcoder] | None = None,
    ) -> None:
        self._engine = engine
        self._contract = contract
        self._transcoders = transcoders
        self._faults = contracts.faults(contract)
        self.transcoded: list[Batch] = []
        coercing = replace(contract, coerce=True)
        self._readers = {JSON: _JsonReader(contract), TEXT: _JsonReader(coercing)}

    def decode(self, batch: Batch, table: str, staged: str = STAGED) -> dict[int, Fault]:
        """Fills `table` with the fields of a staged batch, and returns the faults by row."""
        into, self.transcoded = Decoded(self._engine, table), []
        readable = np.ones(len(batch), bool)
        readable[list(batch.faults)] = False
        encodings = batch.rows["encoding"]
        for encoding in pc.unique(encodings).to_pylist():
            rows = np.flatnonzero(readable & pc.equal(encodings, encoding).to_numpy())
            if encoding in self._readers:
                self._readers[encoding].read(batch.rows["value"], staged, rows, into)
            elif self._transcoders is not None and len(rows):
                self._transcode(batch, self._transcoders[encoding], rows, into)
        into.ensure(contracts.full_select(self._contract, f"SELECT * FROM {staged} WHERE 0"))
        found = self._engine.query(f"SELECT _row, _fault, _detail FROM {table} WHERE _fault != 0")
        faults = {**into.faults, **batch.faults}
        for row, code, detail in zip(*found.to_pydict().values(), strict=True):
            fault = self._faults[code - 1]
            faults[row] = replace(fault, field=detail[:200]) if fault in contracts.NAMED else fault
        return faults

    def _transcode(
        self, batch: Batch, transcode: Transcoder, rows: np.ndarray, into: Decoded
    ) -> None:
        reader = self._readers[TEXT if transcode.coerce else JSON]
        # The JSON reader has the faults for a tombstone and an empty or oversized message.
        sizes = pc.binary_length(batch.rows["value"]).fill_null(0).to_numpy()[rows]
        sized = (sizes > 0) & (sizes <= contracts.MAX_BYTES)
        reader.read_slowly(STAGED, rows[~sized], into)
        texts = transcode(batch, rows[sized], into) if sized.any() else {}
        if texts:
            numbers = np.fromiter(texts, np.uint32)
            stage(self._engine, _as_json(batch, texts), "transcoded", numbers)
            reader.read_slowly("transcoded", numbers, into)
        if seen := into.samples | dict(islice(texts.items(), SAMPLE)):
            self.transcoded.append(_as_json(batch, seen))


def _as_json(batch: Batch, texts: Mapping[int, bytes]) -> Batch:
    part = batch.take(list(texts)).with_column("value", pa.array(texts.values(), pa.binary()))
    return part.with_column("encoding", pa.repeat(TEXT, len(part)))


class _JsonReader:
    """The fast select for messages of a known shape, and the full one for the rest."""

    def __init__(self, contract: Contract) -> None:
        self._contract = contract
        self._shape: Shape | None = None
        self._fast: str | None = None

    def read(self, values: pa.ChunkedArray, staged: str, rows: np.ndarray, into: Decoded) -> None:
        if not len(rows):
            return
        if self._shape is None:
            self._learn(values, rows, None)
        if self._fast:
            chosen = "true" if len(rows) == len(values) else among(into.engine, "chosen", rows)
            source = f"SELECT * FROM {staged} WHERE {chosen}"
            into.add(f"WITH messages AS ({source}) {self._fast}")
        rest = into.missing(rows)
        self.read_slowly(staged, rest, into)
        if len(rest) > len(rows) / 2:
            self._shape = None
        elif len(rest) > len(rows) / 20:
            self._learn(values, rest, self._shape)

    def read_slowly(self, staged: str, rows: np.ndarray, into: Decoded) -> None:
        def select(part: np.ndarray) -> str:
            source = f"SELECT * FROM {staged} WHERE {among(into.engine, 'chosen', part)}"
            return contracts.full_select(self._contract, source)

        into.add_in_parts(rows, select)

    def _learn(self, values: pa.ChunkedArray, rows: np.ndarray, known: Shape | None) -> None:
        spread = rows[:: len(rows) // SAMPLE + 1]
        texts = (values[int(row)].as_py() for row in spread)
        sample = [text for text in texts if text and len(text) <= SAMPLE_BYTES]
        self._shape = learn_shape(self._contract, sample, known)
        self._fast = fast_select(self._contract, self._shape, "SELECT * FROM messages")
