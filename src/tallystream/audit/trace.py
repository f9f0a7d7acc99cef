"""Follows one message, from its position to its outcome and its rows."""

from pathlib import PurePath

import numpy as np

from tallystream.audit.blocks import read_blocks
from tallystream.audit.findings import PartitionId
from tallystream.audit.targets import RankedKey, Target, targets
from tallystream.batch.classified import ClassifiedBatch
from tallystream.batch.outcomes import OUTCOMES, UNKNOWN
from tallystream.clickhouse.base import Row
from tallystream.clickhouse.engine import Engine
from tallystream.clickhouse.quoting import literal, name, names
from tallystream.compiler.plans import ELEMENTS, INDEX
from tallystream.errors import UsageError, suggest
from tallystream.ingest.classifier import Classifier
from tallystream.sources.originals import originals
from tallystream.storage import ledger
from tallystream.storage.database import Database
from tallystream.storage.expired import expired_positions
from tallystream.storage.ledger import BLOCK_BITS
from tallystream.storage.parked import PARKED
from tallystream.storage.raw import deliveries
from tallystream.storage.rejects import REJECTS
from tallystream.storage.resolvable import row_at
from tallystream.storage.row_writer import fact_rows

_SPANS = {
    ledger.READ: ("no message", "A transaction's marker, an aborted message, or compacted away."),
    ledger.LOST: ("lost", "Kafka deleted it before it was read."),
    ledger.PASSED: ("passed over", "It lies before the stream's start, or `seek` went past it."),
}
_UNREAD = ("not read", "Nothing has been read at this position.")
_DETAILS = {
    "rejected": (REJECTS, ["class", "field", "reason"]),
    "parked": (PARKED, ["waits", "attempts", "due_at"]),
}


def trace_message(db: Database, origin: str, partition: int, offset: int) -> list[Row]:
    """One trace for each stream and source of that name: a topic may have been recreated."""
    traces: list[Row] = []
    known: list[str] = []
    for stream, settings in db.project.streams.items():
        known += filter(None, [stream, settings.topic])
        for source, row in db.sources(stream).items():
            known.append(row["name"])
            if origin in (stream, row["name"], PurePath(row["name"]).name):
                traces.append(
                    _trace(db, PartitionId(stream, source, partition), row["name"], offset)
                )
    if origin in known and not traces:
        raise UsageError(f"Nothing has been read from {origin} yet.")
    if not traces:
        raise UsageError(f"There is no topic, file or stream {origin!r}. {suggest(origin, known)}")
    return [trace for trace in traces if trace["outcome"] != _UNREAD[0]] or traces[-1:]


def _trace(db: Database, place: PartitionId, source: str, offset: int) -> Row:
    number, low = divmod(offset, 2**BLOCK_BITS)
    key = place.source, place.partition, number
    block = read_blocks(db.store, place.stream, {key: low + 1})[key]
    known = block.outcomes[low] != UNKNOWN
    outcome, why = (OUTCOMES[block.outcomes[low]], "") if known else _absent(db, place, offset)
    message = place.stream, (place.source, place.partition, offset)
    details = {
        state: row_at(db.store, table, *message, columns) if state == outcome else None
        for state, (table, columns) in _DETAILS.items()
    }
    raw = deliveries(db.store, *message)
    text = raw[0] if raw else details["rejected"] and row_at(db.store, REJECTS, *message, ["value"])
    return {
        "stream": place.stream,
        "source": source,
        "partition": place.partition,
        "offset": offset,
        "outcome": outcome,
        "why": why,
        "deliveries": [{key: row[key] for key in ("arrived_at", "load_id")} for row in raw],
        **details,
        "facts": [
            row
            for target in targets(db, place.stream)
            if offset in block.taken_by(target.route.id)
            for row in _rows(db, target, place, offset)
        ],
        "raw": text["value"] if text else None,
    }


def _absent(db: Database, place: PartitionId, offset: int) -> tuple[str, str]:
    kinds = {
        span.kind
        for span in db.ledger.spans(place.stream)
        if (span.source, span.partition) == place[1:] and span.first <= offset < span.until
    }
    return next((said for kind, said in _SPANS.items() if kind in kinds), _UNREAD)


