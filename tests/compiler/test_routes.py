"""Routes into facts: identity, versions, conversions, and expressions that fail."""

from decimal import Decimal

import pytest

AT = "2026-03-01T10:00:00Z"
FIELDS = 'at: timestamp, id: "int?", v: "int?", text: "string?", n: "int?"'


def project(work, facts, stream=""):
    work.write(f"streams:\n  s:\n    fields: {{{FIELDS}}}\n    {stream}\nfacts: {facts}\n")


def faults(db):
    rows = db.store.rows("SELECT offset, class, field FROM _rejects FINAL WHERE NOT resolved")
    return {row["offset"]: (row["class"], row["field"]) for row in rows}


def column(db, sql):
    return [next(iter(row.values())) for row in db.store.rows(sql)]


def test_equal_messages_are_two_events_unless_there_is_a_key(work):
    project(work, "{lines: {time: at, from: s}, keyed: {time: at, key: id, from: s}}")
    with work.open() as db:
        work.feed(db, "s", [{"at": AT, "id": 1}] * 2 + [{"at": "2026-09-01T00:00:00Z", "id": 1}])
        assert column(db, "SELECT count() FROM lines") == [3]
        assert column(db, "SELECT _offset FROM keyed") == [0]


def test_a_version_wins_as_a_whole_row_and_null_is_lowest(work):
    project(work, "{f: {time: at, key: id, version: v, from: s}}")
    rows = [
        {"v": -5, "text": "low"},
        {"v": 2},
        {"v": None, "text": "none"},
        {"v": 2, "text": "tie"},
    ]
    with work.open() as db:
        for offset in (3, 0, 1, 2):
            work.feed(db, "s", [{"at": AT, "id": 1, **rows[offset]}], offset)
        assert db.store.rows("SELECT v, text FROM f") == [{"v": 2, "text": None}]


def test_a_failure_on_one_route_takes_the_message_from_every_fact(work):
    typed = "{time: at, key: id, types: {text: int}, from: s}"
    project(work, f"{{plain: {{time: at, from: s}}, typed: {typed}}}")
    messages = [{"id": 1, "text": "5"}, {"id": 2, "text": "5.5"}, {"text": "6"}]
    with work.open() as db:
        work.feed(db, "s", [{"at": AT, **message} for message in messages])
        assert faults(db) == {1: ("field_invalid", "text"), 2: ("field_invalid", "id")}
        assert column(db, "SELECT id FROM plain") == [1]
        assert column(db, "SELECT text FROM typed") == [5]


@pytest.mark.parametrize(
    ("expression", "good", "value", "bad"),
    [
        ("toInt64(text)", {"text": "12"}, 12, {"text": "twelve"}),
        ("toUInt8(n)", {"n": 200}, 200, {"n": 300}),
        ("toDecimal64(text, 2)", {"text": "1.50"}, Decimal("1.50"), {"text": "1.005"}),
        ("toString(toDate(text))", {"text": "2026-02-28"}, "2026-02-28", {"text": "2026-02-30"}),
        ("toInt32(n / 2)", {"n": 5}, 2, {"n": 2**40}),
        ("intDiv(10, n)", {"n": 5}, 2, {"n": 0}),
        (
            "toString(toIPv4(assumeNotNull(text)))",
            {"text": "10.0.0.1"},
            "10.0.0.1",
            {"text": "nowhere"},
        ),
    ],
)
def test_an_expression_that_fails_costs_only_its_message(work, expression, good, value, bad):
    project(work, f'{{f: {{time: at, from: {{s: {{columns: {{at: at, x: "{expression}"}}}}}}}}}}')
    with work.open() as db:
        work.feed(db, "s", [{"at": AT, **each} for each in (good, bad, good, good, bad)])
        assert faults(db) == dict.fromkeys((1, 4), ("field_invalid", "x"))
        assert column(db, "SELECT x FROM f") == [value] * 3


