"""Which offsets are old enough that their text may rightly be gone."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from tallystream.audit.findings import Place
from tallystream.audit.parts import Parts
from tallystream.clickhouse.quoting import literal
from tallystream.project.definition import with_defaults
from tallystream.project.types import parse_duration
from tallystream.storage.applied import APPLIED
from tallystream.storage.database import Database
from tallystream.storage.raw import RAW

NEVER = 2**63 - 1


def first_original(db: Database, place: Place, parts: Parts, kafka_low: int | None) -> int:
    """No offset below this one can be read again."""
    [row] = db.store.rows(f"SELECT minOrNull(offset) AS first FROM ({_raw(place, parts)})")
    in_raw = None if db.plans[place.stream].private else row["first"]
    return min(first for first in (in_raw, kafka_low, NEVER) if first is not None)


def first_kept_reject(db: Database, place: Place, parts: Parts, facts: Sequence[str]) -> int:
    """No reject from this offset on can have expired, to judge by when its neighbours arrived."""
    cutoff = datetime.now(UTC) - _shortest(db, place.stream)
    source = db.sources(place.stream).get(place.source)
    if source and source["seen_at"] > cutoff:
        return 0
    here = f"source = {place.source} AND partition = {place.partition}"
    selects = [f"SELECT offset, arrived FROM ({select}) WHERE {here}" for select in facts]
    arrivals = " UNION ALL ".join([*selects, _raw(place, parts, "NOT redelivered")])
    [old] = db.store.rows(f"""
        SELECT maxOrNull(offset) AS last FROM ({arrivals}) WHERE arrived <= {literal(cutoff)}""")
    after = -1 if old["last"] is None else old["last"]
    [new] = db.store.rows(
        f"SELECT minOrNull(offset) AS first FROM ({arrivals}) WHERE offset > {after}"
    )
    return NEVER if new["first"] is None else int(new["first"])


def _raw(place: Place, parts: Parts, condition: str = "1") -> str:
    return f"""
        SELECT offset, arrived_at AS arrived FROM {RAW.name}
        WHERE (stream, source, partition) = {literal(tuple(place))}
            AND {condition} AND {parts.readable(RAW.name)}"""


def _shortest(db: Database, stream: str) -> timedelta:
    """A reject keeps the retention under which it was written."""
    kept = [db.project.streams[stream].retention.rejects]
    for row in db.store.rows(f"SELECT record FROM {APPLIED.name}"):
        streams = with_defaults(json.loads(row["record"]).get("definition", {}))["streams"]
        if stream in streams:
            kept.append(parse_duration(streams[stream]["retention"]["rejects"]))
    return min(kept)
