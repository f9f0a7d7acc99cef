"""The pause before an audit checks a difference a second time.

A replay or a retraction takes several statements, and leaves no sign that it is under way.
"""

import time

from tallystream.clickhouse.base import Store

PAUSE_SECONDS = 3.0


def wait_for_writers(store: Store) -> bool:
    """Gives other processes time to end a batch. Returns whether there can be any."""
    if not store.exclusive:
        time.sleep(PAUSE_SECONDS)
    return not store.exclusive
