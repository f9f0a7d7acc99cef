"""A JSON file that wraps its array of messages in an object."""

import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tallystream.authoring.sample import sample_files
from tallystream.errors import Error
from tallystream.formats.base import FileOptions
from tallystream.formats.chunks import MAX_BYTES, TOO_LARGE
from tallystream.formats.json import files as json_files
from tallystream.formats.json.wrapped import likely_records, records_with
from tallystream.formats.records import read_records
from tallystream.project.model import Csv, Field
from tests.formats.test_readers import TEXTS, VALUES

AT = "2026-03-01T10:00:00Z"
EVENTS = [{"at": AT, "n": number} for number in range(31)]
FIELDS = {"at": Field.model_validate("timestamp"), "n": Field.model_validate("int?")}


def text(*documents, **layout):
    return "\n".join(json.dumps(document, **layout) for document in documents)


def read(data, path, name="f.json"):
    options = FileOptions({}, Csv(), records=path)
    return list(read_records(io.BytesIO(data.encode()), name, options))


WRAPPED = {
    "one line": (text({"Records": EVENTS}), "Records"),
    "indented": ("\ufeff" + text({"Records": EVENTS}, indent=2), "Records"),
    "a reply": (
        text({"links": [{"rel": "x"}], "data": {"sent_at": AT, "rows": EVENTS}, "next": None}),
        "data.rows",
    ),
    "a key with a dot": (text({"a.b": EVENTS}), "a.b"),
    "joined with cat": (text({"Records": EVENTS[:9]}, {"Records": EVENTS[9:]}), "Records"),
    "an empty last page": (text({"Records": EVENTS}, {"Records": []}), "Records"),
    "pages": (text([{"page": 1, "hits": EVENTS[:9]}, {"page": 2, "hits": EVENTS[9:]}]), "hits"),
}


@pytest.mark.parametrize("form", WRAPPED)
def test_the_array_is_found_and_read(form):
    data, path = WRAPPED[form]
    content = io.BytesIO(data.encode())
    assert (likely_records(content), records_with(content, FIELDS)) == (path, path)
    for spelling in (path, f"$.{path}", f".{path}[]"):
        found = read(data, spelling)
        assert [(r.offset, json.loads(r.value)) for r in found] == list(enumerate(EVENTS, 1))


@pytest.mark.parametrize(
    "data",
    [
        text(*EVENTS),
        text(EVENTS),
        text({"at": AT, "items": [{"n": 1}, {"n": 2}]}),
        text(*[{"at": AT, "history": EVENTS}] * 2),
        text({"schema": {"fields": [{"field": "id"}]}, "payload": {"id": 1}}),
        text({"batch": EVENTS}, *EVENTS),
        '{"broken\n' + text(*EVENTS),
        "",
    ],
    ids=range(8),
)
def test_a_message_that_has_an_array_is_no_wrapper(data):
    content = io.BytesIO(data.encode())
    assert (likely_records(content), records_with(content, FIELDS)) == (None, None)


def test_a_wrapper_may_be_larger_than_a_message(tmp_path):
    data = text({"Records": [*EVENTS, {"pad": "x" * MAX_BYTES}, *EVENTS]})
    (tmp_path / "trail.json").write_text(data)
    with sample_files([str(tmp_path / "trail.json")]) as sample:
        faults = [record.fault for record in sample.records({})]
    assert (sample.records_path, faults) == ("Records", [None] * 31 + [TOO_LARGE] + [None] * 31)


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (text({"records": EVENTS}), "object 1 has no array at 'Records'. Did you mean 'records'"),
        (text({"Records": EVENTS}, EVENTS[0]), "object 2 has no array .* leave out --records"),
        (text({"Records": {"n": 1}}), "no array"),
        (text([1, 2]), "no array"),
        (text({"Records": EVENTS})[:-1], "cut short or broken after item 31"),
        (text({"Records": EVENTS})[:-9], "cut short or broken after item 30"),
        (text({"Records": EVENTS}) + " done", "broken"),
        ('{"a":' * 1000, "broken"),
        ("at,n\n1,2\n", "not JSON"),
    ],
    ids=range(9),
)
def test_a_file_without_the_array_names_the_cause(data, said):
    with pytest.raises(Error, match=said):
        read(data, "Records", "standard input" if "," in data[:3] else "f.json")


@given(st.lists(st.dictionaries(TEXTS, VALUES, max_size=2)), VALUES, st.integers(1, 9))
def test_items_are_cut_where_a_parser_would_cut_them(items, other, size):
    data = text({"x": other, "in": {"Records": items, "y": other}, "Records": [0]})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_files, "CHUNK_BYTES", size)
        assert [json.loads(record.value) for record in read(data, "in.Records")] == items
