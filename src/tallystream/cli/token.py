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
        "tallystream token --write orders",
    )
)
def token(
    context: typer.Context,
    tenant: Annotated[
        str | None,
        typer.Option(metavar="VALUE", help="Whose rows it reads. Default: all, as an operator."),
    ] = None,
    write: Annotated[
        str | None,
        typer.Option(
            metavar="STREAM",
            help="It posts events to this stream, reads nothing, and by default lasts 365d.",
        ),
    ] = None,
    expires: Annotated[
        str, typer.Option(metavar="DURATION", help="How long it is valid, such as 15m or 30d.")
    ] = "1d",
    # Every command takes this option, but a token depends on the secret alone.
    _project: Annotated[Path | None, typer.Option("--project", hidden=True)] = None,
) -> None:
    """Print an API token, signed with TALLYSTREAM_SECRET."""
    from tallystream.project.sections import check_name
    from tallystream.project.types import parse_duration
    from tallystream.query.model import Scope
    from tallystream.web.tokens import MAKE_SECRET, VARIABLE, issue, issue_writer, read_secret

    if write is not None:
        if tenant is not None:
            raise UsageError("A token either writes or reads. Give one of --write and --tenant.")
        try:
            check_name(write)
        except ValueError:
            raise UsageError(f"--write: {write!r} cannot be a stream's name.") from None
        # It is built into an application, and Segment's SDKs drop events once it has expired.
        if (source := context.get_parameter_source("expires")) and source.name == "DEFAULT":
            expires = "365d"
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
    print(issue_writer(secret, write, lifetime) if write else issue(secret, scope, lifetime))
