"""Each panel shows its fault."""

from contextlib import closing
from datetime import timedelta
from unittest import mock

import pytest

from tallystream.errors import Unavailable
from tallystream.monitoring.sampler import Sampler
from tallystream.monitoring.state import read_state
from tallystream.runtime.draining import drain_database
from tests.health import clicks, feed_at, now, orders, panel, write_project

MINUTE, HOUR, DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)


@pytest.fixture
def db(work):
    write_project(work)
    with work.open() as db:
        yield db


def total(rows, column):
    return sum(row[column] for row in rows)


def test_a_stalled_parse_ages_freshness_while_flow_goes_on(work, db):
    last_good = now() - 20 * MINUTE
    feed_at(work, db, last_good, "clicks", clicks(3), 0)
    work.feed(db, "clicks", clicks(4, at="yesterday"), 3)
    with (
        mock.patch(
            "tallystream.ingest.classifier.Classifier.classify", side_effect=Unavailable("away")
        ),
        pytest.raises(Unavailable),
    ):
        work.feed(db, "clicks", clicks(5), 7)

    stalled, never = panel(db, "freshness")
    assert stalled["written_at"] == last_good
    assert stalled["age_seconds"] >= 20 * 60
    assert never == {"stream": "orders", "written_at": None, "age_seconds": None}
    assert total(panel(db, "flow", start=now() - 10 * MINUTE), "deliveries") == 4 + 5


def test_a_snapshot_that_changes_nothing_is_fresh(work, db):
    feed_at(work, db, now() - DAY, "orders", orders(3), 0)
    again = now()
    work.feed(db, "orders", orders(3), 3)
    assert db.store.rows("SELECT max(_offset) AS winner FROM orders") == [{"winner": 2}]
    assert panel(db, "freshness", "orders")[0]["written_at"] >= again


def test_a_redelivery_counts_in_flow_and_nowhere_else(work, db):
    minute = now().replace(second=0, microsecond=0) - 10 * MINUTE
    messages = [*clicks(3), "broken"]
    feed_at(work, db, minute, "clicks", messages, 0)
    feed_at(work, db, minute + 2.5 * MINUTE, "clicks", [*messages, *clicks(1, kind="other")], 0)

    assert [(r["time"], r["deliveries"], r["redeliveries"]) for r in panel(db, "flow")] == [
        (minute + MINUTE, 4, 0),
        (minute + 3 * MINUTE, 5, 4),
    ]
    assert panel(db, "rejects", "clicks") == [
        {"stream": "clicks", "rejected": 1, "arrived": 5, "share": 0.2}
    ]
    assert panel(db, "freshness", "clicks")[0]["written_at"] == minute


def test_the_reject_share_is_right_after_raw_rows_expire(work, db):
    feed_at(work, db, now() - 4 * DAY, "clicks", [*clicks(2), *["broken"] * 6], 0)
    work.feed(db, "clicks", clicks(2), 8)
    week = {"start": now() - 7 * DAY}

    # The engine drops a row that is past its time as it is written.
    assert total(panel(db, "flow", **week), "deliveries") == 2
    assert panel(db, "rejects", "clicks", **week)[0]["share"] == 6 / 10
    assert panel(db, "rejects", "clicks")[0]["share"] == 0
    assert panel(db, "rejects", "orders")[0]["share"] is None


def test_the_reject_share_stays_within_all_when_a_batch_stalls_half_written(work, db):
    with (
        mock.patch("tallystream.storage.ledger.Ledger.write", side_effect=Unavailable("away")),
        pytest.raises(Unavailable),
    ):
        work.feed(db, "clicks", ["broken"] * 3)
    assert panel(db, "rejects", "clicks")[0]["share"] == 1


def test_arrivals_older_than_the_kept_rejects_do_not_thin_the_share(work, db):
    feed_at(work, db, now() - 6 * DAY, "orders", orders(50), 0)
    work.feed(db, "orders", [*orders(1), "broken"], 50)
    assert panel(db, "rejects", "orders", start=now() - 7 * DAY)[0]["share"] == 0.5


