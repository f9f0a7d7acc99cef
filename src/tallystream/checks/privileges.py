"""Checks that the user has each privilege of the writer's role."""

from tallystream.clickhouse.grants import writer_privileges
from tallystream.clickhouse.server import ServerStore


def missing_privileges(server: ServerStore, database: str, cluster: str | None) -> str | None:
    def has(privileges: list[str], target: str) -> bool:
        return server.plain_rows(f"CHECK GRANT {', '.join(privileges)} ON {target}") == [("1",)]

    missing = [
        f"{', '.join(each for each in privileges if not has([each], target))} ON {target}"
        for target, privileges in writer_privileges(database, cluster).items()
        if not has(privileges, target)
    ]
    if not missing:
        return None
    return (
        f"The user lacks {'; '.join(missing)}. Have an administrator run the statements of "
        "`tallystream store grants`, and give the user the writer's role."
    )
