"""Some messages of a stream that has no contract yet, from files or from a topic."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from tallystream.authoring.avro_samples import (
    avro_key_fields,
    fields_wanted,
    schema_of_files,
)
from tallystream.authoring.csv_settings import encoding_of, null_words
from tallystream.authoring.schema_option import SchemaOption
from tallystream.authoring.topic_samples import read_messages
from tallystream.batch.model import AVRO, CSV, JSON, JSON_FROM_CSV
from tallystream.errors import Error
from tallystream.formats.avro.changes import row_record
from tallystream.formats.avro.files import writer_schema
from tallystream.formats.avro.resolution import by_reader
from tallystream.formats.avro.schemas import Schema
from tallystream.formats.base import FileOptions
from tallystream.formats.chunks import Record
from tallystream.formats.debezium.events import payload_of
from tallystream.formats.guess import common_type, parse_object
from tallystream.formats.json.prefixes import without_prefix
from tallystream.formats.json.wrapped import likely_records, records_with
from tallystream.formats.known import format_of_file
from tallystream.formats.records import read_records, unpacked
from tallystream.project.model import Csv, Field, Project
from tallystream.project.types import Type
from tallystream.project.writing import named_field
from tallystream.sources.files.opening import STANDARD_INPUT, display_name, opened

FILE_ROWS = 50_000
FILE_BYTES = 32 * 2**20
TOPIC_ROWS = 5_000
_SEGMENT_CALL = {"messageId": Field(type=Type("string"))}
"""Tells the calls in the body of a request to Segment from the keys around them."""


@dataclass(frozen=True)
class Sample:
    origin: str
    name: str
    """The proposed name of the stream."""
    records: Callable[[Mapping[str, Field]], Iterator[Record]]
    """Reads the messages as JSON. The fields decide how a CSV file's cells are read."""
    avro_schema: Schema | None = None
    topic: str | None = None
    key_fields: Sequence[str] = ()
    """The fields of the Kafka key, if that is a JSON object or a change event's Avro record."""
    file_fields: Mapping[str, Field] | None = None
    """The types from a Protobuf schema, or from files that all give their own, as Parquet does."""
    records_path: str | None = None
    """For `load --records`: the array that the messages were taken from."""
    csv: Csv = field(default_factory=Csv)
    doubts: Sequence[str] = ()
    """What is uncertain about how the files are read."""
    settings: Mapping[str, str] = field(default_factory=dict)
    """The stream's keys that say how to read a message, with their values as YAML."""


@contextmanager
def sample_files(paths: Sequence[str], records_path: str | None = None) -> Iterator[Sample]:
    """The beginning of each file. A wrapped array is found without `records_path` too."""
    with ExitStack() as held:
        # A sample may hold what is about to be declared private, so a pipe stays in memory.
        files = [(held.enter_context(opened(p, private=True)), display_name(p)) for p in paths]
        schemas = [(name, own) for file, name in files if (own := _avro_schema(file, name))]
        reader = schema_of_files(schemas) if schemas and schemas[0][0] == files[0][1] else None
        if records_path is None:
            records_path = _wrapped_array(*files[0])

        def resolve(writer: Schema) -> Schema:
            if reader is None:
                return writer
            return by_reader(writer, reader, fields_wanted(reader, origin)).schema

        def read(fields: Mapping[str, Field], csv: Csv) -> Iterator[Record]:
            options = FileOptions(fields, csv, resolve=resolve, records=records_path)
            return chain.from_iterable(
                _beginning(read_records(file, name, options), len(files)) for file, name in files
            )

        def records(fields: Mapping[str, Field]) -> Iterator[Record]:
            return read(fields, csv) if is_csv and (fields or csv.null) else iter(plain)

        first = Path(files[0][1]).name
        origin = first if len(files) == 1 else f"{first} and {len(files) - 1} more"
        csv, doubts = Csv(), []
        if encoding := next(filter(None, (_csv_encoding(*each) for each in files)), None):
            csv = Csv(encoding=encoding)
            doubts += [f"The text is not UTF-8, and is read as {encoding}."] * (
                encoding != "utf-16"
            )
        plain = list(read({}, csv))
        if is_csv := any(record.encoding == JSON_FROM_CSV for record in plain):
            nulls, about_nulls = null_words(it for it in plain if it.encoding == JSON_FROM_CSV)
            csv, doubts = csv.model_copy(update={"null": nulls or None}), doubts + about_nulls
        yield Sample(
            origin,
            _name_of_file(paths[0]),
            records,
            reader,
            file_fields=_file_fields(files),
            records_path=records_path,
            csv=csv,
            doubts=doubts,
        )