def test_snapshots_ignore_the_window_and_outlive_raw_rows(work, db):
    came = [now() - 30 * DAY + day * DAY + day**2 * MINUTE for day in range(11)]
    for day, moment in enumerate(came):
        sent = orders(2, f"2026-03-{day + 1:02}")
        feed_at(work, db, moment, "orders", sent, 2 * day, load_id=f"run-{day}")
    feed_at(work, db, came[-1] + HOUR, "orders", orders(2, "2026-03-11"), 22)

    db.store.execute(f"OPTIMIZE TABLE {db.store.physical('_raw')} FINAL")
    assert db.store.rows("SELECT count() AS kept FROM _raw") == [{"kept": 0}]
    rows = panel(db, "snapshots")
    assert rows == panel(db, "snapshots", end=now() - 1000 * DAY)
    assert [(r["snapshot"], r["arrived_at"], r["load_id"], r["pause_seconds"]) for r in rows] == [
        (f"2026-03-{day + 1:02}", came[day], f"run-{day}", 86_400 + 60 * (2 * day - 1))
        for day in range(10, 0, -1)
    ]


def test_a_snapshot_of_rejects_alone_is_failed_until_one_passes(work, db):
    def listed():
        return {(row["snapshot"], row["load_id"]): row["failed"] for row in panel(db, "snapshots")}

    loads = {
        "mixed": [*orders(1, "2026-03-01"), *orders(1, "2026-03-01", id="x"), "broken"],
        "invalid": [*orders(2, "2026-03-02", id="x"), *orders(1, "2026-03-03")],
        "missing": [{"snapshot_date": "2026-03-04"}],
        "unreadable": [*orders(1, "soon"), *orders(1, None, id="x"), "broken"],
    }
    for number, (load, messages) in enumerate(loads.items()):
        work.feed(db, "orders", messages, 10 * number, load_id=load)
    failed = {("2026-03-02", "invalid"), ("2026-03-04", "missing"), ("", "unreadable")}
    passed = {("2026-03-01", "mixed"), ("2026-03-03", "invalid")}
    assert listed() == dict.fromkeys(failed, True) | dict.fromkeys(passed, False)
    assert "Failed: the snapshot 2026-03-04, of which every" in work.cli("status").out

    work.feed(db, "orders", orders(1, "2026-03-02"), 50, load_id="again")
    assert listed()["2026-03-02", "invalid"] is False


def test_rows_that_apply_writes_are_fresh_and_can_pass_a_failed_snapshot(work):
    project = """
        streams:
          sales: {snapshot: day, fields: {at: timestamp, day: date}, checks: {old: day < today()}}
        """
    work.write(project.replace("today()", "'2026-03-02'"))
    with work.open() as db:
        sent = [{"at": "2026-03-01T10:00:00Z", "day": f"2026-03-0{day}"} for day in (1, 2)]
        feed_at(work, db, now() - HOUR, "sales", sent, 0)
        assert panel(db, "freshness")[0]["written_at"] is None
        assert [row["failed"] for row in panel(db, "snapshots")] == [True, False]
    before = now()
    work.write(
        project.replace("today()", "'2027-01-01'") + "facts: {sales: {time: at, from: sales}}"
    )
    work.cli("apply")
    with work.open() as db:
        assert panel(db, "freshness")[0]["written_at"] >= before
        assert [row["failed"] for row in panel(db, "snapshots")] == [False, False]
        assert panel(db, "rejects", start=now() - DAY)[0]["arrived"] == 2
        assert read_state(db).streams["sales"].last_success < before


class Watch:
    """A project on real topics, whose samples are taken at chosen minutes of the last hour."""

    def __init__(self, db):
        self.db = db
        self.start = now().replace(second=0, microsecond=0) - 30 * MINUTE
        self._sampler = Sampler(db, lambda: self._moment)

    def sample(self, minutes):
        self._moment = self.start + minutes * MINUTE
        self._sampler.sample()

    def consume(self):
        drain_database(self.db, ["clicks"])

    def series(self, name, *columns, stream=None, **window):
        rows = panel(self.db, name, stream, **window)
        return {(r["time"] - self.start) / MINUTE: tuple(r[c] for c in columns) for r in rows}

    def waited(self):
        sql = "SELECT at, waiting_since FROM _samples WHERE stream = 'clicks' ORDER BY at"
        return [(row["at"] - row["waiting_since"]) / MINUTE for row in self.db.store.rows(sql)]

    def close(self):
        self._sampler.close()


