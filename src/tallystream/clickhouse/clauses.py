"""Joins SQL conditions and selects."""

from collections.abc import Sequence


def every(*conditions: str) -> str:
    return " AND ".join(f"({condition})" for condition in conditions if condition != "1") or "1"


def union(selects: Sequence[str]) -> str:
    return "\nUNION ALL\n".join(f"({select})" for select in selects)
