"""What `init` prints about its guesses."""

from collections.abc import Iterator
from textwrap import wrap

from tallystream.authoring.choices import Choices
from tallystream.authoring.column import names
from tallystream.authoring.draft import Draft


def guesses(draft: Draft) -> Iterator[str]:
    """What a user should check, a line each."""
    columns, sample = draft.profile.columns, draft.sample
    if draft.profile.messages:
        yield f"Read {draft.profile.messages:,} messages of {sample.origin}, and guessed:"
    elif not draft.is_segment:
        yield f"Read the schema {sample.origin}, and guessed:"
    else:
        yield "With no sample, the project has the fields that Segment's calls share:"
    yield f"  stream   {draft.name}" + ", of Segment's calls" * draft.is_segment
    if sample.settings:
        yield f"  read as  {', '.join(f'{key}: {it}' for key, it in sample.settings.items())}"
    if sample.records_path:
        yield f"  records  the items of {sample.records_path}, so `load` needs --records"
    if sample.csv.null:
        yield f"  null     {', '.join(sample.csv.null)}"
    optional = sum(column.field.type.optional for column in columns)
    source = " from its schema" * bool(sample.avro_schema or sample.file_fields)
    yield f"  fields   {len(columns)}{source}, {optional} of them optional"
    if private := draft.private:
        yield f"  private  {names(private, 20)}"
        replay = "a replay needs the topic or the file"
        replay = "posted events cannot be replayed or rebuilt" if draft.http else replay
        yield f"           (so no message text is kept, and {replay})"
    if draft.schema_file:
        yield f"  schema   saved as {draft.schema_file}, for its aliases and defaults"
    if draft.changes:
        yield "  envelope debezium: the messages are changes to a table"
    main, *others = draft.facts
    if main.each:
        held = "a message" if draft.profile.in_arrays else main.each
        yield f"  each     a row for each element of {held}"
    yield from _about_fact(main)
    for other in others:
        metrics = ", ".join(metric.name for metric in other.metrics)
        yield f"  each     a row of the fact {other.name} for each element of {other.each}"
        yield f"           (metrics {metrics})"
    if doubts := draft.doubts:
        yield "Unsure, so check:"
        for doubt in doubts:
            yield from wrap(
                doubt, 100, initial_indent="  - ", subsequent_indent="    ", break_on_hyphens=False
            )


def _about_fact(choices: Choices) -> Iterator[str]:
    if time := choices.time:
        unit = f", in epoch {time.field.unit}" * bool(time.field.unit)
        yield f"  time     {time.expression or time.name}{unit}"
    else:
        yield "  time     none found, so the time at which a message was sent or loaded"
    yield f"  key      {', '.join(choices.key.columns) or 'none, so every message counts'}"
    person = choices.person
    yield f"  person   {(person.expression or person.name) if person else 'none found'}"
    if money := choices.money:
        yield f"  money    {' * '.join(column.name for column in money.columns)}"
    yield f"  by       {', '.join(column.name for column in choices.by) or 'none'}"
    yield f"  metrics  {', '.join(metric.name for metric in choices.metrics)}"
    if choices.cohorts:
        yield f"  cohorts  {', '.join(cohort.name for cohort in choices.cohorts)}"
