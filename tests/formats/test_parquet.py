"""Parquet rows become the JSON of their exact values, whatever wrote and packed them."""

import gzip
import io
import json
import math
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tallystream.authoring.columns import profile
from tallystream.authoring.sample import sample_files
from tallystream.errors import Error
from tallystream.formats.base import FileOptions
from tallystream.formats.chunks import CHUNK_BYTES, KEPT_BYTES, MAX_BYTES, TOO_LARGE
from tallystream.formats.records import read_chunks
from tallystream.project.model import Csv
from tests.formats.test_readers import objects, records

AT = datetime(2026, 3, 1, 12, 30, tzinfo=UTC)
SECONDS = int(AT.timestamp())
ID = UUID(int=2**127 + 5)
POINT = pa.struct([("x", pa.int8()), ("tags", pa.list_(pa.string()))])

# Each column's type, a value, its JSON and its field. The JSON identifies loaded files, so a change
# to it would make their rows count again.
COLUMNS = {
    "flag": (pa.bool_(), True, "true", "bool"),
    "low": (pa.int64(), -(2**63), str(-(2**63)), "int"),
    "high": (pa.uint64(), 2**64 - 1, str(2**64 - 1), "uint"),
    "half": (pa.float16(), 1.5, "1.5", "float"),
    "single": (pa.float32(), 0.1, "0.1", "float"),
    "double": (pa.float64(), 0.1 + 0.2, "0.30000000000000004", "float"),
    "whole": (pa.float64(), 1772368200000.0, "1772368200000", "float"),
    "huge": (pa.float64(), 1e300, "1e+300", "float"),
    "tiny": (pa.float64(), 1e-7, "1e-7", "float"),
    "nan": (pa.float64(), math.nan, "null", "float"),
    "infinite": (pa.float32(), -math.inf, '"-inf"', "float"),
    "price": (pa.decimal128(9, 2), Decimal("-0.10"), "-0.10", "decimal(2)"),
    "wide": (pa.decimal128(38, 2), Decimal("9" * 36 + ".01"), "9" * 36 + ".01", "decimal(2)"),
    "fine": (pa.decimal128(38, 18), Decimal("1E-18"), f"0.{'0' * 17}1", "decimal(18)"),
    "finer": (pa.decimal256(76, 38), Decimal(0), f"0.{'0' * 38}", "string"),
    "s": (pa.timestamp("s", "UTC"), SECONDS, '"2026-03-01T12:30:00.000Z"', "timestamp"),
    "ms": (pa.timestamp("ms", "Asia/Tokyo"), AT, '"2026-03-01T12:30:00.000Z"', "timestamp"),
    "us": (pa.timestamp("us"), -1, '"1969-12-31T23:59:59.999999"', "timestamp"),
    "ns": (
        pa.timestamp("ns", "+01:00"),
        SECONDS * 10**9 + 123456789,
        '"2026-03-01T12:30:00.123456789Z"',
        "timestamp",
    ),
    "day": (pa.date32(), date(1901, 2, 3), '"1901-02-03"', "date"),
    "day64": (pa.date64(), date(2026, 3, 1), '"2026-03-01"', "date"),
    "clock": (pa.time64("us"), time(1, 2, 3, 4), '"01:02:03.000004"', "string"),
    "took": (pa.duration("ms"), timedelta(seconds=2), "2000", "int"),
    "text": (pa.string(), 'é"\\\n\0', r'"é\"\\\n\u0000"', "string"),
    "large": (pa.large_string(), "", '""', "string"),
    "view": (pa.string_view(), "v", '"v"', "string"),
    "category": (pa.dictionary(pa.int8(), pa.string()), "a", '"a"', "string"),
    "old_text": (pa.binary(), "Zoë".encode(), '"Zoë"', "string"),
    "bytes": (pa.binary(2), b'\xff"', r'"\\xff\""', "string"),
    "id": (pa.uuid(), ID.bytes, f'"{ID}"', "uuid"),
    "document": (pa.json_(), '{"a": [1.10]}', '{"a": [1.10]}', "any"),
    "broken": (pa.json_(), '1,"flag":0', r'"1,\"flag\":0"', "any"),
    "nothing": (pa.null(), None, "null", "any"),
    "numbers": (pa.large_list(pa.int32()), [1, None], "[1,null]", "array(int)"),
    "pair": (pa.list_(pa.float32(), 2), [1, 2.5], "[1,2.5]", "array(float)"),
    "points": (pa.list_(POINT), [{"x": 1, "tags": []}, None], '[{"x":1,"tags":[]},null]', "array"),
    "by_name": (pa.map_(pa.string(), pa.int8()), [('"', 1)], r'{"\"":1}', "object"),
    "by_number": (pa.map_(pa.int8(), pa.date32()), [(1, None)], '{"1":null}', "object"),
}


def parquet(table, **options):
    file = io.BytesIO()
    pq.write_table(table if isinstance(table, pa.Table) else pa.table(table), file, **options)
    return file.getvalue()


def every_type():
    columns = {name: pa.array([value, None], kind) for name, (kind, value, *_) in COLUMNS.items()}
    return {**columns, "pair": pa.array([[1, 2.5]] * 2, COLUMNS["pair"][0])}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"store_schema": False, "store_decimal_as_integer": True, "compression": "zstd"},
        {"data_page_version": "2.0", "use_dictionary": False, "row_group_size": 1},
    ],
)
def test_every_type_has_its_exact_text(options):
    full, empty = records(parquet(every_type(), **options), "standard input")
    members = ",".join(f'"{name}":{text}' for name, (_, _, text, _) in COLUMNS.items())
    assert (full.offset, full.value.decode()) == (1, f"{{{members}}}")
    assert json.loads(empty.value) == {**dict.fromkeys(COLUMNS), "pair": [1, 2.5]}


