"""Writes a classified batch's rows to facts and dimensions, between an open and a closed mark."""

from collections.abc import Sequence

from tallystream.batch.classified import ClassifiedBatch, Output
from tallystream.batch.staging import array_of
from tallystream.clickhouse.engine import Engine
from tallystream.clickhouse.quoting import literal
from tallystream.clickhouse.types import hour_bucket
from tallystream.compiler import rank
from tallystream.storage.database import Database
from tallystream.storage.dimension_writer import DimensionWriter
from tallystream.storage.marks import LastMessage, MarkWriter
from tallystream.storage.stored_rows import stored_rows


def fact_rows(db: Database, output: Output) -> tuple[list[str], str]:
    """The stored columns of a route's fact, and a select of them on the classifier's engine."""
    fact = db.layout.facts[output.route.target]
    ours = {"_route": literal(output.route.name), "_rank": rank.rank(fact.version, fact.columns)}
    return stored_rows(output, ours)


class RowWriter:
    def __init__(self, db: Database, engine: Engine) -> None:
        """`engine` is the classifier's."""
        self._db = db
        self._engine = engine
        self._marks = MarkWriter(db.store)
        self._dimensions = DimensionWriter(db, engine, self._marks)

    def write(self, classified: ClassifiedBatch, last_messages: Sequence[LastMessage] = ()) -> None:
        """Without `last_messages`, a crash leaves marks open until the store is opened alone."""
        outputs, feeds, deletions = (
            [output for output in group if len(output.rows)]
            for group in (classified.outputs, classified.feeds, classified.deletions)
        )
        touched: dict[str, set[int]] = {}
        for output in outputs:
            table = self._db.fact_table(output.route.target)
            touched.setdefault(table, set()).update(self._buckets(output))
        for output in (*feeds, *deletions):
            touched[self._db.dimension_table(output.route.target)] = {0}
        buckets = {table: sorted(hours) for table, hours in touched.items()}
        self._marks.open(buckets, classified.batch.stream, last_messages)
        for output in outputs:
            table = self._db.fact_table(output.route.target)
            self._db.store.write(table, *fact_rows(self._db, output), self._engine)
        if feeds or deletions:
            self._dimensions.write(classified.batch.stream, feeds, deletions)
        self._marks.close()

    def _buckets(self, output: Output) -> list[int]:
        fact = self._db.layout.facts[output.route.target]
        if not fact.fixed_time:
            return []
        time = output.route.columns[fact.time]
        bucket = hour_bucket(time, fact.columns[fact.time], self._db.layout.timezone)
        found = self._engine.query(
            f"SELECT groupUniqArray({bucket}) AS hours FROM ({output.select})"
        )
        hours: list[int] = array_of(found, "hours").tolist()
        return hours
