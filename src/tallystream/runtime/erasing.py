"""Erases people. See docs/erasure.md."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from datetime import UTC, datetime
from unicodedata import category

from tallystream.batch.outcomes import UNKNOWN
from tallystream.clickhouse.parts import detached_parts, drop_detached_part
from tallystream.compiler.people import spelling
from tallystream.errors import UsageError
from tallystream.ingest.erasure import removal
from tallystream.ingest.erasure.finding import find
from tallystream.ingest.text_search import entries_for
from tallystream.migrate.claims import TIMEOUT, claim
from tallystream.migrate.create import unused
from tallystream.migrate.recovery import cancel
from tallystream.project.types import Type
from tallystream.query.erased import Erased
from tallystream.runtime.workspace import reattach
from tallystream.sources.retained import in_flight
from tallystream.storage.applied import read_applied
from tallystream.storage.database import Database
from tallystream.storage.erasures import Entry, read_erasures, write_counts, write_receipt

MAX_PEOPLE = 100_000
IN_FLIGHT_SECONDS = 10
"""How long it waits for batches that began before the receipt. A slower worker cleans up itself."""


def erase(db: Database, values: Iterable[str], *, dry_run: bool = False) -> Erased:
    db = _current(db)
    given = _spellings(db, values)
    erased, now = read_erasures(db.store), datetime.now(UTC)
    people = {frozenset(erased.hash(text.encode()) for text in own) for own in given.values()}
    entries = {Entry(hashed) for own in people for hashed in own}
    texts = set(given).union(*given.values())
    entries |= {entry for text in texts for entry in entries_for(erased, text)}
    erased.add(entries, now)
    if not dry_run:
        write_receipt(db.store, erased.key, entries, now)
        db = _stop_changes(db)
        _wait_for_batches(db)
    findings, detached = find(db, erased), detached_parts(db.store)
    counts = removal.count(db, findings)
    result = Erased(
        people=len(people),
        found=sum(not own.isdisjoint(findings.people) for own in people),
        messages=counts.messages,
        rows=dict(counts.rows),
        texts=counts.texts,
        detached_parts=len(detached),
        out_of_reach=list(_out_of_reach(db)),
        dry_run=dry_run,
    )
    if dry_run:
        return result
    for part in detached:
        drop_detached_part(db.store, *part)
    removal.remove(db, erased, findings)
    # A change that began meanwhile may have copied rows before they were removed.
    while (latest := _stop_changes(_current(db))).applied.tables != db.applied.tables:
        db = latest
        removal.remove(db, erased, find(db, erased))
    receipt = {k: v for k, v in asdict(result).items() if k not in ("out_of_reach", "dry_run")}
    write_counts(db.store, now, receipt)
    return result


def _spellings(db: Database, values: Iterable[str]) -> dict[str, set[str]]:
    """Each value, as the person columns of each type would hold it."""
    kinds: set[Type] = {it.columns[it.person] for it in db.layout.facts.values() if it.person}
    for name, dimension in db.project.dimensions.items():
        kinds |= {db.layout.dimensions[name].columns[c] for c in [dimension.person] if c}
    if not kinds:
        raise UsageError(
            "No fact or dimension has a `person`. Add `person: COLUMN` to those that hold people."
        )
    given = {value: {it for kind in kinds if (it := spelling(value, kind))} for value in values}
    if not 0 < len(given) <= MAX_PEOPLE:
        raise UsageError(f"There are {len(given):,} values. Give from 1 to {MAX_PEOPLE:,}.")
    for value, spellings in given.items():
        if not spellings or any(category(character) in ("Cc", "Cs") for character in value):
            types = " or ".join(sorted({str(kind.required) for kind in kinds}))
            raise UsageError(
                f"{value!r} cannot be a person, which is of type {types}. Fix it, or leave it "
                "out. Nothing was erased."
            )
    return given


def _current(db: Database) -> Database:
    return db if read_applied(db.store) == db.applied and not db.applied.pending else reattach(db)


def _stop_changes(db: Database) -> Database:
    """Ends any change that is being planned, which drops its copies of rows and messages."""
    if not unused(db, db.store.tables()):
        return db
    pending = {"command": "erase", "patience": TIMEOUT}
    cancel(db.project, claim(db.store, read_applied(db.store), pending))
    return reattach(db)


def _wait_for_batches(db: Database) -> None:
    if db.store.exclusive:
        return
    deadline = time.monotonic() + IN_FLIGHT_SECONDS
    for stream, positions in [(s, it) for s in db.plans for it in in_flight(db, s)]:
        while UNKNOWN in db.ledger.states(stream, positions).outcomes:
            if time.monotonic() > deadline:
                return
            time.sleep(0.1)


def _out_of_reach(db: Database) -> Iterator[str]:
    streams = db.project.streams.values()
    yield from dict.fromkeys(f"the topic {it.topic}" for it in streams if it.topic)
    yield from dict.fromkeys(
        f"the dead letters in {it.dead_letters}" for it in streams if it.dead_letters
    )
    yield from (
        f"fact {n}, which has no `person`" for n, it in db.project.facts.items() if not it.person
    )
    for name, dimension in db.project.dimensions.items():
        if not dimension.stream:
            yield f"the {'file' if dimension.file else 'Postgres rows'} of dimension {name}"
        elif not dimension.person:
            yield f"dimension {name}, which has no `person`"
    yield "loaded files, backups and exports"
    if db.project.store.url:
        yield "the server's logs and backups, and old parts on its other replicas until they expire"
