"""Which offsets are so old that retention may have removed their text."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from tallystream.audit.findings import PartitionId
from tallystream.audit.parts import Parts
from tallystream.clickhouse.quoting import literal
from tallystream.project.definition import with_defaults
from tallystream.project.types import parse_duration
from tallystream.storage.applied import all_definitions
from tallystream.storage.database import Database
from tallystream.storage.messages import arrivals
from tallystream.storage.raw import RAW

NEVER = 2**63 - 1


def first_original(db: Database, place: PartitionId, parts: Parts, kafka_low: int | None) -> int:
    """No offset below this one can be read again."""
    raw = arrivals(RAW, place.stream, parts.readable(RAW.name))
    in_raw = NEVER if db.plans[place.stream].private else _lowest(db, _in_partition(place, [raw]))
    return in_raw if kafka_low is None else min(in_raw, kafka_low)


def first_kept_reject(db: Database, place: PartitionId, parts: Parts, facts: Sequence[str]) -> int:
    """No reject from this offset on can have expired, going by when nearby offsets arrived."""
    cutoff = datetime.now(UTC) - _shortest_retention(db, place.stream)
    source = db.sources(place.stream).get(place.source)
    if source and source["seen_at"] > cutoff:
        return 0
    raw = arrivals(RAW, place.stream, f"NOT redelivered AND {parts.readable(RAW.name)}")
    known = _in_partition(place, [*facts, raw])
    [old] = db.store.rows(f"""
        SELECT ifNull(maxOrNull(offset), -1) AS last FROM ({known})
        WHERE arrived <= {literal(cutoff)}""")
    return _lowest(db, f"SELECT offset FROM ({known}) WHERE offset > {old['last']}")


def _in_partition(place: PartitionId, selects: Sequence[str]) -> str:
    here = f"source = {place.source} AND partition = {place.partition}"
    return " UNION ALL ".join(f"SELECT offset, arrived FROM ({s}) WHERE {here}" for s in selects)


def _lowest(db: Database, offsets: str) -> int:
    [row] = db.store.rows(f"SELECT minOrNull(offset) AS first FROM ({offsets})")
    return NEVER if row["first"] is None else int(row["first"])


def _shortest_retention(db: Database, stream: str) -> timedelta:
    """A reject keeps the retention under which it was written."""
    kept = [db.project.streams[stream].retention.rejects]
    for definition in all_definitions(db.store):
        if settings := with_defaults(definition)["streams"].get(stream):
            kept.append(parse_duration(settings["retention"]["rejects"]))
    return min(kept)
