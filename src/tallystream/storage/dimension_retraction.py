"""Takes rows back out of a dimension that a stream feeds, and tells the caches of every process."""

from tallystream.clickhouse.base import Store
from tallystream.clickhouse.quoting import name
from tallystream.storage.database import Database
from tallystream.storage.marks import MARKS, REMOVALS, WHOLE_TABLE, attempts
from tallystream.storage.retraction import Retracted, forget_keys, record_keys


def mark_removal(store: Store, table: str) -> None:
    """Makes every cache read the whole table again. Call it after rows have left the table."""
    count = attempts(store, table).get(REMOVALS, (0, 0))[1] + 1
    mark = {"target": table, "bucket": WHOLE_TABLE, "writer": REMOVALS}
    store.insert(MARKS.name, [{**mark, "opened": count, "closed": count}])


class DimensionRetraction:
    """Works like the `Retraction` of a fact."""

    def __init__(self, db: Database, dimension: str, *, purge: bool = False) -> None:
        self._store = db.store
        self._table = db.dimension_table(dimension)
        self._key_hash = f"sipHash64({name(db.layout.dimensions[dimension].key)})"
        self._purge = purge

    def retract(self, condition: str) -> Retracted:
        rows = f"{name(self._table)} WHERE {condition}"
        retracted = record_keys(self._store, self._table, self._key_hash, rows)
        if retracted.ids:
            self._store.delete(self._table, condition, rewrite=self._purge)
        return retracted

    def finish(self, retracted: Retracted) -> None:
        """Caches keep the removed rows until now, when the older versions are back."""
        if retracted.ids:
            mark_removal(self._store, self._table)
            forget_keys(self._store, retracted)
