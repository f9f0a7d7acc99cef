"""Writes a classified batch's rows to facts and dimensions, between an open and a closed mark."""

from collections import defaultdict
from collections.abc import Sequence

from tallystream.batch.classified import ClassifiedBatch, Output
from tallystream.batch.staging import array_of
from tallystream.clickhouse.clauses import union
from tallystream.clickhouse.engine import Engine
from tallystream.clickhouse.quoting import literal
from tallystream.storage.database import Database
from tallystream.storage.dimension_writer import DimensionWriter
from tallystream.storage.facts import hours_of, rank_of
from tallystream.storage.index_writer import IndexWriter
from tallystream.storage.key_index import index_name
from tallystream.storage.marks import WHOLE_TABLE, LastMessage, MarkWriter
from tallystream.storage.stored_rows import stored_rows


def fact_rows(db: Database, output: Output) -> tuple[list[str], str]:
    """The stored columns of a route's fact, and a select of them on the classifier's engine."""
    fact = db.layout.facts[output.route.target]
    ours = {"_route": literal(output.route.name), "_rank": rank_of(fact)}
    return stored_rows(output, ours)


class RowWriter:
    def __init__(self, db: Database, engine: Engine) -> None:
        """`engine` is the classifier's."""
        self._db = db
        self._engine = engine
        self._marks = MarkWriter(db.store)
        self._dimensions = DimensionWriter(db, engine, self._marks)
        self._indexes = {
            fact.name: IndexWriter(db.store, engine, fact, db.fact_table(fact.name))
            for fact in db.layout.facts.values()
            if fact.indexed
        }

    def write(self, classified: ClassifiedBatch, last_messages: Sequence[LastMessage] = ()) -> None:
        """Without `last_messages`, a crash leaves marks open until the store is opened alone."""
        outputs, feeds, deletions = (
            [output for output in group if len(output.rows)]
            for group in (classified.outputs, classified.feeds, classified.deletions)
        )
        self._marks.begin()
        direct = [output for output in outputs if output.route.target not in self._indexes]
        indexed = self._add_to_indexes(outputs)

        touched: dict[str, set[int]] = defaultdict(set)
        for output in direct:
            fact = output.route.target
            time = output.route.columns[self._db.layout.facts[fact].time]
            touched[self._db.fact_table(fact)].update(self._hours(fact, output.select, time))
        for fact, rows in indexed.items():
            touched[self._db.fact_table(fact)].update(self._hours(fact, rows))
            touched[index_name(self._db.fact_table(fact))] = {WHOLE_TABLE}
        for output in (*feeds, *deletions):
            touched[self._db.dimension_table(output.route.target)] = {WHOLE_TABLE}
        buckets = {table: sorted(hours) for table, hours in touched.items()}
        self._marks.open(buckets, classified.batch.stream, last_messages)

        for output in direct:
            table = self._db.fact_table(output.route.target)
            self._db.store.write(table, *fact_rows(self._db, output), self._engine)
        for fact, rows in indexed.items():
            self._indexes[fact].write(rows)
        if feeds or deletions:
            self._dimensions.write(classified.batch.stream, feeds, deletions)
        self._marks.close()

    def _add_to_indexes(self, outputs: Sequence[Output]) -> dict[str, str]:
        """For each fact with a key index, a select of the rows that its table is to get."""
        selects: dict[str, list[str]] = defaultdict(list)
        for output in outputs:
            if output.route.target in self._indexes:
                selects[output.route.target].append(fact_rows(self._db, output)[1])
        return {f: self._indexes[f].add(union(own), self._marks) for f, own in selects.items()}

    def _hours(self, fact: str, rows: str, time: str | None = None) -> list[int]:
        layout = self._db.layout
        found = self._engine.query(hours_of(layout.facts[fact], layout.timezone, rows, time))
        hours: list[int] = array_of(found, "hours").tolist()
        return hours