def test_a_sample_has_the_types_of_all_its_files(tmp_path):
    def write(name, columns):
        table = pa.table({"n": [1, 2], **columns})
        required = table.schema.set(0, pa.field("n", pa.int64(), nullable=False))
        (tmp_path / name).write_bytes(parquet(table.cast(required)))
        return str(tmp_path / name)

    later = {"price": [Decimal("1.234")] * 2, "day": [None] * 2, "__index_level_0__": [7, 8]}
    nested = {"a.b": [1, 2], "at": pa.array([None, {"x": 1}], POINT)}
    with sample_files([write("a", every_type()), write("b", later | nested)]) as sample:
        fields = sample.file_fields
        chosen = {column.name: column.field for column in profile(sample).columns}
    assert {name: str(field.type) for name, field in fields.items()} == {
        **{name: f"{column[3]}?" for name, column in COLUMNS.items()},
        **{"n": "int", "price": "decimal(3)?", "a_b": "int?"},
        **{"at.x": "int?", "at.tags": "array(string)?"},
    }
    assert fields["a_b"].path == ["a.b"]
    assert [str(chosen[name].type) for name in ("numbers", "pair")] == ["array?", "array(float)?"]


def test_int96_is_utc_and_does_not_wrap():
    times = [datetime(2026, 3, 1, 12, 30, 0, 5), datetime(9999, 12, 31), datetime(1900, 1, 1)]
    table = {"in": [{"ids": [1], "at": [at]} for at in times]}
    found = objects(parquet(table, use_deprecated_int96_timestamps=True, store_schema=False))
    assert [datetime.fromisoformat(row["in"]["at"][0]) for row in found] == [
        at.replace(tzinfo=UTC) for at in times
    ]


def test_a_bad_value_costs_only_its_row():
    table = {
        "at": pa.array([2**63 - 1, 0, 0], pa.timestamp("us")),
        "day": pa.array([2**31 - 1, 0, 0], pa.date32()),
        "text": pa.array([b'\xff"', b"x" * MAX_BYTES, b"ok"]).view(pa.string()),
    }
    far, large, good = records(parquet(table))
    assert (far.value.count(b"out of range"), far.value.endswith(b'"\xff\\""}')) == (2, True)
    assert (large.fault, len(large.value)) == (TOO_LARGE, KEPT_BYTES)
    assert json.loads(good.value)["text"] == "ok"


_TEXT = st.text('a"\\\n\x01é😀', max_size=3)
_POINTS = st.none() | st.fixed_dictionaries(
    {"x": st.none() | st.integers(-9, 9), "tags": st.none() | st.lists(st.none() | _TEXT)}
)
_ROWS = st.fixed_dictionaries(
    {
        "number": st.floats(allow_nan=False, allow_infinity=False),
        "point": _POINTS,
        "lists": st.none() | st.lists(st.none() | st.lists(_POINTS, max_size=2), max_size=2),
        "map": st.none() | st.dictionaries(_TEXT, _POINTS, max_size=2),
    }
)


@given(st.lists(_ROWS, max_size=12), st.integers(1, 12))
def test_nested_rows_come_back_as_they_were_written(rows, group):
    kinds = {"lists": pa.list_(pa.list_(POINT)), "map": pa.map_(pa.string(), POINT)}
    schema = pa.schema({"number": pa.float64(), "point": POINT, **kinds})
    data = parquet(pa.Table.from_pylist(rows, schema), row_group_size=group)
    assert objects(data) == rows


@pytest.mark.parametrize("pack", [gzip.compress, lambda data: pa.compress(data, "zstd", True)])
def test_a_packed_file_is_read(pack):
    data = pack(parquet({"n": range(50), "m": range(50)}, row_group_size=20))
    assert objects(data, "f.parquet.zst") == [{"n": n, "m": n} for n in range(50)]


@pytest.mark.parametrize("categorical", [False, True])
def test_a_small_file_of_large_values_is_read_in_small_chunks(categorical):
    texts = pa.DictionaryArray.from_arrays([0] * 300, ["x" * 100_000])
    data = parquet({"in": pa.StructArray.from_arrays([texts], ["a"])}, store_schema=categorical)
    chunks = read_chunks(io.BytesIO(data), "f", FileOptions({}, Csv()))
    sizes = [sum(map(len, chunk.values)) for chunk in chunks]
    assert len(data) < 20_000
    assert sum(sizes) > 30e6
    assert max(sizes) < 2 * CHUNK_BYTES


def test_a_file_that_cannot_be_read_names_the_cause():
    data = parquet({"n": range(2000)}, row_group_size=1000, write_page_checksum=True)
    second = pq.ParquetFile(io.BytesIO(data)).metadata.row_group(1).column(0).data_page_offset
    flipped = data[: second + 200] + bytes([data[second + 200] ^ 1]) + data[second + 201 :]
    footer = -8 - int.from_bytes(data[-8:-4], "little")
    for damaged, said in [
        (data[:-100], "cut short"),
        (flipped, "after row 1000"),
        # The footer's counts of 1,000, as Thrift writes them, become 1,001.
        (data[:footer] + data[footer:].replace(b"\x16\xd0\x0f", b"\x16\xd2\x0f"), "damaged"),
        (b"PARE" + data[4:], "encrypted"),
        (b"n\n1\n", "not a Parquet file"),
    ]:
        with pytest.raises(Error, match=said):
            records(damaged, "f.parquet")
    assert objects("PAR1,PAR2\n1,2\n", fields={}) == [{"PAR1": "1", "PAR2": "2"}]
