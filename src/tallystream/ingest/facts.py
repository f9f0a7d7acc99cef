"""Writes a verdict's rows to facts and dimensions, between an open and a closed mark."""

from collections.abc import Sequence

import pyarrow as pa

from tallystream.ingest.staging import array_of
from tallystream.ingest.verdict import Output, Verdict
from tallystream.sql import rank
from tallystream.sql.tables import ORIGIN, dimension_table, hour_bucket
from tallystream.state.database import Database
from tallystream.state.marks import Witness, Writer
from tallystream.store.engine import Engine
from tallystream.store.quoting import literal, name, names, one_of


def fact_rows(db: Database, output: Output) -> tuple[list[str], str]:
    """The stored columns of a route's fact, and a select of them on the judge's engine."""
    fact = db.layout.facts[output.route.target]
    ours = {"_route": literal(output.route.name), "_rank": rank.rank(fact.version, fact.columns)}
    return _rows(output, ours)


def _rows(output: Output, ours: dict[str, str]) -> tuple[list[str], str]:
    columns = output.route.columns
    named = ", ".join(f"{sql} AS {name(column)}" for column, sql in columns.items())
    added = ", ".join(f"{sql} AS {column}" for column, sql in ours.items())
    select = f"SELECT *, {added} FROM (SELECT {named}, {names(ORIGIN)} FROM ({output.select}))"
    return [*columns, *ORIGIN, *ours], select


class FactWriter:
    def __init__(self, db: Database, engine: Engine) -> None:
        """`engine` is the judge's."""
        self._db = db
        self._engine = engine
        self._marks = Writer(db.store)

    def write(self, verdict: Verdict, witnesses: Sequence[Witness] = ()) -> None:
        """Without `witnesses`, the marks of a crash stay open until the store is opened alone."""
        outputs, feeds, deletions = (
            [output for output in group if len(output.rows)]
            for group in (verdict.outputs, verdict.feeds, verdict.deletions)
        )
        touched: dict[str, set[int]] = {}
        for output in outputs:
            table = self._db.fact_table(output.route.target)
            touched.setdefault(table, set()).update(self._buckets(output))
        for output in (*feeds, *deletions):
            touched[self._db.dimension_table(output.route.target)] = {0}
        buckets = {table: sorted(hours) for table, hours in touched.items()}
        self._marks.open(buckets, verdict.batch.stream, witnesses)
        for output in outputs:
            table = self._db.fact_table(output.route.target)
            self._db.store.write(table, *fact_rows(self._db, output), self._engine)
        for output in feeds:
            self._write_dimension(output, verdict.batch.stream)
        for output in deletions:
            self._delete(output, verdict.batch.stream)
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

    def _write_dimension(self, output: Output, stream: str) -> None:
        dimension = output.route.target
        version = self._db.project.dimensions[dimension].version
        columns = self._db.layout.dimensions[dimension].columns
        ours = {
            **self._stamp(deleted=False),
            "_rank": rank.rank(version, columns, self._latest(stream)),
        }
        self._db.store.write(
            self._db.dimension_table(dimension), *_rows(output, ours), self._engine
        )

    def _delete(self, output: Output, stream: str) -> None:
        """A tombstone has no version, so it takes that of the row that it finds."""
        dimension = self._db.layout.dimensions[output.route.target]
        table, key = self._db.dimension_table(dimension.name), name(dimension.key)
        kind = dimension_table(dimension, table).columns[dimension.key]
        texts = self._engine.query(f"SELECT DISTINCT toString(_deleted_key) FROM ({output.select})")
        wanted = one_of(texts.column(0).cast(pa.binary()).to_pylist())
        found = self._db.store.query(f"""
            SELECT toString({key}) AS key, _source, _partition, _offset, toString(_rank) AS rank
            FROM {name(table)} FINAL WHERE toString({key}) IN {wanted}""")
        ranked = f"SELECT *, {self._latest(stream)} AS _rank FROM ({output.select})"
        if len(found):
            self._engine.stage("standing", found)
            ranked = f"""
                SELECT own.* EXCEPT _rank, {rank.deletion("own", "standing")} AS _rank
                FROM ({ranked}) AS own
                LEFT JOIN standing ON toString(own._deleted_key) = standing.key"""
        ours = self._stamp(deleted=True)
        self._db.store.write(
            table,
            [dimension.key, *ORIGIN, "_rank", *ours],
            f"""SELECT CAST(_deleted_key, {literal(kind)}), {names(ORIGIN)}, _rank,
                {", ".join(f"{sql} AS {column}" for column, sql in ours.items())}
            FROM ({ranked})""",
            self._engine,
        )

    def _latest(self, stream: str) -> str:
        """The tie-break of a dimension: a topic beats a file, and a newer source an older one."""
        sources = self._db.sources(stream)
        return rank.latest_position(sorted(sources, key=lambda s: sources[s]["kind"] == "topic"))

    def _stamp(self, *, deleted: bool) -> dict[str, str]:
        return {
            "_deleted": literal(deleted),
            "_writer": f"toUInt64({self._marks.id})",
            "_attempt": f"toUInt64({self._marks.attempt})",
        }
