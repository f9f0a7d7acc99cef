"""The `embed` section of the project file."""

# pydantic copies each default.
# ruff: noqa: RUF012

import re
from typing import Annotated

from pydantic import AfterValidator

from tallystream.project.sections import Names, Section

_ORIGIN = re.compile(r"(https?://(?:\*\.)?)([\w.-]+)(?::([0-9]{1,5}))?/?")
_HOST = re.compile(r"[a-z0-9-]+(\.[a-z0-9-]+)*")


def _origin(text: str) -> str:
    """As a Content-Security-Policy writes it. A browser would ignore any other form."""
    if found := _ORIGIN.fullmatch(text.strip().lower()):
        start, host, port = found.groups("")
        host = host.encode("idna").decode() if not host.isascii() else host
        if _HOST.fullmatch(host) and int(port or 0) < 2**16:
            return f"{start}{host}:{port}" if port else f"{start}{host}"
    raise ValueError(
        f"{text!r} is not a site that can be listed. Write each as https://app.example, "
        "https://*.app.example or http://localhost:3000, with no path."
    )


def _origins(texts: list[str]) -> list[str]:
    return list(map(_origin, texts))


class Embed(Section):
    """Showing the dashboard inside another product."""

    origins: Annotated[Names, AfterValidator(_origins)] = []
    """The sites that may frame the pages, as `https://app.example` or `https://*.app.example`."""