def test_a_routes_fields_and_checks_bind_only_what_it_takes(work):
    route = "{where: text = 'buy', fields: {price: int}, checks: {priced: price > 0}}"
    off = "{time: at, from: {s: {enabled: false}}}"
    project(work, f"{{f: {{time: at, from: {{s: {route}}}}}, off: {off}}}", "skips: text")
    bought = [{"text": "buy", "price": 3}, {"text": "buy", "price": 0}, {"text": "buy"}]
    others = [{"text": "look", "price": "free"}, {"text": "look"}, {}]
    with work.open() as db:
        work.feed(db, "s", [{"at": AT, **message} for message in bought + others])
        assert faults(db) == {1: ("rule_failed", "priced"), 2: ("keyset_mismatch", "price")}
        assert column(db, "SELECT count() FROM off") == [0]
    status = work.status("s")
    assert (status["accepted"], status["skipped"], status["skips"]) == (1, 3, {"look": 2})


def test_a_warning_with_the_name_of_a_list_leaves_the_list_required(work):
    check = "{items: {test: 10 / n > 1, else: warn}}"
    project(work, f"{{f: {{time: at, from: {{s: {{each: items, checks: {check}}}}}}}}}")
    with work.open() as db:
        work.feed(db, "s", [{"at": AT, "n": 0, "items": [1]}, {"at": AT}, {"at": AT, "items": 7}])
        assert faults(db) == {1: ("keyset_mismatch", "items"), 2: ("field_invalid", "items")}


def test_keys_and_headers_are_fields(work):
    work.write("""
        streams:
          s:
            fields:
              at: timestamp
              user: {type: int, key: true}
              app: {type: "string?", header: app}
        facts:
          f: {time: at, from: s}
    """)
    envelope = {"key": [b"7", b"8", b"x"], "headers": [[("app", b"web")], [], []]}
    with work.open() as db:
        work.feed(db, "s", [{"at": AT}] * 3, **envelope)
        assert faults(db) == {2: ("field_invalid", "user")}
        assert column(db, "SELECT (user, app)::String FROM f ORDER BY user") == [
            "(7,'web')",
            "(8,NULL)",
        ]


def test_an_epoch_is_read_by_its_unit_and_seconds_are_pointed_out(work):
    work.write("""
        streams:
          s:
            fields: {at: {type: timestamp, unit: ms}}
        facts:
          f: {time: at, from: s}
    """)
    with work.open() as db:
        report = work.feed(db, "s", [{"at": 1_700_000_000}, {"at": 1_700_000_000_000}])
        assert column(db, "SELECT toYear(at) FROM f ORDER BY at") == [1970, 2023]
    assert report.warnings == {"at is read as epoch ms, but looks like seconds": 1}


def test_a_private_value_that_makes_an_expression_throw_is_in_no_table_or_log(work, capfd):
    work.write("""
        streams:
          s:
            fields: {at: timestamp, address: {type: string, private: true}}
        facts:
          f:
            time: at
            from:
              s:
                columns: {at: at, local: toIPv4(address) < toIPv4('11.0.0.0')}
    """)
    with work.open() as db:
        work.feed(db, "s", [{"at": AT, "address": text} for text in ("10.1.2.3", "my-secret")])
        assert faults(db) == {1: ("field_invalid", "local")}
        held = [db.store.fetch(f"SELECT * FROM `{t}`", "Native") for t in db.store.tables()]
    said = "".join([*capfd.readouterr(), work.cli("rejects").out, work.cli("status").out])
    assert not [text for text in (*held, said.encode()) if b"secret" in text or b"10.1.2" in text]


def test_a_store_of_a_newer_format_is_refused(work):
    project(work, "{f: {time: at, from: s}}")
    with work.open() as db:
        db.store.insert("_applied", [{"revision": 99, "format": 3, "record": "{}"}])
    result = work.cli("status", check=False)
    assert (result.status, "Upgrade Tallystream" in result.err) == (1, True)
