"""`load`: what it counts, and how it knows a file again."""

import csv
import gzip
import json
import os
import subprocess
import tracemalloc
from datetime import datetime
from decimal import Decimal

import pytest

from tallystream.batch.report import Report
from tallystream.errors import Error
from tallystream.ingest.pipeline import Pipeline
from tallystream.runtime.loading import load_file
from tallystream.sources.files import opening
from tests.query import real_journeys
from tests.support import Work, eventually

PROJECT = """
    streams:
      events:
        batch: {rows: 4}
        fields: {at: timestamp, n: int}
    facts:
      events: {time: at, from: events}
    metrics:
      total: {fact: events, measure: sum(n)}
"""
AT = "2026-03-01T10:00:00Z"


def lines(*numbers):
    return "".join(f'{{"at": "{AT}", "n": {number}}}\n' for number in numbers)


class Loader:
    """One open store. Each test has numbers of its own, and sees only those."""

    def __init__(self, folder, db, pipeline):
        self.folder, self.db, self.pipeline = folder, db, pipeline

    def load(self, data, name="f.jsonl", **options):
        (self.folder / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return load_file(self.db, self.pipeline, "events", str(self.folder / name), "x", **options)

    def stored(self, hundred):
        rows = self.db.store.rows(f"SELECT n FROM events WHERE intDiv(n, 100) = {hundred}")
        return sorted(row["n"] for row in rows)


@pytest.fixture(scope="class")
def files(tmp_path_factory):
    work = Work(tmp_path_factory.mktemp("identity"))
    work.write(PROJECT)
    with work.open() as db, Pipeline(db, "events") as pipeline:
        yield Loader(work.folder, db, pipeline)


class TestIdentity:
    def test_the_same_bytes_twice_change_nothing(self, files):
        text = lines(101, 101, 102)
        assert files.load(text).report.accepted == 3
        for again in (text, gzip.compress(text.encode()), text.replace("\n", "\r\n") + "\n"):
            loaded = files.load(again, "copy")
            assert (loaded.already_loaded, loaded.report.delivered) == (3, 0)
        assert files.stored(1) == [101, 101, 102]

    def test_a_grown_file_adds_its_new_lines_and_an_older_copy_none(self, files):
        files.load(lines(201, 202).rstrip())
        sources = files.db.sources("events")
        assert files.load(lines(201, 202, 201, 203)).report.accepted == 2
        assert files.load(lines(201, 202, 201)).report.accepted == 0
        assert files.stored(2) == [201, 201, 202, 203]
        assert files.db.sources("events") == sources

    def test_files_that_share_a_first_line_are_both_loaded_whole(self, files):
        for last in (302, 303, 302):
            files.load(f"at,n\n{AT},301\n{AT},{last}\n", "f.csv")
        assert files.stored(3) == [301, 301, 302, 303]

    def test_two_files_that_grew_from_one_each_add_their_own_lines(self, files):
        for numbers in ([401], [401, 402], [401, 403], [401, 403, 404], [401, 402, 405]):
            files.load(lines(*numbers))
        assert files.stored(4) == [401, 402, 403, 404, 405]

    def test_an_interrupted_load_resumes(self, files):
        def stop(_):
            raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            files.load(lines(*range(501, 507)), progress=stop)
        assert files.stored(5) == [501, 502, 503, 504]
        assert files.load(lines(*range(501, 507))).already_loaded == 4
        assert files.stored(5) == list(range(501, 507))

    def test_a_half_written_last_line_counts_once_it_is_whole(self, files):
        assert files.load(lines(601, 602)[:-4]).report.rejected == 1
        files.load(lines(601, 602, 603))
        # A cut CSV row is still a row, with another value.
        files.load(f"at,n\n{AT},604\n{AT},6", "f.csv")
        files.load(f"at,n\n{AT},604\n{AT},605\n", "f.csv")
        assert (files.stored(6), files.stored(0)) == ([601, 602, 603, 604, 605], [])
        assert all(
            tally.outcome == "accepted" for tally in files.db.ledger.outcome_counts("events")
        )

    def test_an_array_is_refused_whole_and_can_grow(self, files):
        items = [{"at": AT, "n": number} for number in range(701, 707)]
        with pytest.raises(Error, match="ends in the middle"):
            files.load(json.dumps(items)[:-5], "f.json")
        assert files.stored(7) == []
        files.load(json.dumps(items[:2]), "f.json")
        files.load(json.dumps(items[:3]), "f.json")
        assert files.stored(7) == [701, 702, 703]

    def test_an_edited_copy_is_pointed_out(self, files):
        assert files.load(lines(*range(801, 812)), "first.jsonl").resembles is None
        assert files.load(lines(*range(801, 811), 899)).resembles.endswith("first.jsonl")

    def test_lines_written_during_a_load_wait_for_the_next(self, files):
        def grow(_):
            with (files.folder / "f.jsonl").open("a") as file:
                file.write(lines(999))

        files.load(lines(901), progress=grow)
        assert files.stored(9) == [901]


def test_a_load_prints_its_id_and_causes_and_can_be_taken_back(work):
    work.write(PROJECT)
    work.write(lines(1, '"x"', 2), "a.jsonl")
    work.write("", "empty.csv")
    done = work.cli("load", "events", "a.jsonl", "empty.csv", "--format", "json")
    counts = {"accepted": 2, "skipped": 0, "rejected": 1, "parked": 0, "known": 0}
    assert done.json["rows"][0] == {"file": "a.jsonl", **counts}
    assert f"Load id: {done.json['load_id']}" in done.err
    assert "1 field_invalid: n: expected int, as at a.jsonl:2" in done.err
    assert "empty.csv holds no messages" in done.err

    work.cli("unload", done.json["load_id"])
    assert work.status("events")["arrived"] == 0
    work.cli("load", "events", "a.jsonl", "--load-id", "it's again")
    rows = work.rows("sql", "SELECT _load_id AS id, sum(n) AS total FROM events GROUP BY id")
    assert rows == [{"id": "it's again", "total": 3}]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["events", "a.jsonl", "missing.csv"], "missing.csv: No such file"),
        (["events", "."], "is a folder"),
        (["event", "a.jsonl"], "Did you mean 'events'"),
        (["events", "a.jsonl", "--load-id", " "], "cannot be a load id"),
    ],
)
def test_wrong_usage_is_refused_at_once(work, arguments, said):
    work.write(PROJECT)
    work.write(lines(1), "a.jsonl")
    result = work.cli("load", *arguments, check=False)
    assert (result.status, said in result.err) == (2, True)


