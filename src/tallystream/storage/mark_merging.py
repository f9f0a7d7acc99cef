"""Merges the marks of many writers into one, so that `_marks` does not grow with every restart.

The merged mark has the version of those that it replaces, rounded up to an even number, so rollups
mostly stay settled. It is open while they are deleted, so no one uses or stores a version from in
between. If the process dies then, the next merge takes that mark in too.
"""

import json
import secrets

from tallystream.clickhouse.base import Row, Store
from tallystream.clickhouse.quoting import integers, literal
from tallystream.storage.marks import ATTEMPT_DIGITS, IS_OPEN, MARKS, REMOVALS

MAX_WRITERS = 16
"""A bucket with more is merged."""
MAX_MARKS = 20_000
"""How many one call merges, besides the rest of its last bucket."""
_KEY = "concat(target, ':', toString(bucket), ':', toString(writer))"


def merge_marks(store: Store) -> None:
    if not (buckets := _crowded_buckets(store)):
        return
    writer = REMOVALS + 1 + secrets.randbits(62)
    # With no last messages, only a later merge or a process that is alone closes the mark.
    witness = "0" * ATTEMPT_DIGITS + json.dumps(["", []])
    marks = [
        {"target": it["target"], "bucket": it["bucket"], "writer": writer, "witness": witness}
        | {"opened": (it["version"] + 1) // 2}
        for it in buckets
    ]
    store.insert(MARKS.name, marks)
    keys = [key for it in buckets for key in it["keys"]]
    seen = integers([attempt for it in buckets for attempt in it["attempts"]])
    # What a writer has added since it was read stays, and only raises the version.
    last = f"transform({_KEY}, {literal(keys)}, {seen}, toInt64(-1))"
    store.delete(MARKS.name, f"toInt64(greatest(opened, closed, redone)) <= {last}")
    store.insert(MARKS.name, [mark | {"closed": mark["opened"]} for mark in marks])


def _crowded_buckets(store: Store) -> list[Row]:
    """Those with no write under way, each with its `version` and its marks' keys and attempts."""
    return store.rows(f"""
        SELECT * FROM (
            SELECT target, bucket, sum(share) AS version, groupArray(key) AS keys,
                groupArray(attempt) AS attempts,
                sum(count()) OVER (ORDER BY target, bucket) - count() AS before
            FROM (
                SELECT target, bucket, any({_KEY}) AS key, writer > {REMOVALS} AS merged,
                    greatest(max(opened), max(closed), max(redone)) AS attempt, {IS_OPEN} AS open,
                    max(opened) + max(redone) + if(merged, attempt, max(closed)) AS share
                FROM {MARKS.name} WHERE writer != {REMOVALS} GROUP BY target, bucket, writer)
            GROUP BY target, bucket
            HAVING NOT max(open AND NOT merged) AND (count() > {MAX_WRITERS} OR max(open)))
        WHERE before < {MAX_MARKS}""")