def _beginning(records: Iterator[Record], files: int) -> Iterator[Record]:
    size = 0
    for count, record in enumerate(records, 1):
        yield record
        size += len(record.value)
        if count * files >= FILE_ROWS or size * files >= FILE_BYTES:
            return


def _avro_schema(file: BinaryIO, name: str) -> Schema | None:
    with unpacked(file, name) as content:
        return writer_schema(content, name) if format_of_file(content, name).name == AVRO else None


def _wrapped_array(file: BinaryIO, name: str) -> str | None:
    with unpacked(file, name) as content:
        if format_of_file(content, name).name != JSON:
            return None
        return likely_records(content) or records_with(content, _SEGMENT_CALL)


def _csv_encoding(file: BinaryIO, name: str) -> str | None:
    with unpacked(file, name) as content:
        is_csv = format_of_file(content, name).name == CSV
        return encoding_of(content.read(FILE_BYTES)) if is_csv else None


def _file_fields(files: Sequence[tuple[BinaryIO, str]]) -> dict[str, Field] | None:
    """A column that some files lack is optional, and one whose types differ has the wider."""
    types: dict[tuple[str, ...], list[Type]] = {}
    for file, name in files:
        with unpacked(file, name) as content:
            if not (own := format_of_file(content, name).file_fields(content, name)):
                return None
        for label, each in own.items():
            types.setdefault(each.keys(label), []).append(each.type)
    fields: dict[str, Field] = {}
    for keys, given in types.items():
        # A column with nothing but nulls may have no type in its file.
        kind = common_type(each for each in given if each.kind != "any") or given[0]
        optional = len(given) < len(files) or any(each.optional for each in given)
        label, named = named_field(keys, Field(type=kind.nullable if optional else kind), fields)
        fields[label] = named
    return fields


def _name_of_file(path: str) -> str:
    """Its name up to a date or a number, or else its folder's: later files will have others."""
    file = Path(path).absolute()
    texts = [] if path == STANDARD_INPUT else [file.name.partition(".")[0], file.parent.name]
    return next(filter(None, (as_name(re.split(r"(?:^|[\W_])\d", t)[0]) for t in texts)), "events")


def as_name(text: str) -> str:
    return re.sub(r"^[\d_]+", "", re.sub(r"\W+", "_", text, flags=re.ASCII))[:48].rstrip("_")


class EmptyTopic(Error):
    pass


def sample_topic(project: Project, name: str, option: SchemaOption) -> Sample:
    """The newest messages, read through the project's connections. No group is joined."""
    from tallystream.sources.kafka.clients import settings_of
    from tallystream.sources.kafka.messages import to_batch
    from tallystream.sources.kafka.topics import Topic

    with Topic(settings_of(project), name) as topic:
        messages = [message for message in topic.sample(TOPIC_ROWS) if message.value()]
    if not messages:
        raise EmptyTopic(f"The topic {name} holds no messages. Send some, or use a sample file.")
    found = read_messages(project, name, to_batch(name, messages, source=0), option)
    records = [Record(number, text, JSON) for number, text in enumerate(found.texts, 1)]
    key = next((key for message in reversed(messages) if (key := message.key())), b"")
    key_fields = list(payload_of(parse_object(without_prefix(key)) or {}))
    if found.avro_schema and row_record(found.avro_schema) and key.startswith(b"\0"):
        key_fields = avro_key_fields(project, key)
    return Sample(
        f"the topic {name}",
        as_name(name) or "events",
        lambda _: iter(records),
        found.avro_schema,
        name,
        key_fields,
        file_fields=found.fields,
        doubts=found.doubts,
        settings=found.settings,
    )
