"""Writes rows to a fact that has a key index, so that each key shows exactly one row.

1. The rows go into the index.
2. Their keys are looked up there. Of two workers that race on a key, at least one sees the other.
3. One atomic insert gives the fact's table each winner, and hides each key's other rows. So a read
   sees the old row or the new one, and never both or neither.
4. The hidden entries are superseded in the index too, so that later lookups pass over them.

Every step can be repeated, in any order with those of other workers.
"""

from datetime import UTC, datetime

import numpy as np

from tallystream.batch.staging import array_of
from tallystream.clickhouse.base import Store
from tallystream.clickhouse.engine import Engine
from tallystream.clickhouse.quoting import literal, name, names, numbers
from tallystream.compiler.layout import FactLayout
from tallystream.storage import key_index
from tallystream.storage.facts import row_columns
from tallystream.storage.marks import MarkWriter, attempts


class IndexWriter:
    """For one fact. What `add` or `restore` returns holds until either is called again."""

    def __init__(self, store: Store, engine: Engine, fact: FactLayout, table: str) -> None:
        self._store = store
        self._engine = engine
        self._fact = fact
        self._table = table
        self._index = key_index.index_table(fact, table)
        self._shown = [*row_columns(fact), "_superseded"]
        self._new, self._entries, self._decided = (
            name(f"{step}{table}") for step in ("new", "entries", "decided")
        )
        self._has_decided = False

    def add(self, rows: str, marks: MarkWriter) -> str:
        """Steps 1 and 2, for a select of rows with `_deleted`. Returns the rows for step 3."""
        stamp = f"toUInt64({marks.id}) AS _writer, toUInt64({marks.attempt}) AS _attempt"
        self._engine.keep(
            self._new,
            f"""SELECT *, {key_index.key_hash(self._fact)} AS _key_hash, {stamp},
                toUInt8(0) AS _superseded FROM ({rows})""",
        )
        columns = list(self._index.columns)
        new = f"SELECT {names(columns)} FROM {self._new}"
        # Another worker must see all of a message's elements or none.
        whole = bool(self._fact.replacing)
        self._store.write(self._index.name, columns, new, self._engine, atomic=whole)

        versions = f"(SELECT DISTINCT _key_hash, _rank, _route FROM {self._new})"
        hashes, counts = np.unique(
            self._hashes(versions if whole else self._new), return_counts=True
        )
        is_ours = f"(_writer, _attempt) = ({marks.id}, {marks.attempt})"
        others = self._look_up(f"_key_hash IN {numbers(hashes)} AND NOT ({is_ours})", whole=False)
        uncontested = f"SELECT {names(self._shown)} FROM {self._new} WHERE NOT _deleted"
        self._has_decided = bool(others) or bool((counts > 1).any())
        if not self._has_decided:
            return uncontested

        self._start_entries(others)
        self._engine.execute(f"""
            INSERT INTO {self._entries} ({names(columns)}, _whole) SELECT *, true FROM ({new})
            WHERE _key_hash IN (SELECT _key_hash FROM {self._entries})
                OR _key_hash IN {numbers(hashes[counts > 1])}""")
        self._choose_winners()
        # A winner whose writer has not finished may have no row yet, so we write that row too.
        if others and len(unfinished := self._unfinished_winners()):
            self._add_entries(self._look_up(f"_key_hash IN {numbers(unfinished)}", whole=True))
            self._choose_winners()
        uncontested += f" AND _key_hash NOT IN (SELECT _key_hash FROM {self._entries})"
        return f"{uncontested} UNION ALL {self._hide_losers()}"

    def restore(self, hashes: np.ndarray) -> str:
        """The rows for step 3 that show what the index holds for the keys with these hashes."""
        self._has_decided = True
        self._start_entries(self._look_up(f"_key_hash IN {numbers(hashes)}", whole=True))
        self._choose_winners()
        return self._hide_losers()

    def write(self, rows: str) -> None:
        """Steps 3 and 4."""
        self._store.write(self._table, self._shown, rows, self._engine, atomic=True)
        if self._has_decided:
            columns = [*key_index.place_columns(self._fact), "_rank", "_superseded", "_arrived_at"]
            hidden = f"SELECT {names(columns)} FROM {self._decided} WHERE _superseded"
            self._store.write(self._index.name, columns, hidden, self._engine)

    def _look_up(self, condition: str, *, whole: bool) -> bytes:
        """Entries in the Native format: `whole`, or only the columns that decide who wins."""
        deciding = ["_key_hash", "_rank", "_deleted", "_superseded", "_writer", "_attempt"]
        columns = "*" if whole else names([*key_index.place_columns(self._fact), *deciding])
        found = key_index.entries(self._fact, self._table, condition, columns)
        return self._store.fetch(f"SELECT *, {literal(whole)} AS _whole FROM ({found})", "Native")

    def _start_entries(self, data: bytes) -> None:
        columns = ", ".join(f"{name(c)} {self._index.type_of(c)}" for c in self._index.columns)
        self._engine.execute(f"""
            CREATE OR REPLACE TEMPORARY TABLE {self._entries} ({columns}, _whole Bool)
            ENGINE = Memory""")
        self._add_entries(data)

    def _add_entries(self, data: bytes) -> None:
        if data:
            self._engine.insert(f"INSERT INTO {self._entries}", data, "Native")

    def _choose_winners(self) -> None:
        self._engine.keep(
            self._decided,
            f"SELECT * FROM {self._entries} {key_index.winning(self._fact, ', _whole DESC')}",
        )

    def _unfinished_winners(self) -> np.ndarray:
        closed = {w: last for w, (_, last) in attempts(self._store, self._index.name).items()}
        stored = f"{self._decided} WHERE NOT _whole AND NOT _deleted"
        unfinished = [
            f"(_writer = {row['writer']} AND _attempt > {closed.get(row['writer'], 0)})"
            for row in self._engine.rows(f"""
                SELECT _writer AS writer, max(_attempt) AS last FROM {stored} GROUP BY _writer""")
            if row["last"] > closed.get(row["writer"], 0)
        ]
        if not unfinished:
            return np.zeros(0, np.uint64)
        return self._hashes(f"{stored} AND ({' OR '.join(unfinished)})")

    def _hide_losers(self) -> str:
        """Adds a superseding row for each time that has lost, and selects what is to be written."""
        fact, place = self._fact, key_index.place_columns(self._fact)
        same_key = " AND ".join(f"lost.{name(c)} = won.{name(c)}" for c in fact.key)
        lost = ", ".join(f"lost.{name(column)}" for column in place)
        won, rank = self._decided, "won._rank"
        has_lost = f"won._deleted OR lost.{name(fact.time)} != won.{name(fact.time)}"
        if fact.replacing:
            key = names(fact.key)
            won = f"(SELECT {key}, max(_rank) AS _rank FROM {self._decided} GROUP BY {key})"
            # Just below the winner, whose other route may yet bring a row for this place.
            rank = "greatest(bitShiftLeft(bitShiftRight(won._rank, 1), 1), lost._rank)"
            shown = f"SELECT {names(place)} FROM {self._decided} WHERE NOT _deleted"
            has_lost = f"({lost}) NOT IN ({shown})"
        self._engine.execute(f"""
            INSERT INTO {self._decided} ({names(place)}, _rank, _superseded, _whole, _arrived_at)
            SELECT DISTINCT {lost}, {rank}, 1, true, {literal(datetime.now(UTC))}
            FROM {self._entries} AS lost JOIN {won} AS won ON {same_key}
            WHERE NOT lost._deleted AND ({has_lost})""")
        return f"SELECT {names(self._shown)} FROM {self._decided} WHERE _whole AND NOT _deleted"

    def _hashes(self, rows: str) -> np.ndarray:
        found = self._engine.query(f"SELECT groupArray(_key_hash) AS hashes FROM {rows}")
        return array_of(found, "hashes")
