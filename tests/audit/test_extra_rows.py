"""`audit` on rows that should not be there, and `trace` on deletes and moves."""

from tallystream.audit import second_look
from tallystream.audit.repair import repair
from tallystream.audit.run import audit
from tallystream.audit.trace import trace_message
from tallystream.storage.key_index import index_name
from tests.storage.notes import PROJECT, assert_exact, note, removal


def test_extra_rows_are_found_and_removed_and_deletes_are_traced(work, monkeypatch):
    monkeypatch.setattr(second_look, "PAUSE_SECONDS", 0)
    work.write(PROJECT)
    sent = [note(1, 1, 0), note(1, 2, 40), note(2, 1, 0), removal(2, 2)]
    sent += [note(3, 1, 0), note(4, 1, 0), note(5, 1, 0)]
    with work.open() as db:
        db.add_source("notes", 1, "file", "notes.jsonl")
        work.feed(db, "notes", [*sent, {"id": "bad"}], 1)
        states = [trace_message(db, "notes", 0, at)[0]["facts"][0]["state"] for at in (1, 2, 3, 4)]
        assert states == ["moved", "current", "deleted", "deletes"]

        table = db.fact_table("notes")
        index = index_name(table)

        def copy(into, offset, changes):
            own = "_key_hash, _deleted, _writer, _attempt"
            db.store.execute(f"""
                INSERT INTO {into} (* EXCEPT ({own if into == index else "_none"}))
                SELECT * EXCEPT ({own}) REPLACE ({changes})
                FROM (SELECT * FROM {index} WHERE _offset = {offset})""")

        for into in (index, table):
            copy(into, 5, "6 AS id, 8 AS _offset")
            copy(into, 6, "7 AS id, _arrived_at - INTERVAL 1 HOUR AS _arrived_at")
        copy(table, 2, "at + INTERVAL 1 MINUTE AS at")
        copy(table, 5, "2 AS id, at + INTERVAL 1 MINUTE AS at")
        copy(table, 7, "_rank + 1 AS _rank, 1 AS _superseded")
        found = audit(db)
        assert {it.kind: list(it.ranges) for it in found.failures} == {
            "extra": [range(8, 9)],
            "doubled": [range(6, 7)],
            "index": [],
        }
        assert "For 3 of its keys, such as 1, 2, 5" in found.failures[-1].what
        assert not repair(db, found).findings
        assert_exact(db, dict(enumerate(sent, 1)))
