"""Where a route's rows are, and whether a message without one was superseded by another.

A merge deletes a superseded row. So the message is classified again, without any write,
and the table must hold its key at a rank that is at least as high.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tallystream.batch.classified import ClassifiedBatch, Output
from tallystream.clickhouse.clauses import every
from tallystream.clickhouse.quoting import literal, name, names, numbers
from tallystream.clickhouse.types import sql_type
from tallystream.compiler import rank
from tallystream.compiler.plans import INDEX, RoutePlan
from tallystream.ingest.classifier import Classifier
from tallystream.storage.database import Database
from tallystream.storage.facts import messages_with_rows, row_hash
from tallystream.storage.key_index import index_name, winners
from tallystream.storage.positions import ROW_POSITION
from tallystream.storage.row_writer import fact_rows

RankedKey = tuple[int, str]
"""The hash of a row's key, and its rank as text that sorts."""


@dataclass(frozen=True)
class Target:
    route: RoutePlan
    table: str
    """For a fact with a key index, the index: it has the deletes and the losing rows too."""
    key: tuple[str, ...]
    """The stored columns on which rows collapse; none where each message keeps its row."""
    version: tuple[str, ...]
    row_hash: str
    """Tells two rows of one message apart."""
    is_fact: bool
    indexed: bool = False

    @property
    def own(self) -> str:
        """The condition for the route's rows."""
        return f"_route = {literal(self.route.name)}" if self.is_fact else "1"

    def positions(self, condition: str = "1") -> str:
        return f"""
            SELECT {ROW_POSITION}, _arrived_at AS arrived FROM (
                SELECT _source, _partition, _offset, _arrived_at FROM {name(self.table)}
                WHERE {self.own} AND {condition})"""

    def partial_positions(self, condition: str) -> str:
        """For a route with `each`, the messages that have only some of the rows that they gave."""
        rows = f"{name(self.table)} WHERE {self.own} AND {condition}"
        return f"SELECT {ROW_POSITION} FROM ({messages_with_rows(rows, every=False)})"

    @property
    def element(self) -> str:
        """The columns of which a message of one partition has one row at most."""
        return f"_offset, {INDEX}" if self.route.elements else "_offset"

    def is_displaced(self, own: str, best: str | None) -> bool:
        """Whether a missing row of some rank has lost to the `best` one of its key."""
        replaces = self.route.elements and self.route.elements.replaces
        # A message's rows share their rank, so one that is left does not stand for the others.
        is_delete = own.endswith("F" * (rank.POSITION_BITS // 4))
        return best is not None and (best > own if replaces and not is_delete else best >= own)

    @property
    def key_hash(self) -> str:
        return f"sipHash64({names(self.key)})"

    @property
    def rank(self) -> str:
        # A dimension's tie-break changes as its sources grow in number.
        value = "_rank" if self.is_fact else f"bitShiftRight(_rank, {rank.POSITION_BITS})"
        return _sortable(value)

    def current(self, db: Database, condition: str) -> str:
        """What follows FROM to read the rows and deletes that win their keys, and meet a test."""
        if not self.indexed:
            return f"{name(self.table)} FINAL WHERE {condition}"
        fact = db.layout.facts[self.route.target]
        keys = f"_key_hash IN (SELECT _key_hash FROM {name(self.table)} WHERE {condition})"
        return f"({winners(fact, db.fact_table(fact.name), keys)}) WHERE {condition}"

    def best(self, db: Database, hashes: list[int], condition: str = "1") -> dict[int, str]:
        """The highest rank that the table holds for each of some keys."""
        rows = every(condition, "NOT _superseded" if self.indexed else "1")
        found = db.store.query(f"""
            SELECT {self.key_hash} AS _hash, max({self.rank}) FROM {name(self.table)}
            WHERE _hash IN {numbers(np.array(hashes, np.uint64))} AND {rows}
            GROUP BY _hash""")
        return dict(zip(*found.to_pydict().values(), strict=True)) if found else {}

    def ranked_keys(
        self, db: Database, classifier: Classifier, classified: ClassifiedBatch
    ) -> dict[int, list[RankedKey]]:
        """By offset, for the messages of one partition whose key comes out as it did before."""
        lacks_sent_at = bool(classified.batch.rows["sent_at"].null_count)
        if not self._repeatable(self.key, lacks_sent_at):
            return {}
        ranked = self._repeatable(self.version, lacks_sent_at)
        keys: dict[int, list[RankedKey]] = {}
        for select in self._rows(db, classified):
            found = classifier.engine.query(f"""
                SELECT DISTINCT _offset, {self.key_hash}, {self.rank if ranked else "''"}
                FROM ({select})""")
            for offset, key, order in (
                zip(*found.to_pydict().values(), strict=True) if found else ()
            ):
                keys.setdefault(offset, []).append((key, order))
        return keys

    def outputs(self, outputs: list[Output]) -> list[Output]:
        return [output for output in outputs if output.route.id == self.route.id]

    def _rows(self, db: Database, classified: ClassifiedBatch) -> Iterator[str]:
        for output in self.outputs(classified.outputs):
            yield fact_rows(db, output)[1]
        if self.is_fact:
            return
        dimension = db.layout.dimensions[self.route.target]
        columns = ", ".join(f"{sql} AS {name(c)}" for c, sql in self.route.columns.items())
        ranked = rank.rank(self.version, dimension.columns, "toUInt256(0)")
        for output in self.outputs(classified.feeds):
            rows = f"SELECT {columns}, _offset FROM ({output.select})"
            yield f"SELECT *, {ranked} AS _rank FROM ({rows})"
        key = f"CAST(_deleted_key, {literal(sql_type(dimension.columns[dimension.key]))})"
        for output in self.outputs(classified.deletions):
            yield f"""
                SELECT _offset, {key} AS {name(dimension.key)}, toUInt256(0) AS _rank
                FROM ({output.select})"""

    def _repeatable(self, columns: tuple[str, ...], lacks_sent_at: bool) -> bool:
        """Whether columns depend on the message alone, and not on a lookup or on its arrival."""
        early = {alias: sql for stage in self.route.early for alias, sql in stage.columns.items()}
        varying = "_arrived_at|_load_id" + "|_sent_at" * lacks_sent_at
        return all(
            alias in early and not re.search(varying, early[alias])
            for column in columns
            for alias in re.findall(r"\b_[ck]\d+\b", self.route.columns[column])
        )


def targets(db: Database, stream: str) -> list[Target]:
    found = []
    for route in db.plans[stream].routes:
        fact, declared = db.layout.facts[route.target], db.project.facts[route.target]
        key = fact.key if declared.key or declared.routes[route.name].key else ()
        table = index_name(db.fact_table(fact.name)) if fact.indexed else db.fact_table(fact.name)
        found.append(
            Target(
                route, table, key, fact.version, row_hash(fact), is_fact=True, indexed=fact.indexed
            )
        )
    for feed in db.plans[stream].feeds:
        dimension, table = db.project.dimensions[feed.target], db.dimension_table(feed.target)
        row = f"sipHash64(_offset, {name(dimension.key)})"
        found.append(
            Target(feed, table, (dimension.key,), tuple(dimension.version), row, is_fact=False)
        )
    return found


def _sortable(number: str) -> str:
    return f"hex(reverse(reinterpretAsFixedString(toUInt256({number}))))"
