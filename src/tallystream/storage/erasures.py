"""The table `_erasures`: the receipt of each erasure. It has keyed hashes, and no value."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

import numpy as np

from tallystream.clickhouse.base import Store, Table
from tallystream.clickhouse.quoting import among_numbers, literal, micros
from tallystream.clickhouse.types import TIME
from tallystream.storage.applied import APPLIED

ERASURES = Table(
    "_erasures",
    {
        "erased_at": TIME,
        "hash_key": "UInt64",
        "hash": "String",
        # These three are set for a spelling that text is searched for.
        "length": "UInt32",
        "hint": "UInt32",
        "distinctive": "Bool",
        # Set in the one row, with no hash, that says that the erasure has ended.
        "counts": "String",
    },
    order_by=["erased_at", "hash"],
)
ERASED = "(erased)"
"""The ledger's label for a message that is skipped because its person was erased."""


class Entry(NamedTuple):
    hash: str
    length: int = 0
    hint: int = 0
    distinctive: bool = False


@dataclass
class ErasedPeople:
    key: int = 0
    people: dict[str, int] = field(default_factory=dict)
    """For each person's hash, the time of their last erasure in epoch microseconds."""
    spellings: dict[Entry, int] = field(default_factory=dict)
    """The same for what text is searched for."""

    def add(self, entries: Iterable[Entry], erased_at: datetime) -> None:
        """In the order of their times."""
        for entry in entries:
            if entry.length:
                self.spellings[entry] = micros(erased_at)
            else:
                self.people[entry.hash] = micros(erased_at)

    def hash(self, text: bytes) -> str:
        return hashlib.sha256(b"%d:%b" % (self.key, text)).hexdigest()[:32]

    def hash_sql(self, text: str) -> str:
        return f"lower(hex(substring({self._digest(text)}, 1, 16)))"

    def short_hash_sql(self, text: str) -> str:
        """A number to filter by. `hash_sql` decides."""
        return f"reinterpretAsUInt64(substring({self._digest(text)}, 1, 8))"

    def may_be_one(self, text: str, hashes: Iterable[str] | None = None) -> str:
        """A condition that holds for the erased people, or for some hashes."""
        return among_numbers(self.short_hash_sql(text), short_hashes(hashes or self.people))

    def _digest(self, text: str) -> str:
        return f"SHA256(concat('{self.key}:', ifNull({text}, '')))"


def short_hashes(hashes: Iterable[str]) -> np.ndarray:
    return np.frombuffer(bytes.fromhex("".join(each[:16] for each in hashes)), "<u8")


def erasures_version(store: Store) -> int:
    """Grows with each erasure. A bare count costs next to nothing."""
    return int(store.rows(f"SELECT count() AS stored FROM {ERASURES.name}")[0]["stored"])


def read_erasures(store: Store) -> ErasedPeople:
    rows = store.rows(f"SELECT * FROM {ERASURES.name} WHERE hash != '' ORDER BY erased_at")
    erased = ErasedPeople(rows[0]["hash_key"] if rows else _first_key(store))
    for row in rows:
        erased.add([Entry(*(row[column] for column in Entry._fields))], row["erased_at"])
    return erased


def write_receipt(store: Store, key: int, entries: Iterable[Entry], erased_at: datetime) -> None:
    """One insert, so that it holds for all of the people or for none."""
    listed = json.dumps([[h, str(n), str(hint), str(int(flag))] for h, n, hint, flag in entries])
    store.execute(f"""
        INSERT INTO {ERASURES.name} (erased_at, hash_key, {", ".join(Entry._fields)})
        SELECT {literal(erased_at)}, {key}, entry[1], toUInt32(entry[2]), toUInt32(entry[3]),
            entry[4] = '1'
        FROM (SELECT arrayJoin(JSONExtract({literal(listed)}, 'Array(Array(String))')) AS entry)""")


def write_counts(store: Store, erased_at: datetime, counts: Mapping[str, object]) -> None:
    store.insert(ERASURES.name, [{"erased_at": erased_at, "counts": json.dumps(counts)}])


def _first_key(store: Store) -> int:
    """A random number that the store already has, so that two first erasures agree on it."""
    [row] = store.rows(f"SELECT argMin(author, (revision, author)) AS key FROM {APPLIED.name}")
    return int(row["key"])
