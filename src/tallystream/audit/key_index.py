"""Checks that a fact's table shows exactly the winners of its key index."""

from collections.abc import Iterator

import numpy as np

from tallystream.audit.findings import INDEX, Finding, listed
from tallystream.audit.parts import Parts
from tallystream.audit.second_look import wait_for_writers
from tallystream.batch.staging import array_of
from tallystream.clickhouse.quoting import name, names, numbers
from tallystream.compiler.layout import FactLayout
from tallystream.ingest.take_back import take_back
from tallystream.storage.database import Database
from tallystream.storage.facts import row_columns, row_hash
from tallystream.storage.key_index import hash_ranges, index_name, key_hash, winners
from tallystream.storage.marks import attempts
from tallystream.storage.retraction import Retraction


def check_key_index(db: Database, fact: FactLayout, parts: Parts) -> Iterator[Finding]:
    """With a damaged part in either table it waits for the repair, which sets that part aside."""
    table = db.fact_table(fact.name)
    if parts.damaged.keys() & {table, index_name(table)}:
        return
    count, examples = 0, np.zeros(0, np.uint64)
    for hashes in _wrong_keys(db, fact):
        count, examples = count + len(hashes), np.concatenate([examples, hashes])[:3]
    if count:
        key = names(fact.key) if len(fact.key) == 1 else f"tuple({names(fact.key)})"
        selects = [
            f"SELECT toString({key}) AS _key FROM {name(own)} "
            f"WHERE {key_hash(fact)} IN {numbers(examples)}"
            for own in (table, index_name(table))
        ]
        keys = sorted({row["_key"] for row in db.store.rows(" UNION ALL ".join(selects))})
        what = (
            f"For {count:,} of its keys, such as {listed(keys)}, the fact does not show exactly "
            "the row that wins in its key index. Run `audit --repair`."
        )
        yield Finding(INDEX, what, subject=fact.name)


def repair_key_index(db: Database, fact: FactLayout) -> None:
    """A row that only the fact's table has enters the index, which may have lost a part.

    If the ledger does not give its message a row, the next audit finds that.
    """
    table, columns = db.fact_table(fact.name), names(row_columns(fact))
    index = name(index_name(table))
    for hashes in _wrong_keys(db, fact):
        keys = f"{key_hash(fact)} IN {numbers(hashes)}"
        message = f"(_source, _partition, _offset, _route{', _index' * fact.has_elements})"
        db.store.execute(f"""
            INSERT INTO {index} ({columns}) SELECT {columns} FROM {name(table)} FINAL
            WHERE {keys}
                AND {message} GLOBAL NOT IN (SELECT {message} FROM {index} WHERE {keys})""")
        Retraction(db, fact.name).show_winners(hashes)
    # Completes any retraction that was interrupted.
    take_back(db, fact.name, "false")


def _wrong_keys(db: Database, fact: FactLayout) -> Iterator[np.ndarray]:
    """The hashes of the keys that differ, a bounded share at a time."""
    table = db.fact_table(fact.name)
    for share in max((hash_ranges(db.store, own) for own in (table, index_name(table))), key=len):
        hashes = _differing(db, fact, share)
        if len(hashes) and wait_for_writers(db.store):
            hashes = _differing(db, fact, f"_key_hash IN {numbers(hashes)}")
        if len(hashes):
            yield hashes


def _differing(db: Database, fact: FactLayout, keys: str) -> np.ndarray:
    """Leaves out the keys of attempts that had not ended when the comparison began."""
    table, row = db.fact_table(fact.name), row_hash(fact)
    closed = {writer: last for writer, (_, last) in attempts(db.store, index_name(table)).items()}
    found = db.store.query(f"""
        SELECT groupUniqArray(_key_hash) AS hashes FROM (
            SELECT _key_hash FROM (
                SELECT _key_hash, {row} AS _hash, 1 AS _side
                FROM ({winners(fact, table, keys)}) WHERE NOT _deleted
                UNION ALL
                SELECT {key_hash(fact)} AS _key_hash, {row} AS _hash, -1 AS _side
                FROM {name(table)} FINAL WHERE {keys})
            GROUP BY _key_hash, _hash HAVING sum(_side) != 0)""")
    if not len(hashes := array_of(found, "hashes")):
        return hashes
    # An entry has ended once any attempt that wrote it has: a crashed one is followed by a retry.
    ended = " OR ".join(
        ["_writer = 0", *(f"(_writer = {w} AND _attempt <= {last})" for w, last in closed.items())]
    )
    busy = db.store.query(f"""
        SELECT groupUniqArray(_key_hash) AS hashes FROM (
            SELECT _key_hash FROM {name(index_name(table))} WHERE _key_hash IN {numbers(hashes)}
            GROUP BY _key_hash, {row} HAVING NOT max({ended}))""")
    return np.setdiff1d(hashes, array_of(busy, "hashes"))
