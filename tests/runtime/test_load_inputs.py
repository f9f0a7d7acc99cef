"""`load` of many files at once, and of Parquet, wrapped arrays and words for NULL."""

import json
from datetime import UTC, datetime
from decimal import Decimal
from unittest.mock import patch

import pytest

import tallystream
from tallystream.ingest.pipeline import Pipeline
from tests.formats.test_parquet import parquet
from tests.formats.test_readers import zstd
from tests.runtime.test_load import AT, lines

PROJECT = """
    streams:
      events:
        batch: {rows: 12}
        fields: {at: timestamp, n: int}
    facts:
      events: {time: at, from: events}
"""


def csv(*numbers):
    return "at,n\n" + "".join(f"{AT},{number}\n" for number in numbers)


def rows(*numbers, **options):
    return parquet({"at": [datetime.fromisoformat(AT)] * len(numbers), "n": numbers}, **options)


def write(work, files):
    for name, data in files.items():
        (work.folder / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return list(files)


def counts(loaded):
    return {row["file"]: (row["accepted"], row["rejected"], row["known"]) for row in loaded}


def stored(work):
    return [row["n"] for row in work.rows("sql", "SELECT n FROM events ORDER BY n")]


def test_files_that_share_batches_count_as_if_each_were_loaded_alone(work):
    work.write(PROJECT)
    # Each file, with its accepted, rejected and known lines.
    files = {
        "a.csv": (csv(1, 2, "x"), (2, 1, 0)),
        "b.jsonl": (lines(3, 4) + "broken\n", (2, 1, 0)),
        "ragged.csv": (csv(5, "6,6"), (1, 1, 0)),
        "empty.csv": ("", (0, 0, 0)),
        "shorter.csv": (csv(1), (0, 0, 1)),
        "c.parquet": (rows(7, 8), (2, 0, 0)),
        "same.parquet.zst": (zstd(rows(7, 8, compression="gzip", row_group_size=1)), (0, 0, 2)),
        "grown.parquet": (rows(7, 8, 7), (1, 0, 2)),
        "half.csv": (csv(9)[:-1], (1, 0, 0)),
        "whole.csv": (csv(90, 91), (2, 0, 0)),
        "large.csv": (csv(*range(100, 122)), (22, 0, 0)),
        "d.parquet": (rows(20, 21, 22), (3, 0, 0)),
        "edited.parquet": (rows(23, 21, 22), (3, 0, 0)),
    }
    names = write(work, {name: data for name, (data, _) in files.items()})
    numbers = [1, 2, 3, 4, 5, 7, 7, 8, 20, 21, 21, 22, 22, 23, 90, 91, *range(100, 122)]
    done = work.cli("load", "events", *names, "--load-id", "all", "--format", "json")
    assert counts(done.json["rows"]) == {name: own for name, (_, own) in files.items()}
    assert done.err.count("Warning") == 1
    assert "edited.parquet looks like an edited copy of the d.parquet" in done.err
    assert "ragged.csv:3" in done.err
    assert stored(work) == numbers
    again = work.cli("load", "events", *names, "--format", "json")
    assert not any(row["accepted"] + row["rejected"] for row in again.json["rows"])
    assert ("Warning" in again.err, stored(work)) == (False, numbers)


@pytest.mark.long
def test_a_load_of_many_files_resumes_and_can_be_taken_back(work):
    work.write(PROJECT)
    names = write(work, {f"{day}.csv": csv(*range(day * 3, day * 3 + 3)) for day in range(8)})
    process, sizes = Pipeline.process, []

    def dying(pipeline, batch, **options):
        sizes.append(len(batch))
        if len(sizes) == 2:
            raise KeyboardInterrupt
        return process(pipeline, batch, **options)

    paths = [work.folder / name for name in names]
    with patch.object(Pipeline, "process", dying), pytest.raises(KeyboardInterrupt):
        tallystream.load(work.folder, "events", paths, load_id="first")
    assert sizes == [12, 12]
    resumed = tallystream.load(work.folder, "events", paths[1:], load_id="second")
    assert [(file.accepted, file.known) for file in resumed] == [(0, 3)] * 3 + [(3, 0)] * 4
    work.cli("unload", "first")
    assert stored(work) == list(range(12, 24))
    write(work, {"cut.parquet": rows(50)[:-9]})
    refused = work.cli("load", "events", *names[2:5], "cut.parquet", names[0], check=False)
    assert (refused.status, "cut.parquet: the Parquet data is cut" in refused.err) == (1, True)
    assert stored(work) == list(range(6, 24))
    work.cli("audit")


def test_a_wrapped_array_is_never_one_event_in_silence(work):
    work.write(PROJECT)
    events = [{"at": AT, "n": number} for number in range(31)]
    write(
        work,
        {
            "trail.json": json.dumps({"Records": events}, indent=1),
            "page.json": json.dumps({"at": AT, "n": 99, "hits": events}),
        },
    )
    refused = work.cli("load", "events", "trail.json", check=False)
    assert (refused.status, "add `--records Records`" in refused.err) == (1, True)
    assert "with `--records hits`" in work.cli("load", "events", "page.json").err
    assert counts(work.rows("load", "events", "trail.json", "--records", "Records")) == {
        "trail.json": (31, 0, 0)
    }
    [again] = tallystream.load(work.folder, "events", work.folder / "trail.json", records="Records")
    assert (again.known, stored(work)) == (31, [*range(31), 99])


def test_a_stream_that_splits_the_array_itself_gets_no_advice(work):
    work.write("""
        streams:
          calls: {fields: {Records: array}}
        facts:
          calls:
            time: at
            from:
              calls: {each: Records, fields: {item.at: timestamp}, columns: {at: item.at}}
    """)
    write(work, {"trail.json": json.dumps({"Records": [{"at": AT}] * 3})})
    assert "--records" not in work.cli("load", "calls", "trail.json").err
    assert work.rows("sql", "SELECT count() AS n FROM calls") == [{"n": 3}]


EXPORTS = """
    streams:
      visits:
        csv: {%s}
        fields:
          at: {type: timestamp, unit: ns}
          user: string?
          shop: int
    dimensions:
      shops: {key: id, file: shops.parquet.zst, fields: {id: int, plan.fee: decimal(2)}}
    facts:
      visits:
        time: at
        lookups: {shops: shop}
        from:
          visits:
            columns: {at: at, user: user, fee: shops.plan.fee}
"""


def test_a_warehouse_export_with_nanoseconds_words_for_null_and_a_parquet_dimension(work):
    fee, nanos = Decimal("12345678901234567.89"), 1772368200123456789
    files = {
        "shops.parquet.zst": zstd(parquet({"id": [1], "plan": [{"fee": fee}]})),
        "a.csv": f"at,user,shop\n{nanos},ann,1\n{nanos},NULL,1\n",
        "b.csv": f"at,user,shop\n{nanos // 1000},NULL,1\n",
    }
    write(work, files)
    work.write(EXPORTS % "")
    said = work.cli("load", "visits", "a.csv", "b.csv", "--load-id", "x").err
    assert said.count("csv.null` to ['NULL']") == 1
    assert "a.csv:3: the text column 'user' holds NULL" in said
    assert "at is read as epoch ns, but looks like microseconds" in said
    work.cli("unload", "x")
    work.write(EXPORTS % "null: [NULL]")
    assert "Warning" not in work.cli("load", "visits", "a.csv").err
    with work.open() as db:
        found = db.store.rows("SELECT at, user, fee FROM visits ORDER BY _offset")
    at = datetime(2026, 3, 1, 12, 30, 0, 123456, UTC)
    assert found == [{"at": at, "user": user, "fee": fee} for user in ("ann", None)]
