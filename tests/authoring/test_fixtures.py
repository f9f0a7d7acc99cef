"""`tallystream test`."""

import re

import pytest

PROJECT = """
    timezone: Europe/Berlin
    kafka:
      bootstrap.servers: ${UNSET_KAFKA}
    store:
      url: ${UNSET_URL:-http://clickhouse.invalid:8123}
      database: ${UNSET_DATABASE}
      timeout: ${UNSET_TIMEOUT}
    streams:
      views:
        topic: views
        dead_letters: dead
        fields:
          at: {type: timestamp, pattern: '\\.\\d{3}Z$'}
          price: decimal(2)
          product: int
          user: int?
          app: {type: "string?", header: app}
      users:
        fields: {id: int, plan: string}
    dimensions:
      products:
        key: id
        fields: {id: int, shop: string}
        postgres:
          url: ${UNSET_POSTGRES}
          query: SELECT id, shop FROM products WHERE id = ANY($1)
      users: {key: id, stream: users}
    facts:
      views:
        time: at
        from: views
        lookups: {products: product, users: user}
    metrics:
      views: {fact: views}
      revenue: {fact: views, measure: sum(price)}
"""
VIEW = "{at: 2026-03-01T23:30:00.120Z, price: 12345678901234567.89, product: 1, user: 5}"
FIXTURE = f"""\
a view waits for its user:
  dimensions:
    products: [{{id: 1, shop: a}}]
  messages:
    - {{stream: views, value: &view {VIEW}, headers: {{app: 2}}}}
    - {{stream: views, value: {{<<: *view, product: 2}}, outcome: parked}}
    - {{stream: views, value: {{<<: *view, price: x}}, outcome: field_invalid, field: price}}
    - {{stream: views, text: '{{"at":', outcome: not_an_object}}
    - {{stream: views, value: null, outcome: rejected}}
    - {{stream: users, value: {{id: 5, plan: free}}}}
  expect:
    - {{query: revenue, value: 12345678901234567.89}}
    - {{query: views, grain: day, by: shop, rows: [{{bucket: 2026-03-02, shop: a, value: 1}}]}}
    - {{sql: SELECT * FROM views, rows: [{{app: 2, plan: free}}]}}
"""


@pytest.fixture
def run(work):
    def run(fixture):
        work.write(PROJECT)
        (work.folder / "fixtures").mkdir()
        work.write(fixture, "fixtures/views.yaml")
        return work.cli("test", check=False)

    return run


def test_fixtures_need_no_service_and_leave_nothing(work, run):
    second = "a store starts empty:\n  messages: [{stream: users, value: {id: 1, plan: x}}]\n"
    result = run(f"{FIXTURE}{second}  expect: [{{query: views, value: 0}}]\n")
    assert (result.status, result.out.splitlines()[-1]) == (0, "2 passed, 0 failed"), result
    assert {path.name for path in work.folder.iterdir()} == {"fixtures", "tallystream.yaml"}


def test_a_failure_shows_each_difference_with_its_line(run):
    wrong = FIXTURE.replace(", outcome: field_invalid, field: price", "")
    result = run(wrong.replace("value: 12345678901234567.89", "value: 7").replace("a, v", "b, v"))
    assert result.status == 1
    assert [line.strip() for line in result.out.splitlines()] == [
        "FAIL a view waits for its user",
        "fixtures/views.yaml:7: expected accepted, got field_invalid (price: expected decimal(2))",
        "fixtures/views.yaml:12: revenue: expected 7, got 12345678901234567.89",
        "fixtures/views.yaml:13: views: the rows differ (- expected, + got)",
        '+ {bucket: 2026-03-02T00:00:00+01:00, shop: "a", value: 1}',
        '- {bucket: "2026-03-02", shop: "b", value: 1}',
        "",
        "0 passed, 1 failed",
    ]


@pytest.mark.parametrize(
    ("right", "wrong", "said"),
    [
        ("stream: users", "stream: user", ":10: .* Did you mean 'users'"),
        ("outcome: parked", "outcome: parkd", ":6: .* Did you mean 'parked'"),
        ("    products:", "    users:", ":3: .* gets its rows as messages"),
        ("shop: a}]", "shop: [a]}]", ":2: .* shop"),
        (", value: 12345678901234567.89", "", ":12: .* Give `value` or `rows`"),
        (FIXTURE, "", ":1: begin with a test's name"),
    ],
)
def test_a_wrong_fixture_names_its_line(run, right, wrong, said):
    result = run(FIXTURE.replace(right, wrong))
    assert result.status == 2
    assert re.search(f"fixtures/views.yaml{said}", result.err), result.err


@pytest.mark.parametrize(
    ("sql", "value", "status"),
    [
        ("[1.5, 2]", "[1.5, 2]", 0),
        ("[[toDecimal64(1.5, 2)]]", "[[1.5]]", 0),
        ("[1.5, 2]", "[1.5]", 1),
        ("[1.5, 2]", "[1.5, 3]", 1),
    ],
)
def test_lists_are_compared_item_by_item(run, sql, value, status):
    result = run(f"{FIXTURE}    - {{sql: 'SELECT {sql}', value: {value}}}\n")
    assert result.status == status, result
