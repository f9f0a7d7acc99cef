"""Messages that are compressed, or JSON behind a registry's prefix."""

import gzip
import json

from tallystream.compiler.contract import MAX_BYTES
from tallystream.formats import packing
from tallystream.formats.packing import unpack, zstd
from tallystream.ingest.replay import replay
from tallystream.runtime.erasing import erase
from tests.formats.avro import AT, MILLIS, bare, record
from tests.ingest.traces import ADDRESS, tables_that_show

PREFIX, GUID = b"\0\0\0\0\x07", b"\1" + bytes(range(16))
PROJECT = """
streams:
  events:
    fields: {at: timestamp, n: int, user: string?}
    SETTING
  rows:
    format: csv
    compression: gzip
    fields: {at: timestamp, n: int}
  records:
    format: avro
    schema: record.avsc
    compression: zstd
  logins:
    compression: gzip
    fields: {at: timestamp, email: {type: string, private: true}}
facts:
  events: {time: at, from: events, person: user}
  rows: {time: at, from: rows}
  records: {time: at, from: records}
  logins: {time: at, from: {logins: {columns: {at: at}}}}
"""
SCHEMA = record("Record", at=MILLIS, n="int")


def event(n, **others):
    return json.dumps({"at": "2026-03-01T12:30:00Z", "n": n, **others}).encode()


def write(work, setting=""):
    (work.folder / "record.avsc").write_text(json.dumps(SCHEMA))
    work.write(PROJECT.replace("SETTING", setting))


def column(db, sql):
    return [next(iter(row.values())) for row in db.store.rows(f"{sql} ORDER BY ALL")]


def reasons(work):
    return [row["reason"] for row in sorted(work.rows("rejects"), key=lambda row: row["offset"])]


def test_unpacking_takes_whole_frames_up_to_the_limit():
    for name, pack in (("gzip", gzip.compress), ("zstd", zstd.compress)):
        whole = pack(b"abc" * 100)
        assert unpack(whole + pack(b"d"), name) == b"abc" * 100 + b"d"
        assert len(unpack(pack(bytes(MAX_BYTES)), name)) == MAX_BYTES
        for large in (pack(bytes(MAX_BYTES + 1)), pack(bytes(MAX_BYTES)) * 200):
            assert unpack(large, name).reason == "larger than 4,194,304 bytes once unpacked"
        for damaged in (whole[:-1], whole[:6], whole + b"x", whole + pack(b"") * 1000):
            assert unpack(damaged, name).reason == f"its {name} data is cut short or damaged"


def test_a_reject_names_the_key_and_a_replay_then_accepts_it(work, monkeypatch):
    messages = [
        event(1),
        PREFIX + event(2, new=1),
        GUID + b"\n" + event(3),
        gzip.compress(event(4)),
        gzip.compress(PREFIX + event(5)),
        zstd.compress(event(6)),
        gzip.compress(event(7))[:-3],
        PREFIX + b"\2\4",
        PREFIX + event(8)[:-1],
        None,
    ]
    rest = [
        "a schema id, and no JSON after it. Set `format: avro` or `format: protobuf`",
        "not a JSON object",
        "a tombstone",
    ]
    write(work)
    with work.open() as db:
        work.feed(db, "events", messages)
        assert column(db, "SELECT n FROM events") == [1, 2, 3]
        assert column(db, "SELECT path FROM _keys") == [["new"]]
    said = "compressed with {0}. Set `compression: {0}` on the stream".format
    assert reasons(work) == [*map(said, ["gzip", "gzip", "zstd", "gzip"]), *rest]

    write(work, "compression: gzip")
    work.cli("replay", "events")
    assert reasons(work) == [
        "compressed with zstd. Set `compression: [gzip, zstd]` on the stream",
        "its gzip data is cut short or damaged",
        *rest,
    ]
    write(work, "compression: [gzip, zstd]")
    with work.open() as db:
        replay(db, "events")
        # A batch that is too large once it is unpacked is stored in parts.
        monkeypatch.setattr(packing, "BATCH_BYTES", 100)
        more = [gzip.compress(event(n)) for n in (10, 11, 12)]
        assert work.feed(db, "events", more, first=10).accepted == 3
        assert column(db, "SELECT n FROM events") == [1, 2, 3, 4, 5, 6, 10, 11, 12]
        work.feed(db, "rows", [gzip.compress(b"2026-03-01,1"), b"2026-03-01,2"], encoding="csv")
        body = bare(SCHEMA, {"at": AT, "n": 3})
        work.feed(db, "records", [zstd.compress(body), body], encoding="avro")
        assert column(db, "SELECT n FROM rows") == [1, 2]
        assert column(db, "SELECT n FROM records") == [3, 3]


def test_private_fields_and_erasure_see_inside_a_packed_message(work):
    ann, bob = "ann@example.org", "bob@example.org"
    messages = [
        pack(text)
        for who in (ann, bob)
        for text in (event(1, user=who), event(1, user=who)[:-1])
        for pack in (gzip.compress, zstd.compress)
    ]
    messages += [PREFIX + event(2, user=ann), gzip.compress(event(1, user=ann))[:-1]]
    write(work, "compression: gzip")
    with work.open() as db:
        # Level 0 leaves the text as it is, where the search below would find it.
        logins = [gzip.compress(event(1, email=ADDRESS)[:end], 0) for end in (None, -1)]
        assert work.feed(db, "logins", logins).accepted == 1
        assert tables_that_show(db) == set()
        work.feed(db, "events", messages)
        erase(db, [ann])
    with work.open() as db:
        work.feed(db, "events", messages[:4], first=10)
        assert column(db, "SELECT offset FROM _raw WHERE isNotNull(value)") == [4, 5, 6, 7]
        assert column(db, "SELECT offset FROM _rejects WHERE isNotNull(value)") == [5, 6, 7]
        assert column(db, "SELECT user FROM events") == [bob]
