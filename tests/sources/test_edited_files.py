"""`load` warns of an edited copy before it stores anything, and of no other file."""

import gzip
import io
import itertools
import json
import random

import fastavro
import pytest

from tallystream.batch.report import Report
from tallystream.ingest.pipeline import Pipeline
from tallystream.runtime.loading import load_file
from tests.support import Work

PROJECT = """
    streams:
      events:
        fields: {at: timestamp, n: int}
    facts:
      events: {time: at, from: events}
"""
AT = "2026-03-01T10:00:00Z"
TITLE = "".join(f"Title line {number}\n" for number in range(12))
_starts = itertools.count(10_000, 10_000)


def rows(numbers):
    return [{"at": AT, "n": number} for number in numbers]


def jsonl(numbers):
    return "".join(f"{json.dumps(row)}\n" for row in rows(numbers)).encode()


def csv(numbers):
    return (f"{TITLE}at,n\n" + "".join(f"{AT},{number}\n" for number in numbers)).encode()


def array(numbers):
    return gzip.compress(json.dumps(rows(numbers), indent=2).encode())


def avro(numbers):
    fields = [{"name": "at", "type": "string"}, {"name": "n", "type": "long"}]
    file = io.BytesIO()
    fastavro.writer(file, {"type": "record", "name": "event", "fields": fields}, rows(numbers))
    return file.getvalue()


def fresh(count):
    start = next(_starts)
    return list(range(start, start + count))


def changed(numbers, index):
    return [-number if at == index % len(numbers) else number for at, number in enumerate(numbers)]


class StoresNothing:
    """In place of a pipeline, for the files whose rows do not matter."""

    def __init__(self):
        self.batches = 0

    def process(self, batch, **_):
        self.batches += 1
        return Report()


class Files:
    def __init__(self, folder, db, pipeline):
        self.folder, self.db, self.pipeline = folder, db, pipeline

    def load(self, data, name="original", pipeline=None):
        """Returns the original that the file was taken for a copy of."""
        (self.folder / name).write_bytes(data)
        found = []

        def on_copy(_, original):
            assert not (pipeline and pipeline.batches), "the warning came late"
            found.append(original.name.rpartition("/")[2])

        path = str(self.folder / name)
        load_file(self.db, pipeline or self.pipeline, "events", path, "x", on_copy=on_copy)
        return found[0] if found else None

    def check(self, data, name="copy"):
        return self.load(data, name, StoresNothing())


@pytest.fixture(scope="class")
def files(tmp_path_factory):
    work = Work(tmp_path_factory.mktemp("edited"))
    work.write(PROJECT)
    with work.open() as db, Pipeline(db, "events") as pipeline:
        yield Files(work.folder, db, pipeline)


class TestEdits:
    @pytest.mark.parametrize(("write", "count"), [(jsonl, 3000), (csv, 3), (array, 40), (avro, 9)])
    def test_every_kind_of_edit_is_noticed(self, files, write, count):
        numbers = fresh(count)
        assert files.load(write(numbers)) is None
        copies = [
            *(changed(numbers, index) for index in (0, count // 2, -1)),
            [*fresh(1), *numbers],
            numbers[1::2],
            random.Random(1).sample(numbers[1:], count - 1) + numbers[:1],
        ]
        assert [files.check(write(copy)) for copy in copies] == ["original"] * len(copies)
        assert files.check(write(fresh(count)), "original") is None

    def test_growth_is_no_edit_but_an_edit_of_the_new_lines_is(self, files):
        numbers = fresh(4)
        for version in (numbers[:2], numbers + numbers, numbers[:3]):
            assert files.load(jsonl(version)) is None
        assert files.check(jsonl(changed(numbers, 2))) == "original"

    def test_a_file_that_the_first_release_remembered_is_recognised(self, files):
        numbers = fresh(50)
        files.load(csv(numbers))
        files.db.store.execute("TRUNCATE TABLE _file_samples")
        assert files.check(csv(changed(numbers, 0))) == "original"
        assert files.check(csv(fresh(50))) is None
        files.db.store.execute("TRUNCATE TABLE _raw")
        assert files.check(csv(changed(numbers, 1))) == "original"
        assert files.check(csv([*numbers[:20], *numbers[21:]])) == "original"


def test_the_warning_names_the_load_to_take_back_and_ends_with_it(work):
    work.write(PROJECT)
    for name, numbers in (("a", [1, 2, 3]), ("b", [4, 2, 3]), ("c", [5, 2, 3])):
        (work.folder / name).write_bytes(jsonl(numbers))
    done = work.cli("load", "events", "a", "b", "--load-id", "day 1", "--format", "json")
    assert "Warning: b looks like an edited copy of the a" in done.err
    assert "`tallystream unload 'day 1'`" in done.err
    assert [row["accepted"] for row in done.json["rows"]] == [3, 3]
    work.cli("unload", "day 1")
    said = work.cli("load", "events", "c", "a").err
    assert (said.count("Warning"), "a looks like an edited copy of the c" in said) == (1, True)
