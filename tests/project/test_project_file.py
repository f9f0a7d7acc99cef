"""Mistakes in a project file, and the forms in which it may be saved."""

import re
from pathlib import Path

import pytest

from tallystream.errors import ProjectError
from tallystream.project.document import MAX_BYTES
from tallystream.project.loader import parse_project
from tests.support import Work

PROJECT = """\
timezone: Europe/Berlin
kafka:
  bootstrap.servers: broker:9092
streams:
  actions:
    topic: shop.actions
    start: earliest
    batch:
      interval: 5s
    fields:
      id: uuid
      kind: string
      user: int?
      at: timestamp
      price: decimal(2)
    checks:
      not_ahead: at <= _sent_at
facts:
  views:
    time: at
    key: [id]
    from:
      opened:
        stream: actions
        where: kind = 'view'
    by: [kind]
metrics:
  revenue:
    title: Umsätze
    fact: views
    measure: sum(price)
"""

# What was right, what is written, the line, and words of the cause and of the remedy.
MISTAKES = [
    ("    topic:", "    topik:", 6, "'topik' is not a key", "Did you mean 'topic'"),
    ("metrics:", "metric:", 27, "'metric' is not a key", "Did you mean 'metrics'"),
    ("    topic:", "\ttopic:", 6, "invalid YAML", "spaces, not tabs"),
    ("    start:", "     start:", 7, "invalid YAML", "Check the indentation"),
    ("kind: string", "kind:string", 12, "invalid YAML", "space after the colon"),
    ("kind: string", "id: string", 12, "duplicate key", "Remove or rename"),
    ("title: Umsätze", 'title: "Umsätze', 29, "invalid YAML", "Close the quote"),
    ("title: Umsätze", "title: Sales: all", 29, "invalid YAML", "quote a value"),
    ("user: int?", "user: integer", 13, "not a type", "Did you mean 'int'"),
    ("decimal(2)", "decimal", 15, "number of places", "decimal(2)"),
    ("user: int?", "user: {type: int, unit: ms}", 13, "is for timestamps", "Remove it"),
    ("      id: uuid", "      _id: uuid", 11, "cannot be a name", "`path`"),
    ("Europe/Berlin", "Berlin", 1, "not a time zone", "Europe/Berlin"),
    ("Europe/Berlin", "localtime", 1, "not a time zone", "Europe/Berlin"),
    ("timezone: Europe/Berlin", "store: {database: System}", 1, "owns this", "another name"),
    ("interval: 5s", "interval: 5", 9, "not a duration", "such as 5m"),
    ("start: earliest", "start: beginning", 7, "not a start", "Write earliest"),
    ("start: earliest", "format: JSON", 7, "not a choice", "Did you mean 'json'"),
    ("shop.actions", "shop actions", 6, "cannot be a topic", "Use up to"),
    ("broker:9092", "${UNSET_BROKERS}", 3, "is not set", "give a default"),
    ("bootstrap.servers: broker:9092", "group.id: mine", 3, "remove this key", "`group`"),
    ("    time: at\n", "", 19, "time: this key is required", "Add it"),
    ("stream: actions", "stream: action", 24, "no stream 'action'", "Did you mean 'actions'"),
    ("fact: views", "fact: view", 30, "no fact 'view'", "Did you mean 'views'"),
    ("sum(price)", "average(price)", 31, "not a measure", "avg"),
    ("sum(price)", "count(user)", 31, "takes no column", "unique(COLUMN)"),
    ("key: [id]", "version: [at]", 21, "within a key", "Add `key`"),
    ("kind = 'view'", "!empty(kind)", 25, "as a tag", "NOT"),
    ("time: at", "time: kind", 20, "not a timestamp", "Declare the field"),
    ("by: [kind]", "by: [kinds]", 26, "no column 'kinds'", "Did you mean 'kind'"),
    ("kind = 'view'", 'kind = "view"', 25, "no 'view' here", "single quotes"),
    ("<= _sent_at", "<= now()", 17, "on a replay", "_sent_at"),
    ("sum(price)", "sum(kind)", 31, "needs a number", "Declare the field"),
    ("kind = 'view'", "kind = = 'view'", 25, "ClickHouse refuses", "Fix the expression"),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return Work(tmp_path_factory.mktemp("mistakes"))


@pytest.mark.parametrize(("right", "wrong", "line", "cause", "remedy"), MISTAKES)
def test_a_mistake_gives_one_message(folder, right, wrong, line, cause, remedy):
    assert PROJECT.count(right) == 1
    folder.write(PROJECT.replace(right, wrong))
    result = folder.cli("status", check=False)
    assert (result.status, result.out) == (2, "")
    expected = f"Error: tallystream.yaml:{line}: .*{re.escape(cause)}.*{re.escape(remedy)}.*\n"
    assert re.fullmatch(expected, result.err), result.err


def parsed(text, **environment):
    return parse_project(text, Path("tallystream.yaml"), environment)


@pytest.mark.parametrize(
    "saved",
    [
        PROJECT.encode("utf-8-sig"),
        PROJECT.encode("utf-16"),
        PROJECT.replace("\n", "\r\n").encode(),
        ("---\n" + PROJECT.replace("\n", "  # note\n\n").replace("  ", "    ")).encode(),
    ],
    ids=["byte-order mark", "UTF-16", "CRLF", "comments and wide indents"],
)
def test_saved_forms_give_the_same_project(saved):
    assert parsed(saved).definition() == parsed(PROJECT).definition()


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (PROJECT.encode("cp1252"), "Save it as UTF-8"),
        (PROJECT.replace("time: at", "time:\xa0at"), "no-break space"),
        (PROJECT + "#" * MAX_BYTES, "at most 1,048,576 bytes"),
        ("a: " + "[" * 5000, "not valid YAML|invalid YAML"),
        (
            "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "alias",
        ),
        ("- a list\n", "expected `key: value`"),
    ],
    ids=["cp1252", "no-break space", "too large", "too deep", "endless aliases", "a list"],
)
def test_a_file_that_is_no_project_is_refused(text, said):
    with pytest.raises(ProjectError, match=said):
        parsed(text)


def test_variables_are_values_and_never_yaml():
    text = PROJECT.replace("Umsätze", "${TITLE} ${EMPTY:-b} $${KEPT}")
    title = parsed(text, TITLE="a: [#", EMPTY="").metrics["revenue"].title
    assert title == "a: [# b ${KEPT}"


def test_a_password_is_in_no_error():
    for wrong in ("kafka: {a: hunter2, a: hunter2}", "store: {url: 'ftp://u:hunter2@h'}"):
        with pytest.raises(ProjectError) as refusal:
            parsed(f"{wrong}\nstreams: {{s: {{fields: {{a: int}}}}}}")
        assert "hunter2" not in str(refusal.value)
