"""The engine's own files: parts that fail their checksums, and those that it has set aside."""

from collections import defaultdict

from tallystream.audit.findings import DAMAGED, Finding
from tallystream.clickhouse.base import Store
from tallystream.clickhouse.quoting import literal, name, one_of


class Parts:
    """A cluster shows none here: its replicas check and replace each other's parts."""

    def __init__(self, store: Store, *, verify: bool = True) -> None:
        """`verify` reads every byte of every table."""
        self._store = store
        ours = f"database = {literal(store.database)}"
        tables = store.rows(f"SELECT DISTINCT table FROM system.parts WHERE {ours} AND active")
        self.damaged: dict[str, list[str]] = defaultdict(list)
        for table in sorted(row["table"] for row in tables) if verify else ():
            check = f"CHECK TABLE {name(table)}"
            for part in store.rows(check, {"check_query_single_value_result": 0}):
                if not part["is_passed"]:
                    self.damaged[table].append(part["part_path"])
        self._aside = store.rows(f"""
            SELECT table, path FROM system.detached_parts
            WHERE {ours} AND (ifNull(reason, '') = '' OR startsWith(reason, 'broken'))
            ORDER BY ALL""")

    def readable(self, table: str) -> str:
        """The condition for the rows of a table's undamaged parts."""
        return f"_part NOT IN {one_of(self.damaged[table])}" if table in self.damaged else "1"

    def has_lost_part(self, table: str) -> bool:
        return table in self.damaged or any(part["table"] == table for part in self._aside)

    def findings(self) -> list[Finding]:
        damaged = [
            Finding(
                DAMAGED,
                f"The part {part} cannot be read. `audit --repair` sets it aside.",
                subject=table,
            )
            for table, parts in self.damaged.items()
            for part in parts
        ]
        aside = [
            Finding(
                DAMAGED,
                f"A part was set aside in {part['path']}. Delete that once the audit passes.",
                subject=part["table"],
                fails=False,
            )
            for part in self._aside
        ]
        return damaged + aside

    def set_aside(self) -> None:
        for table, parts in self.damaged.items():
            for part in parts:
                self._store.execute(f"ALTER TABLE {name(table)} DETACH PART {literal(part)}")
