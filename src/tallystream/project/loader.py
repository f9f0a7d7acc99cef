"""Reads `tallystream.yaml` into a Project."""

import os
from collections.abc import Mapping
from pathlib import Path

from tallystream.errors import ProjectError
from tallystream.project.document import MAX_BYTES, Document
from tallystream.project.model import Location, Project
from tallystream.project.references import check_references

FILE_NAME = "tallystream.yaml"


def project_file(path: Path) -> Path:
    return path if path.is_file() else path / FILE_NAME


def load_project(
    path: Path, environment: Mapping[str, str] | None = None, *, offline: bool = False
) -> Project:
    """Loads a project from its folder or its file. `offline` lets its connections be unset."""
    file = project_file(path)
    try:
        with file.open("rb") as source:
            text = source.read(MAX_BYTES + 1)
    except OSError as error:
        remedy = "Name the project's folder with --project, or write one with `tallystream init`."
        if file.with_suffix(".yml").is_file():
            remedy = f"Rename {file.with_suffix('.yml').name} to {FILE_NAME}."
        raise ProjectError(f"{error.strerror}. {remedy}", str(file)) from None
    return parse_project(text, file, environment, offline=offline)


def parse_project(
    text: str | bytes,
    file: Path,
    environment: Mapping[str, str] | None = None,
    *,
    offline: bool = False,
) -> Project:
    def variable(name: str, location: Location) -> str | None:
        unset = "" if offline and _is_connection(location) else None
        return (os.environ if environment is None else environment).get(name, unset)

    document = Document(text, file, variable)
    store = document.value.get("store") if isinstance(document.value, dict) else None
    if offline and isinstance(store, dict):
        # An unset variable gives empty text, which a key such as `database` would refuse.
        document.value["store"] = {key: value for key, value in store.items() if value != ""}
    project = document.validate(Project)
    project._file, project._lines = file, document.lines
    check_references(project)
    return project


def _is_connection(location: Location) -> bool:
    is_postgres = location[:1] == ("dimensions",) and location[2:] == ("postgres", "url")
    return is_postgres or location[:1] in (("kafka",), ("registry",), ("store",))
