"""Times as languages print them, and epoch numbers in every spelling, on both parsing paths."""

import json
import random
from datetime import UTC, datetime, timedelta, timezone
from itertools import chain

from tallystream.batch.staging import STAGED
from tallystream.compiler.contract import full_select
from tallystream.compiler.printed_times import is_printed_time
from tallystream.formats.json.shapes import fast_select, learn_shape
from tests.compiler.test_contract import contract_of, engine, staged  # noqa: F401

AT = datetime(2026, 3, 1, 12, 30, tzinfo=UTC)
FINE = AT.replace(microsecond=123456)
PRINTED = {
    "Java": [
        "2026-03-01T13:30:00+01:00[Europe/Paris]",
        "2026-03-01T13:30+01:00[Europe/Paris]",
        "2026-03-01T12:30:00.123456789Z[UTC]",
        "2026-03-01T09:30-03:00[Etc/GMT+3]",
        "Sun Mar 01 13:30:00 CET 2026",
        "Sun Mar 01 18:00:00 GMT+05:30 2026",
        "Mar 1, 2026, 12:30:00\u202fPM",
        "2026-03-01 12:30:00.0",
    ],
    "Go": [
        "2026-03-01 13:30:00.123456789 +0100 CET",
        "2026-03-01 12:30:00 +0000 UTC m=+0.000012345",
        "2026-03-01 09:30:00 -0300 -03",
        "2026-03-01 18:15:00 +0545 +0545",
        "Sun Mar  1 07:30:00 EST 2026",
        "Sun Mar 01 13:30:00 +0100 2026",
        "2026/03/01 12:30:00",
    ],
    "Python": [
        "2026-03-01 12:30:00.123456+00:00",
        "2026-03-01 12:30:00,000",
        "Sun Mar  1 12:30:00 2026",
        "Sun, 01 Mar 2026 12:30:00 -0000",
    ],
    "Ruby": [
        "2026-03-01 13:30:00 +0100",
        "2026-03-01 12:30:00.123456789 UTC",
        "Sun, 01 Mar 2026 13:30:00.123456000 CET +01:00",
    ],
    "JavaScript": [
        "Sun Mar 01 2026 13:30:00 GMT+0100 (Mitteleuropäische Normalzeit)",
        "Sun Mar 01 2026 04:30:00 GMT-0800",
        "Sun, 01 Mar 2026 12:30:00 GMT",
        "2026-03-01T13:30:00+01:00[Europe/Paris][u-ca=gregory]",
    ],
    ".NET": [
        "2026-03-01T13:30:00.1234567+01:00",
        "2026-03-01 12:30:00Z",
        "/Date(1772368200000)/",
        "/Date(1772368200000+0100)/",
        "Sunday, March 1, 2026 12:30:00 PM",
        "2026-03-01 12:30:00 AM -12:00",
    ],
    "Postgres": [
        "2026-03-01 13:30:00.123456+01",
        "2026-03-01 18:00:00+05:30",
        "Sun Mar 01 13:30:00.123456 2026 CET",
    ],
    "a web server": ["01/Mar/2026:13:30:00 +0100"],
}
NO_TIMES = [
    "2026-03-01T13:30:00[Europe/Paris]",
    "2026-03-01 13:30:00 Europe/Paris",
    "2026-03-01 13:30:00+01 BC",
    "2026-03-01 13:30:00+00:19:32",
    "2026-03-01 13:30:00 +01:00 +02:00",
    "2026-03-01 CET",
    "Sun Mar 01 06:30:00 CST 2026",
    "Sun Mar 01 12:30:00 XYZ 2026",
    "Mon Feb 30 12:30:00 UTC 2026",
    "Sun, 01 Mar 2026 24:30:00 GMT",
    "Sun, 01 Mar 26 12:30:00 GMT",
    "Mar 1, 2026, 13:30:00 PM",
    "Mar 1, 2026, 0:30:00 AM",
    "3/1/2026 12:30:00 PM",
    "0001-01-01 00:00:00 +0000 UTC",
    "/Date(-62135596800000)/",
    "infinity",
    "",
]


