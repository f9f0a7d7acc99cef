"""The readers of a stream's messages in formats other than JSON."""

from tallystream.formats.base import StreamContract
from tallystream.formats.decoded import Transcoder
from tallystream.formats.known import FORMATS
from tallystream.storage.database import Database


class Transcoders(dict[str, Transcoder]):
    """By encoding, each made on first use. Stored messages may be in a stream's earlier format."""

    def __init__(self, db: Database, stream: str) -> None:
        self._stream = StreamContract(db.project, stream, db.plans[stream].contract)

    def __missing__(self, encoding: str) -> Transcoder:
        return self.setdefault(encoding, FORMATS[encoding].transcoder(self._stream))
