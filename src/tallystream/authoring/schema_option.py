"""The options of `init` that name a Protobuf schema."""

from pathlib import Path
from typing import NamedTuple


class SchemaOption(NamedTuple):
    folder: Path
    """The project's folder."""
    file: Path | None = None
    message: str | None = None
