"""Migrations from one store format to the next. A new one is added to `MIGRATIONS`."""

from collections.abc import Callable

from tallystream.storage.database import Database
from tallystream.storage.migrations.base import Migration
from tallystream.storage.migrations.format_2 import Format2

MIGRATIONS: dict[int, Callable[[Database], Migration]] = {1: Format2}
"""By the format that each starts from."""
