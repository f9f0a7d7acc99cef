"""What differs between two projects, and what that means for stored rows."""

from collections.abc import Mapping, Sequence
from typing import Any

from tallystream.compiler.layout import Layout
from tallystream.compiler.plans import ELEMENT_COLUMNS
from tallystream.migrate.create import column_expressions, targets
from tallystream.migrate.private_text import private_columns, streams_to_purge
from tallystream.migrate.stored import shape
from tallystream.project.model import Project
from tallystream.storage.database import Database

Section = Mapping[str, Any]
_IDENTITY = ("time", "key", "version", "fixed_time", "tenant")


def gaps(before: Database, project: Project, layout: Layout) -> dict[str, list[str]]:
    """The columns that today's messages always fill, and that an older row may lack."""
    found, emptied = {}, private_columns(before, project)
    for name in layout.facts.keys() & before.layout.facts.keys():
        fact, old = layout.facts[name], before.layout.facts[name]
        needed = {fact.time, fact.tenant, *fact.key, *ELEMENT_COLUMNS}
        found[name] = [
            column
            for column, kind in fact.columns.items()
            if not (kind.optional or kind.item or column in needed)
            and (old.columns.get(column) != kind or (f"facts.{name}", column) in emptied)
        ]
    return {name: columns for name, columns in found.items() if columns}


