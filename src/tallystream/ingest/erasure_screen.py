"""Takes erased people out of a classified batch.

A message is *erased*, and so skipped, if its person is and it is timed up to the erasure. One whose
person cannot be read keeps its outcome, but its text is *withheld* if that holds an erased value.
Where each element of a list has its own person, a message loses their elements, and its text.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallystream.batch.classified import ClassifiedBatch, Output
from tallystream.batch.model import WITHHELD, Batch
from tallystream.batch.outcomes import ACCEPTED, PARKED, REJECTED, SKIPPED
from tallystream.batch.staging import among, array_of
from tallystream.clickhouse.engine import Engine
from tallystream.compiler.contract import NAMED
from tallystream.compiler.people import PersonPlan, if_read, person_text, spelling
from tallystream.compiler.plans import INDEX, RoutePlan
from tallystream.ingest.message_search import search_messages
from tallystream.ingest.text_search import LONG, TextSearch
from tallystream.project.model import Project
from tallystream.storage.database import Database
from tallystream.storage.erasures import (
    ERASED,
    ErasedPeople,
    erasures_version,
    read_erasures,
    short_hashes,
)


class _Found(NamedTuple):
    read: np.ndarray
    """The messages that name a person."""
    erased: np.ndarray
    elements: list[tuple[int, int]]
    """If it was asked for them, each erased element's message and place."""


def has_people(project: Project) -> bool:
    return any(it.person for it in project.facts.values()) or any(
        it.person for it in project.dimensions.values()
    )


def without_text(batch: Batch, rows: np.ndarray) -> Batch:
    if not len(rows):
        return batch
    chosen = np.isin(np.arange(len(batch)), rows)
    # Taking a null index copies no bytes, where masking a value would keep them behind the null.
    kept = pa.array(np.arange(len(batch)), mask=chosen)
    for column in ("value", "key", "headers"):
        batch = batch.with_column(column, batch.rows[column].take(kept))
    return batch.with_column("encoding", pc.if_else(chosen, WITHHELD, batch.rows["encoding"]))


def _selects(
    classified: ClassifiedBatch, people: Mapping[str, PersonPlan]
) -> Iterator[tuple[str, str, str]]:
    """Selects of the rows that some routes took, each with SQL for the person and the time."""
    for route, rows in classified.before_lookups:
        if (it := people.get(route)) and it.before_lookups:
            yield rows, it.person, it.time
    for output in (*classified.outputs, *classified.feeds):
        if (it := people.get(output.route.id)) and not it.before_lookups:
            yield output.select, it.person, it.time


