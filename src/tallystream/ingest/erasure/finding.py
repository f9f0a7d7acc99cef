"""Finds the stored messages and rows of erased people. It writes nothing."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallystream.batch.classified import ClassifiedBatch
from tallystream.batch.model import PARKED_VALUES, SCHEMA, Batch
from tallystream.clickhouse.base import Table
from tallystream.clickhouse.limits import UNLIMITED
from tallystream.clickhouse.quoting import literal, name, names
from tallystream.clickhouse.types import moment
from tallystream.compiler.people import if_read, person_text
from tallystream.compiler.plans import INDEX
from tallystream.ingest.classifier import Classifier
from tallystream.ingest.erasure.elements import numbered
from tallystream.storage.database import Database
from tallystream.storage.erased_text import HAS_TEXT, skip_labels
from tallystream.storage.erasures import ErasedPeople
from tallystream.storage.key_index import index_name
from tallystream.storage.messages import AS_BYTES
from tallystream.storage.parked import PARKED
from tallystream.storage.positions import POSITION
from tallystream.storage.raw import RAW
from tallystream.storage.rejects import REJECTS

POSITIONS = pa.schema([SCHEMA.field(column) for column in POSITION])
_PAGE_BITS = 8
_BATCH_ROWS, _BATCH_BYTES = 250_000, 2**25


@dataclass
class Findings:
    """Tables of positions, by stream."""

    erased: dict[str, list[pa.Table]] = field(default_factory=lambda: defaultdict(list))
    withheld: dict[str, list[pa.Table]] = field(default_factory=lambda: defaultdict(list))
    elements: dict[tuple[str, str], list[pa.Table]] = field(
        default_factory=lambda: defaultdict(list)
    )
    """By stream and `each`, the `numbered` elements that leave while their messages stay."""
    labels: dict[str, list[str]] = field(default_factory=dict)
    """The ledger's labels for skips that are an erased value."""
    people: set[str] = field(default_factory=set)

    def add(self, classified: ClassifiedBatch) -> None:
        positions, stream = classified.batch.rows.select(POSITION), classified.batch.stream
        self.erased[stream].append(positions.take(classified.erased))
        self.withheld[stream].append(positions.take(classified.withheld))
        for each, pairs in classified.erased_elements.items():
            self.elements[stream, each].append(numbered(positions.take(pairs[:, 0]), pairs[:, 1]))


def distinct(tables: list[pa.Table]) -> pa.Table:
    """Positions in their order, each once."""
    every = pa.concat_tables([POSITIONS.empty_table(), *(it.cast(POSITIONS) for it in tables)])
    return every.group_by(POSITION).aggregate([]).sort_by([(c, "ascending") for c in POSITION])


def find(db: Database, erased: ErasedPeople) -> Findings:
    """Reads each table once, whatever the number of people."""
    findings = Findings()
    for stream in db.plans:
        findings.erased[stream] = []
        for each, rows, person, time in _stored_people(db, stream):
            found = _rows_of(db, erased, rows, person, time, findings, INDEX if each else "0")
            (findings.withheld if each else findings.erased)[stream].append(found.select(POSITION))
            if each:
                findings.elements[stream, each].append(numbered(found, found["place"].to_numpy()))
        with Classifier(db, stream) as classifier:
            classifier.screen.use(erased)
            for table in (RAW, REJECTS, PARKED):
                for messages in _messages(db, table, stream):
                    for classified in _classify(classifier, messages):
                        findings.add(classified)
            labels = skip_labels(db.store, stream)
            findings.labels[stream] = list(filter(classifier.screen.is_erased_label, labels))
            findings.people |= classifier.screen.found
    return findings


