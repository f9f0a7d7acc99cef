"""`monitoring`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from tallystream.cli.app import HERE, ProjectOption, app, examples
from tallystream.cli.output import note
from tallystream.errors import Error, UsageError

_TARGET = re.compile(r"(?:\[([\da-fA-F:]+)\]|([\w.-]+)):(\d{1,5})", re.ASCII)


@app.command(
    epilog=examples(
        "tallystream monitoring monitoring/",
        "tallystream monitoring monitoring/ --target worker-1:8000 --target worker-2:8000",
    )
)
def monitoring(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where the files go.")],
    targets: Annotated[
        list[str] | None,
        typer.Option(
            "--target",
            metavar="HOST:PORT",
            help="A worker for Prometheus to scrape. Repeat it for each. Default: 127.0.0.1:8000.",
        ),
    ] = None,
    project: ProjectOption = HERE,
) -> None:
    """Write a Grafana dashboard, and Prometheus's configuration and alert rules."""
    from tallystream.monitoring.files import TOKEN, monitoring_files
    from tallystream.project.loader import load_project
    from tallystream.web.guards import is_loopback
    from tallystream.web.tokens import read_secret

    targets = targets or ["127.0.0.1:8000"]
    hosts = [_host(target) for target in targets]
    # A worker serves beyond loopback only with a secret, and then asks for a token.
    with_token = bool(read_secret()) or not all(map(is_loopback, hosts))
    loaded = load_project(project)
    for name, text in monitoring_files(loaded, targets, with_token).items():
        try:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, encoding="utf-8")
        except OSError as error:
            raise Error(f"Cannot write {folder / name}: {error.strerror}.") from None
        print(folder / name)
    if with_token and not (folder / TOKEN).exists():
        note(f"Prometheus needs a token: tallystream token --expires 365d > {folder / TOKEN}")
    if not loaded.store.url:
        note(
            "Grafana cannot reach the embedded store, so its six health panels will be empty. "
            "The page at /health has them."
        )


def _host(target: str) -> str:
    match = _TARGET.fullmatch(target)
    if not match or not 0 < int(match[3]) < 2**16:
        raise UsageError(f"--target is {target!r}. Write HOST:PORT, such as worker-1:8000.")
    return match[1] or match[2]
