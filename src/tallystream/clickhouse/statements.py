"""What the engine and the stores share: each statement's settings, and the forms of a result."""

from collections.abc import Mapping
from datetime import UTC
from typing import Any

import pyarrow as pa

from tallystream.clickhouse.quoting import literal

Settings = Mapping[str, str | int | float]
Row = dict[str, Any]

SETTINGS: Settings = {
    # FINAL returns stale rows under the opposite of any of these three.
    "do_not_merge_across_partitions_select_final": 0,
    "defer_partition_pruning_after_final": 1,
    "use_skip_indexes_if_final_exact_mode": 1,
    # An insert is in the table when it returns, however much it looks like an earlier one.
    "async_insert": 0,
    "insert_deduplicate": 0,
    "deduplicate_insert": "disable",
    "deduplicate_insert_select": "disable",
    "max_partitions_per_insert_block": 0,
    # Every read merges versions anyway, and doing it on the way in doubles the cost of an insert.
    "optimize_on_insert": 0,
    # Dates before 1970 and after 2105 keep their value.
    "enable_extended_results_for_datetime_functions": 1,
    # A deletion holds for every part from the moment that it is accepted.
    "apply_mutations_on_fly": 1,
    "count_distinct_implementation": "uniqExact",
    "join_use_nulls": 0,
    "transform_null_in": 0,
    "session_timezone": "UTC",
    # Compiling to machine code holds a statement up for as long as a second, and saves little.
    "compile_expressions": 0,
    "compile_aggregate_expressions": 0,
    "compile_sort_description": 0,
    "max_query_size": 2**26,
    "max_ast_elements": 5_000_000,
    "max_expanded_ast_elements": 50_000_000,
    "output_format_arrow_compression_method": "none",
    "output_format_arrow_string_as_string": 1,
}
"""Sent with every statement, so that no result depends on a server's defaults."""


def assignments(settings: Settings) -> str:
    return ", ".join(f"{key} = {literal(value)}" for key, value in settings.items())


def arrow(data: bytes) -> pa.Table:
    return pa.ipc.open_stream(data).read_all() if data else pa.table({})


def python_rows(table: pa.Table) -> list[Row]:
    """`to_pylist`, which for a time with a zone would take half a second to import pandas."""
    columns = [_python_values(column) for column in table.columns]
    return [dict(zip(table.column_names, row, strict=True)) for row in zip(*columns, strict=True)]


def _python_values(column: pa.ChunkedArray) -> list[Any]:
    if not (pa.types.is_timestamp(column.type) and column.type.tz == "UTC"):
        return list(column.to_pylist())
    naive = column.cast(pa.timestamp(column.type.unit)).to_pylist()
    return [moment and moment.replace(tzinfo=UTC) for moment in naive]
