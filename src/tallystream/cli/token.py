"""`token`."""

from pathlib import Path
from typing import Annotated

import typer

from tallystream.cli.app import app, examples
from tallystream.errors import UsageError


@app.command(
    epilog=examples(
        "export TALLYSTREAM_SECRET=$(openssl rand -hex 32)",
        "tallystream token",
        "tallystream token --tenant acme --expires 15m",
    )
)
def token(
    tenant: Annotated[
        str | None,
        typer.Option(metavar="VALUE", help="Whose rows it reads. Default: all, as an operator."),
    ] = None,
    expires: Annotated[
        str, typer.Option(metavar="DURATION", help="How long it is valid, such as 15m or 30d.")
    ] = "1d",
    # Every command takes this option, but a token depends on the secret alone.
    _project: Annotated[Path | None, typer.Option("--project", hidden=True)] = None,
) -> None:
    """Print an API token, signed with TALLYSTREAM_SECRET."""
    from tallystream.project.types import parse_duration
    from tallystream.query.model import Scope
    from tallystream.web.tokens import MAKE_SECRET, VARIABLE, issue, read_secret

    if tenant is not None and not tenant.strip():
        raise UsageError("--tenant is empty. Give the value of the facts' `tenant` column.")
    try:
        lifetime = parse_duration(expires)
    except ValueError as error:
        raise UsageError(f"--expires: {error}") from None
    if lifetime.total_seconds() < 1:
        raise UsageError(
            f"--expires: a token that lasts {expires.strip()} is of no use. Give 1s or more, such "
            "as 15m. Every token expires."
        )
    secret = read_secret()
    if not secret:
        raise UsageError(f"{VARIABLE} is not set. Give the server the same one: {MAKE_SECRET}")
    scope = Scope.operator() if tenant is None else Scope.for_tenant(tenant)
    print(issue(secret, scope, lifetime))
