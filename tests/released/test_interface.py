"""A program written against the release keeps working: its interface may only be added to."""

import json

import pytest

from tests.released.interface import RECORDED, breaks, describe, signature
from tests.released.interface_outputs import shape
from tests.support import Work

RELEASED = json.loads(RECORDED.read_text())


def test_nothing_released_is_removed_or_changed(tmp_path):
    assert list(breaks(RELEASED, describe(Work(tmp_path)))) == []


def without_one_key(value):
    """Every copy of an object that lacks one key, at any depth."""
    for key, item in value.items():
        yield {other: value[other] for other in value if other != key}
        if isinstance(item, dict):
            yield from ({**value, key: smaller} for smaller in without_one_key(item))


def test_the_removal_of_any_recorded_key_is_noticed():
    for entries in RELEASED.values():
        assert entries
        for name, entry in entries.items():
            for smaller in without_one_key({name: entry}):
                assert any(breaks({name: entry}, smaller))


@pytest.mark.parametrize(
    ("function", "compatible"),
    [
        (lambda a, b=1, c=2, *, d=3, e=4: 0, True),
        (lambda a, b=1, *, e=4, d=3: 0, True),
        (lambda a, b=2, *, d=3: 0, False),
        (lambda a, c=2, b=1, *, d=3: 0, False),
        (lambda a, *, b=1, d=3: 0, False),
        (lambda a, /, b=1, *, d=3: 0, False),
        (lambda z, b=1, *, d=3: 0, False),
        (lambda a, b=1, *, d=3, e: 0, False),
        (lambda a, b=1: 0, False),
    ],
)
def test_a_signature_may_only_gain_optional_parameters(function, compatible):
    released = signature(lambda a, b=1, *, d=3: 0)
    assert any(breaks(released, signature(function))) != compatible


@pytest.mark.parametrize(
    ("reply", "compatible"),
    [
        ({"rows": [{"n": 2.5, "new": ""}], "end": "now", "new": 1}, True),
        ({"rows": [{"n": "1"}], "end": None}, False),
        ({"rows": [{"n": 1}, {"n": "1"}], "end": None}, False),
        ({"rows": [{"n": None}], "end": None}, False),
        ({"rows": {"n": 1}, "end": None}, False),
        ({"rows": [{"n": 1}]}, False),
    ],
)
def test_json_may_only_gain_keys(reply, compatible):
    released = shape({"rows": [{"n": 1}], "end": None})
    assert any(breaks(released, shape(reply))) != compatible
