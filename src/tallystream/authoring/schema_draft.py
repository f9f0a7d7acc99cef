"""A draft from a Protobuf schema alone, for a topic that has no messages yet."""

from dataclasses import replace

from tallystream.authoring.breakdowns import MAX_BY
from tallystream.authoring.choices import Known, choose
from tallystream.authoring.columns import Profile, named_columns
from tallystream.authoring.draft import Draft
from tallystream.authoring.private import mark_private
from tallystream.authoring.protobuf_samples import from_schema
from tallystream.authoring.sample import Sample, as_name
from tallystream.authoring.schema_option import SchemaOption
from tallystream.authoring.value_types import Typed
from tallystream.formats.field_names import is_moment, terms
from tallystream.project.model import Field
from tallystream.project.writing import scalar

_EXAMPLES = {"timestamp": "2000-01-01T00:00:00Z", "date": "2000-01-01", "int": 2, "uint": 2}
"""The guesses pass over a field that has no value, so each gets one."""
_UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "seconds"), "s"),
    **dict.fromkeys(("ms", "millis"), "ms"),
    **dict.fromkeys(("us", "micros"), "us"),
    **dict.fromkeys(("ns", "nano", "nanos"), "ns"),
}
_MOMENTS = {"at", "ts", "timestamp", "epoch", "unix"}
_DOUBT = (
    "With no messages, the guesses go by names and types only. A sample also shows the key, and "
    "the unit of a time that is a number."
)


def schema_draft(option: SchemaOption, name: str | None, topic: str | None) -> Draft:
    assert option.file
    found = from_schema(option)
    name = name or as_name(topic or option.file.stem) or "events"
    typed = ((field.keys(label), _example(label, field)) for label, field in found.fields.items())
    columns = mark_private(named_columns(list(typed)))
    fact = choose(name, columns, 0, Known(doubts=[_DOUBT]))
    by = [column for column in fact.columns if column.name in found.choices]
    sample = Sample(
        option.file.name,
        name,
        lambda _: iter(()),
        topic=topic,
        file_fields=found.fields,
        settings={key: scalar(value) for key, value in found.settings.items()},
    )
    profile = Profile(columns, 0, 0, len(found.fields) - len(columns))
    return Draft(name, sample, profile, [replace(fact, by=by[:MAX_BY])])


def _example(name: str, field: Field) -> Typed:
    """A number is a time if its name says so, and gives the unit too."""
    *before, last = terms(name) or ("",)
    is_time = is_moment(" ".join(before)) and _MOMENTS & set(before) and last in _UNITS
    if field.type.kind in ("int", "uint") and is_time:
        kind = replace(field.type, kind="timestamp")
        return Typed(field.model_copy(update={"type": kind, "unit": _UNITS[last]}), [1])
    is_fraction = field.type.kind in ("float", "decimal")
    return Typed(field, [2.5 if is_fraction else _EXAMPLES.get(field.type.kind, "a")])
