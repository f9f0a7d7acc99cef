"""Files as people really save them give the clean file's records, or a message with the cause."""

import codecs
import csv
import gzip
import io
import json
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from unittest.mock import patch

import fastavro
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tallystream.errors import Error
from tallystream.formats.base import FileOptions
from tallystream.formats.chunks import KEPT_BYTES, MAX_BYTES, TOO_LARGE, regrouped
from tallystream.formats.json import files as json_files
from tallystream.formats.records import read_chunks, read_records
from tallystream.project.loader import parse_project
from tallystream.project.model import Csv, Field

TYPES = {"id": "int", "name": "string", "day": "date", "price": "decimal(2)"}
FIELDS = {name: Field.model_validate(kind) for name, kind in TYPES.items()}
CSV = 'id,name,day,price\n1,"Zoë, Z",2026-03-01,1234.50\n2,Ann,2026-03-14,-0.99\n'
ROWS = [
    {"id": "1", "name": "Zoë, Z", "day": "2026-03-01", "price": "1234.50"},
    {"id": "2", "name": "Ann", "day": "2026-03-14", "price": "-0.99"},
]
LINES = "".join(f"{json.dumps(row)}\n" for row in ROWS)


def records(data, name="f.csv", fields=FIELDS, **options):
    data = data.encode() if isinstance(data, str) else data
    return list(read_records(io.BytesIO(data), name, FileOptions(fields, Csv(**options))))


def zstd(data):
    return pa.compress(data.encode() if isinstance(data, str) else data, "zstd", asbytes=True)


def objects(*arguments, **options):
    found = records(*arguments, **options)
    assert not [record.fault for record in found if record.fault]
    return [json.loads(record.value) for record in found]


CSV_FORMS = {
    "plain": CSV,
    "byte-order mark": "\ufeff" + CSV,
    "CRLF": CSV.replace("\n", "\r\n"),
    "CR": CSV.replace("\n", "\r"),
    "no last line break": CSV.rstrip(),
    "blank lines": "\n" + CSV.replace("\n", "\n\n") + ",,,\n",
    "title rows": "Sales report\nExported on,2026-03-15\n\n" + CSV,
    "joined with cat": CSV.split("2,Ann")[0] + "\ufeffid,name,day,price\n2,Ann,2026-03-14,-0.99\n",
    "other capitals": CSV.replace("id,name,day,price", "ID, Name,Day,PRICE"),
    "tabs": "id\tname\tday\tprice\n1\tZoë, Z\t2026-03-01\t1234.50\n2\tAnn\t2026-03-14\t-0.99\n",
    "German": "sep=;\nid;name;day;price\n1;Zoë, Z;01.03.2026;1.234,50 €\n2;Ann;14.03.2026;-0,99 €",
    "American": 'id,name,day,price\n1,"Zoë, Z",3/1/2026,"$1,234.50"\n2,Ann,3/14/2026,($0.99)\n',
    "British": 'id,name,day,price\n1,"Zoë, Z",01/03/2026,1234.50\n2,Ann,14 Mar 2026,-0.99\n',
    "gzip": gzip.compress(CSV.encode()),
    "zstd": zstd(CSV),
}
JSON_FORMS = {
    "lines": LINES,
    "byte-order mark and CRLF": "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
    "array": json.dumps(ROWS),
    "indented array": "\ufeff" + json.dumps(ROWS, indent=2),
    "indented objects": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "objects on one line": LINES.replace("\n", ""),
    "two gzip members": b"".join(gzip.compress(line.encode()) for line in LINES.splitlines(True)),
    "zstd frames, as pzstd writes them": b"".join(
        b"\x50\x2a\x4d\x18\1\0\0\0x" + zstd(line) for line in LINES.splitlines(True)
    ),
}


@pytest.mark.parametrize("form", CSV_FORMS)
def test_csv_forms(form):
    options = {"date_order": "dmy"} if form == "British" else {}
    assert objects(CSV_FORMS[form], **options) == ROWS


@pytest.mark.parametrize("name", ["f.json", "standard input"])
@pytest.mark.parametrize("form", JSON_FORMS)
def test_json_forms(form, name):
    assert objects(JSON_FORMS[form], name) == ROWS


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named_and_then_read(encoding):
    with pytest.raises(Error, match=r"csv\.encoding"):
        records(CSV.encode(encoding))
    assert objects(CSV.encode(encoding), encoding=encoding) == ROWS


