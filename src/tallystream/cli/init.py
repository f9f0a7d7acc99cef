"""`init`."""

import re
import shlex
from contextlib import nullcontext
from typing import Annotated

import typer

from tallystream.cli.app import HERE, ProjectOption, app, examples
from tallystream.cli.output import note
from tallystream.errors import UsageError


@app.command(
    epilog=examples(
        "tallystream init events.jsonl.gz",
        "tallystream init exports/*.csv --name orders",
        "tallystream init --topic shop.actions --kafka localhost:9092",
        "tallystream init --topic app.actions --fact actions",
    )
)
def init(
    samples: Annotated[
        list[str] | None,
        typer.Argument(metavar="[SAMPLE]...", help="Files that `load` reads; - is standard input."),
    ] = None,
    topic: Annotated[
        str | None,
        typer.Option("--topic", metavar="TOPIC", help="Sample a topic's newest messages instead."),
    ] = None,
    name: Annotated[
        str | None,
        typer.Option("--name", metavar="NAME", help="The stream's name. Default: the sample's."),
    ] = None,
    fact: Annotated[
        str | None,
        typer.Option(
            "--fact", metavar="FACT", help="The existing fact to feed. Default: one that fits."
        ),
    ] = None,
    kafka: Annotated[
        list[str] | None,
        typer.Option(
            metavar="HOST:PORT|KEY=VALUE",
            help="The brokers, or another `kafka` setting, for a new project. Repeatable.",
        ),
    ] = None,
    registry: Annotated[
        list[str] | None,
        typer.Option(metavar="URL|KEY=VALUE", help="Likewise, the schema registry. Repeatable."),
    ] = None,
    project: ProjectOption = HERE,
) -> None:
    """Write a project file from a sample file or a topic.

    Where there is one already, print the lines to add to it. Nothing is overwritten, and no offset
    is moved.
    """
    from tallystream.authoring import init as drafting
    from tallystream.authoring.sample import sample_files, sample_topic
    from tallystream.project.loader import load_project, project_file
    from tallystream.sources.files.opening import check_readable

    file = project_file(project)
    _check_usage(samples, topic, name)
    if file.exists() and (kafka or registry):
        raise UsageError(f"{file} exists. Put the `kafka` and `registry` settings there.")
    if not file.exists() and fact:
        raise UsageError(f"--fact names a fact of an existing project, and there is no {file}.")
    if not file.exists() and topic and not kafka:
        raise UsageError("--topic needs the brokers. Add --kafka HOST:PORT.")
    for path in samples or ():
        check_readable(path)
    existing = load_project(project) if file.exists() else None
    servers = drafting.Servers.parse({"kafka": kafka or (), "registry": registry or ()})
    with (
        nullcontext(sample_topic(existing or servers.as_project(), topic))
        if topic
        else sample_files(samples or ())
    ) as sample:
        draft = drafting.draft_of(sample, name)
        if existing:
            lines, fed = drafting.additions(draft, existing, fact)
            target = f"the fact {fed}" if fed else "a new fact"
            note(f"{file} exists, and is unchanged. For {sample.origin} to feed {target}, merge")
            note("these lines into it, check them, and run `tallystream plan`.\n")
            print(lines, end="")
            return
        draft = drafting.with_schema_file(draft, file.parent)
        text = draft.whole(servers.written)
        classified = drafting.trial(draft, servers.parse_project(text, file))
    drafting.write_schema_file(draft, file.parent)
    drafting.write_new(file, text)
    print("\n".join([*drafting.guesses(draft), classified]))
    print(f"\nWrote {file}. Next:")
    for variable in servers.variables:
        print(f"  export {variable}=...   # a secret, so it is not in the file")
    where = [] if project == HERE else ["--project", str(project)]
    if samples:
        named = samples if len(samples) <= 3 else ["FILE..."]
        print(f"  {shlex.join(['tallystream', 'load', draft.name, *named, *where])}")
    print(f"  {shlex.join(['tallystream', 'run', *where])}")


def _check_usage(samples: list[str] | None, topic: str | None, name: str | None) -> None:
    from tallystream.project.sections import check_name

    if bool(samples) == bool(topic):
        raise UsageError("Name a sample file, or a topic with --topic, but not both.")
    if topic and not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", topic):
        raise UsageError(f"{topic!r} cannot be a topic. Use letters, digits and . _ - only.")
    try:
        check_name(name or "events")
    except ValueError as error:
        raise UsageError(str(error)) from None
