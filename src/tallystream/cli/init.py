"""`init`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from tallystream.cli.app import HERE, ProjectOption, app, examples
from tallystream.cli.output import note


@app.command(
    epilog=examples(
        "tallystream init events.jsonl.gz",
        "tallystream init exports/*.csv --name orders",
        "tallystream init --topic shop.actions --kafka localhost:9092",
        "tallystream init --topic app.actions --fact actions",
        "tallystream init --topic rides --kafka localhost:9092 --schema ride.proto",
        "tallystream init events.jsonl --http",
        "tallystream init --segment",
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
    records: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="As for `load`. Default: the likeliest array, if any."),
    ] = None,
    schema: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="The messages' .proto file or descriptor set. Needs no topic."
        ),
    ] = None,
    message: Annotated[
        str | None,
        typer.Option(metavar="TYPE", help="The Protobuf type, where the schema has several."),
    ] = None,
    http: Annotated[
        bool, typer.Option("--http", help="Also take events like the sample's over HTTP.")
    ] = False,
    segment: Annotated[
        bool, typer.Option("--segment", help="Take the calls of Segment's SDKs. Needs no sample.")
    ] = False,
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
    from tallystream.authoring.new_project import Proposed, init_project
    from tallystream.project.loader import project_file

    file = project_file(project)
    if samples and not schema and len(samples) == 1 and samples[0].endswith(".proto"):
        schema, samples = Path(samples[0]), None
    done = init_project(
        file,
        samples=samples,
        topic=topic,
        name=name,
        fact=fact,
        kafka=kafka,
        registry=registry,
        records=records,
        schema=schema,
        message=message,
        http="segment" if segment else "json" if http else None,
    )
    if isinstance(done, Proposed):
        target = f"the fact {done.fact}" if done.fact else "a new fact"
        note(f"{file} exists, and is unchanged. For {done.origin} to feed {target}, merge")
        note("these lines into it, check them, and run `tallystream plan`.\n")
        print(done.lines, end="")
        return
    print("\n".join(done.guesses))
    print(f"\nWrote {file}. Next:")
    for variable in done.secret_variables:
        print(f"  export {variable}=...   # a secret, so it is not in the file")
    if schema and not topic:
        print("  give the stream its `topic`, and the project its `kafka` settings")
    where = [] if project == HERE else ["--project", str(project)]
    if samples:
        named = samples if len(samples) <= 3 else ["FILE..."]
        named = [*named, "--records", done.records] if done.records else named
        print(f"  {shlex.join(['tallystream', 'load', done.stream, *named, *where])}")
    print(f"  {shlex.join(['tallystream', 'run', *where])}")
    if done.http == "segment":
        print("Then give Segment's SDKs the address that `run` prints as their host.")
    elif done.http:
        print(
            f"Then post events to /api/v1/events/{done.stream}, at the address that `run` prints."
        )
