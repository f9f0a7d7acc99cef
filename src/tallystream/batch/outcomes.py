"""What can become of a message, and which outcome wins when two workers record different ones."""

import numpy as np

OUTCOMES = ("accepted", "rejected", "parked", "skipped", "withdrawn")
"""Within one revision of a message, the earlier of these wins.

`withdrawn` is a message whose load was taken back. It counts as not arrived until it comes again.
"""
ACCEPTED, REJECTED, PARKED, SKIPPED, WITHDRAWN = range(5)
UNKNOWN = -1
"""For a message that the ledger does not have."""


def precedence(outcomes: np.ndarray) -> np.ndarray:
    """A number for each outcome that is higher for the one that wins."""
    return len(OUTCOMES) - outcomes.astype(np.int64)
