"""The keys of a fixture file. The docstrings are the text of the reference page."""

# pydantic copies each default.
# ruff: noqa: RUF012

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, Self

import pydantic

from tallystream.errors import ProjectError, UsageError, suggest
from tallystream.project.document import MAX_BYTES, Document
from tallystream.project.model import Location, Project
from tallystream.project.sections import Expression, Names, Section

FOLDER = "fixtures"

Outcome = Literal[
    "accepted",
    "skipped",
    "parked",
    "rejected",
    "not_an_object",
    "keyset_mismatch",
    "field_invalid",
    "rule_failed",
]


class Message(Section):
    """A message, and what is to become of it."""

    stream: str | None = None
    """May be left out when the project has one stream."""
    value: Any = None
    """The body, which is sent as JSON whatever the stream's format. `null` is a tombstone."""
    text: str | None = None
    """The exact body, in place of `value`: JSON, broken or not, or a CSV stream's row."""
    key: Expression | None = None
    """The Kafka key."""
    headers: dict[str, Expression] = {}
    """The Kafka headers."""
    sent_at: datetime | None = None
    """Kafka's timestamp, in UTC unless it has a zone. Default: now."""
    outcome: Outcome = "accepted"
    """The outcome, or the class of reject, once all messages have been sent."""
    field: str | None = None
    """The field or check that the reject names."""

    @pydantic.model_validator(mode="after")
    def _one_body(self) -> Self:
        if ("value" in self.model_fields_set) == (self.text is not None):
            raise ValueError("a message has one body. Give `value` or `text`.")
        return self


class Expectation(Section):
    """A result, of `query` or of `sql`."""

    query: str | list[str] | None = None
    """A metric, a funnel, a cohort, or a list of metrics, which gives a column for each."""
    grain: str | None = None
    """As `query --grain`."""
    by: Names = []
    """As `query --by`."""
    where: Names = []
    """As `query --where`."""
    start: str | None = pydantic.Field(None, alias="from")
    """As `query --from`."""
    end: str | None = pydantic.Field(None, alias="to")
    """As `query --to`."""
    cumulative: bool = False
    """As `query --cumulative`."""
    top: int | None = None
    """As `query --top`."""
    share: bool = False
    """As `query --share`."""
    timing: bool = False
    """As `query --timing`."""
    sql: str | None = None
    """A statement over the facts, in place of `query`."""
    value: Any = None
    """Short for one row with this `value`."""
    rows: list[dict[str, Any]] | None = None
    """All rows, in any order. A column that no row names is not compared."""

    @pydantic.model_validator(mode="after")
    def _one_of_each(self) -> Self:
        if bool(self.query) == bool(self.sql):
            raise ValueError("say what to read. Give `query` or `sql`.")
        if self.sql and self.model_fields_set - {"sql", "value", "rows"}:
            raise ValueError("`sql` takes only `value` or `rows`. Remove the options of `query`.")
        if ("value" in self.model_fields_set) == (self.rows is not None):
            raise ValueError("say what is expected. Give `value` or `rows`.")
        if isinstance(self.query, list) and self.rows is None:
            raise ValueError("a list of metrics gives a column for each. Give `rows`.")
        return self


class Case(Section):
    """One test. It runs on an empty store."""

    dimensions: dict[str, list[dict[str, Any]]] = {}
    """Rows, by column name, in place of a dimension's file or Postgres query."""
    messages: list[Message] = pydantic.Field(min_length=1)
    """Sent in this order."""
    expect: list[Expectation] = []
    """Checked after the last message."""


@dataclass(frozen=True)
class Fixture:
    name: str
    case: Case
    document: Document

    def error(self, location: Location, message: str) -> ProjectError:
        return self.document.error((self.name, *location), message)

    def place(self, *location: str | int) -> str:
        return f"{self.document.file}:{self.error(location, '').line}"


def find_fixtures(project: Project) -> list[Path]:
    folder = project.folder / FOLDER
    files = sorted(file for file in folder.rglob("*") if file.suffix in (".yaml", ".yml"))
    if not files:
        raise UsageError(
            f"There is no .yaml file in {folder}/. `tallystream test --help` shows one."
        )
    return files


def read_fixtures(file: Path, project: Project) -> list[Fixture]:
    try:
        with file.open("rb") as source:
            document = Document(source.read(MAX_BYTES + 1), file)
    except OSError as error:
        raise ProjectError(f"{error.strerror}. Check the path.", str(file)) from None
    cases = document.value
    if not cases or not isinstance(cases, dict) or isinstance(cases.get("messages"), list):
        raise document.error((), "begin with a test's name, and indent its `messages` under it.")
    fixtures = [Fixture(*each, document) for each in document.validate(dict[str, Case]).items()]
    for fixture in fixtures:
        _check_names(fixture, project)
    return fixtures


def _check_names(fixture: Fixture, project: Project) -> None:
    replaceable = [name for name, dimension in project.dimensions.items() if not dimension.stream]
    for name in fixture.case.dimensions:
        if name not in replaceable:
            raise fixture.error(
                ("dimensions", name),
                f"no file or Postgres dimension has this name. {suggest(name, replaceable)} One "
                "that a stream feeds gets its rows as messages.",
            )
    for index, message in enumerate(fixture.case.messages):
        at = ("messages", index, "stream")
        if message.stream is None and len(project.streams) > 1:
            raise fixture.error(at, f"name the stream. {suggest('', project.streams)}")
        if message.stream is not None and message.stream not in project.streams:
            remedy = suggest(message.stream, project.streams)
            raise fixture.error(at, f"there is no stream {message.stream!r}. {remedy}")
