"""One load: each file in turn, then the parked messages and the rollups."""

from collections.abc import Callable, Sequence
from functools import partial

from tallystream.ingest.expiry import drop_expired
from tallystream.ingest.pipeline import Pipeline
from tallystream.rollups.settle import Settler
from tallystream.runtime.loading import Loaded, load_file, release_parked
from tallystream.sources.files.edited_copies import Original
from tallystream.storage.database import Database
from tallystream.storage.superseded import remove_superseded


def load_files(
    db: Database,
    stream: str,
    paths: Sequence[str],
    load_id: str,
    progress: Callable[[int, float], None],
    on_copy: Callable[[str, Original], None],
) -> list[Loaded]:
    """`progress` gets the index of a file, and the share of it that is done."""
    loaded = []
    with Pipeline(db, stream) as pipeline:
        for index, path in enumerate(paths):
            advance = partial(progress, index)
            advance(0)
            loaded.append(load_file(db, pipeline, stream, path, load_id, advance, on_copy))
    release_parked(db)
    drop_expired(db)
    remove_superseded(db)
    Settler(db).settle(everything=True)
    return loaded
