"""The steps of `init`: read a sample, then write a project file or propose lines for one."""

import re
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

from tallystream.authoring import init as drafting
from tallystream.authoring.sample import sample_files, sample_topic
from tallystream.errors import UsageError
from tallystream.project.loader import load_project
from tallystream.project.sections import check_name
from tallystream.sources.files.opening import check_readable


class Written(NamedTuple):
    stream: str
    guesses: list[str]
    secret_variables: list[str]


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
) -> Written | Proposed:
    _check_usage(samples, topic, name)
    if file.exists() and (kafka or registry):
        raise UsageError(f"{file} exists. Put the `kafka` and `registry` settings there.")
    if not file.exists() and fact:
        raise UsageError(f"--fact names a fact of an existing project, and there is no {file}.")
    if not file.exists() and topic and not kafka:
        raise UsageError("--topic needs the brokers. Add --kafka HOST:PORT.")
    for path in samples or ():
        check_readable(path)
    existing = load_project(file) if file.exists() else None
    servers = drafting.Servers.parse({"kafka": kafka or (), "registry": registry or ()})
    with (
        nullcontext(sample_topic(existing or servers.as_project(), topic))
        if topic
        else sample_files(samples or ())
    ) as sample:
        draft = drafting.draft_of(sample, name)
        if existing:
            return Proposed(sample.origin, *drafting.additions(draft, existing, fact))
        draft = drafting.with_schema_file(draft, file.parent)
        text = draft.whole(servers.written)
        classified = drafting.trial(draft, servers.parse_project(text, file))
    drafting.write_schema_file(draft, file.parent)
    drafting.write_new(file, text)
    return Written(draft.name, [*drafting.guesses(draft), classified], list(servers.variables))


def _check_usage(samples: list[str] | None, topic: str | None, name: str | None) -> None:
    if bool(samples) == bool(topic):
        raise UsageError("Name a sample file, or a topic with --topic, but not both.")
    if topic and not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", topic):
        raise UsageError(f"{topic!r} cannot be a topic. Use letters, digits and . _ - only.")
    try:
        check_name(name or "events")
    except ValueError as error:
        raise UsageError(str(error)) from None
