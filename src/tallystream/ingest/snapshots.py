"""Finds the snapshots that a batch's messages belong to, also where they are rejected."""

from tallystream.batch.classified import ClassifiedBatch
from tallystream.batch.staging import among
from tallystream.clickhouse.engine import Engine
from tallystream.compiler.plans import NOT_AN_OBJECT, StreamPlan

MAX_SNAPSHOTS = 100
_NO_VALUE = "^(0?|(1900|1970)-01-01.*)$"
"""What the column of a required field holds where the message has no valid value for it."""


def label_snapshots(classified: ClassifiedBatch, plan: StreamPlan, engine: Engine) -> None:
    """Reads the table `read`, which has the batch's fields."""
    faults, value = classified.faults, f"toString({plan.snapshot})"

    def names(rows: str) -> list[str]:
        found = engine.rows(f"""
            SELECT DISTINCT {value} AS snapshot FROM read WHERE isNotNull({value}) AND {rows}
            ORDER BY snapshot DESC LIMIT {MAX_SNAPSHOTS}""")
        return [row["snapshot"] for row in found]

    if not faults:
        classified.snapshots = names("true")
        return
    classified.snapshots = names(f"NOT {among(engine, 'rejected_rows', list(faults))}")
    own = {slot.name for slot in plan.contract.slots if slot.column == plan.snapshot}
    readable = [
        row for row, it in faults.items() if it.kind != NOT_AN_OBJECT and it.field not in own
    ]
    failed = readable and names(
        f"{among(engine, 'rejected_rows', readable)} AND NOT match({value}, '{_NO_VALUE}')"
    )
    classified.failed_snapshots = [
        name for name in failed or () if name not in classified.snapshots
    ]
    if not failed and len(faults) == len(classified.batch):
        classified.failed_snapshots = [""]
