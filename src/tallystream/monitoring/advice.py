"""A change to the project file as lines to paste, with the commands that complete it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from tallystream.compiler.compile import compile_project
from tallystream.errors import ProjectError
from tallystream.ingest.key_sampler import DeclaredField
from tallystream.project.model import Field, Project
from tallystream.project.writing import field_lines, listed
from tallystream.storage.database import Database

_MAX_CHECKED = 1000
_checked: dict[tuple[str, int, str, str], bool] = {}
"""Compiling takes a while, and the page asks again every few seconds."""


@dataclass(frozen=True)
class Advice:
    condition: str
    """When it is the right one, such as "If amount is the new name of total"."""
    section: str
    """Where the lines go in the project file, such as `streams.actions.fields`."""
    lines: str
    """YAML for that section. An entry takes the place of any that has its name."""
    commands: Sequence[str]
    """To run afterwards, in this order."""


class Adviser:
    """For one stream."""

    def __init__(self, db: Database, stream: str) -> None:
        self._db, self._name, self._stream = db, stream, db.project.streams[stream]
        self.section = f"streams.{stream}.fields"

    def declare(
        self,
        condition: str,
        declared: DeclaredField,
        *,
        replay: bool,
        since: datetime | None = None,
    ) -> Advice:
        """`since` is given if stored rows from then on lack the field's value."""
        fields = {declared.name: declared.field}
        in_file = ("streams", self._name, "fields") in self._db.project._lines
        if declared.section == self.section and not in_file:
            # The fields come from a schema, and one line alone would take the place of them all.
            fields = self._stream.fields | fields
        lines = [line for name, field in fields.items() for line in field_lines(name, field)]
        commands = ["tallystream apply", *[f"tallystream replay {self._name}"] * replay]
        if since and self._stream.topic and self.has_expired(since):
            facts = dict.fromkeys(fact for fact, *_ in self._db.project.routes(self._name))
            commands += [f"tallystream rebuild {fact}" for fact in facts]
        return Advice(condition, declared.section, "\n".join(lines), commands)

    def has_expired(self, moment: datetime) -> bool:
        """Whether `apply` no longer has the raw rows of that time."""
        return moment < datetime.now(UTC) - self._stream.retention.raw

    def ignore(self, key: str) -> list[Advice]:
        if self._stream.extra_keys == "reject":
            return []
        lines = f"ignore_keys: {listed([*self._stream.ignore_keys, key])}"
        return [Advice("To leave it undeclared", f"streams.{self._name}", lines, [])]

    def compiles(self, declared: DeclaredField) -> bool:
        """Whether the project's expressions, keys and measures allow the field's new form."""
        db = self._db
        key = (db.applied.store_id, db.applied.revision, self._name, repr(declared))
        if (known := _checked.get(key)) is None:
            try:
                with db.store.engine() as engine:
                    compile_project(self._with(declared), engine)
                known = True
            except ProjectError:
                known = False
            if len(_checked) > _MAX_CHECKED:
                _checked.clear()
            _checked[key] = known
        return known

    def _with(self, declared: DeclaredField) -> Project:
        project, change = self._db.project.model_copy(deep=True), {declared.name: declared.field}
        fields: dict[str, Field] = project.streams[self._name].fields
        if declared.section != self.section:
            _, fact, _, route, *_ = declared.section.split(".")
            fields = project.facts[fact].routes[route].fields
        fields.update(change)
        return project
