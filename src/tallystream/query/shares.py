"""Adds each step's share of a funnel's first step, or each period's share of its cohort."""

from dataclasses import replace

import pyarrow as pa

from tallystream.query.model import Result


def with_shares(result: Result) -> Result:
    """The steps of one funnel, and the periods of one cohort, are consecutive rows."""
    stage = "step" if result.incomplete is None else "period"
    rows, whole = [], 0
    for row in result.rows:
        if row[stage] == result.rows[0][stage]:
            whole = row["value"]
        rows.append({**row, "share": row["value"] / whole if whole else None})
    schema = result.schema.append(pa.field("share", pa.float64()))
    previous = result.previous and with_shares(result.previous)
    return replace(result, rows=rows, schema=schema, previous=previous)
