"""Proposes `each` for messages that hold a list of events or of line items."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tallystream.authoring.amounts import QUANTITIES, find_money, measurable
from tallystream.authoring.breakdowns import MAX_BY, choose_breakdowns, event_name
from tallystream.authoring.choices import Choices, Known, choose
from tallystream.authoring.column import MOSTLY, Column, names
from tallystream.authoring.columns import guess, named_columns
from tallystream.authoring.keys import Key, choose_key, subject_of
from tallystream.authoring.private import as_private, mark_private
from tallystream.authoring.starters import item_starters
from tallystream.authoring.times import choose_time
from tallystream.formats.field_names import is_money
from tallystream.project.elements import ITEM
from tallystream.project.types import NUMBERS

_EVENTS = re.compile("events|batch|records|messages|logs|entries|readings|samples|data|results")
_ITEMS = re.compile("items|lineitems|lines|products|articles|positions|cart|basket")
_PRODUCT = re.compile("sku|product|category|name|title")
_MAX_ELEMENTS = 50_000


@dataclass(frozen=True)
class Elements:
    """The elements of one list, in all the sample's messages."""

    list: Column
    fields: Sequence[Column]
    messages: Sequence[int]
    """For each element, the index of its message."""
    distinct: int

    def spread(self, column: Column) -> Column:
        """A column of the messages, with a value for each element."""
        return replace(column, values=[column.values[index] for index in self.messages])


def find_lists(columns: Sequence[Column]) -> list[Elements]:
    """The lists of objects, the likeliest to hold what a message is about first."""
    if any(column.name.partition(".")[0] == ITEM for column in columns):
        return []
    found = [it for column in columns if (it := _elements(column))]
    return sorted(found, key=lambda it: (not _are_line_items(it), -len(it.messages)))


def with_private_lists(columns: Sequence[Column], lists: Sequence[Elements]) -> list[Column]:
    """A list holds the private values of its elements."""
    private = {it.list.name for it in lists if any(each.field.private for each in it.fields)}
    return [as_private(column) if column.name in private else column for column in columns]


def events_fact(
    name: str, columns: Sequence[Column], lists: Sequence[Elements], messages: int
) -> Choices | None:
    """For messages that only carry their events, which then have times of their own."""
    own_time, _ = choose_time(name, columns)
    for elements in lists:
        time, doubts = choose_time(name, elements.fields)
        is_named = _EVENTS.fullmatch(elements.list.terms[-1])
        is_given = sum(bool(it) for it in elements.list.values) >= MOSTLY * len(
            elements.list.values
        )
        if not (time and is_given and (is_named or not own_time)):
            continue
        outer = [elements.spread(it) for it in columns if it.kind != "array"]
        key = choose_key(name, elements.fields, elements.distinct, time)
        if not key.columns and (own := choose_key(name, columns, messages, own_time)).columns:
            key = own
        # A number of the message would be added once for each of its elements.
        numbers = measurable(outer)
        candidates = [*elements.fields, *(column for column in outer if column not in numbers)]
        fact = choose(name, candidates, elements.distinct, Known(time, key, doubts=doubts))
        public = [it for it in (*outer, *elements.fields) if not it.field.private]
        return replace(fact, columns=public, each=elements.list.name, item_fields=elements.fields)
    return None


def item_facts(main: Choices, lists: Sequence[Elements]) -> list[Choices]:
    """A second fact, with a row for each line item and the message's time, key and person."""
    chosen = next((it for it in lists if _are_line_items(it) or _are_usual_records(it)), None)
    if chosen is None:
        return []
    name = f"{subject_of(main.name) or main.name}_{'_'.join(chosen.list.terms[-2:])}"[:40]
    name = re.sub(r"_properties|[^A-Za-z0-9_]", "", name)
    name += "_" * (name == main.name)
    public = [column for column in chosen.fields if not column.field.private]
    event = event_name(main.columns)
    shared = {
        *main.key.columns,
        *(it.name for it in (main.time, main.person, event, *main.by) if it),
    }
    outer = [chosen.spread(it) for it in main.columns if it.name in shared]
    currency = [chosen.spread(it) for it in main.columns if "currency" in it.terms]
    money = find_money("sales", [*public, *currency], event and chosen.spread(event))
    products = [it for it in public if it.kind == "string" and _PRODUCT.fullmatch(it.terms[-1])]
    by = choose_breakdowns([it for it in public if it not in products[:1]], products[:1])[:3]
    doubts = [f"A bad element of {chosen.list.name} rejects its whole message."]
    if others := [it.list for it in lists if it is not chosen]:
        doubts += [
            f"These lists get no fact, but a route with `each` can read them: {names(others)}."
        ]
    if main.key.columns:
        key = Key(main.key.columns, "A message that comes again replaces all of its elements.")
    else:
        key = Key([], "With no key, every element counts.")
    return [
        replace(
            main,
            name=name,
            columns=[*outer, *public],
            key=key,
            money=money,
            by=[*by, *main.by][:MAX_BY],
            metrics=item_starters(name, [*public, *currency], money),
            cohorts=[],
            doubts=doubts,
            each=chosen.list.name,
            item_fields=chosen.fields,
        )
    ]


def _elements(column: Column) -> Elements | None:
    if column.kind != "array" or column.field.type.item:
        return None
    lists = enumerate(value or () for value in column.values)
    pairs = [(index, item) for index, items in lists for item in items][:_MAX_ELEMENTS]
    if not pairs or not all(isinstance(item, dict) for _, item in pairs):
        return None
    messages, items = zip(*pairs, strict=True)
    found = [
        ((ITEM, *path), typed) for path, typed in guess(items, cells=False, keep_rare_whole=True)
    ]
    if not found:
        return None
    distinct = len(set(map(repr, items)))
    return Elements(column, mark_private(named_columns(found)), messages, distinct)


def _are_line_items(elements: Elements) -> bool:
    numbers = [column for column in elements.fields if column.kind in NUMBERS]
    is_named = bool(_ITEMS.fullmatch(elements.list.terms[-1]))
    return is_named or any(it.has(QUANTITIES) or is_money(it.name) for it in numbers)


def _are_usual_records(elements: Elements) -> bool:
    """Not a map that is written as a list of keys and values, nor a list that few messages have."""
    is_map = any(column.name.startswith(f"{ITEM}.value") for column in elements.fields)
    is_usual = len(set(elements.messages)) >= MOSTLY * len(elements.list.values)
    return is_usual and not is_map and not all(it.field.private for it in elements.fields)
