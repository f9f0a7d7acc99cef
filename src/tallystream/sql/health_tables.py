"""The tables behind the health page."""

from tallystream.store.base import Table

TABLES: tuple[Table, ...] = ()
