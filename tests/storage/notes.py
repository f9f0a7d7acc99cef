"""A fact whose rows move in time and are deleted, and a plain recount of it."""

from collections import Counter
from datetime import UTC, datetime, timedelta

from tallystream.query.model import Query, Scope
from tallystream.query.run import run_query

PROJECT = """
streams:
  notes:
    fields:
      id: int
      rev: int
      action: string
      at: timestamp?
      words: int?
facts:
  notes:
    time: at
    key: id
    version: rev
    from:
      notes:
        delete: action = 'removed'
metrics:
  words:
    fact: notes
    measure: sum(words)
"""
START = datetime(2026, 1, 30, tzinfo=UTC)


def note(key, rev, day, words=1):
    at = (START + timedelta(days=day)).isoformat()
    return {"id": key, "rev": rev, "action": "saved", "at": at, "words": words}


def removal(key, rev):
    return {"id": key, "rev": rev, "action": "removed"}


def random_message(draw, keys):
    key, rev = draw.randrange(keys), draw.randrange(6)
    if draw.random() < 0.2:
        return removal(key, rev)
    return note(key, rev, draw.choice([0, 1, 2, 40, 400]), draw.randrange(1, 1000))


def recount(messages):
    """`messages` go by offset. The highest version wins, then a delete, then the lowest offset."""
    best = {}
    for offset, message in messages.items():
        rank = message["rev"], message["action"] == "removed", -offset
        if message["id"] not in best or rank > best[message["id"]][0]:
            best[message["id"]] = rank, message
    return sorted(
        (key, row["at"][:10], row["words"])
        for key, (_, row) in best.items()
        if row["action"] != "removed"
    )


def view(db):
    rows = db.store.rows("SELECT id, toString(toDate(at)) AS day, words FROM notes ORDER BY ALL")
    return [tuple(row.values()) for row in rows]


def assert_exact(db, messages):
    expected, daily = recount(messages), Counter()
    for _, day, words in expected:
        daily[day] += words
    assert view(db) == expected
    rows = run_query(db, Query("words", "day"), Scope.operator()).rows
    assert {str(row["bucket"].date()): row["value"] for row in rows if row["value"]} == daily
