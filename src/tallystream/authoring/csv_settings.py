"""Finds a CSV sample's encoding, and the words that it writes for NULL."""

import codecs
import re
from collections.abc import Iterable, Iterator
from typing import Any

from tallystream.authoring.column import IDS, last_term
from tallystream.formats.chunks import Record
from tallystream.formats.csv.null_words import LIKELY_WORDS, SURE_WORDS
from tallystream.formats.csv.spellings import typed_cell
from tallystream.formats.field_names import terms
from tallystream.formats.guess import parse_object

_ANY_WORD = re.compile(
    b'" *(?:%s) *"' % b"|".join(re.escape(it.replace("\\", "\\\\")).encode() for it in LIKELY_WORDS)
)
_REGIONS = {"country", "region", "continent", "territory", "market", "iso"}
"""Where NA is Namibia or North America."""
_TRIED = 50


def encoding_of(data: bytes) -> str | None:
    """From a file's beginning. None for UTF-8, also with a few damaged bytes."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    text = codecs.getincrementaldecoder("utf-8")("replace").decode(data)
    damaged = text.count("\ufffd") - data.count("\ufffd".encode())
    if damaged <= len(text) - len(text.encode("ascii", "ignore")) - damaged:
        return None
    return "latin-1" if re.search(rb"[\x81\x8d\x8f\x90\x9d]", data) else "cp1252"


def null_words(records: Iterable[Record]) -> tuple[list[str], list[str]]:
    """The words that mean NULL, and what is uncertain about them."""
    texts = [record.value for record in records if not record.fault]
    if not any(map(_ANY_WORD.search, texts)):
        return [], []
    columns: dict[str, set[str]] = {}
    for text in texts:
        for name, cell in _cells(parse_object(text) or {}):
            columns.setdefault(name, set()).add(cell.strip())
    nulls, doubts = [], []
    for word in sorted(LIKELY_WORDS & set().union(*columns.values())):
        holders = [name for name, cells in columns.items() if word in cells]
        in_text = [name for name in holders if _is_text(columns[name] - LIKELY_WORDS)]
        in_ids = [name for name in in_text if IDS.fullmatch(last_term(name))]
        is_region = word == "NA" and any(_REGIONS & set(terms(name)) for name in in_text)
        listed = ", ".join(in_text[:5]) + " and others" * (len(in_text) > 5)
        if word in SURE_WORDS:
            nulls.append(word)
        elif in_text and not is_region and (in_text != holders or in_ids or word.lower() == "nan"):
            nulls.append(word)
            doubts.append(f"{word} in {listed} is read as NULL, by `csv.null`.")
        elif in_text:
            doubts.append(f"{word} in {listed} counts as a value. If not, add it to `csv.null`.")
    return nulls, doubts


def _cells(row: dict[str, Any], at: str = "") -> Iterator[tuple[str, str]]:
    for key, cell in row.items():
        if isinstance(cell, dict):
            yield from _cells(cell, f"{at}{key}.")
        elif cell:
            yield at + key, cell


def _is_text(cells: set[str]) -> bool:
    """A column with nothing else in it is empty, and no text."""
    tried = sorted(cells)[:: len(cells) // _TRIED + 1]
    return any(typed_cell(cell) is cell and not re.match(r"\d{4}-\d\d", cell) for cell in tried)
