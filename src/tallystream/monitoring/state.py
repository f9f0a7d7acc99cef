"""Whether the figures are current, and if not, since when and why. It reads the store alone.

`status`, `/api/v1/state`, the gauges and both pages all take their answer from here.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import Literal, get_args

from tallystream.batch.attempts import ALL, described
from tallystream.errors import Dependency
from tallystream.monitoring.panels import SAMPLE_SECONDS, with_topic
from tallystream.monitoring.secrets import without_secrets
from tallystream.project.model import Project, Stream
from tallystream.storage.batches import last_deliveries
from tallystream.storage.database import Database
from tallystream.storage.samples import last_read_whole, latest_samples
from tallystream.storage.workers import WorkerReport, read_reports

REPORT_SECONDS = 10
"""Between the reports of a process, unless something changes."""
SILENT_SECONDS = 3 * REPORT_SECONDS
"""A process that has not reported for this long is taken to have ended."""
BEHIND = timedelta(seconds=1.5 * SAMPLE_SECONDS)
"""With a batch's interval: a stream that is further behind its topic is catching up."""
OVERDUE = timedelta(minutes=1)
"""A sample, or a batch of messages that wait, should have come by then."""

Condition = Literal["current", "catching_up", "stale", "failed"]
CONDITIONS: tuple[Condition, ...] = ("current", "catching_up", "stale", "failed")
"""From best to worst."""
WaitingFor = Dependency | Literal["worker", "drain"]
WAITS: tuple[WaitingFor, ...] = (*get_args(Dependency), "worker", "drain")
Feed = Literal["topic", "http", "drain", "files"]
_LIVE = ("topic", "http")


@dataclass(frozen=True)
class StreamState:
    state: Condition
    fed_by: Feed
    last_success: datetime | None = None
    """When a batch of its messages was last stored."""
    lag: int | None = None
    """Offsets not yet read. None without a topic, and while it is not known."""
    waiting_for: WaitingFor | None = None
    as_of: datetime | None = None
    """All that had reached the topic or the intake by then is stored. For files, the last load."""
    cause: str | None = None
    """Why it is not current or, if it is, why nothing arrives."""


@dataclass(frozen=True)
class State:
    state: Condition
    as_of: datetime | None
    cause: str | None
    streams: dict[str, StreamState]


@dataclass(frozen=True)
class Sample:
    at: datetime
    lag: int
    waiting_since: datetime
    read_whole_at: datetime | None
    """The time of the last sample whose end offsets have all been read."""


@dataclass(frozen=True)
class Evidence:
    """What the store holds about one stream."""

    last_batch: datetime | None = None
    sample: Sample | None = None
    reports: Sequence[tuple[WorkerReport, float]] = field(default_factory=list)
    """The newest first, each with its age in seconds."""

    def running(self, *roles: str) -> list[WorkerReport]:
        return [it for it, age in self.reports if it.role in roles and age < SILENT_SECONDS]


def read_state(db: Database) -> State:
    store, project = db.store, db.project
    batches, reports = last_deliveries(store, list(project.streams)), read_reports(store)
    latest = latest_samples(store, with_topic(project))
    whole = last_read_whole(store, latest)
    samples = {
        row["stream"]: Sample(row["at"], row["lag"], row["waiting_since"], whole.get(row["stream"]))
        for row in latest
    }
    now, streams = datetime.now(UTC), {}
    for name, stream in project.streams.items():
        own = [each for each in reports if each[0].stream == name]
        streams[name] = stream_state(
            name, stream, Evidence(batches.get(name), samples.get(name), own), now
        )
    # A store that takes no writes gets no reports. Only a process that tries can tell.
    if refused := db.attempts.waits(ALL).get("report"):
        cause = without_secrets(f"Cannot write to the store. {refused.cause}", project)
        for name, each in streams.items():
            if each.waiting_for == "worker" and each.state == "stale":
                streams[name] = replace(each, waiting_for="store", cause=cause)
    return summary(streams)


def store_failed(project: Project, error: Exception, last: State | None) -> State:
    """The state while the store cannot be read, with the times that were `last` known."""
    cause, streams = without_secrets(described(error), project), {}
    for name, stream in project.streams.items():
        known = (last and last.streams.get(name)) or StreamState("failed", fed_by(stream))
        streams[name] = replace(known, state="failed", lag=None, waiting_for="store", cause=cause)
    return summary(streams)


def for_facts(state: State, project: Project, facts: Collection[str]) -> State:
    """What a tenant may know: the state of the streams behind these facts, and not their names."""
    streams = {stream for fact in facts for stream in project.streams_behind(fact)}
    # With no facts, the state of the store still concerns the caller.
    chosen = {
        name: each
        for name, each in state.streams.items()
        if name in streams or (each.state, each.waiting_for) == ("failed", "store")
    }
    found = summary(chosen)
    # The time of the last load would tell when other tenants' rows came.
    is_live = any(each.fed_by in _LIVE for each in chosen.values())
    return State(found.state, found.as_of if is_live else None, None, {})


def summary(streams: Mapping[str, StreamState]) -> State:
    """The worst state. Beside live streams, one that awaits its next load or drain is on time."""
    live = [each for each in streams.values() if each.fed_by in _LIVE]
    counted = {n: it for n, it in streams.items() if not (live and it.waiting_for == "drain")}
    worst = max((it.state for it in counted.values()), key=CONDITIONS.index, default=CONDITIONS[0])
    times = [each.as_of for each in live or streams.values() if each.as_of]
    as_of = (min(times) if len(times) == len(live) else None) if live else max(times, default=None)
    # A quiet producer is no cause for the whole, while a stream with no message at all is.
    worst_ones = {
        name: each
        for name, each in counted.items()
        if each.state == worst and each.cause and (worst != "current" or not each.last_success)
    }
    return State(worst, as_of, _causes(worst_ones) or None, dict(streams))


