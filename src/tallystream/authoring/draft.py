"""Writes a project file's sections, with a comment on each guess."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from textwrap import wrap

from tallystream.authoring.avro_samples import has_aliases_or_defaults
from tallystream.authoring.changes import Changes
from tallystream.authoring.choices import Choices
from tallystream.authoring.column import Column, free_name
from tallystream.authoring.columns import MAX_FIELDS, Profile
from tallystream.authoring.mapping import Proposal
from tallystream.authoring.sample import Sample
from tallystream.formats.avro.resolution import RECORD_NAME
from tallystream.project.elements import MESSAGE
from tallystream.project.model import Csv, Project
from tallystream.project.writing import field_lines, listed, scalar

Lines = Iterable[str]

_FIXED_TIME = (
    "If a key's time never changes, promise it here: ingestion is then faster, and takes less "
    "disk. A sample cannot show that. Without the promise the numbers are as exact."
)


def comment(text: str, hanging: str = "") -> list[str]:
    printable = "".join(char if char.isprintable() else " " for char in text)
    return [f"# {line}" for line in wrap(printable, 88, subsequent_indent=hanging)]


def section(name: str, lines: Lines) -> list[str]:
    return [f"{scalar(name)}:", *(f"  {line}" for line in lines)]


def document(sections: Iterable[Lines]) -> str:
    return "\n\n".join(filter(None, map("\n".join, sections))) + "\n"


@dataclass(frozen=True)
class Draft:
    name: str
    sample: Sample
    profile: Profile
    facts: list[Choices]
    """The first has a row for each event."""
    schema_file: str | None = None
    """The name under which the sample's Avro schema is saved beside the project file."""
    changes: Changes | None = None
    is_segment: bool = False
    http: str | None = None
    """The protocol by which events are posted."""

    @property
    def private(self) -> list[Column]:
        fields = [*self.profile.columns, *(it for fact in self.facts for it in fact.item_fields)]
        return [column for column in fields if column.field.private]

    @property
    def doubts(self) -> list[str]:
        """What the sample left uncertain."""
        doubts = [*self.sample.doubts, *(doubt for fact in self.facts for doubt in fact.doubts)]
        if left_out := self.profile.left_out:
            doubts += [f"{left_out} fields were left out. A draft has the {MAX_FIELDS} most used."]
        return doubts

    @property
    def needs_schema_file(self) -> bool:
        """Files have no registry that knows the other versions of their schema."""
        schema = None if self.changes else self.sample.avro_schema
        return bool(schema and not self.sample.topic and has_aliases_or_defaults(schema.source))

    def whole(self, connections: Iterable[Lines]) -> str:
        """`connections` are the `kafka` and `registry` sections."""
        count, origin = self.profile.messages, self.sample.origin
        head = comment(
            f"Written by `tallystream init` from {count:,} messages of {origin}. Everything below "
            "is a guess from them: change what is wrong."
            if count
            else f"Written by `tallystream init` for {origin}."
            + " Add your own properties as fields." * self.is_segment
        )
        head += ["#", "# Unsure, so check:"] * bool(self.doubts)
        head += [line for doubt in self.doubts for line in comment(f"- {doubt}", hanging="  ")]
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
        route = [*self._each(self.facts[0]), *self._own_key(project, proposal)]
        route += section("columns", _mapped(proposal))
        lines += section("from", section(self.name, route))
        return document([self._streams(), section("facts", section(fact.name, lines))])

    def _sections(self, taken: set[str]) -> list[Lines]:
        facts = (line for it in self.facts for line in section(it.name, self._fact(it)))
        metrics = (line for it in self.facts for line in self._metrics(it, taken))
        cohorts = list(self._cohorts(self.facts[0], taken))
        return [
            self._streams(),
            section("facts", facts),
            section("metrics", metrics),
            section("cohorts", cohorts) if cohorts else [],
        ]

    def _streams(self) -> Lines:
        return section("streams", section(self.name, self._stream()))

    def _stream(self) -> Iterator[str]:
        if self.sample.topic:
            yield f"topic: {scalar(self.sample.topic)}"
            if self.sample.avro_schema:
                yield "format: avro"
        elif not self.http:
            posted = "`http: segment`" if self.is_segment else "`http: true`"
            yield from comment(
                "To read Kafka too, add `topic`, and `kafka` at the top level. To take posted "
                f"events, add {posted}."
            )
        yield from (f"{key}: {value}" for key, value in self.sample.settings.items())
        if self.http:
            yield f"http: {'segment' if self.http == 'segment' else 'true'}"
        if csv := list(self._csv()):
            yield from section("csv", csv)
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
        kept = "its text is not kept, since a field is private" if self.private else "kept"
        yield from comment(
            f"A message that does not fit is rejected, and {kept}. With ?, the value may be null "
            "or absent."
        )
        yield from section("fields", self._fields(self.profile.columns))

    def _csv(self) -> Iterator[str]:
        csv = self.sample.csv
        if csv.encoding != Csv().encoding:
            yield f"encoding: {csv.encoding}"
        if csv.null:
            yield "# These words stand for no value, also in a column of text."
            yield f"null: {listed(csv.null)}"

    def _fields(self, columns: Iterable[Column]) -> Iterator[str]:
        is_guess = not (self.sample.avro_schema or self.sample.file_fields or self.is_segment)
        for column in columns:
            if column.field.private:
                yield "# Looks personal, so it is not stored."
            elif is_guess and all(value is None for value in column.values):
                yield "# Always empty in the sample, so its type is unknown."
            elif column.places is not None:
                yield "# Takes sums such as 0.30000000000000004 too. The metrics round them."
            elif not is_guess and column.field.path == [RECORD_NAME]:
                yield "# The full name of the message's record type, for a route's `where`."
            elif self.changes and column.name in self.changes.assumed_scale:
                yield "# The events do not say how many places it has. Give the column's own scale."
            elif column.field.unit:
                yield "# Its name and size suggest an epoch number in this unit."
            yield from field_lines(column.name, column.field)

    def _fact(self, choices: Choices) -> Iterator[str]:
        computed = {column.name: column.expression or column.sql for column in choices.computed}
        if choices.time:
            time = choices.time.name
        else:
            time = free_name("event_time", choices.columns)
            computed = {time: "_sent_at", **computed}
            yield from comment(
                "No field holds the time. This is Kafka's timestamp or, for a file, "
                "the time of the load."
            )
        yield f"time: {scalar(time)}"
        route = list(self._each(choices))
        if computed or choices.item_fields:
            columns = computed | {it.name: it.sql for it in choices.columns} | computed
            route += ["# The fact stores only these. List a new field here too."]
            route += section("columns", (f"{scalar(n)}: {scalar(e)}" for n, e in columns.items()))
        if route:
            yield from section("from", section(self.name, route))
        else:
            yield f"from: {scalar(self.name)}"
        yield from self._key(choices)
        if choices.person:
            yield "# Whose row it is, for `tallystream erase`."
            yield f"person: {scalar(choices.person.name)}"
        if choices.by:
            yield from comment("The dashboard's breakdowns: columns with few values.")
            yield from section("by", (f"- {scalar(column.name)}" for column in choices.by))

    def _each(self, choices: Choices) -> Iterator[str]:
        if choices.each == MESSAGE:
            yield "# A message is an array, and the stream's fields describe each element."
            yield f"each: {MESSAGE}"
        elif choices.each:
            yield "# A row for each element of this list. Its fields are under `item`."
            yield f"each: {scalar(choices.each)}"
            yield from section("fields", self._fields(choices.item_fields))

    def _key(self, choices: Choices) -> Iterator[str]:
        key = choices.key
        yield from comment(key.why)
        if key.columns:
            yield f"key: {listed(key.columns)}"
        elif key.possible:
            yield f"# key: {listed([key.possible])}"
        if (key.columns or key.possible) and not (self.changes or self.is_segment or choices.each):
            yield from comment(_FIXED_TIME)
            yield "# fixed_time: true"

    def _metrics(self, choices: Choices, taken: set[str]) -> Iterator[str]:
        for metric in choices.metrics:
            settings = {
                "title": metric.title,
                "fact": None if metric.ratio else choices.name,
                "measure": metric.measure,
                "where": metric.where,
                "formula": " / ".join(self._free(name, taken) for name in metric.ratio or ()),
                "window": metric.window,
                "unit": metric.unit,
            }
            lines = (f"{key}: {scalar(text)}" for key, text in settings.items() if text)
            yield from section(self._free(metric.name, taken), lines)

    def _cohorts(self, choices: Choices, taken: set[str]) -> Iterator[str]:
        for cohort in choices.cohorts:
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
        elif key := self.facts[0].key.columns:
            yield f"key: {listed(key)}"
        elif shared:
            yield from comment(
                "No field fits the fact's key, so all fields together identify a row."
            )
            single = [column for column in self.facts[0].columns if column.filled == 1]
            yield f"key: {listed([column.name for column in single])}"


def _mapped(proposal: Proposal) -> Iterator[str]:
    fact = proposal.fact
    for column, kind in fact.columns.items():
        if source := proposal.sources.get(column):
            yield f"{scalar(column)}: {scalar(source.expression or source.sql)}"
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