class Difference:
    def __init__(self, before: Database, after: Database) -> None:
        self.notes: list[str] = []
        """One sentence for each difference."""
        self.non_additive: list[str] = []
        """The notes of those that do more than add, and that affect stored messages."""
        self.streams: set[str] = set()
        """The streams whose messages may now get other outcomes."""
        self.affected: set[str] = set()
        """Those streams, and the ones that are removed."""
        self.targets: set[str] = set()
        """The facts and dimensions that need a new table."""
        self.same_messages: set[str] = set()
        """The routes that take the same messages as before, by id."""
        self.kept: dict[str, list[str]] = {}
        """Each route's looked-up columns that mean the same as before."""
        self._before, self._after = before, after
        self._old, self._new = shape(before.project), shape(after.project)
        self._holding_text = streams_to_purge(after.project, after.store)
        self._reread: set[str] = set()
        self._reshaped: set[str] = set()
        self._compare()

    def holds_no_messages(self) -> bool:
        """Whether every stream that the change affects is still empty."""
        return not any(self._before.ledger.blocks(stream) for stream in self.affected)

    def _compare(self) -> None:
        old, new = self._old, self._new
        if self._values("", old, new, ["timezone"]):
            self._reread.update(new["streams"])
        for name in self._members("stream", "", old["streams"], new["streams"]):
            self._stream(name, old["streams"][name], new["streams"][name])
        for name in self._members("dimension", "", old["dimensions"], new["dimensions"]):
            self._dimension(name, old["dimensions"][name], new["dimensions"][name])
        for name in self._members("fact", "", old["facts"], new["facts"]):
            self._fact(name, old["facts"][name], new["facts"][name])
        self._entries("metric", "", old["metrics"], new["metrics"], derived=True)
        self._entries("funnel", "", old["funnels"], new["funnels"], derived=True)
        self._entries("cohort", "", old["cohorts"], new["cohorts"], derived=True)
        if old != new and not self.notes:
            self._note("Record the project as it is now written.", additive=False)

        was, now = targets(self._before.project), targets(self._after.project)
        self.targets |= now.keys() - was.keys()
        self.streams |= self._reread
        for target in self.targets | (was.keys() - now.keys()):
            self.streams.update(was.get(target, {}).values(), now.get(target, {}).values())
        self.affected = self.streams | (old["streams"].keys() - new["streams"].keys())
        self.streams &= new["streams"].keys()

    def _stream(self, name: str, old: Section, new: Section) -> None:
        owner = f"stream {name}"
        altered = self._entries("field", owner, old["fields"], new["fields"])
        was, now = old["csv_columns"], new["csv_columns"]
        if [column for column in was if column in now] != [c for c in now if c in was]:
            altered = True
            self._note(f"Read the CSV rows of {owner} as {', '.join(now)}.", additive=False)
        if self._values(owner, old, new, ["timezone", "coerce", "envelope", "decimals"]) or altered:
            self._reread.add(name)
        self._values(owner, old, new, ["extra_keys"])
        self._entries("check", owner, old["checks"], new["checks"], additive=False)
        if old != new:
            self.streams.add(name)
        was_public = not self._before.plans[name].private or name in self._holding_text
        if self._after.plans[name].private and was_public:
            # Its parked messages have to be written again, without their text.
            self.streams.add(name)
            self._note(f"Make stream {name} private.", additive=False)

    def _dimension(self, name: str, old: Section, new: Section) -> None:
        owner = f"dimension {name}"
        altered = self._entries("field", owner, old["fields"], new["fields"])
        moved = self._values(owner, old, new, ["key", "version", "stream", "where"])
        self._person(owner, old, new)
        if altered or moved or new["stream"] in self._reread:
            self._reshaped.add(name)
        columns = self._before.layout.dimensions[name] != self._after.layout.dimensions[name]
        if new["stream"] and (columns or name in self._reshaped):
            self.targets.add(f"dimensions.{name}")

    def _fact(self, name: str, old: Section, new: Section) -> None:
        owner = f"fact {name}"
        was, now = self._before.layout.facts[name], self._after.layout.facts[name]
        rebuild = self._values(owner, old, new, _IDENTITY)
        rebuild |= self._entries("type", owner, old["types"], new["types"])
        self._person(owner, old, new)
        if was.retention_days != now.retention_days:
            kept = f"for {now.retention_days:,} days" if now.retention_days else "for ever"
            self._note(f"Keep the rows of {owner} {kept}.", additive=False)
        by = dict.fromkeys(old["by"]), dict.fromkeys(new["by"])
        self._members("`by` column", owner, *by, derived=True)
        named = ({c: 0 for c in it.columns if c not in ELEMENT_COLUMNS} for it in (was, now))
        for column in self._members("column", owner, *named):
            kinds = was.columns[column], now.columns[column]
            typed = column in new["types"].keys() - old["types"].keys()
            if kinds[1] not in (kinds[0], kinds[0].nullable) or typed:
                rebuild = True
                kind = kinds[1].required
                self._note(f"Hold column {column} of {owner} as {kind}.", additive=False)
        if was.row_key != now.row_key and not rebuild:
            self._note(f"Change what identifies a row of {owner}.", additive=False)
        self._entries("lookup", owner, old["lookups"], new["lookups"])
        for route in self._members("route", owner, old["from"], new["from"]):
            rebuild |= self._route(name, route, old["from"][route], new["from"][route])
        rebuild |= old["from"].keys() != new["from"].keys()
        rebuild |= was.columns != now.columns or was.row_key != now.row_key
        if rebuild or was.indexed != now.indexed:
            self.targets.add(f"facts.{name}")

    def _route(self, fact: str, name: str, old: Section, new: Section) -> bool:
        """Whether the route's rows have to be redone."""
        route_id, stream = f"{fact}.{name}", new["stream"] or name
        owner = f"route {route_id}"
        if old["enabled"] != new["enabled"]:
            switch = "on" if new["enabled"] else "off. The rows that it has taken stay"
            self._note(f"Turn {owner} {switch}.", additive=new["enabled"])
        old = {**old, "stream": old["stream"] or name}
        new = {**new, "stream": stream}
        if old != new:
            self.streams.add(stream)
        self._entries("check", owner, old["checks"], new["checks"], additive=False)
        self._entries("lookup", owner, old["lookups"], new["lookups"])
        reselects = self._entries("field", owner, old["fields"], new["fields"])
        reselects |= self._values(owner, old, new, ["stream", "each", "where", "delete"])
        rekeyed = self._values(owner, old, new, ["key"])

        found = {**self._old["facts"][fact]["lookups"], **old["lookups"]}
        finds = {**self._new["facts"][fact]["lookups"], **new["lookups"]}
        reselects |= any(finds.get(alias) != lookup for alias, lookup in found.items())
        reselects |= any((it["dimension"] or a) in self._reshaped for a, it in found.items())
        may_wait = any(it["missing"] == "park" for a, it in finds.items() if a not in found)
        reselects |= stream in self._reread or (new["enabled"] and not old["enabled"])

        was, now = (column_expressions(db, fact, name) for db in (self._before, self._after))
        held, wanted = (db.layout.facts[fact].columns for db in (self._before, self._after))
        altered = [c for c in wanted if c in held and was.get(c) != now.get(c)]
        for column in altered:
            self._note(f"Change column {column} of {owner}.", additive=False)
        if not reselects:
            self.kept[route_id] = [
                c
                for c in _looked_up(self._after, stream, route_id)
                if c in held and c not in altered and wanted[c] in (held[c], held[c].nullable)
            ]
        if not (reselects or may_wait):
            self.same_messages.add(route_id)
        return reselects or may_wait or rekeyed or bool(altered)

    def _person(self, owner: str, old: Section, new: Section) -> None:
        """No row depends on it."""
        if new["person"] and not old["person"]:
            self._note(f"Make {new['person']} the `person` of {owner}.", additive=True)
        else:
            self._values(owner, old, new, ["person"])

    def _note(self, text: str, *, additive: bool) -> None:
        self.notes.append(text)
        if not additive:
            self.non_additive.append(text)

    def _members(
        self,
        what: str,
        owner: str,
        old: Section,
        new: Section,
        *,
        additive: bool = True,
        derived: bool = False,
    ) -> list[str]:
        """Notes the names that are added or removed, and returns those that stay.

        What is `derived` from the facts can be removed or changed at no cost.
        """
        for name in new:
            if name not in old:
                self._note(f"Add {what} {name}{owner and f' to {owner}'}.", additive=additive)
        for name in old:
            if name not in new:
                self._note(f"Remove {what} {name}{owner and f' from {owner}'}.", additive=derived)
        return [name for name in new if name in old]

    def _entries(
        self,
        what: str,
        owner: str,
        old: Section,
        new: Section,
        *,
        additive: bool = True,
        derived: bool = False,
    ) -> bool:
        """Notes the entries that differ, and returns whether one has changed or been removed."""
        for name in self._members(what, owner, old, new, additive=additive, derived=derived):
            entry = f"{what} {name}{owner and f' of {owner}'}"
            if what == "field" and (aliases := _added_aliases(old[name], new[name])):
                self._note(f"Read {entry} also as {', '.join(aliases)}.", additive=False)
            elif old[name] != new[name]:
                self._note(f"Change {entry}.", additive=derived)
        return any(new.get(name) != entry for name, entry in old.items())

    def _values(self, owner: str, old: Section, new: Section, keys: Sequence[str]) -> bool:
        changed = [key for key in keys if old[key] != new[key]]
        for key in changed:
            what = f"`{key}` of {owner}" if owner else f"`{key}`"
            self._note(
                f"Change {what} from {_value_text(old[key])} to {_value_text(new[key])}.",
                additive=False,
            )
        return bool(changed)


def _added_aliases(old: Section, new: Section) -> list[str]:
    """Empty unless they are all that a field gains or loses."""
    added = [alias for alias in new["aliases"] if alias not in old["aliases"]]
    return added if new == {**old, "aliases": [*old["aliases"], *added]} else []


def _value_text(value: object) -> str:
    if isinstance(value, list) and value:
        return f"[{', '.join(value)}]"
    return str(value).lower() if isinstance(value, bool) else str(value or "the default")


def _looked_up(db: Database, stream: str, route_id: str) -> list[str]:
    for route in db.plans[stream].routes:
        if route.id == route_id:
            late = {column for stage in route.late for column in stage.columns}
            return [column for column, held in route.columns.items() if held in late]
    return []
