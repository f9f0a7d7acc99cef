"""From a sample to a project file that has been tried on it."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import chain, count
from pathlib import Path

from tallystream.authoring import mapping
from tallystream.authoring.draft import Draft, document, section
from tallystream.authoring.scratch import scratch_database, scratch_folder
from tallystream.batch.model import Batch
from tallystream.batch.report import Report
from tallystream.errors import Error, UsageError, suggest
from tallystream.formats.chunks import chunked, regrouped
from tallystream.formats.csv.files import Ambiguous
from tallystream.ingest.pipeline import Pipeline
from tallystream.project.loader import parse_project
from tallystream.project.model import Project
from tallystream.project.writing import scalar

_SECRET = re.compile(
    r"password|secret|passphrase|token$|user\.info|\.pem$|jaas|oauthbearer\.config"
)
_ADDRESS = {"kafka": "bootstrap.servers", "registry": "url"}


@dataclass(frozen=True)
class Servers:
    """The settings that were given on the command line."""

    written: list[list[str]]
    """As sections of a project file. A secret is replaced by a variable."""
    variables: dict[str, str]

    @classmethod
    def parse(cls, given: Mapping[str, Sequence[str]]) -> "Servers":
        written, variables = [], {}
        for name, settings in given.items():
            lines = {}
            for setting in settings:
                found = re.fullmatch(r"([\w.]+)=(.*)", setting, re.DOTALL)
                key, value = found.groups() if found else (_ADDRESS[name], setting)
                lines[key] = f"{scalar(key)}: {scalar(value)}"
                if _SECRET.search(key) or re.search(r"//[^/]*@", value):
                    variable = f"{name}_{key}".upper().replace(".", "_")
                    variables[variable] = value
                    lines[key] = f"{scalar(key)}: ${{{variable}}}"
            written += [section(name, lines.values())] if lines else []
        return cls(written, variables)

    def parse_project(self, text: str, file: Path) -> Project:
        return parse_project(text, file, {**os.environ, **self.variables})

    def as_project(self) -> Project:
        """A project that has nothing but these connections."""
        text = document([*self.written, ["streams: {none: {fields: {none: any}}}"]])
        return self.parse_project(text, Path("the command line"))


def with_schema_file(draft: Draft, folder: Path) -> Draft:
    """Chooses a free name for the Avro schema, if the project needs it as a file."""
    if not draft.needs_schema_file:
        return draft
    names = chain([f"{draft.name}.avsc"], (f"{draft.name}_{n}.avsc" for n in count(2)))
    return replace(draft, schema_file=next(name for name in names if not (folder / name).exists()))


def write_schema_file(draft: Draft, folder: Path) -> None:
    if draft.schema_file and draft.sample.avro_schema:
        text = json.dumps(draft.sample.avro_schema.source, indent=2)
        write_new(folder / draft.schema_file, f"{text}\n")


def trial(draft: Draft, project: Project) -> str:
    """Sends the sample through the project's contract, and says what was rejected."""
    records = draft.sample.records(project.streams[draft.name].fields)
    report, now = Report(), datetime.now(UTC)
    with (
        scratch_folder() as folder,
        scratch_database(project, folder) as db,
        Pipeline(db, draft.name) as pipeline,
    ):
        try:
            for chunk in regrouped(chunked(records), 100_000, 2**25):
                rows = range(len(chunk.values))
                columns = {"value": chunk.values, "encoding": chunk.encoding, "arrived_at": now}
                batch = Batch.of(draft.name, chunk.row_faults(), source=0, offset=rows, **columns)
                report += pipeline.preview(batch)
        except Ambiguous as error:
            return f"One choice is left to you, under streams.{draft.name}. {error}"
    if not report.rejected:
        return "The project accepts every message of the sample."
    classes = ", ".join(f"{count:,} {name}" for name, count in report.rejects.most_common())
    return f"The project rejects some of the sample ({classes}). `rejects` will show them."


def write_new(file: Path, text: str) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("x", encoding="utf-8") as output:
            output.write(text)
    except OSError as error:
        raise Error(f"Cannot write {file}: {error.strerror}.") from None


def additions(draft: Draft, project: Project, fact: str | None) -> tuple[str, str | None]:
    """The lines to add to a project that exists, and the fact that they feed, if it has it."""
    if draft.name in project.streams:
        raise UsageError(
            f"The project has a stream {draft.name!r} already, and nothing was changed. To add "
            "another, name it with --name."
        )
    if fact and fact not in project.facts:
        raise UsageError(f"There is no fact {fact!r}. {suggest(fact, project.facts)}")
    with scratch_folder() as folder, scratch_database(project, folder) as db:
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
