"""The readers of a stream's encodings other than JSON."""

from functools import cached_property

import numpy as np

from tallystream.batch.model import AVRO, Batch
from tallystream.compiler.plans import NOT_AN_OBJECT, Fault
from tallystream.formats.csv.messages import csv_as_json
from tallystream.formats.decoder import Decoded, Transcoder
from tallystream.storage.database import Database

_NOT_A_ROW = Fault(NOT_AN_OBJECT, "", "not one CSV row with a value for each field")


class Transcoders:
    def __init__(self, db: Database, stream: str) -> None:
        self._db = db
        self._stream = stream

    def __call__(self, encoding: str) -> Transcoder:
        return self._avro if encoding == AVRO else self._csv

    @cached_property
    def _avro(self) -> Transcoder:
        # The registry's client takes a while to import.
        from tallystream.formats.avro.decode import AvroDecoder

        return AvroDecoder(self._db.project, self._stream, self._db.plans[self._stream].contract)

    def _csv(self, batch: Batch, rows: np.ndarray, into: Decoded) -> dict[int, bytes]:
        stream = self._db.project.streams[self._stream]
        values = batch.rows["value"].take(rows).to_pylist()
        texts = dict(
            zip(rows.tolist(), csv_as_json(values, stream.fields, stream.csv), strict=True)
        )
        into.faults |= {row: _NOT_A_ROW for row, text in texts.items() if text is None}
        return {row: text for row, text in texts.items() if text is not None}
