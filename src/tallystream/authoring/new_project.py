"""The steps of `init`: read a sample, then write a project file or propose lines for one."""

import re
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tallystream.authoring.draft import Draft
from tallystream.authoring.drafting import draft_of, segment_draft
from tallystream.authoring.init import (
    Servers,
    additions,
    trial,
    with_schema_file,
    write_new,
    write_schema_file,
)
from tallystream.authoring.report import guesses
from tallystream.authoring.sample import EmptyTopic, sample_files, sample_topic
from tallystream.authoring.schema_option import SchemaOption
from tallystream.errors import UsageError
from tallystream.project.loader import load_project
from tallystream.project.model import Project
from tallystream.project.sections import check_name
from tallystream.sources.files.opening import check_readable


class Written(NamedTuple):
    stream: str
    guesses: list[str]
    secret_variables: list[str]
    http: str | None
    records: str | None
    """The value that `load` needs for --records."""


class Proposed(NamedTuple):
    origin: str
    lines: str
    fact: str | None
    """The existing fact that the lines feed."""


def init_project(
    file: Path,
    *,
    samples: list[str] | None,
    topic: str | None,
    name: str | None,
    fact: str | None,
    kafka: list[str] | None,
    registry: list[str] | None,
    http: str | None = None,
    records: str | None = None,
    schema: Path | None = None,
    message: str | None = None,
) -> Written | Proposed:
    """`http` is the protocol by which events are posted. `segment` needs no sample."""
    if schema and samples:
        raise UsageError("--schema is for a topic's messages. Leave out the sample files.")
    if message and not (schema or topic):
        raise UsageError("--message names a type of a Protobuf schema. Add --schema or --topic.")
    _check_usage(samples, topic, name, sample_needed=not (schema or http == "segment"))
    option = SchemaOption(file.parent, schema, message)
    if records and not samples:
        raise UsageError("--records is for sample files. For a topic, `init` proposes `each`.")
    if file.exists() and (kafka or registry):
        raise UsageError(f"{file} exists. Put the `kafka` and `registry` settings there.")
    if not file.exists() and fact:
        raise UsageError(f"--fact names a fact of an existing project, and there is no {file}.")
    if not file.exists() and topic and not kafka:
        raise UsageError("--topic needs the brokers. Add --kafka HOST:PORT.")
    for path in samples or ():
        check_readable(path)
    existing = load_project(file) if file.exists() else None
    servers = Servers.parse({"kafka": kafka or (), "registry": registry or ()})
    with ExitStack() as held:
        if topic:
            draft = _topic_draft(existing or servers.as_project(), topic, option, name, http)
        elif schema:
            draft = _schema_draft(option, name, None, http)
        elif samples:
            draft = draft_of(held.enter_context(sample_files(samples, records)), name, http=http)
        else:
            draft = segment_draft(name)
        if existing:
            return Proposed(draft.sample.origin, *additions(draft, existing, fact))
        draft = with_schema_file(draft, file.parent)
        text = draft.whole(servers.written)
        classified = trial(draft, servers.parse_project(text, file))
    write_schema_file(draft, file.parent)
    write_new(file, text)
    lines = [*guesses(draft), *[classified] * bool(draft.profile.messages)]
    return Written(
        draft.name, lines, list(servers.variables), draft.http, draft.sample.records_path
    )


def _topic_draft(
    project: Project, topic: str, option: SchemaOption, name: str | None, http: str | None
) -> Draft:
    try:
        return draft_of(sample_topic(project, topic, option), name, http=http)
    except EmptyTopic:
        if not option.file:
            raise
        return _schema_draft(option, name, topic, http)


def _schema_draft(
    option: SchemaOption, name: str | None, topic: str | None, http: str | None
) -> Draft:
    from tallystream.authoring.schema_draft import schema_draft

    if http == "segment":
        raise UsageError("Segment's calls are JSON, and have no schema. Leave out --schema.")
    return replace(schema_draft(option, name, topic), http=http)


def _check_usage(
    samples: list[str] | None, topic: str | None, name: str | None, *, sample_needed: bool
) -> None:
    if (samples and topic) or (sample_needed and not (samples or topic)):
        raise UsageError("Name a sample file, or a topic with --topic, but not both.")
    if topic and not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", topic):
        raise UsageError(f"{topic!r} cannot be a topic. Use letters, digits and . _ - only.")
    try:
        check_name(name or "events")
    except ValueError as error:
        raise UsageError(str(error)) from None