def read(engine, tokens, zone="UTC", coerce=True, **field):  # noqa: F811
    """Each JSON token's time, or None. The fast select must take every string, and agree."""
    contract = contract_of({"t": {"type": "timestamp", **field}}, zone, coerce=coerce)
    messages = [f'{{"t":{token}}}'.encode() for token in tokens]
    staged(engine, messages)
    rows = f"SELECT * FROM {STAGED}"
    full, fast = (
        {
            row["_row"]: None if row["_fault"] else row["_v0"]
            for row in engine.rows(f"SELECT _row, _fault, _v0 FROM ({select})")
        }
        for select in (
            full_select(contract, rows),
            fast_select(contract, learn_shape(contract, messages), rows),
        )
    )
    assert fast
    assert fast.items() <= full.items()
    assert not coerce or fast.keys() >= {i for i, token in enumerate(tokens) if token[0] == '"'}
    return {token: full[index] for index, token in enumerate(tokens)}


def quoted(times):
    return {json.dumps(text): time for text, time in times.items()}


def test_times_as_languages_print_them(engine):  # noqa: F811
    printed = {
        t: FINE if "123456" in t.partition("m=")[0] else AT for own in PRINTED.values() for t in own
    }
    expected = quoted(printed | dict.fromkeys(NO_TIMES))
    assert read(engine, expected) == expected
    assert read(engine, expected, unit="s") == expected
    strict = {token for token, time in read(engine, expected, coerce=False).items() if time}
    assert strict == {'"2026-03-01T13:30:00.1234567+01:00"'}
    assert all(map(is_printed_time, printed))
    assert not any(map(is_printed_time, ["2026-03-01", "Mar 1", "12:30", "1772368200"]))


def test_a_shape_learnt_from_plain_times_leaves_the_others_to_the_full_select(engine):  # noqa: F811
    texts = ["2026-03-01T12:30:00", "2026-03-01T9:30:00-03", *chain(*PRINTED.values()), *NO_TIMES]
    messages = [json.dumps({"t": text, "all": [text]}).encode() for text in texts]
    contract = contract_of({"t": "timestamp", "all": "array(timestamp)"})
    staged(engine, messages)
    rows = f"SELECT * FROM {STAGED}"
    selects = (
        fast_select(contract, learn_shape(contract, messages[:1]), rows),
        full_select(contract, rows),
    )
    fast, full = (
        engine.rows(f"SELECT _row, _fault, if(_fault > 0, '', toString((_v0, _v1))) FROM ({it})")
        for it in selects
    )
    assert 5 < len(fast) < len(full) / 2
    assert [row for row in fast if row not in full] == []


def test_a_shape_learnt_from_times_with_offsets_agrees_with_the_full_select(engine):  # noqa: F811
    draw = random.Random(18)
    parts = [
        ["1899", "1900", "1969", "2024", "2026", "2100", "2299", "2300"],
        ["-01-01", "-02-29", "-03-08", "-04-31", "-11-01", "-12-31"],
        ["T00:00:00", "T02:30:00", "T01:30:59", "T23:59:59", "T24:00:00", " 12:00:00"],
        ["", ".5", ".999999", ".9999999", ".123456789012345678901234567890"],
        ["Z", "+00:00", "-00:00", "+05:45", "-23:59", "+23:59", "+24:00", "z", ""],
    ]
    texts = ["2026-03-01T12:30:00Z", *("".join(map(draw.choice, parts)) for _ in range(3000))]
    messages = [json.dumps({"t": it, "all": [it]}).encode() for it in [*texts, 1772368200, True]]
    staged(engine, messages)
    rows = f"SELECT * FROM {STAGED}"
    shown = "SELECT _row, _fault, if(_fault > 0, '', toString((_v0, _v1))) AS times FROM"
    for zone, coerce, any_order in [("UTC", False, False), ("America/Chicago", True, True)]:
        contract = contract_of({"t": "timestamp", "all": "array(timestamp)"}, zone, coerce=coerce)
        select = fast_select(
            contract, learn_shape(contract, messages[:1]), rows, any_order=any_order
        )
        fast = engine.rows(f"{shown} ({select})")
        full = {it["_row"]: it for it in engine.rows(f"{shown} ({full_select(contract, rows)})")}
        assert 500 < len(fast) < len(full) / 2
        assert any(row["_fault"] for row in fast)
        assert [row for row in fast if row != full[row["_row"]]] == []


