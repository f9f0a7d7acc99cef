"""Turns messages into a row for each element of a list, for a route with `each`."""

from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallystream.batch.classified import ClassifiedBatch
from tallystream.batch.model import CSV, JSON, JSON_FROM_CSV, Batch
from tallystream.batch.staging import among, array_of, stage
from tallystream.clickhouse import memory
from tallystream.clickhouse.engine import Engine
from tallystream.compiler.elements import SIZE, TEXTS, element_rows, element_texts
from tallystream.compiler.plans import CLASSES, ElementPlan, Fault
from tallystream.formats.decoder import Decoder

_ROW_BYTES = 500
"""About what an element costs beside its values, in all the tables that it passes through."""


class ElementReader:
    """For one route. Elements are decoded as messages are, by a contract of their own."""

    def __init__(self, engine: Engine, plan: ElementPlan) -> None:
        self._engine = engine
        self._plan = plan
        self._decoder = Decoder(engine, plan.contract)

    def read(self, classified: ClassifiedBatch, lists: str, table: str) -> dict[int, Fault]:
        """Fills `table` from the messages that passed the plan's stages, and returns their faults.

        It raises BatchTooLarge if the batch is divisible, and its rows are too many together.
        """
        engine = self._engine
        found = engine.query(f"""
            SELECT groupArrayIf(_row, empty({TEXTS})) AS empty,
                sum(length({TEXTS}) * ({SIZE} + {_ROW_BYTES})) AS size
            FROM ({lists})""")
        can_halve = classified.divisible and len(classified.batch) > 1
        if can_halve and found["size"][0].as_py() > memory.limit(engine) // 2:
            raise memory.BatchTooLarge
        if not self._plan.replaces:
            classified.empty = np.union1d(classified.empty, array_of(found, "empty"))

        elements = self._elements(classified.batch, lists)
        stage(engine, elements, "element_texts")
        failed = self._decoder.decode(elements, "element_fields", "element_texts")
        faults: dict[int, Fault] = {}
        messages = elements.rows["offset"].to_numpy()
        for row in sorted(failed, key=lambda row: (CLASSES.index(failed[row].kind), row)):
            faults.setdefault(int(messages[row]), failed[row])
        if faults:
            lists = f"SELECT * FROM ({lists}) WHERE NOT {among(engine, 'failed', list(faults))}"
        engine.keep(table, element_rows(self._plan, lists, "element_fields"))
        return faults

    def _elements(self, batch: Batch, lists: str) -> Batch:
        """An element's offset is its message's row, and its partition is its place in the list."""
        found = self._engine.query(element_texts(lists))
        if not found:
            return replace(batch, rows=batch.rows.slice(0, 0), faults={})
        is_text = pc.is_in(batch.rows["encoding"], pa.array([CSV, JSON_FROM_CSV]))
        return Batch.of(
            batch.stream,
            source=0,
            partition=found["place"],
            offset=found["message"],
            arrived_at=datetime.now(UTC),
            encoding=pc.if_else(is_text.take(found["message"]), JSON_FROM_CSV, JSON),
            value=found["text"],
        )