def _rows(db: Database, target: Target, place: PartitionId, offset: int) -> list[Row]:
    """The route's rows for the message, and the rows that have superseded any of them."""
    position = literal((place.source, place.partition, offset))
    at = f"{target.own} AND (_source, _partition, _offset) = {position}"
    own = _current(db, target, at)
    expected = min((row.pop(ELEMENTS, 1) for row in own), default=1)
    found: list[tuple[str, Row | None]] = [
        ("deletes", _identifying(target, row))
        if row.get("_deleted") and target.is_fact
        else ("current", row)
        for row in own
    ]
    if len(own) < expected and not _has_expired(db, target, place, offset):
        found += _displaced(db, target, place, offset, at) if target.key else []
        found += [("missing", None)] if len(found) == len(own) else []
    found = found or [("expired or erased", None)]
    return [{"route": target.route.id, "state": state, "row": row} for state, row in found]


def _has_expired(db: Database, target: Target, place: PartitionId, offset: int) -> bool:
    """Whether retention has dropped a row of the message, or an erasure one of its elements."""
    block = place.source, place.partition, offset >> BLOCK_BITS
    dropped = f"({expired_positions(target.route.id, [block])}) WHERE offset = {offset}"
    return bool(db.store.rows(f"SELECT 1 FROM {dropped} LIMIT 1"))


def _displaced(
    db: Database, target: Target, place: PartitionId, offset: int, at: str
) -> list[tuple[str, Row | None]]:
    """The rows of other messages that have won the message's keys. `at` takes its own rows."""
    keys: list[RankedKey] = []
    times: list[object] = []
    with Classifier(db, place.stream) as classifier:
        for batch in originals(db, place.stream, place.positions(np.array([offset]))):
            classified = classifier.classify(batch)
            keys += target.ranked_keys(db, classifier, classified).get(offset, [])
            times += _times(db, target, classifier.engine, classified) if target.indexed else []
    if not keys:
        return [("unverified", None)]
    hashes, ranks = (literal(list(column)) for column in zip(*keys, strict=True))
    nth = f"indexOf({hashes}, {target.key_hash})"
    beats = f"{nth} > 0 AND {target.rank} >= {ranks}[{nth}] AND NOT ({at})"
    found: list[tuple[str, Row | None]] = []
    for winner in _current(db, target, beats):
        winner.pop(ELEMENTS, None)
        if target.indexed and winner["_deleted"]:
            found.append(("deleted", _identifying(target, winner)))
        elif times and winner[db.layout.facts[target.route.target].time] not in times:
            found.append(("moved", winner))
        else:
            found.append(("superseded", winner))
    return found


def _identifying(target: Target, delete: Row) -> Row:
    """A delete has only its key and version. Its other columns hold no real values."""
    shown = {*target.key, *target.version}
    return {
        column: value for column, value in delete.items() if column in shown or column[0] == "_"
    }


def _times(
    db: Database, target: Target, engine: Engine, classified: ClassifiedBatch
) -> list[object]:
    """The time that the message gives its row, unless it deletes."""
    time = name(db.layout.facts[target.route.target].time)
    return [
        row["_time"]
        for output in target.outputs(classified.outputs)
        for row in engine.rows(
            f"SELECT {time} AS _time FROM ({fact_rows(db, output)[1]}) WHERE NOT _deleted"
        )
    ]


def _current(db: Database, target: Target, condition: str) -> list[Row]:
    columns = [column for column in target.route.columns if not column.startswith("_")]
    deletes = target.indexed or not target.is_fact
    ours = ["_partition", "_offset", "_load_id", *["_deleted"] * deletes]
    ours += [INDEX, ELEMENTS] if target.route.elements else []
    order = f"ORDER BY _offset, {INDEX}" if target.route.elements else "LIMIT 1"
    rows = target.current(db, condition)
    return db.store.rows(f"SELECT {names([*columns, *ours])} FROM {rows} {order}")