def test_the_streams_zone_settles_a_missing_or_ambiguous_one(engine):  # noqa: F811
    expected = quoted(
        {
            "Sun Mar 01 06:30:00 CST 2026": AT,
            "Sun Mar  1 06:30:00 2026": AT,
            "Sun Mar 01 13:30:00 CET 2026": AT,
            "Sun Nov 01 01:30:00 CDT 2026": datetime(2026, 11, 1, 6, 30, tzinfo=UTC),
            "Sun Nov 01 01:30:00 CST 2026": datetime(2026, 11, 1, 7, 30, tzinfo=UTC),
            "Sun Mar  8 02:30:00 2026": None,
            "Sun Mar 01 18:00:00 IST 2026": None,
        }
    )
    assert read(engine, expected, "America/Chicago") == expected


def test_any_time_comes_back_from_any_form(engine):  # noqa: F811
    forms = [
        "%Y-%m-%dT%H:%M:%S%z[A/B]",
        "%Y-%m-%d %H:%M:%S %z ABC",
        "%a %b %d %Y %H:%M:%S GMT%z (A B)",
        "%a, %d %b %Y %H:%M:%S %z",
        "%a %b %e %H:%M:%S %z %Y",
        "%a %b %d %H:%M:%S %Y %z",
        "%A, %B %d, %Y %I:%M:%S %p %z",
    ]
    chance, times = random.Random(1), {}
    for _ in range(2000):
        time = AT + timedelta(seconds=chance.randrange(-39 * 10**8, 86 * 10**8))
        zone = timezone(timedelta(minutes=15 * chance.randrange(-48, 57)))
        times[time.astimezone(zone).strftime(chance.choice(forms))] = time
    assert read(engine, quoted(times)) == quoted(times)


def test_epoch_numbers_in_every_spelling(engine):  # noqa: F811
    last = datetime(2299, 12, 31, 23, 59, 59, 999999, tzinfo=UTC)
    before_1970 = datetime(1969, 12, 31, 23, 59, 59, 999999, tzinfo=UTC)
    cases = {
        "s": {"1772368200": AT, "1.7723682E9": AT, "1.7723682e+09": AT, "1.7723682E19": None},
        "ms": {"1772368200000": AT, "1.772368200123456E12": FINE, "1772368200123.4569": FINE},
        "us": {"1772368200123456": FINE, "1.772368200123456e+15": FINE, "9" * 20: None},
        "ns": {
            **{"1772368200123456789": FINE, "1772368200123456789.0": FINE, "-1": before_1970},
            **{"1.772368200123456789E18": FINE, "1.7723682e+18": AT, "1e30": None},
            **{"10413791999999999999": last, "10413792000000000000": None, str(2**64): None},
            **{str(-(2**63)): None, "9" * 40: None},
        },
    }
    cases["s"] |= {"1.772368200123456999E9": FINE, f"9.{'9' * 30}E19": None}
    for unit, numbers in cases.items():
        assert read(engine, numbers | quoted(numbers), unit=unit) == numbers | quoted(numbers)
    plain = {"1772368200123456789": FINE, '"1772368200123456789"': None, "1.7723682e+18": None}
    assert read(engine, plain, coerce=False, unit="ns") == plain
