"""The limits on a statement that reads."""

from tallystream.clickhouse.statements import Settings

MAX_SECONDS = 60

MAX_MEMORY = 2 * 2**30


READING: Settings = {
    "max_memory_usage": MAX_MEMORY,
    "max_bytes_before_external_group_by": MAX_MEMORY // 4,
    "max_bytes_before_external_sort": MAX_MEMORY // 4,
    # Not `os_thread_priority`: in a rootless container, the engine aborts when it cannot undo it.
    "priority": 10,
    # With the sizes of its last run in mind, a large aggregation takes twice as long.
    "collect_hash_table_stats_during_aggregation": 0,
    # Under other values of these, a result could be partial or stale.
    "timeout_overflow_mode": "throw",
    "group_by_overflow_mode": "throw",
    "read_overflow_mode": "throw",
    "optimize_move_to_prewhere_if_final": 0,
    "enable_shared_storage_snapshot_in_query": 1,
    "use_query_cache": 0,
    "use_query_condition_cache": 0,
}

UNLIMITED: Settings = {
    # These spill to disk, so a table of any size fits.
    "join_algorithm": "grace_hash",
    "max_bytes_in_join": 2**29,
    "max_bytes_before_external_group_by": 2**29,
    "max_bytes_before_external_sort": 2**29,
    "max_execution_time": 0,
    "parallel_distributed_insert_select": 0,
}
"""For a statement that copies a whole table."""
