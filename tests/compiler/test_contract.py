"""Each field type, limit and class of reject, and the fast path's agreement with the full one."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tallystream.batch.model import Batch
from tallystream.batch.staging import STAGED, stage
from tallystream.clickhouse.embedded import EmbeddedStore
from tallystream.compiler import contract as contracts
from tallystream.compiler.plans import Contract, Slot, with_aliases
from tallystream.formats.decoder import Decoder
from tallystream.formats.json.shapes import fast_select, learn_shape
from tallystream.project.model import Field
from tests.support import encode

BAD = "field_invalid"
KEYS = "keyset_mismatch"
NO_OBJECT = "not_an_object"


@pytest.fixture
def engine(tmp_path):
    store = EmbeddedStore(tmp_path, "test")
    with store.engine() as connection:
        yield connection
    store.close()


def contract_of(fields, timezone="UTC", **options):
    slots = (Slot(k, Field.model_validate(v), f"_v{i}") for i, (k, v) in enumerate(fields.items()))
    return Contract(with_aliases(slots), timezone, **options)


def staged(engine, messages):
    values = [encode(message) for message in messages]
    batch = Batch.of("s", value=values, source=1, offset=0, arrived_at=datetime.now(UTC))
    stage(engine, batch)
    return batch


def decode(engine, contract, messages):
    """For each message, its fault or the list of its values."""
    faults = Decoder(engine, contract).decode(staged(engine, messages), "read")
    columns = [
        f"toString({slot.column})" if slot.field.type.kind == "uuid" else slot.column
        for slot in contract.slots
        if not slot.alias_of
    ]
    rows = engine.rows(f"SELECT _row, {', '.join(columns)} FROM read WHERE _fault = 0")
    values = {row.pop("_row"): list(row.values()) for row in rows}
    return [faults.get(row) or values[row] for row in range(len(messages))]


def at(*parts):
    return datetime(*parts, tzinfo=UTC)


UUID = "0a1b2c3d-0000-4000-8000-00000000abcd"
VALUES = [
    ("int", {"5": 5, '"5"': 5, "5.0": 5, "5e2": 500, "-0": 0, "9223372036854775807": 2**63 - 1}),
    (
        "int",
        dict.fromkeys(["5.7", "true", "null", '""', '"5 "', "[5]", str(2**63), str(2**64)], BAD),
    ),
    ("int", {"9007199254740993.0": 9007199254740993, "1.0000000000000000001": BAD}),
    ("uint", {str(2**64 - 1): 2**64 - 1, str(2**64): BAD, "-1": BAD, "0": 0}),
    ("float", {"0.1": 0.1, '"1e3"': 1000.0, "7": 7.0, '"nan"': BAD, "1e999": BAD, '"x"': BAD}),
    (
        "decimal(2)",
        {"19.99": Decimal("19.99"), '"1.500"': Decimal("1.5"), "1.005": BAD, '"-"': BAD},
    ),
    ("decimal(2)", {"12345678901234567.89": Decimal("12345678901234567.89"), "1e-3": BAD}),
    ("bool", {"true": True, '"false"': False, "1": True, "2": BAD, '"yes"': BAD}),
    ("string", {'"a\\u00e9\\n"': "aé\n", '""': "", "1.50": "1.50", "{}": BAD, "null": BAD}),
    ("uuid", {f'"{UUID}"': UUID, f'"{UUID.upper()}"': UUID, f'"{UUID[:-1]}g"': BAD, "1": BAD}),
    ("date", {'"2024-02-29"': date(2024, 2, 29), '"1969-12-31"': date(1969, 12, 31)}),
    ("date", dict.fromkeys(['"2026-02-30"', '"2026-13-01"', '"9999-01-01"', '"2100-02-29"'], BAD)),
    (
        "timestamp",
        {
            '"2024-03-01T23:30:00.123456Z"': at(2024, 3, 1, 23, 30, 0, 123456),
            '"2024-03-02T01:30:00.123456+02:00"': at(2024, 3, 1, 23, 30, 0, 123456),
            '"2024-03-01 23:30:00.1234569"': at(2024, 3, 1, 23, 30, 0, 123456),
            '"1969-07-20T20:17:40.5Z"': at(1969, 7, 20, 20, 17, 40, 500000),
            '"2161-01-01T00:00:00Z"': at(2161, 1, 1),
            '"0001-01-01T00:00:00Z"': BAD,
            '"9999-12-31T23:59:59Z"': BAD,
            '"2299-12-31T23:59:59-01:00"': BAD,
            '"2024-03-01T25:00:00Z"': BAD,
            '"2024-03-01T10:00:00+99:00"': BAD,
            '"Mar"': BAD,
            "1700000000": BAD,
        },
    ),
    (
        {"type": "timestamp", "unit": "ms"},
        {"1700000000": at(1970, 1, 20, 16, 13, 20), "-1000": at(1969, 12, 31, 23, 59, 59)},
    ),
    ({"type": "timestamp", "unit": "s"}, {"1.5": at(1970, 1, 1, 0, 0, 1, 500000), str(2**62): BAD}),
    ("array(int)", {"[1, 2]": [1, 2], "[]": [], "[1.5]": BAD, "[null]": BAD, "1": BAD}),
    ("array", {'[1,"a",{"b":1.10}]': '[1,"a",{"b":1.10}]', "{}": BAD}),
    ("object", {'{"n":18446744073709551616}': '{"n":18446744073709551616}', "[]": BAD}),
    ("any", {"null": None, "1.10": "1.10", '"x"': "x", "[1]": "[1]"}),
    ("int?", {"null": None, '"x"': BAD}),
    ({"type": "string", "pattern": "^a+$"}, {'"aa"': "aa", '"ab"': BAD}),
]


def test_each_value_is_held_unchanged_or_rejected(engine):
    for field, cases in VALUES:
        found = decode(engine, contract_of({"x": field}), [f'{{"x": {text}}}' for text in cases])
        results = [result[0] if isinstance(result, list) else result.kind for result in found]
        assert dict(zip(cases, results, strict=True)) == cases, field


def test_without_coerce_a_value_must_have_its_own_json_type(engine):
    contract = contract_of({"n": "int", "s": "string", "t": "timestamp"}, coerce=False)
    good = {"n": 5, "s": "5", "t": "2026-01-01T00:00:00Z"}
    changes = [{"n": "5"}, {"n": 5.0}, {"s": 5}, {"t": "2026-01-01 00:00:00Z"}]
    first, *rest = decode(engine, contract, [good, *(good | change for change in changes)])
    assert first == [5, "5", at(2026, 1, 1)]
    assert [(fault.kind, fault.field) for fault in rest] == [(BAD, key) for key in "nnst"]


def test_a_time_without_a_zone_is_local_and_must_exist(engine):
    texts = ["2024-07-01 12:00:00", "2024-03-31 02:30:00"]
    summer, skipped = decode(
        engine, contract_of({"t": "timestamp"}, "Europe/Berlin"), [{"t": text} for text in texts]
    )
    assert (summer, skipped.kind) == ([at(2024, 7, 1, 10)], BAD)


def test_the_first_class_that_applies_wins(engine):
    cases = [
        (b'\xef\xbb\xbf{"a": 1, "b": {"c": 2}}\r\n', [1, 2]),
        ('{"b": {"c": 2}, "\\u0061": 1}', [1, 2]),
        (None, (NO_OBJECT, "")),
        ("", (NO_OBJECT, "")),
        ("[1]", (NO_OBJECT, "")),
        ('{"a": 1, "b": {"c": 2}', (NO_OBJECT, "")),
        ('{"a": 1, "b": {"c": 2}} x', (NO_OBJECT, "")),
        ('{"a": 01, "b": {"c": 2}}', (NO_OBJECT, "")),
        (b'{"a": 1, "b": {"c": 2}, "z": "\xff"}', (NO_OBJECT, "")),
        ('{"a": "x"}', (KEYS, "b.c")),
        ('{"a": 1, "a": 9, "b": {"c": 2}}', (KEYS, "a")),
        ('{"a": 1, "b": {"c": 2, "c": 3}}', (KEYS, "b.c")),
        ('{"a": "x", "b": {"c": 2}, "z": 1}', (KEYS, "z")),
        ('{"a": 1, "b": {"c": 2, "z": 1}}', (KEYS, "b.z")),
        ('{"a": "x", "b": {"c": "y"}}', (BAD, "a")),
        ('{"a": 1, "b": 2}', (BAD, "b.c")),
    ]
    contract = contract_of({"a": "int", "b.c": "int"}, closed=True)
    found = decode(engine, contract, [message for message, _ in cases])
    results = [r if isinstance(r, list) else (r.kind, r.field) for r in found]
    assert results == [expected for _, expected in cases]


def test_the_usual_slips_in_json_are_named(engine):
    cases = {
        '{"a": NaN}': "JSON has no NaN or Infinity",
        '{"a": 1, "b": [-Infinity]}': "JSON has no NaN or Infinity",
        '{"a": 1, }': "a comma has no value after it",
        '{"a": 1},': "a comma has no value after it",
        '{"a": ":NaN,]"': "not a JSON object",
    }
    found = decode(engine, contract_of({"a": "int"}), list(cases))
    assert [fault.reason.rpartition(": ")[2] for fault in found] == list(cases.values())


def test_the_first_name_that_has_a_value_is_read(engine):
    cases = {
        "int": [
            ({"n": 1, "old": 2}, 1),
            ({"old": 2, "in": {"n": 3}}, 2),
            ({"n": None, "old": None, "in": {"n": 3}}, 3),
            ({"n": 1, "old": "x", "in": 5}, 1),
            ({"n": "x", "old": 2}, BAD),
            ({"n": None}, BAD),
            ({"in": 5}, BAD),
            ({}, KEYS),
            ({"n": 1, "z": 1}, KEYS),
            ('{"in": {"n": 1, "n": 2}}', KEYS),
        ],
        "int?": [({}, None), ({"n": None, "old": 2}, 2), ({"old": "x"}, BAD), ({"n": 0}, 0)],
        "array(int)": [({"old": [1]}, [1]), ({"n": [], "old": [1]}, []), ({}, KEYS)],
        "array(int)?": [({"old": [1]}, [1]), ({}, []), ({"old": ["x"]}, BAD)],
        "any": [({"old": None}, None), ({"n": None, "old": [1]}, "[1]"), ({}, KEYS)],
    }
    for kind, own in cases.items():
        contract = contract_of({"n": {"type": kind, "aliases": ["old", "in.n"]}}, closed=True)
        found = decode(engine, contract, [message for message, _ in own])
        results = [result[0] if isinstance(result, list) else result.kind for result in found]
        assert results == [expected for _, expected in own], kind


def test_a_shape_whose_pattern_would_be_too_large_is_read_by_the_full_contract(engine):
    # Each level of optional objects makes the pattern four times as long.
    message, fields = {"n": 1}, {"a." * 9 + "n": "int?"}
    for _ in range(9):
        message = {"w": "", "x": "", "y": "", "z": "", "a": message}
    assert decode(engine, contract_of(fields), [message, {}]) == [[1], [None]]


def test_undeclared_values_are_harmless_within_the_limits(engine):
    def nested(depth):
        return f'{{"a": 1, "z": {"[" * (depth - 1)}{"]" * (depth - 1)}}}'

    messages = [
        '{"a": 1, "n": 18446744073709551616, "f": 1e999}',
        nested(contracts.MAX_DEPTH),
        {"a": 1, "z": "[" * 1000},
        nested(contracts.MAX_DEPTH + 1),
        nested(1_000_000),
        {"a": 1, "z": "x" * contracts.MAX_BYTES},
    ]
    found = decode(engine, contract_of({"a": "int"}), messages)
    assert found[:3] == [[1]] * 3
    assert [fault.reason.split()[0] for fault in found[3:]] == ["nested", "nested", "larger"]


TOKENS = [
    *sorted({text for _, cases in VALUES for text in cases}),
    *("0.0", "-0.0", "0.00001", "1.10", "123456789.123456", "1E2", "17000000000000000000"),
    *('"\\ud800"', '"\\ud83d\\ude00"', '"\t"', '"\\x"', "1.", "+1", "tru", "[1,]", '["1"]'),
    *('{"c":1}', '{"c":1,"c":2}', '{"c":"5","d":[1]}', '{"c":null}', '{"d":1,"c":7}'),
]
FITTING = {
    json.dumps(field): [text for text, value in cases.items() if value != BAD]
    for field, cases in VALUES
    if any(value != BAD for value in cases.values())
}


@st.composite
def traffic(draw, any_order):
    """A contract, and messages that mostly fit it."""
    kinds = {key: draw(st.sampled_from(sorted(FITTING))) for key in ("a", "b", "n.c")}
    fields = {}
    for key, kind in kinds.items():
        field = json.loads(kind)
        field = field if isinstance(field, dict) else {"type": field}
        fields[key] = field | {"type": field["type"].rstrip("?") + draw(st.sampled_from(["", "?"]))}
    renamed = draw(st.booleans())
    fields["a"]["aliases"] = ["was"] * renamed
    random = draw(st.randoms(use_true_random=True, note_method_calls=False))
    random.seed(draw(st.integers()))

    def token(key):
        return random.choice(FITTING[kinds[key]] if random.random() < 0.8 else TOKENS)

    def message():
        inner = f'{{"c":{token("n.c")}}}' if random.random() < 0.9 else random.choice(TOKENS)
        members = [f'"a":{token("a")}', f'"b": {token("b")}', f'"n":{inner}']
        if renamed and random.random() < 0.6:
            members[: random.random() < 0.7] = [f'"was":{token("a")}']
        members += [f'"z":{random.choice(TOKENS)}'] * (random.random() < 0.3)
        members += [random.choice(members)] * (random.random() < 0.05)
        if any_order:
            odd = random.choice(["", "aa", "wa", "\\u0061", "é", "n.c"])
            members += [f'"{odd}" :\n{random.choice(TOKENS)}'] * (random.random() < 0.2)
            members += [random.choice(["", '"y":1 "x":2', '"y":[{]}'])] * (random.random() < 0.03)
            random.shuffle(members)
        return f"{{{','.join(m for m in members if random.random() < 0.95)}}}".encode()

    used = frozenset(f"_v{index}" for index in range(3) if draw(st.booleans()) or not index)
    options = {"coerce": draw(st.booleans()), "closed": draw(st.booleans()), "used": used}
    return contract_of(fields, **options), [message() for _ in range(400)]


@pytest.mark.parametrize("any_order", [False, True])
def test_the_fast_path_agrees_with_the_full_classification(engine, pytestconfig, any_order):
    compared = []

    @settings(max_examples=settings().max_examples * (2 if pytestconfig.getoption("all") else 1))
    @given(traffic(any_order))
    def check(case):
        contract, messages = case
        staged(engine, messages)
        rows = f"SELECT * FROM {STAGED}"
        fast = fast_select(contract, learn_shape(contract, messages[:4]), rows, any_order=any_order)
        kept = "".join(f", toString({column})" for column in sorted(contract.used))
        shown = f"SELECT _row, _fault, if(_fault = 0, toString((0{kept})), '') AS fields FROM"
        full = {
            r["_row"]: r for r in engine.rows(f"{shown} ({contracts.full_select(contract, rows)})")
        }
        for row in engine.rows(f"{shown} ({fast})") if fast else []:
            assert row == full[row["_row"]], messages[row["_row"]]
            compared.append(row["_fault"])

    check()
    assert compared.count(0) > 500 and any(compared)


def test_keys_in_any_order_among_unknown_ones_do_without_the_full_contract(engine, monkeypatch):
    monkeypatch.setattr(contracts, "full_select", None)
    messages = [
        {"a": 1, "n": {"c": "é"}},
        {"new": [{"a": "x"}], "n": {"d": None, "c": 'q"'}, "a": 2},
        {"b": 1.5, "ab": "\\", "a": 3},
    ]
    contract = contract_of({"a": "int", "b": "float?", "n.c": "string?"})
    assert decode(engine, contract, messages) == [[1, None, "é"], [2, None, 'q"'], [3, 1.5, None]]
