"""Chooses the cache for a dimension, by its source."""

from tallystream.clickhouse.engine import Engine
from tallystream.dimensions.caches import Cache, FileCache, StreamCache
from tallystream.storage.database import Database


def open_cache(db: Database, dimension: str, engine: Engine) -> Cache:
    settings = db.project.dimensions[dimension]
    if settings.postgres:
        # psycopg takes a while to import.
        from tallystream.dimensions.postgres import PostgresCache

        return PostgresCache(db, dimension, engine)
    return (StreamCache if settings.stream else FileCache)(db, dimension, engine)
