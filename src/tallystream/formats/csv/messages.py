"""Topics whose messages are CSV rows, with no header."""

import csv as csv_module
import io

import numpy as np

from tallystream.batch.model import Batch
from tallystream.compiler.plans import NOT_AN_OBJECT, Fault
from tallystream.formats.chunks import MAX_BYTES
from tallystream.formats.csv.objects import Column, Objects
from tallystream.formats.csv.spellings import option_for
from tallystream.formats.decoded import Decoded
from tallystream.project.model import Csv, Stream

csv_module.field_size_limit(max(MAX_BYTES, csv_module.field_size_limit()))

_NOT_A_ROW = Fault(NOT_AN_OBJECT, "", "not one CSV row with a value for each field")


class CsvTranscoder:
    """Turns each row into a JSON object of strings.

    A message's outcome must not depend on the others in its batch. So a date that needs
    `csv.date_order`, or a number that needs `csv.decimal`, is left as it is for the contract.
    """

    coerce = True
    reads_empty = False

    def __init__(self, stream: Stream) -> None:
        self._csv = stream.csv
        body = [(name, field) for name, field in stream.fields.items() if field.keys(name)]
        columns = [Column(i, name, field.keys(name), field) for i, (name, field) in enumerate(body)]
        conventions = {
            index: getattr(stream.csv, option)
            for index, (_, field) in enumerate(body)
            if (option := option_for(field))
        }
        self._width, self._objects = len(columns), Objects(columns, conventions, stream.csv)

    def __call__(self, batch: Batch, rows: np.ndarray, into: Decoded) -> dict[int, bytes]:
        values = zip(rows.tolist(), batch.rows["value"].take(rows).to_pylist(), strict=True)
        good = {
            row: cells for row, value in values if (cells := _cells(value, self._csv, self._width))
        }
        into.faults |= {row: _NOT_A_ROW for row in rows.tolist() if row not in good}
        return dict(zip(good, self._objects.of(list(good.values())), strict=True))


def _cells(value: bytes | None, csv: Csv, width: int) -> list[str] | None:
    if not value or len(value) > MAX_BYTES:
        return None
    try:
        text = io.StringIO(value.decode(csv.encoding), newline="")
        (row,) = filter(None, csv_module.reader(text, delimiter=csv.delimiter or ",", strict=True))
    except (ValueError, csv_module.Error):
        return None
    return row if len(row) == width else None
