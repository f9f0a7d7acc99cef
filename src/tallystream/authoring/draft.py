"""Writes a project file's sections, with a comment on each guess."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from textwrap import wrap

from tallystream.authoring.avro_samples import has_aliases_or_defaults
from tallystream.authoring.changes import Changes
from tallystream.authoring.choices import MIN_FOR_KEY, Choices
from tallystream.authoring.columns import Profile
from tallystream.authoring.mapping import Proposal
from tallystream.authoring.sample import Sample
from tallystream.formats.avro.resolution import RECORD_NAME
from tallystream.project.model import Project
from tallystream.project.writing import field_lines, listed, scalar

Lines = Iterable[str]

_FIXED_TIME = (
    "If a key's time never changes, promise it here: ingestion is then faster, and takes less "
    "disk. A sample cannot show that. Without the promise the numbers are as exact."
)


def comment(text: str) -> list[str]:
    printable = "".join(char if char.isprintable() else " " for char in text)
    return [f"# {line}" for line in wrap(printable, 88)]


def section(name: str, lines: Lines) -> list[str]:
    return [f"{scalar(name)}:", *(f"  {line}" for line in lines)]


def document(sections: Iterable[Lines]) -> str:
    return "\n\n".join(filter(None, map("\n".join, sections))) + "\n"


@dataclass(frozen=True)
class Draft:
    name: str
    sample: Sample
    profile: Profile
    choices: Choices
    schema_file: str | None = None
    """The name under which the sample's Avro schema is saved beside the project file."""
    changes: Changes | None = None

    @property
    def needs_schema_file(self) -> bool:
        """Files have no registry that knows the other versions of their schema."""
        schema = None if self.changes else self.sample.avro_schema
        return bool(schema and not self.sample.topic and has_aliases_or_defaults(schema.source))

    def whole(self, connections: Iterable[Lines]) -> str:
        """`connections` are the `kafka` and `registry` sections."""
        head = comment(
            f"Written by `tallystream init` from {self.profile.messages:,} messages of "
            f"{self.sample.origin}. Everything below is a guess from them: change what is wrong."
        )
        zone = comment(
            "Days and hours begin in this zone, and times without a zone are read in it."
        )
        return document([head, [*zone, "timezone: UTC"], *connections, *self._sections(set())])

    def addition(self, project: Project) -> str:
        """A stream, a fact and metrics, for a project that exists."""
        return document(self._sections({*project.metrics, *project.funnels, *project.cohorts}))

    def route(self, project: Project, proposal: Proposal) -> str:
        """A stream, and its route into a fact that exists."""
        fact, lines = proposal.fact, []
        if types := list(_types(project, proposal)):
            lines += comment("The routes differ in these. A value that would change is rejected.")
            lines += section("types", types)
        route = [*self._own_key(project, proposal), *section("columns", _mapped(proposal))]
        lines += section("from", section(self.name, route))
        return document([self._streams(), section("facts", section(fact.name, lines))])

    def _sections(self, taken: set[str]) -> list[Lines]:
        return [
            self._streams(),
            section("facts", section(self.name, self._fact())),
            section("metrics", self._metrics(taken)),
            section("cohorts", self._cohorts(taken)) if self.choices.cohorts else [],
        ]

    def _streams(self) -> Lines:
        return section("streams", section(self.name, self._stream()))

    def _stream(self) -> Iterator[str]:
        if self.sample.topic:
            yield f"topic: {scalar(self.sample.topic)}"
            if self.sample.avro_schema:
                yield "format: avro"
        else:
            yield from comment("To read Kafka too, add `topic`, and `kafka` at the top level.")
        if self.changes:
            yield from comment(
                "Each message is a change to a table, and the fields are its columns."
            )
            yield "envelope: debezium"
            if self.changes.decimals:
                yield f"decimals: {self.changes.decimals}"
        if self.schema_file:
            yield "format: avro"
            yield from comment("The reader's schema: its aliases and defaults apply to every file.")
            yield f"schema: {scalar(self.schema_file)}"
        elif self.needs_schema_file:
            yield from comment(
                "For the Avro schema's aliases and defaults to apply to older files, save it in a "
                "file, and add `format: avro` and `schema: FILE`."
            )
        yield from comment(
            "A message that does not fit is rejected, and kept. With ?, the value may be null or "
            "absent."
        )
        yield from section("fields", self._fields())

    def _fields(self) -> Iterator[str]:
        for column in self.profile.columns:
            if column in self.choices.personal:
                yield "# Looks personal. To store none of it: {type: string, private: true}"
            elif not self.sample.avro_schema and all(value is None for value in column.values):
                yield "# Always empty in the sample, so its type is unknown."
            elif self.sample.avro_schema and column.field.path == [RECORD_NAME]:
                yield "# The full name of the message's record type, for a route's `where`."
            elif self.changes and column.name in self.changes.assumed_scale:
                yield "# The events do not say how many places it has. Give the column's own scale."
            elif column.field.unit:
                yield "# Its name and size suggest an epoch number in this unit."
            yield from field_lines(column.name, column.field)

    def _fact(self) -> Iterator[str]:
        choices, names = self.choices, [column.name for column in self.profile.columns]
        if choices.time:
            yield f"time: {scalar(choices.time.name)}"
            yield f"from: {scalar(self.name)}"
        else:
            time = next(n for n in ("time", "sent_at", f"{max(names, key=len)}_") if n not in names)
            yield from comment(
                "No field holds the time. This is Kafka's timestamp or, for a file, "
                "the time of the load."
            )
            yield f"time: {time}"
            columns = [f"{time}: _sent_at", *(f"{scalar(n)}: {scalar(n)}" for n in names)]
            yield from section("from", section(self.name, section("columns", columns)))
        yield from comment(self.why_key())
        if self.changes:
            yield f"key: {listed(self.changes.key)}"
        elif key := choices.key or next(iter(choices.possible_keys), None):
            yield f"{'' if choices.key else '# '}key: {listed([key.name])}"
            yield from comment(_FIXED_TIME)
            yield "# fixed_time: true"
        else:
            yield from comment(
                "With a key, add `fixed_time: true` if a key's time never changes: ingestion is "
                "then faster. A sample cannot show that."
            )
        if choices.by:
            yield from comment("The dashboard's breakdowns: columns with few values.")
            yield from section("by", (f"- {scalar(column.name)}" for column in choices.by))

    def why_key(self) -> str:
        choices, profile = self.choices, self.profile
        if self.changes and self.changes.key_is_certain:
            return "The Kafka key names the table's primary key, by which rows change."
        if self.changes:
            return "Rows change by this key, which is a guess. It must be the table's primary key."
        if choices.key:
            return (
                f"No two different messages of the sample share a value of {choices.key.name}, so "
                "it is the key: messages with the same one count once."
            )
        why = "no field is named like an id and distinct throughout the sample"
        if choices.repeating_id:
            why = (
                f"different messages share a value of {choices.repeating_id.name}. If they are "
                "versions of one row, make it the `key` and add `version`"
            )
        elif profile.distinct < MIN_FOR_KEY:
            why = "the sample is too small to bear one out"
        elif choices.possible_keys:
            why = (
                f"{choices.possible_keys[0].name} is distinct in the sample, but perhaps by chance"
            )
        return f"There is no key, so every message counts, also one that repeats another: {why}."

    def _metrics(self, taken: set[str]) -> Iterator[str]:
        for metric in self.choices.metrics:
            settings = {
                "title": metric.title,
                "fact": None if metric.ratio else self.name,
                "measure": metric.measure,
                "formula": " / ".join(self._free(name, taken) for name in metric.ratio or ()),
                "window": metric.window,
                "unit": metric.unit,
            }
            lines = (f"{key}: {scalar(text)}" for key, text in settings.items() if text)
            yield from section(self._free(metric.name, taken), lines)

    def _cohorts(self, taken: set[str]) -> Iterator[str]:
        for cohort in self.choices.cohorts:
            yield from comment("Retention: who comes back in the weeks after their first event.")
            settings = {"title": cohort.title, "actor": cohort.actor, "start": self.name}
            lines = (f"{key}: {scalar(text)}" for key, text in settings.items())
            yield from section(self._free(cohort.name, taken), lines)

    def _free(self, name: str, taken: set[str]) -> str:
        return f"{self.name}_{name}"[:64] if name in taken else name

    def _own_key(self, project: Project, proposal: Proposal) -> Iterator[str]:
        shared = project.facts[proposal.fact.name].key
        if shared and set(shared) <= proposal.sources.keys():
            yield from comment(
                f"A row with the same {', '.join(shared)} as one from another route counts once. "
                "If this stream has ids of its own, give the route its own `key`."
            )
        elif self.changes:
            yield f"key: {listed(self.changes.key)}"
        elif self.choices.key:
            yield f"key: {listed([self.choices.key.name])}"
        elif shared:
            yield from comment(
                "No field fits the fact's key, so all fields together identify a row."
            )
            single = [c for c in self.profile.columns if c.filled == 1]
            yield f"key: {listed([column.name for column in single])}"


def _mapped(proposal: Proposal) -> Iterator[str]:
    fact = proposal.fact
    for column, kind in fact.columns.items():
        if source := proposal.sources.get(column):
            yield f"{scalar(column)}: {scalar(source.name)}"
        elif column == fact.time:
            yield f"{scalar(column)}: _sent_at  # no field holds the time"
        else:
            needed = "must be given" if column == fact.tenant else "stays NULL"
            yield f"# {scalar(column)}: no field fits this {kind.required}, which {needed}"


def _types(project: Project, proposal: Proposal) -> Iterator[str]:
    declared = project.facts[proposal.fact.name].types
    for column, source in proposal.sources.items():
        kind = proposal.fact.columns[column]
        if column not in declared and source.kind != kind.kind:
            yield f"{scalar(column)}: {kind.nullable if source.field.type.optional else kind}"