def test_a_pipe_loads_while_run_holds_the_store(work):
    work.write(PROJECT)
    work.spawn("run", "--port", 0)
    eventually(lambda: "http://" in work.log())
    loading = work.spawn("load", "events", "-", stdin=subprocess.PIPE)
    loading.communicate(gzip.compress(lines(1, 2, 3).encode()))
    assert loading.returncode == 0, work.log()
    assert work.rows("query", "total") == [{"value": 6}]


def test_a_private_pipe_stays_in_memory_up_to_a_limit(monkeypatch):
    monkeypatch.setattr(opening, "MAX_PRIVATE_PIPE", 10)
    reading, writing = os.pipe()
    with os.fdopen(reading), os.fdopen(writing, "w") as pipe:
        pipe.write(lines(1))
        pipe.close()
        with (
            pytest.raises(Error, match="private fields"),
            opening.opened(f"/dev/fd/{reading}", private=True),
        ):
            pass


def test_memory_does_not_grow_with_the_file(work):
    class Counting:
        def process(self, batch):
            return Report(accepted=len(batch))

    work.write(PROJECT.replace("rows: 4", "bytes: 1000000"))
    file = work.folder / "large.jsonl.gz"
    file.write_bytes(gzip.compress(lines(f'1, "pad": "{"x" * 4000}"').encode() * 1000) * 25)
    with work.open() as db:
        load_file(db, Counting(), "events", str(work.write(lines(1), "warm")), "x")
        tracemalloc.start()
        loaded = load_file(db, Counting(), "events", str(file), "x")
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert loaded.report.accepted == 25_000
    assert peak < 20e6, "the file holds 100 MB"


def test_the_four_avro_codecs_give_the_expected_records(work, shared_data):
    folder = shared_data / "avro-weather"
    work.cli("init", folder / "weather.avro")
    work.cli("load", "weather", *sorted(folder.glob("*.avro")), folder / "weather.avro")
    rows = work.rows(
        "sql",
        "SELECT station, toUnixTimestamp64Milli(time) AS time, temp FROM weather "
        "ORDER BY _source, _offset",
    )
    expected = list(map(json.loads, (folder / "weather.json").read_text().splitlines()))
    assert rows == expected * 4


@pytest.mark.long
def test_the_retail_files_give_the_known_answers_with_no_edit(work, shared_data):
    files = sorted((shared_data / "online-retail-2010-12").glob("*.csv"))
    work.cli("init", files[0], "--name", "sales")
    work.cli("load", "sales", *files)
    status = work.status("sales")
    assert (status["arrived"], status["accepted"], status["drift"]) == (42_481, 42_481, [])
    assert work.rows("query", "revenue") == [{"value": "748957.02"}]
    assert work.rows("query", "customers") == [{"value": 948}]
    countries = {}
    lines = [row for file in files for row in csv.DictReader(file.read_text().splitlines())]
    for row in lines:
        row["time"] = datetime.fromisoformat(f"{row['InvoiceDate']}Z")
        row["CustomerID"] = row["CustomerID"] or None
        amount = int(row["Quantity"]) * Decimal(row["UnitPrice"])
        countries[row["Country"]] = countries.get(row["Country"], 0) + amount
    rows = work.rows("query", "revenue", "--by", "Country")
    assert {row["Country"]: Decimal(row["value"]) for row in rows} == countries
    [average] = work.rows("query", "order_value")
    invoices = len({row["InvoiceNo"] for row in lines})
    assert Decimal(average["value"]) == round(sum(countries.values()) / invoices, 12)
    real_journeys.check(work, "sales", lines, "CustomerID", "Country", "day")
