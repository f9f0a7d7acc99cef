"""What each sender is told about its own events, once their batch is stored."""

import numpy as np

from tallystream.batch.outcomes import ACCEPTED, OUTCOMES, REJECTED, WITHDRAWN
from tallystream.sources.http import positions_at
from tallystream.sources.http.placing import Placed
from tallystream.sources.http.posts import Post, Receipt
from tallystream.storage.database import Database
from tallystream.storage.rejects import causes_at

SHOWN_REJECTS = 10


def receipts(db: Database, placed: Placed, *, all_accepted: bool) -> dict[Post, Receipt]:
    """The ledger has the outcomes of repeated events too, so a retry gets the first answer."""
    stream, offsets = placed.batch.stream, placed.offsets
    if all_accepted:
        outcomes = np.full(len(offsets), ACCEPTED)
    else:
        outcomes = db.ledger.states(stream, positions_at(stream, offsets)).outcomes
    shown = {
        post: np.flatnonzero(outcomes[part] == REJECTED)[:SHOWN_REJECTS].tolist()
        for post, part in placed.posts.items()
    }
    rows = [placed.posts[post].start + index for post, own in shown.items() for index in own]
    causes = causes_at(db.store, stream, positions_at(stream, offsets[rows])) if rows else {}
    found = {}
    for post, part in placed.posts.items():
        counts = np.bincount(outcomes[part], minlength=WITHDRAWN)[:WITHDRAWN].tolist()
        found[post] = Receipt(
            **dict(zip(OUTCOMES, counts, strict=False)),
            redelivered=int(placed.repeated[part].sum()),
            rejects=[
                {"index": index, **causes.get(int(offsets[part.start + index]), {})}
                for index in shown[post]
            ],
            first_offset=int(offsets[part.start]),
        )
    return found
