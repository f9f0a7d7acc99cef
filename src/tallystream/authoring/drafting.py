"""From a sample to a draft: tells what kind of messages it holds, and makes every guess."""

from dataclasses import replace

from tallystream.authoring import segment
from tallystream.authoring.changes import Changes, find_changes
from tallystream.authoring.choices import Known, choose
from tallystream.authoring.columns import Profile, profile
from tallystream.authoring.draft import Draft
from tallystream.authoring.items import events_fact, find_lists, item_facts, with_private_lists
from tallystream.authoring.keys import Key
from tallystream.authoring.private import mark_private
from tallystream.authoring.sample import Sample
from tallystream.authoring.times import with_unnamed_epoch
from tallystream.errors import UsageError
from tallystream.project.elements import MESSAGE


def draft_of(sample: Sample, name: str | None, *, http: str | None = None) -> Draft:
    """`http` is `json` for a stream that takes posted events, or `segment` to insist on that."""
    name = name or sample.name
    changes = find_changes(sample, name)
    found = changes.profile if changes else profile(sample)
    columns = mark_private(found.columns, changes.key if changes else ())
    is_segment = not changes and segment.is_segment(columns)
    if http == "segment" and not is_segment:
        raise UsageError(
            f"The messages of {sample.origin} are not Segment's calls in JSON. Use --http for "
            "these, or --segment with no sample."
        )
    if is_segment:
        columns = segment.call_columns(columns)
        known = segment.known_of_calls(columns)
    else:
        columns = with_unnamed_epoch(columns)
        known = _known_of(changes) if changes else segment.known_of_table(columns) or Known()
    # Every route of a stream of arrays reads those, and no other list.
    lists = [] if found.in_arrays or changes else find_lists(columns)
    if is_segment:
        lists = [replace(it, fields=list(map(segment.lenient, it.fields))) for it in lists]
    columns = with_private_lists(columns, lists)
    if not is_segment and (events := events_fact(name, columns, lists, found.distinct)):
        facts = [events]
    else:
        main = choose(name, columns, found.distinct, known)
        facts = (
            [replace(main, each=MESSAGE)] if found.in_arrays else [main, *item_facts(main, lists)]
        )
    http = "segment" if http and is_segment else http
    found = replace(found, columns=columns)
    return Draft(name, sample, found, facts, changes=changes, is_segment=is_segment, http=http)


def segment_draft(name: str | None) -> Draft:
    """For a team that has no sample yet."""
    name = name or "events"
    columns = segment.call_columns(segment.usual_columns())
    sample = Sample("Segment's calls", name, lambda _: iter(()))
    facts = [choose(name, columns, 0, segment.known_of_calls(columns))]
    return Draft(name, sample, Profile(columns, 0, 0, 0), facts, is_segment=True, http="segment")


def _known_of(changes: Changes) -> Known:
    if changes.key_is_certain:
        why = "The Kafka key names the table's primary key, by which rows change."
    else:
        why = f"Rows change by {changes.key[0]}, which is a guess. It must be the primary key."
    scaled = ", ".join(changes.assumed_scale)
    doubts = [f"The events give no scale, so it is 2 places for {scaled}. Check the table."]
    key = Key(changes.key, why, is_doubtful=not changes.key_is_certain)
    return Known(key=key, doubts=doubts * bool(scaled))
