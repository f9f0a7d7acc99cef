"""Notices words such as `NULL` in a CSV file's text columns, where they would count as values."""

from collections.abc import Callable, Iterator, Sequence

from tallystream.formats.csv.objects import Column
from tallystream.formats.csv.rows import Row

SURE_WORDS = frozenset(["NULL", "null", "\\N", "(null)", "<NA>", "#N/A"])
LIKELY_WORDS = SURE_WORDS | {"NA", "N/A", "n/a", "None", "NaN", "nan", "nil", "undefined"}
"""Some of these are real values too, such as a country's code. They count in optional columns."""


def noting_null_words(
    groups: Iterator[list[Row]],
    columns: Sequence[Column],
    name: str,
    warn: Callable[[str, str], None],
) -> Iterator[list[Row]]:
    """Passes the rows on. At their end, warns of each column that has such a word."""
    watched = [
        (column, LIKELY_WORDS if column.field.type.optional else SURE_WORDS)
        for column in columns
        if column.field and column.field.type.kind in ("string", "any")
    ]
    found: dict[str, dict[str, int]] = {}
    for rows in groups:
        good = [row for row in rows if not row.fault]
        for column, words in watched:
            cells = [row.cells[column.index].strip() for row in good]
            for word in words.intersection(cells):
                found.setdefault(column.name, {}).setdefault(word, good[cells.index(word)].line)
        yield rows
    for label, lines in found.items():
        seen = sorted(lines, key=lines.__getitem__)
        quoted = ", ".join(f"'{word}'" for word in seen)
        warn(
            label,
            f"{name}:{lines[seen[0]]}: the text column {label!r} holds {', '.join(seen)}, which "
            f"will count as a value. If it means no value, set `csv.null` to [{quoted}] in the "
            "project file. If it is a value, set `csv.null` to [].",
        )