@pytest.mark.parametrize(
    ("name", "data", "said"),
    [
        ("f.csv", "id,name,day,price\n1,a,01/02/2026,1\n", r"f\.csv:2: .*2026-02-01 or 2026-01-02"),
        ("f.csv", 'id,name,day,price\n1,a,2026-01-01,"1,234"\n', r"f\.csv:2: .*csv\.decimal"),
        ("f.csv", "id,name,price\n1,a,1\n", "no column for 'day'"),
        ("f.csv", "1,a,2026-01-01,1\n", "header"),
        ("f.csv", "id,id,name,day,price\n", "columns 1 and 2"),
        ("f.xlsx", b"PK\x03\x04....", "spreadsheet"),
        ("f.json", json.dumps(ROWS)[:-9], "ends in the middle, after item 1"),
        ("f.json", json.dumps(ROWS) + " done", "text follows the array"),
        ("f.json", "// export\n" + json.dumps(ROWS, indent=1), "text stands before"),
        ("f.json", codecs.BOM_UTF16_LE + LINES.encode("utf-16-le"), "UTF-16"),
        ("f.json.gz", gzip.compress(LINES.encode())[:-12], "cut short"),
        ("f.json.zst", zstd(LINES)[:-5], "zstd data is cut short"),
        ("f.zst", b"\x28\xb5\x2f\xfd\0\xa8\x09\0\0x", "--long"),
        ("f.avro", LINES, "not an Avro container"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_a_file_that_cannot_be_read_names_the_cause(name, data, said):
    with pytest.raises(Error, match=said):
        records(data, name)


NULL_WORDS = "user,country,n,other\nann,NA,1,NULL\nNULL,DE,-999,x\n\\N ,NA,2,x\nNull,DE,3,x\n"
NULL_PROJECT = """
streams:
  s:
    csv: %s
    fields: {user: "string?", country: string, n: "int?"}
"""


def with_null_words(setting):
    stream = parse_project(NULL_PROJECT % setting, Path("p.yaml"), {}).streams["s"]
    warnings = []
    options = FileOptions(stream.fields, stream.csv, warn=lambda *said: warnings.append(said[1]))
    found = read_records(io.BytesIO(NULL_WORDS.encode()), "f.csv", options)
    return [list(json.loads(record.value).values()) for record in found], warnings


def test_words_for_null_are_null_in_every_column():
    rows = [["ann", "NA", "1", None], [None, "DE", None, "x"], [None, "NA", "2", "x"]]
    assert with_null_words(r"{null: [NULL, \N, -999]}") == ([*rows, ["Null", "DE", "3", "x"]], [])
    for setting in ("{null: NULL}", "{'null': ['NULL']}"):
        assert [row[0] for row in with_null_words(setting)[0]] == ["ann", None, "\\N ", "Null"]


def test_a_word_for_null_that_stays_text_is_pointed_out():
    rows, [warning] = with_null_words("{null: }")
    assert warning.startswith("f.csv:3: the text column 'user' holds NULL, \\N,")
    assert "set `csv.null` to ['NULL', '\\N']" in warning
    assert with_null_words("{null: []}") == (rows, [])


def test_an_epoch_may_have_group_marks_but_not_lose_digits():
    fields = {"at": Field.model_validate({"type": "timestamp", "unit": "ms"})}
    found = objects('at,n\n"1,772,368,200,000",1\n1.7723682E12,1\n1.77237E+12,1\n', fields=fields)
    assert [row["at"] for row in found] == [
        *("1772368200000", "1.7723682E12"),
        "1.77237E+12 (rounded by a spreadsheet)",
    ]


@given(st.lists(st.sampled_from(["7", "007", "1" * 30, "", " 1", "1.5", "1,234", "٣", "²", "NA"])))
def test_a_column_of_digits_is_read_as_it_is_cell_by_cell(cells):
    fields = {"id": FIELDS["id"], "n": Field.model_validate("decimal(2)?")}
    data = "id;n\n" + "".join(f"{number};{cell}\n" for number, cell in enumerate(cells))
    with (
        patch("tallystream.formats.csv.files.are_digits", return_value=False),
        patch("tallystream.formats.csv.objects.are_digits", return_value=False),
    ):
        by_cell = records(data, fields=fields, decimal=".")
    assert records(data, fields=fields, decimal=".") == by_cell


@pytest.mark.parametrize("text", ["email\na\n", "Email\na\n", "Email,contact\na,b\n"])
def test_a_column_goes_to_the_field_with_its_path_before_one_with_its_name(text):
    paths = {"email": "contact", "login": "email"}
    fields = {n: Field.model_validate({"type": "string?", "path": [p]}) for n, p in paths.items()}
    assert objects(text, fields=fields)[0]["email"] == "a"


def test_an_ambiguous_private_value_is_not_quoted():
    fields = {"born": Field.model_validate({"type": "date", "private": True})}
    with pytest.raises(Error, match="two ways") as refusal:
        records("born\n01/02/1980\n", fields=fields)
    assert "1980" not in str(refusal.value)


def test_a_broken_row_costs_only_its_own_line():
    head, first, second = CSV.splitlines(True)
    found = records(f'{head}7,"open,2026-03-01,1\n8,a,2026-03-01,1,extra\n9,a\n{first}{second}')
    assert [(record.offset, bool(record.fault)) for record in found] == [
        *((line, True) for line in (2, 3, 4)),
        *((line, False) for line in (5, 6)),
    ]


@pytest.mark.parametrize("last", ["4, d", '4, "d"'])
@pytest.mark.parametrize("broken", ['"open', '"12" nails'])
def test_a_stray_quote_costs_only_its_own_line_where_spaces_follow_the_separators(broken, last):
    found = records(f'id, name\n"1" , "a "" ,\nb"\t\n2, {broken}\n3, c\n{last}\n', fields={})
    assert [record.offset for record in found if record.fault] == [4]
    names = [json.loads(record.value)["name"] for record in found if not record.fault]
    assert names == ['a " ,\nb', "c", "d"]


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("f.jsonl", '{"a": 1}\n{"a": "%s"}\n{"a": 3}\n'),
        ("f.json", '[{"a": 1}, {"a": "%s"}, {"a": 3}]'),
        ("f.csv", "a\n1\n%s\n3\n"),
    ],
)
def test_a_message_over_the_limit_is_cut_and_costs_only_itself(name, layout):
    first, large, last = records(layout % ("x" * 3 * MAX_BYTES), name, {})
    assert (large.fault, len(large.value)) == (TOO_LARGE, KEPT_BYTES)
    assert [int(json.loads(record.value)["a"]) for record in (first, last)] == [1, 3]


TEXTS = st.text('a"\\,;[]{}\n é', max_size=6)
VALUES = st.recursive(TEXTS | st.integers(), lambda v: st.lists(v) | st.dictionaries(TEXTS, v))


@given(st.lists(st.dictionaries(TEXTS, VALUES, max_size=3)), st.integers(1, 9))
def test_items_are_cut_where_a_parser_would_cut_them(items, size):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_files, "CHUNK_BYTES", size)
        assert objects(json.dumps(items, ensure_ascii=False), "f.json") == items


