"""What the health page shows. It reads the store alone, and never Kafka."""

import time
from dataclasses import asdict
from datetime import datetime
from typing import Any, Literal
from zoneinfo import ZoneInfo

from tallystream.clickhouse.base import Row
from tallystream.monitoring import panels
from tallystream.monitoring.drift import drift
from tallystream.monitoring.state import read_state
from tallystream.monitoring.status import stream_status
from tallystream.storage.database import Database
from tallystream.storage.parked import parked_by_dimension, parked_groups
from tallystream.storage.rejects import newest_rejects, reject_causes
from tallystream.storage.samples import latest_samples

Length = Literal["15m", "1h", "6h", "24h", "7d"]
_SECONDS_AND_STEP: dict[Length, tuple[int, int]] = {
    "15m": (900, 20),
    "1h": (3600, 60),
    "6h": (6 * 3600, 300),
    "24h": (24 * 3600, 1800),
    "7d": (7 * 24 * 3600, 3 * 3600),
}
MOST_KEYS = 5
MOST_CAUSES = 4


def overview(db: Database, length: Length, stream: str | None = None) -> dict[str, Any]:
    """The ledger and the six panels, for one stream or for all."""
    chosen, window = db.streams(stream), _window(db, length, stream)
    topics = [name for name in panels.with_topic(db.project) if name in chosen]
    causes = reject_causes(db.store, chosen, window.contains("arrived_at"))
    ledger = [{"stream": name, **asdict(stream_status(db, name))} for name in chosen]
    findings = sum(len(drift(db, name)) for name in chosen)
    # These come last and together, since the panels set them side by side.
    six = {name: db.store.rows(sql(db.project, window)) for name, sql in panels.PANELS.items()}
    states, samples = read_state(db).streams, latest_samples(db.store, topics)
    return {
        **_frame(db, window),
        "states": [{"stream": name, **asdict(states[name])} for name in chosen],
        "ledger": ledger,
        "drift": findings,
        **six,
        "causes": [row for row in causes[:MOST_CAUSES] if row["in_window"]],
        "samples": [
            {key: row[key] for key in ("stream", "consumer_group", "at", "lag", "lag_seconds")}
            for row in sorted(samples, key=lambda row: row["stream"])
        ],
    }


def rejected_and_parked(db: Database, length: Length, stream: str | None = None) -> dict[str, Any]:
    """What is rejected and what is parked, by cause, and how messages differ from the contract."""
    chosen, window = db.streams(stream), _window(db, length, stream)
    return {
        **_frame(db, window),
        "rejects": reject_causes(db.store, chosen, window.contains("arrived_at")),
        "parked": _parked(db, chosen),
        "drift": [{"stream": name, **asdict(each)} for name in chosen for each in drift(db, name)],
    }


def rejected_messages(db: Database, stream: str, kind: str, field: str) -> list[Row]:
    db.project.stream(stream)
    return newest_rejects(db, stream, kind, field)


def _parked(db: Database, streams: list[str]) -> list[Row]:
    waits = parked_by_dimension(db.store, streams)
    keys = parked_groups(db.store, streams) if waits else []
    for wait in waits:
        place, dimension = (wait["stream"], wait["dimension"]), wait["dimension"]
        own = [row for row in keys if (row["stream"], row["dimension"]) == place]
        wait["keys"] = [{"key": row["key"], "messages": row["messages"]} for row in own[:MOST_KEYS]]
        wait["more_keys"] = len(own) > MOST_KEYS
        declared = db.project.dimensions.get(dimension)
        wait["most_attempts"] = declared and declared.parking.attempts
    return waits


def _window(db: Database, length: Length, stream: str | None) -> panels.Window:
    now = int(time.time())
    seconds, step = _SECONDS_AND_STEP[length]
    # On a bar's edge, so that all panels cover the same time.
    start = now - seconds - (now - seconds) % max(step, panels.SHORTEST_CONVERGENCE_STEP)
    return panels.Window.of(start, now, step, db.streams(stream))


def _frame(db: Database, window: panels.Window) -> dict[str, Any]:
    project = db.project
    start, end = (
        datetime.fromtimestamp(int(seconds), ZoneInfo(project.timezone))
        for seconds in (window.start, window.end)
    )
    return {
        "project": project.name,
        "timezone": project.timezone,
        "window": {
            "from": start,
            "to": end,
            "step": int(window.step),
            "convergence_step": max(int(window.step), panels.SHORTEST_CONVERGENCE_STEP),
        },
        "meanings": panels.MEANINGS,
        "streams": [
            {
                "name": name,
                "topic": stream.topic,
                "continuous": name in panels.continuous(project),
                "snapshot": stream.snapshot,
                "raw_seconds": stream.retention.raw.total_seconds(),
            }
            for name, stream in project.streams.items()
        ],
    }
