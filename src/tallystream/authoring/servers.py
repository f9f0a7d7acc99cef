"""The --kafka and --registry options of `init`, as sections of a project file."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tallystream.authoring.draft import document, section
from tallystream.project.loader import parse_project
from tallystream.project.model import Project
from tallystream.project.writing import scalar

_SECRET = re.compile(
    r"password|secret|passphrase|token$|user\.info|\.pem$|jaas|oauthbearer\.config"
)
_ADDRESS = {"kafka": "bootstrap.servers", "registry": "url"}


@dataclass(frozen=True)
class Servers:
    """The settings that were given on the command line."""

    written: list[list[str]]
    """As sections of a project file. A secret is replaced by a variable."""
    variables: dict[str, str]

    @classmethod
    def parse(cls, given: Mapping[str, Sequence[str]]) -> "Servers":
        written, variables = [], {}
        for name, settings in given.items():
            lines = {}
            for setting in settings:
                found = re.fullmatch(r"([\w.]+)=(.*)", setting, re.DOTALL)
                key, value = found.groups() if found else (_ADDRESS[name], setting)
                lines[key] = f"{scalar(key)}: {scalar(value)}"
                if _SECRET.search(key) or re.search(r"//[^/]*@", value):
                    variable = f"{name}_{key}".upper().replace(".", "_")
                    variables[variable] = value
                    lines[key] = f"{scalar(key)}: ${{{variable}}}"
            written += [section(name, lines.values())] if lines else []
        return cls(written, variables)

    def parse_project(self, text: str, file: Path) -> Project:
        return parse_project(text, file, {**os.environ, **self.variables})

    def as_project(self) -> Project:
        """A project that has nothing but these connections."""
        text = document([*self.written, ["streams: {none: {fields: {none: any}}}"]])
        return self.parse_project(text, Path("the command line"))