@pytest.fixture
def topics(work, real_kafka):
    names = {"clicks": real_kafka.topic(2), "orders": real_kafka.topic()}
    write_project(work, real_kafka, **names)
    return names


@pytest.fixture
def watch(work, topics):
    with work.open() as db, closing(Watch(db)) as watch:
        yield watch


def test_a_stopped_consumer_opens_convergence_and_grows_lag(real_kafka, topics, watch):
    def produce(count):
        for partition in (0, 1):
            real_kafka.produce(topics["clicks"], clicks(count), partition)

    produce(50)
    real_kafka.produce(topics["orders"], orders(7))
    watch.consume()
    for minute in (0.5, 1.2, 1.7, 2.5, 3.5):
        watch.sample(minute)
        produce(5)
    watch.consume()
    watch.sample(4.5)

    # What came before the first sample is in no bar, and the stream on demand in none.
    bars = {1: (0, 0), 2: (20, 0), 3: (10, 0), 4: (10, 0), 5: (10, 50)}
    assert watch.series("convergence", "produced", "landed") == bars
    assert watch.series("convergence", "produced", "landed", step=5) == bars
    late = watch.series("convergence", "produced", "landed", start=watch.start + 2.5 * MINUTE)
    assert late == {edge: bars[edge] for edge in (3, 4, 5)}

    lag = watch.series("lag", "messages", "consumer_group", stream="clicks")
    group = watch.db.group("clicks")
    assert lag == {edge: (n, group) for edge, n in {1: 0, 2: 20, 3: 30, 4: 40, 5: 0}.items()}
    assert watch.waited() == pytest.approx([0, 0, 0.5, 1.3, 2.3, 0])
    assert set(watch.series("lag", "messages", stream="orders").values()) == {(7,)}
    # A drain leaves the time at which it began, and no worker.
    drained = read_state(watch.db).streams["clicks"]
    assert (drained.waiting_for, drained.lag) == ("worker", None)
    assert watch.start + 5 * MINUTE < drained.as_of < drained.last_success


def test_transaction_markers_look_like_no_gap(real_kafka, topics, watch):
    watch.sample(0.5)
    for abort in (False, True):
        with real_kafka.transaction(abort) as produce:
            produce(topics["clicks"], clicks(3), 0)
    watch.consume()
    watch.sample(1.5)
    assert watch.series("convergence", "produced", "landed")[2] == (8, 8)
    assert watch.series("lag", "messages", stream="clicks")[2] == (0,)


def test_lag_grows_on_while_retention_passes_a_stuck_consumer(work, real_kafka, topics, watch):
    real_kafka.produce(topics["clicks"], clicks(5), 0)
    watch.consume()
    watch.sample(0.5)
    real_kafka.produce(topics["clicks"], clicks(30), 0)
    real_kafka.delete_records(topics["clicks"], before=25)
    watch.sample(1.5)
    watch.consume()
    watch.sample(2.5)
    assert watch.series("lag", "messages", stream="clicks") == {1: (0,), 2: (30,), 3: (0,)}
    assert watch.series("convergence", "produced", "landed") == {1: (0, 0), 2: (30, 0), 3: (0, 10)}


def test_a_recreated_topic_gives_no_negative_bar(real_kafka, topics, watch):
    real_kafka.produce(topics["clicks"], clicks(50))
    watch.sample(0.5)
    real_kafka.delete_topic(topics["clicks"])
    watch.sample(1.5)
    real_kafka.topic(name=topics["clicks"])
    watch.sample(2.2)
    real_kafka.produce(topics["clicks"], clicks(4))
    watch.sample(2.7)
    assert watch.series("convergence", "produced") == {1: (0,), 3: (4,)}
    assert set(watch.series("lag", "messages", stream="orders")) == {1, 2, 3}


def test_workers_take_turns_at_sampling(watch):
    with closing(Watch(watch.db)) as other:
        other.start = watch.start
        for minutes in (0.01, 0.02, 0.5):
            watch.sample(minutes)
            other.sample(minutes)
    assert len(watch.waited()) == 2
