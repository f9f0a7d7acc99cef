"""Topics whose messages are CSV rows, with no header."""

import csv as csv_module
import io
from collections.abc import Mapping

from tallystream.formats.chunks import MAX_BYTES
from tallystream.formats.csv.objects import Column, Objects
from tallystream.formats.csv.spellings import option_for
from tallystream.project.model import Csv, Field

csv_module.field_size_limit(max(MAX_BYTES, csv_module.field_size_limit()))


def csv_as_json(
    values: list[bytes | None], fields: Mapping[str, Field], csv: Csv
) -> list[bytes | None]:
    """Each row as a JSON object of strings, or None where it is not one row of the fields.

    A message is judged by itself, never by its batch. So a date that needs `csv.date_order`, or a
    number that needs `csv.decimal`, is left as it is for the contract to classifier.
    """
    body = [(name, field) for name, field in fields.items() if field.keys(name)]
    columns = [Column(i, name, field.keys(name), field) for i, (name, field) in enumerate(body)]
    conventions = {
        index: getattr(csv, option)
        for index, (_, field) in enumerate(body)
        if (option := option_for(field))
    }
    rows = [_cells(value, csv, len(columns)) for value in values]
    objects = iter(Objects(columns, conventions).of([row for row in rows if row]))
    return [next(objects) if row else None for row in rows]


def _cells(value: bytes | None, csv: Csv, width: int) -> list[str] | None:
    if not value or len(value) > MAX_BYTES:
        return None
    try:
        text = io.StringIO(value.decode(csv.encoding), newline="")
        (row,) = filter(None, csv_module.reader(text, delimiter=csv.delimiter or ",", strict=True))
    except (ValueError, csv_module.Error):
        return None
    return row if len(row) == width else None
