"""Keeps a project's passwords out of the causes that are stored and shown."""

import re
from collections.abc import Iterator
from urllib.parse import unquote

from tallystream.project.model import Project

LONGEST_CAUSE = 500
_SECRET_KEY = re.compile(r"password|secret|token$|user\.info|key\.pem|oauthbearer\.config")


def without_secrets(cause: str, project: Project) -> str:
    """Clients quote an address that they cannot use, and may take part of a password for a host."""
    for secret in sorted(set(_secrets(project)) - {""}, key=len, reverse=True):
        cause = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", "***", cause)
    return cause if len(cause) <= LONGEST_CAUSE else f"{cause[:LONGEST_CAUSE]}…"


def _secrets(project: Project) -> Iterator[str]:
    settings = [*project.kafka.items(), *project.registry.items()]
    yield from (str(value) for key, value in settings if _SECRET_KEY.search(key))
    yield project.store.password or ""
    postgres = [each.postgres.url for each in project.dimensions.values() if each.postgres]
    for address in (project.store.url or "", *postgres, *(str(value) for _, value in settings)):
        in_url = re.findall(r"^(?:\w+://)?[^:]*:(?!//)(.*)@", address)
        for password in (*in_url, *re.findall(r"password\s*=\s*'?([^\s&']+)", address)):
            for text in (password, unquote(password)):
                yield from (text, *re.split(r"[@/:?#,]", text))