def _stored_people(db: Database, stream: str) -> Iterator[tuple[str | None, str, str, str]]:
    """What follows FROM for the stream's rows, with SQL for their person and their time.

    Before these comes the route's `each`, if every element has a person of its own.
    """
    for fact_name, route_name, route in db.project.routes(stream):
        fact, table = db.layout.facts[fact_name], db.fact_table(fact_name)
        if not fact.person:
            continue
        each = route.each if route_name in fact.people_in_elements else None
        person = person_text(name(fact.person), fact.columns[fact.person])
        time = moment(name(fact.time), fact.columns[fact.time], db.layout.timezone)
        own = f"_route = {literal(route_name)}"
        if not fact.indexed:
            yield each, f"{name(table)} WHERE {own}", person, time
            continue
        entries = f"{name(index_name(table))} WHERE {own} AND NOT _superseded"
        yield each, f"{entries} AND NOT _deleted", person, time
        # A delete need have only its key.
        plans = (r.person for r in db.plans[stream].routes if r.id == f"{fact_name}.{route_name}")
        if item := next((plan.identity_item for plan in plans if plan), None):
            held = f"CAST(if(_deleted, _identity, '[]'), 'Array(String)')[{item}]"
            text = person_text(held, fact.columns[fact.person])
            yield each, f"{entries} AND _deleted", text, "_arrived_at"
        elif fact.person in fact.key:
            yield each, f"{entries} AND _deleted", person, "_arrived_at"
        else:
            text = person_text(if_read(name(fact.person)), fact.columns[fact.person])
            yield each, f"{entries} AND _deleted", text, "_arrived_at"
    for feed in db.plans[stream].feeds:
        if column := db.project.dimensions[feed.target].person:
            dimension = db.layout.dimensions[feed.target]
            named = "true" if column == dimension.key else "NOT _deleted"
            rows = f"{name(db.dimension_table(feed.target))} WHERE {named}"
            yield None, rows, person_text(name(column), dimension.columns[column]), "_arrived_at"


def _rows_of(
    db: Database,
    erased: ErasedPeople,
    rows: str,
    person: str,
    time: str,
    findings: Findings,
    place: str,
) -> pa.Table:
    """The positions of erased people's rows, each with its `place` in its message."""
    found = db.store.query(
        f"""SELECT _source, _partition, _offset, toInt64({place}) AS _place,
            {erased.hash_sql(person)} AS _hash,
            toUnixTimestamp64Micro(least({time}, _arrived_at)) AS _micros
        FROM {rows} AND isNotNull({person}) AND {erased.may_be_one(person)}""",
        UNLIMITED,
    )
    if not found:
        return POSITIONS.append(pa.field("place", pa.int64())).empty_table()
    until = np.array([erased.people.get(it, -(2**63)) for it in found["_hash"].to_pylist()])
    found = found.filter(found["_micros"].to_numpy() <= until)
    findings.people.update(found["_hash"].unique().to_pylist())
    return pa.table(found.columns[:4], names=[*POSITION, "place"])


def _messages(db: Database, table: Table, stream: str) -> Iterator[pa.Table]:
    """Every stored text, also of later deliveries and of rows that a merge has yet to remove."""
    rows = f"{table.name} WHERE stream = {literal(stream)} AND {HAS_TEXT}"
    window = "(PARTITION BY source, partition ORDER BY page)"
    batches = db.store.rows(
        f"""SELECT source, partition, min(first) AS low, max(last) AS high
        FROM (
            SELECT *, intDiv(sum(messages) OVER {window}, {_BATCH_ROWS})
                + intDiv(sum(size) OVER {window}, {_BATCH_BYTES}) AS batch
            FROM (
                SELECT source, partition, bitShiftRight(offset, {_PAGE_BITS}) AS page,
                    min(offset) AS first, max(offset) AS last, count() AS messages,
                    sum(ifNull(length(value), 0)) AS size
                FROM {rows} GROUP BY ALL))
        GROUP BY source, partition, batch ORDER BY ALL""",
        UNLIMITED,
    )
    columns = names([*SCHEMA.names, *["waits"] * (table is PARKED)])
    for batch in batches:
        place = (
            "source = {source} AND partition = {partition} AND offset BETWEEN {low} AND {high}"
        ).format(**batch)
        if messages := db.store.query(f"SELECT {columns} FROM {rows} AND {place}", AS_BYTES):
            yield messages


def _classify(classifier: Classifier, messages: pa.Table) -> Iterator[ClassifiedBatch]:
    batch = Batch.stored(classifier.plan.name, messages)
    values_only = pc.equal(batch.rows["encoding"], PARKED_VALUES).to_numpy()
    if not values_only.all():
        whole = batch.take(np.flatnonzero(~values_only)) if values_only.any() else batch
        yield from classifier.classify_in_parts(whole)
    if values_only.any():
        waiting: dict[str, list[int]] = defaultdict(list)
        for row, waits in enumerate(messages["waits"].filter(values_only).to_pylist()):
            for wait in waits:
                waiting[wait["route"].decode()].append(row)
        routes = {route: np.array(rows) for route, rows in waiting.items()}
        yield classifier.resume(batch.take(np.flatnonzero(values_only)), routes, {})
