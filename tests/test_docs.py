"""The docs' projects compile, their commands parse or run, and the reference is current."""

import re
import shlex
import tomllib
from pathlib import Path

import pytest
from typer.main import get_command

from tallystream.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/README.md")]
BLOCK = re.compile(r'(?ms)^```(\w+)(?: title="([^"]+)")?\n(.*?)^```$')


def pages_with(text):
    found = sorted(page for page in PAGES if text in page.read_text())
    return pytest.mark.parametrize("page", found, ids=lambda page: str(page.relative_to(ROOT)))


def commands(group, path=()):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, (*path, name))
        else:
            yield (*path, name), command


COMMANDS = dict(commands(get_command(app)))


@pages_with("```sh")
def test_commands_parse(page):
    scripts = [text for kind, _, text in BLOCK.findall(page.read_text()) if kind == "sh"]
    for line in re.findall(r"\btallystream (?!--)([^|>#\n]+)", "".join(scripts)):
        words = shlex.split(line)
        [name] = [name for name in COMMANDS if name == tuple(words[: len(name)])]
        assert COMMANDS[name].make_context(line, words[len(name) :]).params, line


@pages_with('title="')
def test_projects_compile_and_sessions_give_what_is_shown(work, page):
    for kind, title, text in BLOCK.findall(page.read_text()):
        if title:
            (work.folder / title).parent.mkdir(exist_ok=True)
            work.write(text, title)
        if title == "tallystream.yaml":
            assert "Set up the store" in work.cli("plan").out
        steps = re.findall(r"(?m)^\$ tallystream (.*)\n((?:[^$].*\n)*)", text)
        for line, shown in steps if kind == "console" else ():
            printed = work.cli(*shlex.split(line)).out
            assert not shown or printed.splitlines() == shown.splitlines()


@pages_with("](")
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in {re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles}


def test_the_reference_is_current(work):
    current = work.cli("reference").out == (ROOT / "docs" / "reference.md").read_text()
    assert current, "Run: tallystream reference > docs/reference.md"


def test_every_command_shows_an_example():
    assert [name for name, it in COMMANDS.items() if " ".join(name) not in (it.epilog or "")] == []


def test_the_architecture_page_matches_the_tree():
    page = (ROOT / "docs" / "architecture.md").read_text()
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]
    layers = [re.findall(r"\w+", layer) for layer in contracts["contracts"][0]["layers"]]
    packages = re.findall(r"(?m)^\| (`.*?) \|", page.split("## Packages")[1])
    assert [re.findall(r"\w+", row) for row in packages] == layers
    paths = set(re.findall(r"`((?!src/)\w+/[\w/.]*)`", page))
    assert [path for path in paths if not (ROOT / "src/tallystream" / path).exists()] == []
