"""`reference`."""

import inspect
import json
from collections.abc import Iterator
from enum import StrEnum
from typing import Annotated, Any

import typer

from tallystream.cli.app import app, examples

_INTRODUCTION = """\
# Reference

Written by `tallystream reference`, from the code.

- [Commands](#commands)
- [The project file](#the-project-file)
- [Fixtures](#fixtures)

## Commands

Results go to standard output; logs and progress go to standard error. The exit status is 0 when
the work is done, 1 when it failed, and 2 for wrong usage or a wrong project file. Rejected
messages are a result, not a failure.

A command that reads a project takes `--project DIR`; the default is the current folder.
`tallystream --install-completion` sets up completion for your shell.
"""
_PROJECT = """\
## The project file

`tallystream.yaml` is YAML 1.2, of up to 1 MiB. `${NAME}` and `${NAME:-default}` read the
environment, and `$${` is a plain `${`. A duration is a number and one of `ms`, `s`, `m`, `h`, `d`
and `w`. A list of one name can be written as that name. [Contracts](contracts.md) has the types,
and [Expressions](expressions.md) the SQL.

For completion and checks in an editor that uses the YAML language server, run
`tallystream reference --schema > tallystream.schema.json` and begin the project file with
`# yaml-language-server: $schema=tallystream.schema.json`.
"""
_FIXTURES = """\
## Fixtures

Each top-level key of a file in `fixtures/` names a test. [Testing](testing.md) has an example.
"""


@app.command(
    epilog=examples(
        "tallystream reference | less", "tallystream reference --schema > tallystream.schema.json"
    )
)
def reference(
    schema: Annotated[
        bool, typer.Option("--schema", help="Print the project file's JSON Schema, for editors.")
    ] = False,
) -> None:
    """Print every command and every key of the project file, as Markdown."""
    from tallystream.authoring.fixtures import Case
    from tallystream.authoring.reference import json_schema, key_tables
    from tallystream.project.model import Project

    if schema:
        print(json.dumps(json_schema(), indent=2))
        return
    parts = [_INTRODUCTION]
    for name, command in commands().items():
        parts += _described(name, command)
    parts += [_PROJECT, *key_tables(Project, "Top level"), _FIXTURES, *key_tables(Case, "A test")]
    print("\n".join(parts).rstrip())


def commands(group: Any = None, path: str = "") -> dict[str, Any]:
    """Every command that does work, by the words that call it."""
    found: dict[str, Any] = {}
    group = group or typer.main.get_command(app)
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            found |= commands(command, f"{path}{name} ")
        elif not command.hidden:
            found[path + name] = command
    return found


def _described(name: str, command: Any) -> Iterator[str]:
    from tallystream.authoring.reference import row

    shown = [p for p in command.params if not p.hidden and "--project" not in p.opts]
    arguments = [_spelled(each) for each in shown if each.param_type_name == "argument"]
    yield f"### `{' '.join([name, *arguments])}`\n"
    for paragraph in inspect.cleandoc(command.help).split("\n\n"):
        verbatim = paragraph.startswith("\b")
        yield f"```\n{inspect.cleandoc(paragraph[1:])}\n```\n" if verbatim else f"{paragraph}\n"
    if shown:
        yield "| Argument or option | Default | Meaning |\n|---|---|---|"
        for each in shown:
            has_default = each.default not in (None, "") and each.default is not False
            default = f"`{each.default}`" if has_default else ""
            yield row([f"`{_spelled(each)}`", default, each.help or ""])
        yield ""
    calls = (command.epilog or "").partition("Examples:\n")[2]
    yield "\n".join(["```sh", *map(str.strip, calls.splitlines()), "```\n"])


def _spelled(parameter: Any) -> str:
    choices = "|".join(type(parameter.default)) if isinstance(parameter.default, StrEnum) else ""
    value = parameter.metavar or choices or parameter.name.upper()
    if parameter.param_type_name == "argument":
        return str(value)
    flags = " / ".join([*parameter.opts, *parameter.secondary_opts])
    return flags if parameter.is_flag else f"{flags} {value}"
