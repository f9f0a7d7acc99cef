"""The steps of `init`: read a sample, then write a project file or propose lines for one."""

import json
import re
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple

from tallystream.authoring import mapping
from tallystream.authoring.draft import Draft
from tallystream.authoring.drafting import draft_of, segment_draft
from tallystream.authoring.report import guesses
from tallystream.authoring.sample import EmptyTopic, sample_files, sample_topic
from tallystream.authoring.schema_option import SchemaOption
from tallystream.authoring.scratch import scratch_database
from tallystream.authoring.servers import Servers
from tallystream.authoring.trial import trial
from tallystream.errors import Error, UsageError, suggest
from tallystream.project.loader import load_project
from tallystream.project.model import Project
from tallystream.project.sections import check_name
from tallystream.project.streams import TOPIC_NAME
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
            return Proposed(draft.sample.origin, *_additions(draft, existing, fact))
        draft = _with_schema_file(draft, file.parent)
        text = draft.whole(servers.written)
        rejects = trial(draft, servers.parse_project(text, file))
    _write_schema_file(draft, file.parent)
    _write_new(file, text)
    lines = [*guesses(draft), *[rejects] * bool(draft.profile.messages)]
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
    if topic and not re.fullmatch(TOPIC_NAME, topic):
        raise UsageError(f"{topic!r} cannot be a topic. Use letters, digits and . _ - only.")
    try:
        check_name(name or "events")
    except ValueError as error:
        raise UsageError(str(error)) from None


def _additions(draft: Draft, project: Project, fact: str | None) -> tuple[str, str | None]:
    """The lines to add to a project that exists, and the fact that they feed, if it has it."""
    if draft.name in project.streams:
        raise UsageError(
            f"The project has a stream {draft.name!r} already, and nothing was changed. To add "
            "another, name it with --name."
        )
    if fact and fact not in project.facts:
        raise UsageError(f"There is no fact {fact!r}. {suggest(fact, project.facts)}")
    with scratch_database(project) as db:
        layouts = db.layout.facts
    main = draft.facts[0]
    proposals = {
        name: mapping.propose(layout, project.facts[name], main.columns, main.time)
        for name, layout in layouts.items()
    }
    chosen = proposals[fact] if fact else proposals.get(draft.name) or mapping.best(proposals)
    if chosen is None:
        return draft.addition(project), None
    return draft.route(project, chosen), chosen.fact.name


def _with_schema_file(draft: Draft, folder: Path) -> Draft:
    """Chooses a free name for the Avro schema, if the project needs it as a file."""
    if not draft.needs_schema_file:
        return draft
    names = chain([f"{draft.name}.avsc"], (f"{draft.name}_{n}.avsc" for n in count(2)))
    return replace(draft, schema_file=next(name for name in names if not (folder / name).exists()))


def _write_schema_file(draft: Draft, folder: Path) -> None:
    if draft.schema_file and draft.sample.avro_schema:
        text = json.dumps(draft.sample.avro_schema.source, indent=2)
        _write_new(folder / draft.schema_file, f"{text}\n")


def _write_new(file: Path, text: str) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("x", encoding="utf-8") as output:
            output.write(text)
    except OSError as error:
        raise Error(f"Cannot write {file}: {error.strerror}.") from None
