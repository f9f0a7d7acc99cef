"""A store that holds private text from before today's rules can be brought in line with them."""

import re

import pytest

from tallystream.compiler import copies
from tallystream.runtime.load_steps import release_parked
from tests.ingest.traces import ADDRESS, AT, files_that_show, tables_that_show

SHARED = """
    streams:
      a: {{topic: events, fields: {{at: timestamp, email: {{type: string, private: true}}}}}}
      b: {{topic: {topic}, fields: {{at: timestamp, item: int}}}}
    dimensions:
      items: {{key: id, file: items.csv, fields: {{id: int}}}}
    facts:
      f: {{time: at, from: b, lookups: {{items: {{key: item}}}}}}
"""
WRAPPED = """
    streams:
      s: {{fields: {{at: timestamp, email: {{type: string, private: true}}}}}}
    facts:
      f: {{time: at, from: {{s: {{columns: {{at: at, one: "{one}"{more}}}}}}}}}
"""


@pytest.mark.long
def test_the_text_that_a_second_stream_holds_goes_through_the_usual_purge(work):
    work.write(SHARED.format(topic="other"))
    work.write("id\n1\n", "items.csv")
    with work.open() as db:
        work.feed(db, "b", [{"at": AT, "item": item, "email": ADDRESS} for item in (1, 2, "x")])
        assert tables_that_show(db) == {"_raw", "_rejects", "_parked", "_keys"}

    work.write(SHARED.format(topic="events"))
    assert "apply --allow-data-loss" in work.cli("status").err
    assert "Deletes the text of b" in work.cli("apply", "--allow-data-loss").out

    work.write("id\n1\n2\n", "items.csv")
    with work.open() as db:
        assert tables_that_show(db) == set()
        release_parked(db)
        assert db.store.rows("SELECT item FROM f ORDER BY item") == [{"item": 1}, {"item": 2}]
    assert files_that_show(work.folder) == []


@pytest.mark.long
def test_a_store_with_a_wrapped_copy_takes_a_corrected_file_and_loses_the_copy(work, monkeypatch):
    work.write(WRAPPED.format(one="toValidUTF8(email)", more=", two: toValidUTF8(email)"))
    with monkeypatch.context() as earlier_version:
        earlier_version.setattr(copies, "_HIDING", re.compile(".*"))
        with work.open() as db:
            work.feed(db, "s", [{"at": AT, "email": ADDRESS}])
            assert tables_that_show(db)
    assert "would store the private field 'email'" in work.cli("status", check=False).err

    work.write(WRAPPED.format(one="domain(email)", more=""))
    assert "and show a private field" in work.cli("apply", "--allow-data-loss").out
    with work.open() as db:
        assert tables_that_show(db) == set()
        assert db.store.rows("SELECT one FROM f") == [{"one": None}]
    assert files_that_show(work.folder) == []