@given(st.lists(st.tuples(st.integers(), TEXTS)), st.sampled_from(",;\t|"))
def test_cells_are_read_as_the_csv_module_wrote_them(rows, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("id", "name"), *rows])
    fields = {name: FIELDS[name] for name in ("id", "name")}
    expected = [{"id": str(number), "name": name} for number, name in rows]
    assert objects(text.getvalue(), fields=fields) == expected


@pytest.mark.parametrize("rows", [1, 2, 3, 100])
def test_regrouping_keeps_each_fault_with_its_row(rows):
    data = io.BytesIO(b"a,b\n1,1\n2\n\n3,3\n4\n5,5\n")
    chunks = list(regrouped(read_chunks(data, "f.csv", FileOptions({}, Csv())), rows, 2**20))
    assert max(len(chunk.values) for chunk in chunks) == min(rows, 5)
    assert [chunk.offsets[row] for chunk in chunks for row in chunk.row_faults()] == [3, 6]


def container(rows, **options):
    kinds = {
        "at": {"type": "long", "logicalType": "timestamp-millis"},
        "price": {"type": "bytes", "logicalType": "decimal", "precision": 20, "scale": 2},
    }
    fields = [{"name": name, "type": kind} for name, kind in kinds.items()]
    data = io.BytesIO()
    fastavro.writer(data, {"type": "record", "name": "r", "fields": fields}, rows, **options)
    return data.getvalue()


def test_avro_keeps_every_digit_and_steps_over_a_time_out_of_range():
    price, at = Decimal("123456789012345678.91"), datetime(2026, 3, 1, tzinfo=UTC)
    found = records(container({"at": time, "price": price} for time in (2**63 - 1, at)))
    far, near = (json.loads(record.value, parse_float=Decimal) for record in found)
    assert "out of range" in far["at"]
    assert (datetime.fromisoformat(near["at"]), near["price"]) == (at, price)


@pytest.mark.parametrize("optional", [False, True])
def test_an_avro_file_of_change_events_has_its_times_converted(optional):
    at = {"name": "at", "type": {"type": "long", "connect.name": "io.debezium.time.Timestamp"}}
    row = {"type": "record", "name": "Value", "fields": [at]}
    kinds = {"before": ["null", row], "after": ["null", "Value"], "op": "string"}
    fields = [{"name": name, "type": kind} for name, kind in kinds.items()]
    event, data = {"type": "record", "name": "Envelope", "fields": fields}, io.BytesIO()
    created = {"before": None, "after": {"at": 1_772_368_200_000}, "op": "c"}
    fastavro.writer(data, ["null", event] if optional else event, [created])
    assert objects(data.getvalue(), "f.avro", {})[0]["after"] == {"at": "2026-03-01T12:30:00Z"}


def test_a_cut_avro_file_is_refused():
    data = container([{"at": 0, "price": Decimal(1)}] * 50, sync_interval=20)
    with pytest.raises(Error, match="cut short or damaged after record"):
        records(data[:-20], "f.avro")
    assert records(zstd(data), "f.avro.zst") == records(data, "f.avro")
