"""Opens the store that a project names."""

from tallystream.project.model import Project
from tallystream.store.base import Store
from tallystream.store.embedded import EmbeddedStore


def connect(project: Project) -> Store:
    return EmbeddedStore(project.folder / project.store.path, project.name)
