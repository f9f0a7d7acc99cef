"""Old rows of `_batches` are dropped, and what is read from that table stays the same."""

from datetime import UTC, datetime, timedelta

from tallystream.storage import batches

PROJECT = """
    streams:
      s:
        fields: {at: timestamp}
    facts:
      f: {time: at, from: s}
"""


def test_dropping_old_batches_changes_no_total_and_no_last_time(work, monkeypatch):
    monkeypatch.setattr(batches, "MAX_OLD", 10)
    work.write(PROJECT)
    start = datetime(2026, 1, 1, tzinfo=UTC)
    rows = [
        {"stream": "s", "at": start + timedelta(days=n), "id": n, "snapshots": [f"s{n // 40}"]}
        | {"delivered": 5 * (n < 90), "redelivered": int(n % 7 == 0 and n < 80), "written": n < 70}
        for n in range(100)
    ]
    with work.open() as db:

        def read():
            firsts = "SELECT min(at) FROM _batches ARRAY JOIN snapshots AS s GROUP BY s ORDER BY s"
            return (
                batches.redeliveries(db.store, "s"),
                batches.last_deliveries(db.store, ["s"]),
                db.store.rows(batches.last_batch_at("s", "written > 0")),
                db.store.rows(firsts),
            )

        db.store.insert("_batches", rows)
        before = read()
        assert before[0] == 12
        for days in (30, 60, 60, 200):
            batches.drop_old_batches(db.store, start + timedelta(days=days))
            assert read() == before
        assert db.store.rows("SELECT count() AS n FROM _batches FINAL")[0]["n"] < 10
