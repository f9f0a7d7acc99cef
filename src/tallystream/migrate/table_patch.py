"""Fills a fact's new table where a change touches only some of its keys.

The touched keys get their rows as in a whole rebuild. All other rows are shared with the old table
by hard links, and so are the rollups, which stay settled for every hour that is not touched.
"""

from dataclasses import replace
from functools import cached_property

from tallystream.batch.staging import array_of
from tallystream.clickhouse.base import Table
from tallystream.clickhouse.clauses import union
from tallystream.clickhouse.limits import UNLIMITED
from tallystream.clickhouse.quoting import literal, name, names, numbers
from tallystream.migrate.change import Change
from tallystream.migrate.create import SCRATCH, target_tables
from tallystream.migrate.table_rebuild import PLACE, TableRebuild
from tallystream.rollups.definitions import rollup_tables
from tallystream.storage.facts import hours_of
from tallystream.storage.key_index import key_hash
from tallystream.storage.marks import MarkWriter, copy_marks

KEYS_AT_ONCE = 2_000_000
"""The hashes that one deletion lists."""


class TablePatch(TableRebuild):
    """For a fact whose definition stays as it is."""

    def __init__(self, change: Change, target: str) -> None:
        super().__init__(change, target)
        self._store, self._layout = change.after.store, change.after.layout
        self._fact = self._layout.facts[self.name]
        self._old_tables = [table.name for table in target_tables(change.before, target)]
        columns = {"hash": "UInt64", "time": self.table.type_of(self._fact.time)}
        self._keys = Table(f"{SCRATCH}_keys{self.table.name}", columns, ["hash"])
        time = {self._fact.time: columns["time"]}
        self._leaving = Table(f"{SCRATCH}_leaving{self.table.name}", time, list(time))
        """The times of the old rows of the touched keys."""
        self._times = "1"
        """A condition for the span of time that the rows of the touched keys lie in."""
        self._rest = [replace(it, name=f"{SCRATCH}_rest{it.name}") for it in self.tables]
        """The old tables, until they are rid of the touched keys."""

    @property
    def all_tables(self) -> list[Table]:
        return [*super().all_tables, self._keys, self._leaving, *self._rest, *self._rollups]

    @cached_property
    def _rollups(self) -> list[Table]:
        return rollup_tables(self._layout, self._fact, self.tables[0].name)

    def _old_filter(self, hashed: str, *, in_index: bool = False) -> str:
        # Safe before FINAL, since it takes all of a key's rows or none.
        return f"PREWHERE {'1' if in_index else self._times} AND {self._is_touched(hashed)}"

    def _redone_filter(self) -> str:
        # Displaced versions are redone before their keys are known, and most are of other keys.
        return f"(_gone OR {self._is_touched(key_hash(self._fact))})"

    def _is_touched(self, hashed: str) -> str:
        return f"{hashed} IN (SELECT hash FROM {name(self._keys.name)})"

    def find_keys(self) -> None:
        """Records the keys of the rows that are gone, and of those that are or go in the range."""
        redone, time = name(self.redone.name), name(self._fact.time)
        old, *index = map(name, self._old_tables)
        rows, enters = [], "false"
        if self._change.period:
            # A delete has no time, so it may belong to any range.
            enters = f"NOT _gone AND ({self.in_period(time)}{' OR _deleted' * self.indexed})"
            rows += [f"{old} WHERE {self.in_period(time)}", f"{redone} WHERE {enters}"]
        if self._change.period and self.has_elements:
            # A message with one element in the range is redone as a whole.
            rows += [f"{self._at_positions(redone, each)} AND NOT _gone" for each in rows]
            rows.append(self._at_positions(old, rows[0]))
        rows.append(self._at_positions(old, f"{redone} WHERE _gone OR ({enters})"))
        rows += [self._at_positions(table, f"{redone} WHERE _gone") for table in index]
        selects = [f"SELECT {key_hash(self._fact)}, {time} FROM {each}" for each in rows]
        keys = f"SELECT * FROM ({union(selects)})"
        self._store.execute(f"INSERT INTO {name(self._keys.name)} {keys}", UNLIMITED)
        times = f"SELECT time AS {time} FROM {name(self._keys.name)}"
        self._times = self._span(self._rows_of_keys(old) if self.indexed else times, time)

    @staticmethod
    def _at_positions(table: str, messages: str) -> str:
        """The offset is tested first, as comparing whole positions is several times slower."""
        position = names(PLACE[:3])
        return f"""{table} PREWHERE _offset IN (SELECT _offset FROM {messages})
            WHERE ({position}) IN (SELECT {position} FROM {messages})"""

    def _rows_of_keys(self, table: str) -> str:
        """Selects the times of a table's rows that have a touched key."""
        anywhere = "1" if self.indexed else self._times
        touched = self._is_touched(key_hash(self._fact))
        return f"SELECT {name(self._fact.time)} FROM {table} PREWHERE {anywhere} AND {touched}"

    def _span(self, rows: str, time: str) -> str:
        """The condition for the fact's rows from the first time of some rows to their last."""
        ends = f"toString(min({time})) AS _first, toString(max({time})) AS _last"
        [span] = self._store.rows(f"SELECT {ends} FROM ({rows})", UNLIMITED)
        kind = literal(self._keys.columns["time"])
        first, last = (f"CAST({literal(end)}, {kind})" for end in span.values())
        return f"{name(self._fact.time)} BETWEEN {first} AND {last}"

    def totals(self) -> tuple[int, int]:
        """The old rows and deletes, touched or not."""
        rows = f"SELECT count() FROM {name(self._old_tables[0])} FINAL"
        deletes = "0"
        if self.indexed:
            index = name(self._old_tables[1])
            deletes = f"SELECT uniqExact({names(PLACE)}) FROM {index} FINAL WHERE _deleted"
        [found] = self._store.rows(f"SELECT ({rows}) AS rows, ({deletes}) AS deletes", UNLIMITED)
        return found["rows"], found["deletes"]

    def link_the_rest(self) -> None:
        """Completes the new tables, which hold the touched keys by now.

        A stalled worker may still write to the old ones. So the rollups go first and the marks
        last: whatever it adds in between leaves its hour unsettled.
        """
        store, table, old = self._store, self.tables[0].name, self._old_tables[0]
        old_rollups = rollup_tables(self._layout, self._fact, old)
        for rollup, source in zip(self._rollups, old_rollups, strict=True):
            store.link(rollup.name, source.name)
        # The index comes first, or it could say that a row is hidden which the fact still shows.
        for rest, source_name in reversed(list(zip(self._rest, self._old_tables, strict=True))):
            store.link(rest.name, source_name)

        time, hashed = name(self._fact.time), key_hash(self._fact)
        # The fact is read once for them, and both the hours and the span come from that.
        found = self._rows_of_keys(name(self._rest[0].name))
        store.execute(f"INSERT INTO {name(self._leaving.name)} {found}", UNLIMITED)
        leaving = f"SELECT {time} FROM {name(self._leaving.name)}"
        rows = union([leaving, f"SELECT {time} FROM {name(table)}"])
        hours = store.query(hours_of(self._fact, self._layout.timezone, rows), UNLIMITED)
        keys = f"SELECT groupUniqArray(hash) AS hashes FROM {name(self._keys.name)}"
        hashes = array_of(store.query(keys, UNLIMITED), "hashes")
        tests = f"{self._span(leaving, time)} AND {hashed}", "_key_hash"
        for rest, new, test in zip(self._rest, self.tables, tests, strict=False):
            for first in range(0, len(hashes), KEYS_AT_ONCE):
                some = numbers(hashes[first : first + KEYS_AT_ONCE])
                store.delete(rest.name, f"{test} IN {some}", rewrite=False)
            store.link(new.name, rest.name)

        for new, source_name in zip(self.tables, self._old_tables, strict=True):
            copy_marks(store, new.name, source_name)
        marks = MarkWriter(store)
        marks.begin()
        marks.open({table: array_of(hours, "hours").tolist()}, "", ())
        marks.close()
