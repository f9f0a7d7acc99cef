"""Tells whose fault a Postgres error is: the server's, the query's, or perhaps one key's."""

import psycopg

_LONGEST_CAUSE = 200
_PROGRAM_LIMIT, _SYNTAX_OR_ACCESS = "54", "42"


def is_outage(error: psycopg.Error) -> bool:
    """The same query may work later: the connection is lost, a lock is held, time ran out."""
    by_value = _is_raised(error) or (error.sqlstate or "").startswith(_PROGRAM_LIMIT)
    return isinstance(error, psycopg.OperationalError) and not by_value


def is_wrong_query(error: psycopg.Error) -> bool:
    """A mistake in its syntax, names or privileges, which no key can cause."""
    return (error.sqlstate or _SYNTAX_OR_ACCESS).startswith(_SYNTAX_OR_ACCESS) and not (
        _is_raised(error) or isinstance(error, psycopg.DataError)
    )


def cause_of(error: psycopg.Error, *, private: bool) -> str:
    """Postgres's messages quote values, so where one may be private only the code is given."""
    code = f"{type(error).__name__}, SQLSTATE {error.sqlstate or 'unknown'}"
    if private:
        return code
    return f"{(error.diag.message_primary or str(error))[:_LONGEST_CAUSE]} ({code})"


def _is_raised(error: psycopg.Error) -> bool:
    """A function's RAISE can give any code."""
    return error.diag.source_function == "exec_stmt_raise"
