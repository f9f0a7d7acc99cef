"""The tables that remember loaded files and undeclared keys."""

from tallystream.store.base import Table

TABLES: tuple[Table, ...] = ()
