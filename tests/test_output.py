"""Rows as the command line prints them."""

import io
import json
from contextlib import redirect_stdout
from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st

from tallystream.cli.output import Format, print_rows
from tallystream.rendering import as_text

TEXTS = st.sampled_from([None, "", "Köln", "東京", "e\u0301", "[red]a", "two\nlines", "\x1b[2J"])
NUMBERS = st.none() | st.integers() | st.floats() | st.decimals(places=2)


def table(rows):
    with redirect_stdout(io.StringIO()) as out:
        print_rows(rows, Format.table)
    return out.getvalue()


@given(st.lists(st.fixed_dictionaries({"city": TEXTS, "n": NUMBERS, "名前": TEXTS}), min_size=1))
def test_a_long_table_has_the_layout_of_a_short_one(rows):
    short = table(rows)
    with patch("tallystream.cli.output._LONG_TABLE_ROWS", 0):
        assert table(rows) == short


@given(st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False))
def test_a_number_is_written_as_in_json(number):
    assert as_text(number) == json.dumps(number)
