"""A dimension's rows as a hash table in the local engine."""

from tallystream.clickhouse.quoting import literal
from tallystream.clickhouse.types import sql_type
from tallystream.compiler.layout import DimensionLayout

UNKNOWN, FOUND, ABSENT = range(3)
"""The first element of a cached row: never asked for, there, or known not to be."""


def cache_name(dimension: str) -> str:
    return f"cache_{dimension.encode().hex()}"


def _row_type(dimension: DimensionLayout) -> str:
    return f"Tuple(UInt8, {', '.join(sql_type(t.nullable) for t in dimension.columns.values())})"


def create_cache(dimension: DimensionLayout) -> str:
    key = sql_type(dimension.columns[dimension.key].required)
    return f"""
        CREATE OR REPLACE TEMPORARY TABLE {cache_name(dimension.name)}
        (key {key}, row {_row_type(dimension)})
        ENGINE = Join(ANY, LEFT, key) SETTINGS persistent = 0, join_any_take_last_row = 1"""


def fill_cache(dimension: DimensionLayout, key: str, values: list[str] | None, rows: str) -> str:
    """Caches a row for each of `rows`. With no `values`, it caches that the key has none."""
    absent = ["[]" if kind.item else "NULL" for kind in dimension.columns.values()]
    row = f"({ABSENT if values is None else FOUND}, {', '.join(values or absent)})"
    return f"""
        INSERT INTO {cache_name(dimension.name)}
        SELECT assumeNotNull({key}), CAST({row}, {literal(_row_type(dimension))}) FROM {rows}"""


def look_up(dimension: DimensionLayout, key: str) -> str:
    """The cached row of a key that may be NULL."""
    kind = literal(sql_type(dimension.columns[dimension.key].required))
    found = f"joinGet('{cache_name(dimension.name)}', 'row', CAST(assumeNotNull({key}), {kind}))"
    return f"if(isNull({key}), defaultValueOfTypeName({literal(_row_type(dimension))}), {found})"
