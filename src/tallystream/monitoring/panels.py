"""The SQL of the six panels, for the health page, the Grafana dashboard and the gauges alike.

Grafana sends none of the store's settings, so nothing here may depend on one.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from tallystream.clickhouse.quoting import literal, one_of
from tallystream.project.model import Project
from tallystream.storage.batches import BATCHES, last_batch_at
from tallystream.storage.failed_snapshots import FAILED_SNAPSHOTS
from tallystream.storage.raw import RAW
from tallystream.storage.rejects import REJECTS
from tallystream.storage.samples import SAMPLES

SAMPLE_SECONDS = 10
SHORTEST_CONVERGENCE_STEP = 60
SNAPSHOTS_SHOWN = 10


@dataclass(frozen=True)
class Window:
    """A page's range and streams. Each part is SQL, so that it can be a macro of Grafana's."""

    start: str
    """Epoch seconds."""
    end: str
    """Epoch seconds; that second is included."""
    step: str
    """Seconds."""
    streams: str
    """The right side of IN."""

    @classmethod
    def of(cls, start: int, end: int, step: int, streams: Iterable[str]) -> "Window":
        return cls(str(start), str(end), str(step), one_of(streams))

    def contains(self, column: str) -> str:
        return f"{column} >= {_time(self.start)} AND {column} < {_time(f'{self.end} + 1')}"

    def whole_steps(self, shortest: int = 1) -> "Window":
        """The same, begun early enough for the first bar to be a full one."""
        step = f"greatest({self.step}, {shortest})"
        return Window(f"intDiv({self.start}, {step}) * {step}", self.end, step, self.streams)

    def right_edge(self, column: str) -> str:
        return _time(f"(intDiv(toUnixTimestamp({column}), {self.step}) + 1) * {self.step}")


def _time(seconds: str) -> str:
    return f"toDateTime64({seconds}, 0, 'UTC')"


def with_topic(project: Project) -> list[str]:
    return [name for name, stream in project.streams.items() if stream.topic]


def continuous(project: Project) -> list[str]:
    """The streams that `run` consumes."""
    return [name for name in with_topic(project) if project.streams[name].consume == "always"]


def freshness(project: Project, window: Window) -> str:
    """By writes, not by the rows that won: a snapshot that changes nothing is still fresh."""
    newest = "\nUNION ALL\n".join(
        f"""SELECT {literal(stream)} AS stream, maxOrNull(at) AS written_at
            FROM ({last_batch_at(stream, "written > 0")})"""
        for stream in project.streams
    )
    return f"""
        SELECT stream, written_at, dateDiff('second', written_at, now()) AS age_seconds
        FROM ({newest}) WHERE stream IN {window.streams} ORDER BY stream"""


def flow(_: Project, window: Window) -> str:
    window = window.whole_steps()
    return f"""
        SELECT {window.right_edge("arrived_at")} AS time, toString(stream) AS stream,
            count() AS deliveries, countIf(redelivered) AS redeliveries
        FROM {RAW.name} AS raw
        WHERE raw.stream IN {window.streams} AND {window.contains("arrived_at")}
        GROUP BY time, stream ORDER BY time, stream"""


def rejects(project: Project, window: Window) -> str:
    """The messages that arrived in the window and are still rejected.

    Arrivals come from `_batches`, since raw rows may expire before rejects do. Where the
    window reaches past the rejects that are kept, neither side counts.
    """
    names = literal(list(project.streams))
    kept = [int(stream.retention.rejects.total_seconds()) for stream in project.streams.values()]
    horizon = f"now() - {literal(kept)}[indexOf({names}, toString(stream))]"
    return f"""
        SELECT stream, sum(bad) AS rejected,
            greatest(sum(new), rejected) AS arrived, -- a reject is stored before its batch is
            rejected / nullIf(arrived, 0) AS share
        FROM (
            SELECT arrayJoin({names}) AS stream, toInt64(0) AS new, toInt64(0) AS bad
            UNION ALL
            SELECT stream, sum(delivered - redelivered), 0 FROM {BATCHES.name} FINAL
            WHERE {window.contains("at")} AND at >= {horizon} GROUP BY stream
            UNION ALL
            SELECT stream, 0, toInt64(count()) FROM {REJECTS.name} FINAL
            WHERE NOT resolved AND {window.contains("arrived_at")} AND arrived_at >= {horizon}
            GROUP BY stream)
        WHERE stream IN {window.streams} GROUP BY stream ORDER BY stream"""


def convergence(project: Project, window: Window) -> str:
    """Both sides count offsets, so a transaction's marker is produced and landed alike."""
    window = window.whole_steps(SHORTEST_CONVERGENCE_STEP)
    # The samples before the window fall into one bar, which only gives the first its base.
    return f"""
        SELECT time, toString(stream) AS stream,
            sum(last.1 - before.1) AS produced, sum(last.2 - before.2) AS landed
        FROM (
            SELECT time, stream, last, lagInFrame(last, 1, first) OVER (
                PARTITION BY stream, source ORDER BY time ROWS 1 PRECEDING) AS before
            FROM (
                SELECT greatest({window.right_edge("at")}, {_time(window.start)}) AS time,
                    stream, source,
                    argMin((produced, landed), at) AS first, argMax((produced, landed), at) AS last
                FROM {SAMPLES.name}
                WHERE stream IN {window.streams} AND stream IN {one_of(continuous(project))}
                    AND at < {_time(f"{window.end} + 1")}
                GROUP BY time, stream, source))
        WHERE time > {_time(window.start)} GROUP BY time, stream ORDER BY time, stream"""


