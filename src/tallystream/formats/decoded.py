"""The table that gathers decoded messages, and the protocol of a reader that fills it."""

from collections.abc import Callable, Mapping
from typing import Protocol

import numpy as np

from tallystream.batch.model import Batch
from tallystream.batch.staging import array_of
from tallystream.clickhouse import memory
from tallystream.clickhouse.engine import Engine
from tallystream.clickhouse.errors import EngineError
from tallystream.clickhouse.statements import Settings
from tallystream.compiler.plans import NOT_AN_OBJECT, Fault

_TOO_LARGE = Fault(NOT_AN_OBJECT, "", "needs too much memory to parse")
_QUICK_TO_PLAN: Settings = {"query_plan_enable_optimizations": 0}
"""For the full contract, which most often has a few bad messages to read."""


class Decoded:
    """A temporary table that gathers the results of several selects over one contract."""

    def __init__(self, engine: Engine, table: str) -> None:
        self.engine = engine
        self.table = table
        self.faults: dict[int, Fault] = {}
        """The faults of rows that never reached the table."""
        self.samples: dict[int, bytes] = {}
        """A few rows of other encodings, as JSON."""
        self.created = False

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
            self._add(select(part), _QUICK_TO_PLAN)

        for index, _ in memory.failures(add, len(rows), memory.is_too_large):
            self.faults[int(rows[index])] = _TOO_LARGE

    def _add(self, select: str, settings: Settings | None = None) -> None:
        select = memory.limited(self.engine, select, settings)
        if self.created:
            self.engine.execute(f"INSERT INTO {self.table} {select}")
        else:
            self.engine.keep(self.table, select)
        self.created = True

    def missing(self, rows: np.ndarray) -> np.ndarray:
        """The given row numbers that the table does not hold yet."""
        if not self.created or not len(rows):
            return rows
        found = self.engine.query(f"SELECT groupArray(_row) AS rows FROM {self.table}")
        return rows[np.isin(rows, array_of(found, "rows"), invert=True, kind="table")]

    def ensure(self, empty_select: str) -> None:
        if not self.created:
            self._add(empty_select)


class Transcoder(Protocol):
    """Reads messages in a format other than JSON."""

    coerce: bool
    """Whether its JSON holds every value as text, which the contract must then convert."""
    reads_empty: bool
    """Whether a body of no bytes is a message."""

    def __call__(self, batch: Batch, rows: np.ndarray, into: Decoded) -> Mapping[int, bytes]:
        """Adds what it can to `into`, and gives JSON for the other rows that it can read."""
