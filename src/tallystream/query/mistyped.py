"""Refuses a filter that matches nothing only because of spaces or quotes around its value."""

from collections.abc import Sequence

from tallystream.compiler.layout import FactLayout
from tallystream.errors import UsageError
from tallystream.query.access import Access
from tallystream.query.filters import AmbiguousValue, Filter, filter_parts
from tallystream.query.reader import Reader


def refuse_mistyped(
    reader: Reader, access: Access, facts: Sequence[FactLayout], where: Sequence[Filter]
) -> None:
    """A value can really have spaces or quotes, so the scope's own rows decide."""
    columns = access.columns(facts)
    ambiguous: dict[str, dict[str, str]] = {}
    for column, operator, value in (filter_parts(each, columns) for each in where):
        is_text = column in columns and columns[column].kind == "string"
        if is_text and operator in ("=", "!=") and isinstance(value, AmbiguousValue):
            ambiguous.setdefault(column, {})[value] = value.bare
    for column, values in ambiguous.items():
        both = [(column, value) for value in (*values, *values.values())]
        held = {
            value
            for selection in access.select(facts, [column], both)
            for value in reader.values(selection, "", len(both))
        }
        for typed, bare in values.items():
            if typed not in held and bare in held:
                raise UsageError(
                    f"No row has {typed!r} as its {column!r}, but some have {bare!r}. Write the "
                    "value straight after the operator, with no spaces or quotes."
                )