def lag(_: Project, window: Window) -> str:
    window = window.whole_steps()
    return f"""
        SELECT {window.right_edge("at")} AS time, toString(consumer_group) AS consumer_group,
            toString(stream) AS stream, argMax(lag, at) AS messages
        FROM {SAMPLES.name} AS samples
        WHERE samples.stream IN {window.streams} AND {window.contains("at")}
        GROUP BY time, consumer_group, stream ORDER BY time, consumer_group, stream"""


def snapshots(project: Project, window: Window) -> str:
    """The last few of each stream, whatever the window's times. One has failed if all is rejected.

    Messages that name no readable snapshot count as one with an empty name, for each load and day
    in which no snapshot has a name and rejects are left.
    """
    named = [name for name, stream in project.streams.items() if stream.snapshot]
    chosen = f"stream IN {window.streams} AND stream IN {one_of(named)}"
    batches = f"""
        SELECT stream, snapshot, at, load_id, 1 AS passed
        FROM {BATCHES.name} ARRAY JOIN snapshots AS snapshot WHERE {chosen}
        UNION ALL
        SELECT stream, snapshot, at, load_id, 0 FROM {FAILED_SNAPSHOTS.name} WHERE {chosen}"""
    load = "stream, load_id, toDate(at, 'UTC')"
    return f"""
        SELECT toString(stream) AS stream, snapshot, arrived_at, load AS load_id,
            dateDiff('second', lagInFrame(toNullable(arrived_at)) OVER (
                PARTITION BY stream ORDER BY arrived_at, snapshot ROWS 1 PRECEDING
            ), arrived_at) AS pause_seconds, failed
        FROM (
            SELECT stream, snapshot, min(at) AS arrived_at, argMin(load_id, at) AS load,
                toBool(NOT max(passed)) AS failed
            FROM ({batches})
            WHERE passed OR snapshot != '' OR (
                ({load}) NOT IN (SELECT {load} FROM ({batches}) WHERE snapshot != '')
                AND ({load}) IN (
                    SELECT stream, load_id, toDate(arrived_at, 'UTC') FROM {REJECTS.name} FINAL
                    WHERE NOT resolved AND {chosen}))
            GROUP BY stream, snapshot, if(snapshot = '', toString(({load})), ''))
        ORDER BY arrived_at DESC, snapshot DESC LIMIT {SNAPSHOTS_SHOWN} BY stream"""


PANELS: dict[str, Callable[[Project, Window], str]] = {
    panel.__name__: panel for panel in (freshness, flow, rejects, convergence, lag, snapshots)
}
MEANINGS = {
    "freshness": "Time since the last row reached the facts",
    "flow": "Deliveries per interval, with redeliveries",
    "rejects": "Of the messages that arrived in the window",
    "convergence": "Produced in Kafka, and landed here",
    "lag": "Messages not yet read, by consumer group",
    "snapshots": "The last ten, whatever the window",
}
