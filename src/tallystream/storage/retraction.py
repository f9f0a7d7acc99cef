"""Retraction: takes rows back out of a fact. Also the table `_retractions`.

Like a write, it opens a mark on each hour that it touches, so reads stay exact throughout. If it
is interrupted, calling it again completes it.

A row that leaves may have displaced an older version of its key, which a merge has since removed.
So the hashes of the keys are recorded first, and stay on record until the caller has written
those versions again and called `finish`.
"""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tallystream.batch.staging import array_of
from tallystream.clickhouse.base import Store, Table
from tallystream.clickhouse.parts import drop_partition
from tallystream.clickhouse.quoting import among_numbers, literal, name, one_of
from tallystream.clickhouse.types import LABEL
from tallystream.compiler.layout import FactLayout
from tallystream.storage import key_index
from tallystream.storage.database import Database
from tallystream.storage.facts import hours_of, messages_with_rows
from tallystream.storage.index_writer import IndexWriter
from tallystream.storage.marks import LastMessage, MarkWriter

RETRACTIONS = Table(
    "_retractions",
    {"target": LABEL, "id": "UInt64", "key_hash": "UInt64"},
    order_by=["target", "id", "key_hash"],
    engine="ReplacingMergeTree()",
)
KEYS_AT_ONCE = 500_000


@dataclass(frozen=True)
class Retracted:
    """The keys of a table that have lost a row, in this retraction or in an interrupted one."""

    table: str
    ids: list[int]
    key_hashes: np.ndarray


def record_keys(store: Store, table: str, key_hash: str, rows: str) -> Retracted:
    """`rows` is what follows FROM to read the rows that are about to leave `table`."""
    store.execute(f"""
        INSERT INTO {RETRACTIONS.name}
        SELECT {literal(table)}, {secrets.randbits(63)}, {key_hash} FROM {rows}""")
    found = store.query(f"""
        SELECT groupUniqArray(id) AS ids, groupUniqArray(key_hash) AS hashes
        FROM {RETRACTIONS.name} WHERE target = {literal(table)}""")
    return Retracted(table, array_of(found, "ids").tolist(), array_of(found, "hashes"))


def forget_keys(store: Store, retracted: Retracted) -> None:
    if retracted.ids:
        own = f"target = {literal(retracted.table)} AND id IN {one_of(retracted.ids)}"
        store.delete(RETRACTIONS.name, own)


def is_unfinished(store: Store, table: str) -> bool:
    """Whether a retraction from the table is under way, or was interrupted."""
    own = f"{RETRACTIONS.name} WHERE target = {literal(table)}"
    return bool(store.rows(f"SELECT 1 FROM {own} LIMIT 1"))


class Retraction:
    """For one fact, in the table that `db` names for it."""

    def __init__(
        self,
        db: Database,
        fact: str,
        stream: str = "",
        last_messages: Sequence[LastMessage] = (),
        *,
        purge: bool = False,
    ) -> None:
        """`last_messages` are those of the stream's batch that retracts, if one does.

        With `purge`, the files that held the rows are rewritten at once. Otherwise the rows are
        only masked, which is much cheaper, and they leave the disk with later merges.
        """
        self._db = db
        self._store = db.store
        self._fact: FactLayout = db.layout.facts[fact]
        self._table = db.fact_table(fact)
        self._index = key_index.index_name(self._table)
        self._batch = stream, last_messages
        self._purge = purge
        self._marks = MarkWriter(db.store)

    def retract(self, condition: str) -> Retracted:
        """Takes out the rows and deletes for which a condition over the stored columns holds."""
        if not self._fact.indexed:
            retracted = self._record_keys(f"{name(self._table)} WHERE {condition}")
            self.remove(condition)
            return retracted
        condition = f"({condition}) AND NOT _superseded"
        touched = f"_key_hash IN (SELECT _key_hash FROM {name(self._index)} WHERE {condition})"
        winners = key_index.winners(self._fact, self._table, touched)
        retracted = self._record_keys(f"({winners}) WHERE {condition}")
        self._delete(self._index, condition)
        self.remove(condition)
        self.show_winners(retracted.key_hashes, whole_versions=True)
        return retracted

    def finish(self, retracted: Retracted) -> None:
        forget_keys(self._store, retracted)

    def remove(self, condition: str, whole_partitions: Sequence[str] = ()) -> None:
        """Removes rows from the fact's own table, and brings nothing back in their place.

        `whole_partitions` are the ids of those in which every row meets the condition.
        """
        rows = f"SELECT * FROM {name(self._table)} WHERE {condition}"
        if hours := self._hours(rows):
            self._open(hours)
            for partition in whole_partitions:
                drop_partition(self._store, self._table, partition)
            self._store.delete(self._table, condition, rewrite=self._purge)
            self._marks.close()

    def show_winners(
        self, hashes: np.ndarray, *, ranks_fell: bool = True, whole_versions: bool = False
    ) -> None:
        """Writes some keys' rows again from the key index, after its winners have changed.

        With `whole_versions`, a version of which merges have left only some elements leaves first.
        """
        for first in range(0, len(hashes), KEYS_AT_ONCE):
            some = hashes[first : first + KEYS_AT_ONCE]
            keys = among_numbers(key_index.key_hash(self._fact), some)
            if ranks_fell:
                # What the old winner has hidden carries its rank, and would hide the new one too.
                self._delete(self._index, f"_superseded AND {keys}")
                self.remove(keys)
            if whole_versions and self._fact.replacing:
                self._delete_partial_versions(keys)
            with self._store.engine() as engine:
                writer = IndexWriter(self._store, engine, self._fact, self._table)
                rows = writer.restore(some)
                found = engine.query(hours_of(self._fact, self._db.layout.timezone, rows))
                self._open(array_of(found, "hours").tolist())
                writer.write(rows)
                self._marks.close()

    def _delete_partial_versions(self, keys: str) -> None:
        message = "sipHash64(_source, _partition, _offset, _route)"
        entries = f"{name(self._index)} WHERE {keys} AND _route IN {one_of(self._fact.replacing)}"
        partial = messages_with_rows(entries, every=False)
        found = self._store.query(f"SELECT groupArray({message}) AS hashes FROM ({partial})")
        self._delete(self._index, f"{keys} AND {among_numbers(message, array_of(found, 'hashes'))}")

    def _record_keys(self, rows: str) -> Retracted:
        if not self._fact.keyed:
            return Retracted(self._table, [], np.zeros(0, np.uint64))
        return record_keys(self._store, self._table, key_index.key_hash(self._fact), rows)

    def _delete(self, table: str, condition: str) -> None:
        if self._store.rows(f"SELECT 1 FROM {name(table)} WHERE {condition} LIMIT 1"):
            self._store.delete(table, condition, rewrite=self._purge)

    def _hours(self, rows: str) -> list[int]:
        found = self._store.query(hours_of(self._fact, self._db.layout.timezone, rows))
        hours: list[int] = array_of(found, "hours").tolist()
        return hours

    def _open(self, hours: Sequence[int]) -> None:
        self._marks.begin()
        self._marks.open({self._table: hours}, *self._batch)
