"""Makes the order of names in the project file irrelevant once a store has recorded the project.

Compiling depends on order: of two looked-up columns with one name the first gets the short name,
and the key of parked values and the names of rollups are hashes of lists. So the file's mappings
are put in the recorded order first. A new name stays where the file has it.
"""

from typing import Any

from tallystream.project.model import Project, Stream
from tallystream.project.sections import Section


def in_recorded_order(project: Project, recorded: Project) -> Project:
    """Metrics, funnels and cohorts keep the file's order, which only lists them."""
    streams = _ordered(project.streams, recorded.streams)
    for name, stream in project.streams.items():
        if csv_columns(stream):
            streams[name] = streams[name].model_copy(update={"fields": stream.fields})
    return project.model_copy(
        update={
            "streams": streams,
            "dimensions": _ordered(project.dimensions, recorded.dimensions),
            "facts": _ordered(project.facts, recorded.facts),
        }
    )


def with_recorded_by(project: Project, recorded: Project) -> Project:
    """Keeps the rollups of a fact whose `by` columns have only changed places."""
    facts = dict(project.facts)
    for name in facts.keys() & recorded.facts.keys():
        if sorted(facts[name].by) == sorted(recorded.facts[name].by):
            facts[name] = facts[name].model_copy(update={"by": recorded.facts[name].by})
    return project.model_copy(update={"facts": facts})


def csv_columns(stream: Stream) -> list[str]:
    """The one order that matters: a CSV message has no header, so a field is known by its place."""
    if stream.format != "csv" or not stream.topic:
        return []
    return [name for name, field in stream.fields.items() if field.keys(name)]


def _ordered(value: Any, recorded: Any) -> Any:
    if isinstance(value, Section) and isinstance(recorded, Section):
        return value.model_copy(update=_ordered(vars(value), vars(recorded)))
    if isinstance(value, dict) and isinstance(recorded, dict):
        known = (name for name in recorded if name in value)
        names = [next(known) if name in recorded else name for name in value]
        return {name: _ordered(value[name], recorded.get(name)) for name in names}
    return value