def _causes(streams: Mapping[str, StreamState]) -> str:
    """One cause for each thing that is waited for, since an outage gives each stream its own."""
    groups: dict[str | None, list[str]] = {}
    for name, each in streams.items():
        groups.setdefault(each.waiting_for or each.cause, []).append(name)
    sentences = []
    for names in groups.values():
        cause = streams[names[0]].cause
        same = [name for name in names if streams[name].cause == cause]
        sentences.append(f"{', '.join(same)}: {cause}")
        if others := [name for name in names if name not in same]:
            sentences.append(f"Also waiting: {', '.join(others)}.")
    return " ".join(sentences)


def fed_by(stream: Stream) -> Feed:
    if stream.topic and stream.consume == "always":
        return "topic"
    return "http" if stream.http else "drain" if stream.topic else "files"


def stream_state(name: str, stream: Stream, evidence: Evidence, now: datetime) -> StreamState:
    feed, sample = fed_by(stream), evidence.sample
    workers, blocked = evidence.running("ingesting"), _blocked(evidence)
    is_sampled = (
        sample is not None
        and now - sample.at < OVERDUE
        and bool(evidence.running("ingesting", "watching"))
        and not (blocked and blocked.waiting_for == "broker" and blocked.since > sample.at)
    )
    lag = sample.lag if sample and is_sampled else None
    known = StreamState(
        "current", feed, evidence.last_batch, lag, as_of=_as_of(feed, evidence, now)
    )

    def state(condition: Condition, cause: str, on: WaitingFor | None = None) -> StreamState:
        return replace(known, state=condition, cause=cause, waiting_for=on)

    # Between drains, a broker that is unreachable holds up nothing.
    if blocked and (workers or feed == "topic" or blocked.job == "release"):
        alone = " No worker is running, either." * (feed in _LIVE and not workers)
        return state("stale", blocked.cause + alone, blocked.waiting_for or None)
    last = next((it for it, _ in evidence.reports if it.role not in ("watching", "left")), None)
    if last and last.role == "failed" and not workers:
        return state("failed", f"The last worker ended on an error. {last.cause}", "worker")
    if feed in _LIVE and not workers:
        return state("stale", "No worker is running. Start `tallystream run`.", "worker")
    if feed == "topic":
        if late := _lateness(stream, evidence, lag, now):
            return state(*late)
    elif lag and sample:
        if workers and feed == "drain":
            return state("catching_up", f"{_offsets(lag)} still to be read.")
        if not (known.as_of and known.as_of > sample.at):
            waiting = f"{_offsets(lag)} left for `tallystream run --drain {name}`."
            return state("stale", waiting, "drain")
    if not evidence.last_batch:
        return state("current", "No message has ever arrived.")
    if feed == "topic" and not lag and now - evidence.last_batch > OVERDUE + stream.batch.interval:
        return state("current", "The producer is quiet: Kafka answers, and nothing is unread.")
    return known


def _lateness(
    stream: Stream, evidence: Evidence, lag: int | None, now: datetime
) -> tuple[Condition, str, WaitingFor | None] | None:
    """For a topic whose workers report no wait."""
    sample, interval = evidence.sample, stream.batch.interval
    began = max(worker.since for worker in evidence.running("ingesting"))
    if lag is None or sample is None:
        return "catching_up", "The lag is not known yet.", None
    if not lag:
        return None
    if now - max(began, sample.waiting_since, evidence.last_batch or began) > OVERDUE + interval:
        cause = (
            f"{_offsets(lag)} unread, and no batch has been stored for over a minute. A producer's "
            "open transaction can hold them back."
        )
        return "stale", cause, "broker"
    if not sample.read_whole_at or sample.at - sample.read_whole_at > BEHIND + interval:
        return "catching_up", f"{_offsets(lag)} still to be read.", None
    return None


def _blocked(evidence: Evidence) -> WorkerReport | None:
    """The longest wait of any worker, since one worker's partitions are enough to miss figures.

    A process that cannot sample the topic holds up nothing if another has sampled it since.
    """
    sample = evidence.sample
    waiting = [
        report
        for report in evidence.running("ingesting", "watching")
        if report.job and not (report.job == "sample" and sample and sample.at > report.since)
    ]
    return min(waiting, key=lambda it: (it.job == "sample", it.since), default=None)


def _as_of(feed: Feed, evidence: Evidence, now: datetime) -> datetime | None:
    if feed == "files":
        return evidence.last_batch
    if feed == "http":
        # A request is answered only once it is stored, so nothing is outstanding while one can be.
        times = [
            it.since if it.job else now if age < SILENT_SECONDS else now - timedelta(seconds=age)
            for it, age in evidence.reports
            if it.role == "ingesting"
        ]
        ended = [it.since for it, _ in evidence.reports if it.role in ("stopped", "failed")]
        return max([*times, *ended], default=evidence.last_batch)
    drains = [it.since for it, _ in evidence.reports if it.role == "drained"]
    sampled = evidence.sample.read_whole_at if evidence.sample else None
    return max(filter(None, [sampled, *drains]), default=None)


def _offsets(count: int) -> str:
    return "1 offset is" if count == 1 else f"{count:,} offsets are"
