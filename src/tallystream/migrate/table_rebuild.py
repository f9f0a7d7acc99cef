"""The SQL that fills a target's new table from its redone rows and its old ones.

Redone rows wait in a scratch table, by position and route. One that is `_gone` says that the
message no longer gives a row. An old row with no redone one is copied.

With `each`, old and redone rows are matched by their place in the list too, and a message is
redone or copied as a whole.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import count

from tallystream.batch.columns import ORIGIN
from tallystream.clickhouse.base import Table
from tallystream.clickhouse.clauses import every, union
from tallystream.clickhouse.quoting import literal, name, names, one_of
from tallystream.clickhouse.types import LABEL, hour_bucket, moment, sql_type
from tallystream.compiler import rank
from tallystream.compiler.plans import ELEMENT_COLUMNS, ELEMENTS, INDEX, LIST
from tallystream.compiler.values import convert
from tallystream.migrate.change import Change
from tallystream.migrate.create import SCRATCH, target_tables
from tallystream.project.types import Type
from tallystream.storage import key_index
from tallystream.storage.database import Database
from tallystream.storage.facts import rank_of, row_columns
from tallystream.storage.marks import mark_hours_sql

PLACE = ("_source", "_partition", "_offset", "_route")
_ONLY_ROW = {INDEX: "0", ELEMENTS: "1", LIST: "''"}
"""The element columns of a row that is copied from before its fact had `each`."""


@dataclass(frozen=True)
class Shape:
    columns: dict[str, Type]
    key: tuple[str, ...]
    version: tuple[str, ...]

    @classmethod
    def of(cls, db: Database, target: str) -> "Shape":
        section, _, own = target.partition(".")
        if section == "facts":
            fact = db.layout.facts[own]
            return cls(fact.columns, fact.key, fact.version)
        dimension = db.layout.dimensions[own]
        return cls(dimension.columns, (dimension.key,), dimension.version)

    def typed(self, columns: tuple[str, ...]) -> list[tuple[str, Type | None]]:
        return [(column, self.columns.get(column)) for column in columns]


class TableRebuild:
    def __init__(self, change: Change, target: str) -> None:
        self.target = target
        self.name = target.partition(".")[2]
        self.fact = change.after.layout.facts[self.name] if target.startswith("facts.") else None
        self.tables = target_tables(change.after, target)
        self.table = self.tables[-1]
        """The one that the rows are merged into: a fact's key index, if it has one."""
        self.indexed = bool(self.fact and self.fact.indexed)
        self.old = change.before.applied.tables.get(target)
        self._change = change
        self.now = Shape.of(change.after, target)
        self.was = Shape.of(change.before, target) if self.old else self.now
        self._slots = {column: index for index, column in enumerate(self.now.columns)}
        self.has_elements = bool(self.fact and self.fact.has_elements)
        self._row = (*PLACE, INDEX) if self.has_elements else PLACE
        self.next_pass = count(1).__next__
        """Numbers the writes of redone elements. A message's last one counts."""

    @property
    def all_tables(self) -> list[Table]:
        """The new tables, and the scratch tables that they are filled from."""
        return [*self.tables, self.redone]

    @property
    def keyed(self) -> bool:
        """Whether the row of one message can have displaced that of another."""
        return "_offset" not in self.was.key

    @property
    def rekeyed(self) -> bool:
        """Whether rows with different keys can now share one, or the reverse."""
        same = self.was.typed(self.was.key) == self.now.typed(self.now.key)
        if self.fact and self.old:
            was = self._change.before.layout.facts[self.name]
            same &= "_identity" not in was.key or self._same_identities
            same &= was.replacing == self.fact.replacing
            same &= not was.promised or (not self.indexed and was.time == self.fact.time)
        return not same

    @cached_property
    def redone(self) -> Table:
        """The scratch table. It has only positions for a dimension, whose rows go to `table`."""
        given = [*row_columns(self.fact), *["_deleted"] * self.indexed] if self.fact else []
        rows = {column: self.table.columns[column] for column in given if column != "_rank"}
        return Table(
            f"{SCRATCH}{self.table.name}",
            {**rows, **ORIGIN, "_route": LABEL, "_gone": "Bool"}
            | ({"_pass": "UInt64"} if self.has_elements else {}),
            order_by=self._row,
            engine="ReplacingMergeTree()",
            shard_by=PLACE,
        )

    def fill_sql(self) -> list[str]:
        """As it is printed. A large key index is read a share at a time."""
        if not self.fact:
            return [self.merge()]
        table = self.tables[0].name
        shown = key_index.fill_statements(self.fact, table) if self.indexed else []
        return [self.merge(), *shown, self.marks()]

    def merge(self, only: str | None = None) -> str:
        """With `only`, a condition on positions, it adds to an earlier merge under the same key."""
        slots = {f"_c{self._slots[column]}": kind for column, kind in self.now.columns.items()}
        version = [f"_c{self._slots[column]}" for column in self.now.version]
        values = {column: f"_c{index}" for column, index in self._slots.items()}
        values |= {column: column for column in PLACE[:3]}
        values |= {c: f"if(_old, _old{c}, _new{c})" for c in ("_load_id", "_arrived_at")}
        if self.fact:
            values |= {"_route": "_route", "_rank": self._rank}
            values |= {"_deleted": "_deleted"} if self.indexed else {}
            if "_identity" in self.fact.key:
                values["_identity"] = self._pick("_identity", "_new_identity", self._identity[0])
        else:
            tie_break = f"bitAnd(_old_rank, toUInt256('{2**rank.POSITION_BITS - 1}'))"
            ranked = f"ifNull({rank.rank(version, slots, tie_break)}, {tie_break})"
            same = self.was.typed(self.was.version) == self.now.typed(self.now.version)
            values |= {"_deleted": "_old_deleted", "_rank": "_old_rank" if same else ranked}
        return (
            f"INSERT INTO {name(self.table.name)} ({names(values)})\n"
            f"SELECT {', '.join(values.values())}\n"
            f"FROM (\n{self._joined(only)})\nWHERE _fresh OR (_carried AND _fits)"
        )

    def marks(self, only: str | None = None) -> str:
        """Marks every hour of a fact's new table, since reads see only hours that have a mark."""
        assert self.fact
        time = self.fact.time
        hour = hour_bucket(name(time), self.fact.columns[time], self._change.after.layout.timezone)
        return mark_hours_sql(self.tables[0].name, hour, only or "1")

    @property
    def _rank(self) -> str:
        assert self.fact
        return rank_of(self.fact, {column: f"_c{index}" for column, index in self._slots.items()})

    def counts(self) -> str:
        """What becomes of the old rows. See `RowCounts`."""
        counts = {
            "old": "_old",
            "redone": "_old AND _marked AND _within AND NOT _gone",
            "dropped": "_old AND _marked AND _within AND _gone",
            "copied": "_carried AND _fits AND _old_within",
            "not_retained": "_old AND NOT _marked",
            "uncopyable": "_carried AND NOT _fits",
            "route_removed": "_old AND NOT _routed",
        }
        columns = [
            f"countIf({test} AND NOT _old_deleted) AS {label}" for label, test in counts.items()
        ]
        deletes = {
            "deletes": "_old",
            "deletes_dropped": "_old AND _marked AND _within AND _gone",
            "deletes_not_retained": "_old AND _routed AND NOT _marked",
        }
        columns += [f"countIf({test} AND _old_deleted) AS {key}" for key, test in deletes.items()]
        blanks = [
            f"({literal(column)}, countIf(_carried AND _fits AND NOT _old_deleted AND {lost}))"
            for column in self.now.columns
            if (lost := self._old_value(column)[1]) != "false"
        ]
        emptied = f"CAST([{', '.join(blanks)}], 'Array(Tuple(name String, rows UInt64))')"
        return f"SELECT {', '.join(columns)}, {emptied} AS emptied FROM ({self._joined()})"

    def merged(self) -> str | None:
        """Counts the copied rows that the new key makes versions of another, if it can."""
        if not self.rekeyed or "_offset" in self.now.key:
            return None
        ranked = self._rank if self.fact else "_old_rank"
        key = [f"_c{self._slots[c]}" if c in self._slots else "_key" for c in self.now.key]
        identity = f"if(_fresh, _new_identity, {self._identity[0]})" if "_key" in key else "''"
        winners = f"argMax(_carried, {ranked})"
        if self.fact and self.fact.replacing:
            winners = f"countEqual(groupArrayIf({ranked}, _carried), max({ranked}))"
        return f"""
            SELECT sum(_rows) AS merged FROM (
                SELECT countIf(_carried) - {winners} AS _rows
                FROM (SELECT *, {identity} AS _key FROM ({self._joined()}))
                WHERE _fresh OR (_carried AND _fits) GROUP BY {", ".join(key)})"""

    def forgotten_deletes(self) -> str | None:
        """Counts the deletes that can be neither redone nor copied to the new key, if any can."""
        if not (self.fact and self.old and self.rekeyed):
            return None
        routes = self._change.after.project.facts[self.name].routes
        deleting = [route for route, settings in routes.items() if settings.delete]
        if not (deleting and self._change.before.layout.facts[self.name].indexed):
            return None
        return f"""
            SELECT uniqExact({names(PLACE)}) AS deletes_forgotten
            FROM {name(key_index.index_name(self.old))}
            WHERE _deleted AND _route IN {one_of(deleting)}
                AND ({names(PLACE)}) NOT IN (SELECT {names(PLACE)} FROM {name(self.redone.name)})"""

    def uncopyable(self) -> str:
        return f"SELECT {names(PLACE)} FROM ({self._joined()}) WHERE _carried AND NOT _fits"

    def in_period(self, time: str) -> str:
        """The condition for a rebuild's range, on a value of the time column."""
        start, end = self._change.period or (None, None)
        if not self.fact or not (start or end):
            return "true"
        at = moment(time, self.fact.columns[self.fact.time], self._change.after.layout.timezone)
        return every(
            f"{at} >= {literal(start)}" if start else "1",
            f"{at} < {literal(end)}" if end else "1",
        )

    def _joined(self, only: str | None = None) -> str:
        """Every old and redone row, with its columns under the new project as `_c0` onwards."""
        time = f"{self._slots[self.fact.time]}" if self.fact else ""
        old_within = self.in_period(f"_o{time}")
        fresh_within = self.in_period(f"_n{time}")
        if self.indexed:
            # Any version of a key may be the one that counts within the range.
            fresh_within = f"({fresh_within} OR NOT _old)"
        stays = [
            r for r in self._change.rebuilt[self.target] if r not in self._change.removed_routes
        ]
        fits = [self._identity[1]] if "_identity" in self.now.key else []
        within = f"(_old AND _old_within) OR (NOT _gone AND {fresh_within})"
        if self.has_elements and self._change.period:
            within = f"max({within}) OVER (PARTITION BY {names(PLACE)})"
        if split := self._no_longer_split:
            fits.append(f"_route NOT IN {one_of(split)}")
        terms = {
            "_old_within": old_within,
            "_within": within,
            "_fresh": f"_marked AND NOT _gone AND _within AND {self._is_restored}"
            if self.fact
            else "false",
            "_routed": f"_route IN {_route_names(stays)}",
            "_carried": "_old AND _routed AND NOT (_marked AND _within)",
        }
        for column, index in self._slots.items():
            kind, value = self.now.columns[column], self._old_value(column)[0]
            if not kind.optional and not kind.item:
                is_key = self.fact or column in self.now.key
                fits.append(f"(isNotNull({value}){'' if is_key else ' OR _old_deleted'})")
                value = f"assumeNotNull({value})" if is_key else value
            terms[f"_c{index}"] = self._pick(column, f"_n{index}", value) if self.fact else value
        terms["_fits"] = " AND ".join(fits) or "true"
        if self.indexed:
            terms["_deleted"] = "if(_fresh, _new_deleted, _old_deleted)"
            terms["_fits"] = f"_old_deleted OR ({terms['_fits']})"
        listed = ",\n    ".join(f"{sql} AS {alias}" for alias, sql in terms.items())
        joined = (
            f"({self._old_rows(only)}) AS old\n"
            f"  FULL JOIN ({self._redone_rows(only)}) AS redone\n  USING ({', '.join(self._row)})"
        )
        if self.has_elements:
            # An old element with no redone one is gone if its message has been redone.
            joined = f"""(
  SELECT *, max(_matched) OVER (PARTITION BY {names(PLACE)}) AS _marked,
    _marked AND (_row_gone OR NOT _matched) AS _gone
  FROM {joined})"""
        return f"  SELECT *,\n    {listed}\n  FROM {joined}"

    @property
    def _no_longer_split(self) -> list[str]:
        """The routes that have lost `each`. Their old rows cannot be copied."""
        if not (self.fact and self.old):
            return []
        was, now = (db.project.facts[self.name] for db in (self._change.before, self._change.after))
        both = was.routes.keys() & now.routes.keys()
        return sorted(
            route for route in both if was.routes[route].each and not now.routes[route].each
        )

    def _old_rows(self, only: str | None) -> str:
        own = [f"{name(c)} AS _o{i}" for c, i in self._slots.items() if c in self.was.columns]
        extra = ["_load_id", "_arrived_at", "_deleted"]
        extra += ["_identity"] if "_identity" in self.was.key else []
        own += [f"{column} AS _old{column}" for column in extra]
        if not self.fact:
            own.append(f"{self._old_dimension_rank} AS _old_rank")
        if self.has_elements:
            own.append(INDEX if INDEX in self.was.columns else f"toInt64(0) AS {INDEX}")
        route = "_route" if self.fact else f"{literal(self.name)} AS _route"
        return (
            f"SELECT {', '.join([*PLACE[:3], route, *own])}, materialize(true) AS _old "
            f"FROM ({self._old_table(only)})"
        )

    def _old_table(self, only: str | None) -> str:
        """The old rows with `_deleted`. A delete is copied only while it means the same key."""
        if not self.old:
            flag = "" if "_deleted" in self.table.columns else ", false AS _deleted"
            return f"SELECT *{flag} FROM {name(self.table.name)} WHERE 0"
        # Under an unchanged key, the new table picks the winning version by itself.
        final, where = "" if only else " FINAL", f"WHERE {only or 1}"
        table = f"{name(self.old)}{final}"
        if not self.fact:
            return f"SELECT * FROM {table} {where}"
        was = self._change.before.layout.facts[self.name]
        columns = names(row_columns(was))
        rows = f"{table} {self._old_filter(key_index.key_hash(was))} {where}"
        selects = [f"SELECT {columns}, materialize(false) AS _deleted FROM {rows}"]
        if was.indexed and self.indexed and not self.rekeyed:
            touched = self._old_filter("_key_hash", in_index=True)
            index = f"{name(key_index.index_name(self.old))}{final} {touched}"
            row = [*PLACE, *[INDEX] * was.has_elements]
            deletes = f"{index} {where} AND _deleted LIMIT 1 BY {names(row)}"
            selects.append(f"SELECT {columns}, _deleted FROM {deletes}")
        return union(selects)

    def _old_filter(self, hashed: str, *, in_index: bool = False) -> str:
        """A clause that leaves out old rows by the hash of their key. A whole rebuild has none."""
        return ""

    @cached_property
    def _old_dimension_rank(self) -> str:
        if not self.old:
            return "_rank"
        before = self._change.before
        stream = before.project.dimensions[self.name].stream or ""
        return rank.SourceOrder.of(before.sources(stream)).updated_rank()

    def _redone_rows(self, only: str | None) -> str:
        own = [f"{name(column)} AS _n{index}" for column, index in self._slots.items() if self.fact]
        wanted = ("_load_id", "_arrived_at", "_identity", "_deleted")
        extra = [column for column in wanted if column in self.redone.columns]
        own += [f"{column} AS _new{column}" for column in extra]
        rows = f"{name(self.redone.name)} FINAL WHERE {only or 1} AND {self._redone_filter()}"
        flags = "_gone, materialize(true) AS _marked"
        if self.has_elements:
            rows += f" QUALIFY _pass = max(_pass) OVER (PARTITION BY {names(PLACE)})"
            flags = "_gone AS _row_gone, materialize(true) AS _matched"
        return f"SELECT {', '.join([*self._row, *own])}, {flags} FROM {rows}"

    def _redone_filter(self) -> str:
        """The condition for the redone rows that count. In a whole rebuild, all do."""
        return "1"

    def _old_value(self, column: str) -> tuple[str, str]:
        """An old row's value in a column, and the condition under which that value is lost."""
        kind, was = self.now.columns[column], self.was.columns.get(column)
        held, nothing = f"_o{self._slots[column]}", "[]" if kind.item else "NULL"
        if was is None:
            value, lost = _ONLY_ROW[column] if column in ELEMENT_COLUMNS else nothing, "false"
        elif was.required == kind.required:
            value, lost = held, "false"
        elif was.item or kind.item:
            value, lost = nothing, f"notEmpty({held})" if was.item else f"isNotNull({held})"
        else:
            value = convert(held, was, kind, self._change.after.layout.timezone)
            lost = f"isNotNull({held}) AND isNull({value})"
        if was and (routes := self._change.private_columns.get((self.target, column))):
            private = f"_route IN {one_of(routes)}"
            # An item past the end is empty, where `if` would keep the text behind its NULL.
            kept = f"CAST({value}, {literal(sql_type(kind.nullable))})"
            value, lost = f"[{kept}][if({private}, 2, 1)]", f"({private} OR {lost})"
        return f"CAST({value}, {literal(sql_type(kind.nullable))})", lost

    def _pick(self, column: str, redone: str, old: str) -> str:
        """A redone row has its own value, unless its route keeps the old row's."""
        kept = self._change.kept
        routes = [r for r in self._change.rebuilt[self.target] if column in kept.get(r, ())]
        keeps = f" AND NOT (_old AND _route IN {_route_names(routes)})" if routes else ""
        return f"if(_fresh{keeps}, {redone}, {old})"

    @property
    def _is_restored(self) -> str:
        """After an unload, the only rows to come back are those of the keys that it had won."""
        if self._change.load_id is None or not self.old or not self.keyed:
            return "true"
        key = [f"_n{self._slots[c]}" if c in self._slots else "_new_identity" for c in self.now.key]
        return (
            f"(_old OR ({', '.join(key)}) IN (SELECT {names(self.now.key)} "
            f"FROM ({self._old_table(None)}) WHERE _load_id = {literal(self._change.load_id)}))"
        )

    @cached_property
    def _same_identities(self) -> bool:
        if not self.old or "_identity" not in self.was.key:
            return False
        was, now = (db.project.facts[self.name] for db in (self._change.before, self._change.after))
        shared = self.was.typed(tuple(was.key)) == self.now.typed(tuple(now.key))
        own = all(
            was.routes[r].key == now.routes[r].key for r in was.routes.keys() & now.routes.keys()
        )
        return shared and own

    @cached_property
    def _identity(self) -> tuple[str, str]:
        """A copied row's `_identity`, and the condition that it can be computed."""
        if self._same_identities:
            return "_old_identity", "true"
        settings, cases, known = self._change.after.project.facts[self.name], [], []
        for plan in self._change.after.plans.values():
            for route in (route for route in plan.routes if route.target == self.name):
                own = settings.routes[route.name]
                given = own.columns or {column: column for column in self._slots}
                sources = {text: c for c, text in given.items() if c not in settings.types}
                columns = [sources.get(text) for text in own.key] or settings.key
                held = [f"_c{self._slots[c]}" for c in columns if c in self.was.columns and c]
                if len(held) == len(columns):
                    sql = route.columns["_identity"]
                    for index, slot in enumerate(held):
                        sql = re.sub(rf"(?<=\()_k{index}\b", f"assumeNotNull({slot})", sql)
                    taken = f"_route = {literal(route.name)}"
                    cases += [taken, sql]
                    known.append(" AND ".join([taken, *(f"isNotNull({slot})" for slot in held)]))
        value = f"multiIf({', '.join(cases)}, '')" if cases else "''"
        return value, f"({' OR '.join(known) or 'false'})"


def _route_names(ids: list[str]) -> str:
    return one_of(route.partition(".")[2] for route in ids)
