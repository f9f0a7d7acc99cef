"""What must hold. Each check returns the differences that it finds, in words."""

import time
from contextlib import closing, suppress
from datetime import datetime
from decimal import Decimal

from confluent_kafka import KafkaException

from tallystream.clickhouse.connect import connect
from tallystream.clickhouse.errors import StoreOwnerExited
from tallystream.errors import Unavailable
from tallystream.project.loader import load_project
from tallystream.storage.ledger import Ledger
from tallystream.storage.ranges import subtract_ranges
from tests.faults.recount import OUTCOMES, QUERIES, ZONE, Recount

STALLED = 90
"""Seconds without progress after which the workers are given up on."""


def early_commits(rig):
    """Recounting cannot show these, since a worker resumes from the ledger when that is lower."""
    found = []
    with suppress(Unavailable, StoreOwnerExited, KafkaException):
        committed = {s: rig.kafka.committed(topic, topic) for s, topic in rig.topics.items()}
        with closing(connect(load_project(rig.work.folder))) as store:
            for stream, offsets in committed.items():
                spans = Ledger(store).spans(stream)
                for partition, offset in offsets.items():
                    stored = [range(s.first, s.until) for s in spans if s.partition == partition]
                    found += [
                        f"Offsets {gap.start} to {gap.stop - 1} of {stream}:{partition} are "
                        "committed and not stored."
                        for gap in subtract_ranges([range(offset)], stored)
                    ]
    return found


def recount(rig):
    records = {stream: rig.kafka.read(topic) for stream, topic in rig.topics.items()}
    return Recount(records, rig.traffic.schemas, rig.traffic.erased)


def outcomes(rig, expected):
    """Waits for the workers to catch up."""
    wanted = {
        stream: {outcome: counts[outcome] for outcome in OUTCOMES} | {"arrived": counts.total()}
        for stream, counts in expected.outcomes.items()
    }
    held, since = None, time.monotonic()
    while time.monotonic() < since + STALLED:
        status = rig.work.cli("status", "--format", "json").json["streams"]
        now = {stream: {key: status[stream][key] for key in wanted[stream]} for stream in wanted}
        if now == wanted:
            return []
        if now != held:
            held, since = now, time.monotonic()
        time.sleep(1)
    return [f"The ledger says {held}, and the recount {wanted}."]


def metrics(rig, expected):
    found, project = [], load_project(rig.work.folder)
    for metric, fact, *definition, grain, by in (it for it in QUERIES if it[0] in project.metrics):
        rows = rig.work.rows("query", metric, "--grain", grain, *(["--by", by] if by else []))
        values = {(row["bucket"], row.get(by)): Decimal(row["value"]) for row in rows}
        values = {group: value for group, value in values.items() if value}
        wanted = expected.metric(fact, *definition, grain, by)
        if retention := project.facts[fact].retention:
            first = str(datetime.now(ZONE).date() - retention)
            wanted = {group: value for group, value in wanted.items() if group[0] >= first}
        assert wanted, f"no traffic for {metric}"
        if wrong := [each for each in values | wanted if values.get(each) != wanted.get(each)]:
            found.append(
                f"{metric} differs from the recount in {len(wrong)} of {len(wanted)} values: "
                f"{wrong[0]} is {values.get(wrong[0])}, not {wanted.get(wrong[0])}."
            )
    return found


def dead_letters(rig, expected):
    letters = set()
    for letter in rig.kafka.read(rig.dead_letters):
        headers = dict(letter.headers)
        place = (int(headers[f"tallystream.{key}"]) for key in ("partition", "offset"))
        letters.add((*place, letter.value))
    letters -= expected.erased_rejects
    if letters == expected.dead_letters:
        return []
    missing, extra = expected.dead_letters - letters, letters - expected.dead_letters
    return [f"The dead-letter topic lacks {len(missing)} rejects, and has {len(extra)} others."]


def erased_text(rig):
    people = ", ".join(map(str, [-1, *rig.traffic.erased]))
    theirs = f"stream = 'actions' AND JSONExtract(value, 'user', 'Nullable(Int64)') IN ({people})"
    with closing(connect(load_project(rig.work.folder))) as store:
        return [
            f"{table} still has {len(rows)} messages of erased people, such as {rows[0]}."
            for table in ("_raw", "_rejects", "_parked")
            if (rows := store.rows(f"SELECT partition, offset FROM {table} WHERE {theirs}"))
        ]


def audit(rig):
    result = rig.work.cli("audit", check=False)
    return [f"The audit is not clean:\n{result.out}{result.err}"] if result.status else []


def everything(rig):
    expected = recount(rig)
    found = outcomes(rig, expected) + metrics(rig, expected) + dead_letters(rig, expected)
    messages = sum(counts.total() for counts in expected.outcomes.values())
    return messages, found + erased_text(rig) + early_commits(rig) + audit(rig)
