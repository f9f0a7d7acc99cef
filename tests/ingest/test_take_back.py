"""A row that is taken back gives way to the version that it had displaced."""

import pytest

from tallystream.ingest.take_back import take_back
from tallystream.rollups.settle import Settler
from tests.storage.notes import PROJECT, assert_exact, note
from tests.storage.test_key_index import merge

FIXED = PROJECT.replace("delete: action = 'removed'", "").replace(
    "key: id", "key: id\n    fixed_time: true"
)


@pytest.mark.parametrize(("project", "day"), [(PROJECT, 40), (FIXED, 0)], ids=["moving", "fixed"])
@pytest.mark.long(but="moving")
def test_the_displaced_version_comes_back_after_a_merge(work, project, day):
    work.write(project)
    kept = {1: note(1, 1, 0, 5), 2: note(1, 2, 0, 7), 3: note(2, 1, 0, 11)}
    leaving = [note(1, 3, day, 100), note(3, 1, day, 200)]
    with work.open() as db:
        work.feed(db, "notes", list(kept.values()), 1)
        work.feed(db, "notes", leaving, 4)
        merge(db)
        Settler(db).settle(everything=True)
        positions = work.batch("notes", leaving, 4).rows
        take_back(db, "notes", "_offset >= 4", leaving=[positions])
        assert_exact(db, kept)
