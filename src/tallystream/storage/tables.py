"""The tables that every store has, whatever its project."""

from tallystream.storage.applied import APPLIED
from tallystream.storage.batches import BATCHES
from tallystream.storage.drift_keys import KEYS
from tallystream.storage.erasures import ERASURES
from tallystream.storage.event_keys import EVENT_KEYS
from tallystream.storage.expired import EXPIRED
from tallystream.storage.failed_snapshots import FAILED_SNAPSHOTS
from tallystream.storage.files import FILE_LINES, FILE_SAMPLES, FILES
from tallystream.storage.key_sets import KEY_SETS
from tallystream.storage.ledger import LEDGER
from tallystream.storage.marks import MARKS
from tallystream.storage.parked import PARKED
from tallystream.storage.raw import RAW
from tallystream.storage.rejects import REJECTS
from tallystream.storage.reservations import RESERVATIONS
from tallystream.storage.retraction import RETRACTIONS
from tallystream.storage.samples import SAMPLES
from tallystream.storage.sources import SOURCES
from tallystream.storage.workers import WORKERS

SYSTEM = (
    *(RETRACTIONS, ERASURES, EXPIRED, RESERVATIONS, EVENT_KEYS),
    *(APPLIED, SOURCES, RAW, REJECTS, PARKED, LEDGER, MARKS, BATCHES),
    *(FILES, FILE_LINES, FILE_SAMPLES, KEYS, SAMPLES, WORKERS),
    *(KEY_SETS, FAILED_SNAPSHOTS),
)
