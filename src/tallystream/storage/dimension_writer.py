"""Writes a stream's rows and tombstones to the dimensions that it feeds."""

from collections.abc import Sequence

import pyarrow as pa

from tallystream.batch.classified import Output
from tallystream.batch.columns import ORIGIN
from tallystream.clickhouse.base import Table
from tallystream.clickhouse.engine import Engine
from tallystream.clickhouse.quoting import literal, name, names, one_of
from tallystream.compiler.rank import SourceOrder, rank, with_version_of
from tallystream.storage.database import Database
from tallystream.storage.dimensions import dimension_table
from tallystream.storage.marks import MarkWriter
from tallystream.storage.stored_rows import stored_rows


class DimensionWriter:
    def __init__(self, db: Database, engine: Engine, marks: MarkWriter) -> None:
        """The caller opens and closes the marks."""
        self._db = db
        self._engine = engine
        self._marks = marks
        self._updated: set[str] = set()

    def write(self, stream: str, feeds: Sequence[Output], deletions: Sequence[Output]) -> None:
        order = SourceOrder.of(self._db.sources(stream))
        for output in (*feeds, *deletions):
            self._update_ranks(self._table(output), order)
        for output in feeds:
            self._write_rows(output, order)
        for output in deletions:
            self._delete(output, order)

    def _table(self, output: Output) -> Table:
        dimension = self._db.layout.dimensions[output.route.target]
        return dimension_table(dimension, self._db.dimension_table(dimension.name))

    def _update_ranks(self, table: Table, order: SourceOrder) -> None:
        """Ranks the first release's rows as new rows are ranked, before the two are compared."""
        if order.topics and table.name not in self._updated:
            others = names(column for column in table.columns if column != "_rank")
            self._db.store.execute(f"""
                INSERT INTO {name(table.name)} ({others}, _rank)
                SELECT {others}, {order.updated_rank()}
                FROM {name(table.name)} FINAL WHERE {order.is_outdated()}""")
            self._updated.add(table.name)

    def _write_rows(self, output: Output, order: SourceOrder) -> None:
        dimension = self._db.layout.dimensions[output.route.target]
        ranked = rank(dimension.version, dimension.columns, order.tie_break())
        ours = {**self._stamp(deleted=False), "_rank": ranked}
        # A change event says itself whether it deletes, and has its own rank.
        changes = "_deleted" in output.route.columns
        if changes:
            del ours["_deleted"]
        columns, select = stored_rows(output, ours)
        if dimension.version and not changes:
            # First, since the rows would replace the tombstones that a retry has to find.
            self._keep_deleted(output, select, order)
        self._db.store.write(self._table(output).name, columns, select, self._engine)

    def _keep_deleted(self, output: Output, rows: str, order: SourceOrder) -> None:
        """Gives a stored tombstone the version of a row that precedes it but arrives after it."""
        table = self._table(output)
        key = name(self._db.layout.dimensions[output.route.target].key)
        [first] = self._engine.rows(f"""
            SELECT toString(min({order.tie_break()})) AS tie_break FROM ({output.select})""")
        later = f"_deleted AND {order.tie_break()} > toUInt256({literal(first['tie_break'])})"
        tombstones = self._db.store.query(f"""
            SELECT toString({key}) AS _key, {names(ORIGIN)}, toString(_rank) AS _rank_text
            FROM {name(table.name)} FINAL
            WHERE {key} IN (SELECT {key} FROM {name(table.name)} WHERE {later}) AND {later}""")
        if not len(tombstones):
            return
        self._engine.stage("tombstones", tombstones)
        own = "toUInt256(assumeNotNull(tombstones._rank_text))"
        origin = ", ".join(f"assumeNotNull(tombstones.{c}) AS {c}" for c in ORIGIN)
        raised = f"""
            SELECT late.{key} AS _deleted_key, {origin},
                {with_version_of("late._rank", own)} AS _new_rank
            FROM ({rows}) AS late JOIN tombstones ON toString(late.{key}) = tombstones._key
            WHERE {order.precedes("late", "tombstones")} AND late._rank > {own}"""
        self._write_tombstones(output, raised)

    def _delete(self, output: Output, order: SourceOrder) -> None:
        """A tombstone has no version, so it takes that of the row that it finds."""
        key = name(self._db.layout.dimensions[output.route.target].key)
        texts = self._engine.query(f"SELECT DISTINCT toString(_deleted_key) FROM ({output.select})")
        wanted = one_of(texts.column(0).cast(pa.binary()).to_pylist())
        found = self._db.store.query(f"""
            SELECT toString({key}) AS _key, _source, _partition, _offset,
                toString(_rank) AS _rank_text
            FROM {name(self._table(output).name)} FINAL WHERE toString({key}) IN {wanted}""")
        own = f"SELECT *, {order.tie_break()} AS _rank FROM ({output.select})"
        ranked = f"SELECT *, _rank AS _new_rank FROM ({own})"
        if len(found):
            self._engine.stage("stored", found)
            ranked = f"""
                SELECT own.*, {order.deletion("own", "stored")} AS _new_rank
                FROM ({own}) AS own
                LEFT JOIN stored ON toString(own._deleted_key) = stored._key"""
        self._write_tombstones(output, ranked)

    def _write_tombstones(self, output: Output, select: str) -> None:
        """`select` gives `_deleted_key`, the origin and `_new_rank`."""
        table, key = self._table(output), self._db.layout.dimensions[output.route.target].key
        ours = self._stamp(deleted=True)
        self._db.store.write(
            table.name,
            [key, *ORIGIN, "_rank", *ours],
            f"""SELECT CAST(_deleted_key, {literal(table.columns[key])}), {names(ORIGIN)},
                _new_rank, {", ".join(f"{sql} AS {column}" for column, sql in ours.items())}
            FROM ({select})""",
            self._engine,
        )

    def _stamp(self, *, deleted: bool) -> dict[str, str]:
        return {
            "_deleted": literal(deleted),
            "_writer": f"toUInt64({self._marks.id})",
            "_attempt": f"toUInt64({self._marks.attempt})",
        }