class Screen:
    """For one stream, on its classifier's engine."""

    def __init__(self, db: Database, stream: str, engine: Engine) -> None:
        self._db, self._plan, self._engine = db, db.plans[stream], engine
        self._follows_store = has_people(db.project)
        self._people = {route.id: route.person for route in self._plan.routes if route.person}
        self._people |= {feed.id: it for feed in self._plan.feeds if (it := self._of_feed(feed))}
        self._in_elements = {route: it for route, it in self._people.items() if it.per_element}
        self._people = {route: it for route, it in self._people.items() if not it.per_element}
        self._fields = {(it.field, it.field_time) for it in self._people.values() if it.field}
        self._erased = ErasedPeople()
        self.version = 0
        """Of the store's erasures, as last read. 0 if there are none."""
        self.found: set[str] = set()
        """The hashes of the people whose messages it has found."""

    def refresh(self) -> int:
        """Reads any new erasures, and returns `version`. With no `person`, it reads nothing."""
        if self._follows_store and (version := erasures_version(self._db.store)) != self.version:
            self._load(read_erasures(self._db.store))
            self.version = version
        return self.version

    def use(self, erased: ErasedPeople) -> None:
        """For stored messages: screens for these people, whatever the store has on record."""
        self._follows_store = False
        self._load(erased)

    def drop_elements(self, classified: ClassifiedBatch) -> None:
        """Takes erased people's elements from every route that reads the same list."""
        if self._in_elements:
            self.refresh()
        if not (self._in_elements and self._erased.people):
            return
        lists = {route.id: route.elements.each for route in self._plan.routes if route.elements}
        for number, each in enumerate(dict.fromkeys(lists[route] for route in self._in_elements)):
            people = {route: it for route, it in self._in_elements.items() if lists[route] == each}
            found = self._find(classified.batch, list(_selects(classified, people)), INDEX).elements
            if not found:
                continue
            classified.erased_elements[each] = pairs = np.array(found, np.int64)
            table, places = f"erased_elements_{number}", {"row": pairs[:, 0], "place": pairs[:, 1]}
            self._engine.stage(table, pa.table(places), "assumeNotNull(row), assumeNotNull(place)")
            kept = f"(toInt64(_row), {INDEX}) NOT IN {table}"
            classified.outputs[:] = [
                replace(output, select=f"SELECT * FROM ({output.select}) WHERE {kept}")
                if lists.get(output.route.id) == each
                else output
                for output in classified.outputs
            ]

    def apply(self, classified: ClassifiedBatch, *, were_parked: bool = False) -> None:
        self.refresh()
        if not self._erased.people:
            return
        outcomes, batch = classified.outcomes, classified.batch
        read, erased, _ = self._find(batch, list(self._routed(classified)))
        fields = [("SELECT * FROM read", field, time) for field, time in self._fields]
        in_field = self._find(batch, [] if read.all() else fields)
        withheld = in_field.erased & ~read
        # Where routes take the person from different fields, none of them decides alone.
        if len({field for field, _ in self._fields}) == 1:
            erased |= withheld & ((outcomes != ACCEPTED) | self._with_lists(classified))
        if self._in_elements:
            named, holds_erased = self._people_in_elements(classified)
            read |= named & (outcomes != REJECTED)
            withheld |= holds_erased
            erased |= holds_erased & (outcomes == SKIPPED)
        unread = ~(read | in_field.read | erased)
        withheld |= self._awaits_person(classified) & unread
        withheld |= self._search(self._anywhere, batch, unread & (outcomes == REJECTED))
        withheld |= self._search(self._certain, batch, unread & (outcomes != REJECTED))
        if self._follows_store:
            # A message cannot wait without its text.
            erased |= withheld & np.isin(outcomes, [PARKED, *[SKIPPED] * were_parked])
        classified.erased = np.flatnonzero(erased)
        classified.withheld = np.flatnonzero(withheld | erased)
        if len(classified.withheld):
            self._withhold(classified)
            self._skip(classified, erased, (withheld & (outcomes == SKIPPED)) | erased)
        del classified.outcomes

    def is_erased_label(self, label: str) -> bool:
        """Whether a value that skips are counted by is an erased person."""
        by_person = any(f"({self._plan.skip_label}," in field for field, _ in self._fields)
        named = by_person and self._erased.hash(label.encode()) in self._erased.people
        return named or any(self._certain.find([label.encode()]))

    def _load(self, erased: ErasedPeople) -> None:
        self._erased = erased
        self._anywhere, self._certain = (TextSearch(erased, certain=c) for c in (False, True))
        hashes = pa.table({"hash": short_hashes(erased.people)})
        self._engine.stage("erased_people", hashes, "assumeNotNull(hash) AS hash")

    def _of_feed(self, feed: RoutePlan) -> PersonPlan | None:
        """A dimension's row has a time only if its version is one."""
        settings = self._db.project.dimensions[feed.target]
        if not settings.person:
            return None
        kinds = self._db.layout.dimensions[feed.target].columns
        slots = {slot.name: slot.column for slot in self._plan.contract.slots if not slot.route}
        time = next((c for c in settings.version if kinds[c].kind == "timestamp"), None)
        person = person_text(feed.columns[settings.person], kinds[settings.person])
        if "_deleted" in feed.columns and settings.person != settings.key:
            person = f"if({feed.columns['_deleted']}, NULL, {person})"
        return PersonPlan(
            person,
            if_read(feed.columns[time]) if time else "NULL",
            before_lookups=False,
            field=person_text(if_read(slots[settings.person]), kinds[settings.person]),
            field_time=if_read(slots[time]) if time else "NULL",
        )

    def _routed(self, classified: ClassifiedBatch) -> Iterator[tuple[str, str, str]]:
        """Selects of the messages that routes took, each with SQL for the person and the time."""
        yield from _selects(classified, self._people)
        for output in classified.deletions:
            if self._is_keyed_by_person(output.route.target):
                dimension = self._db.layout.dimensions[output.route.target]
                kind = dimension.columns[dimension.key]
                yield output.select, person_text("_deleted_key", kind), "NULL"

    def _with_lists(self, classified: ClassifiedBatch) -> np.ndarray:
        """The messages that a route with their person has taken, even if no element gave a row."""
        taken = np.zeros(len(classified.batch), bool)
        for route in classified.lists.keys() & self._people.keys():
            rows = f"SELECT groupArray(_row) AS rows FROM ({classified.lists[route]})"
            taken[array_of(self._engine.query(rows), "rows")] = True
        return taken

    def _people_in_elements(self, classified: ClassifiedBatch) -> tuple[np.ndarray, np.ndarray]:
        """The messages whose elements name people, and those that name an erased one."""
        fields = [
            (rows, it.field, it.field_time)
            for route, rows in classified.elements.items()
            if (it := self._in_elements.get(route)) and it.field
        ]
        named, erased, _ = self._find(classified.batch, fields)
        for pairs in classified.erased_elements.values():
            erased[pairs[:, 0]] = True
        return named, erased

    def _find(self, batch: Batch, selects: list[tuple[str, str, str]], place: str = "0") -> _Found:
        found = _Found(np.zeros(len(batch), bool), np.zeros(len(batch), bool), [])
        for rows, person, time in selects:
            is_one = f"isNotNull(_who) AND {self._erased.short_hash_sql('_who')} IN erased_people"
            result = self._engine.query(f"""
                SELECT groupArrayIf(_row, isNotNull(_who)) AS read,
                    groupArrayIf((_row, _nth, _hash, _micros), _is_one) AS matches
                FROM (
                    SELECT _row, {place} AS _nth, CAST({person}, 'Nullable(String)') AS _who,
                        {is_one} AS _is_one,
                        if(_is_one, {self._erased.hash_sql("_who")}, '') AS _hash,
                        CAST({time}, 'Nullable(DateTime64(6))') AS _time,
                        if(isNull(_time), NULL, toUnixTimestamp64Micro(least(_time, _sent_at)))
                            AS _micros
                    FROM ({rows}))""")
            found.read[array_of(result, "read")] = True
            for match in result["matches"][0].as_py():
                row, nth, hashed, micros = match.values()
                if self._is_covered(batch, row, self._erased.people.get(hashed), micros):
                    found.erased[row] = True
                    found.elements.append((row, nth))
                    self.found.add(hashed)
        return found

    def _is_covered(
        self, batch: Batch, row: int, erased_at: int | None, micros: int | None = None
    ) -> bool:
        """A message with no time of its own has its topic's. A file's row counts as old."""
        if erased_at is None:
            return False
        micros = batch.rows["sent_at"][row].value if micros is None else micros
        return micros is None or micros <= erased_at

    def _is_keyed_by_person(self, dimension: str) -> bool:
        settings = self._db.project.dimensions.get(dimension)
        return settings is not None and settings.person == settings.key

    def _awaits_person(self, classified: ClassifiedBatch) -> np.ndarray:
        found = np.zeros(len(classified.batch), bool)
        for row, waits in classified.waits.items():
            for wait in (wait for wait in waits if self._is_keyed_by_person(wait.dimension)):
                dimension = self._db.layout.dimensions[wait.dimension]
                key = spelling(wait.key, dimension.columns[dimension.key]) or ""
                erased_at = self._erased.people.get(self._erased.hash(key.encode()))
                found[row] |= self._is_covered(classified.batch, row, erased_at)
        return found

    def _search(self, search: TextSearch, batch: Batch, wanted: np.ndarray) -> np.ndarray:
        """Looks in bodies, keys and headers. A short value is not looked for in later messages."""
        found, rows = np.zeros(len(batch), bool), np.flatnonzero(wanted)
        if not (search and len(rows)):
            return found
        for row, length, erased_at in search_messages(search, batch, rows):
            found[row] |= length >= LONG or self._is_covered(batch, row, erased_at)
        return found

    def _withhold(self, classified: ClassifiedBatch) -> None:
        classified.batch = without_text(classified.batch, classified.withheld)
        classified.transcoded = []
        for row in classified.withheld.tolist():
            # Such a fault names a key of the message.
            if (fault := classified.faults.get(row)) and replace(fault, field="") in NAMED:
                classified.faults[row] = replace(fault, field="")

    def _skip(self, classified: ClassifiedBatch, erased: np.ndarray, labelled: np.ndarray) -> None:
        for row in classified.erased.tolist():
            classified.faults.pop(row, None)
            classified.waits.pop(row, None)
        dropped = among(self._engine, "erased_rows", classified.erased)
        for outputs in (classified.outputs, classified.feeds, classified.deletions):
            outputs[:] = [
                Output(
                    output.route,
                    f"SELECT * FROM ({output.select}) WHERE NOT {dropped}",
                    output.rows[~erased[output.rows]],
                )
                for output in outputs
            ]
        skips = {label: rows[~labelled[rows]] for label, rows in classified.skips.items()}
        skips[ERASED] = np.flatnonzero(labelled)
        classified.skips = {label: rows for label, rows in skips.items() if len(rows)}
