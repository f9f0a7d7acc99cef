"""Divides memory among a project's streams, so that many take no more than a few."""

import math

from tallystream.project.model import Project
from tallystream.project.streams import Batch
from tallystream.sources.kafka.clients import DEFAULTS, Settings

FULL_STREAMS = 4
"""Up to this many streams each get the whole of every default bound."""
_LEAST = {"queued.max.messages.kbytes": 1024, "fetch.max.bytes": 2**20}


def batch_bounds(project: Project, stream: str) -> Batch:
    """A bound that the project file sets stays as it is."""
    batch, share = project.streams[stream].batch, _share(project)
    unset = {"rows", "bytes"} - batch.model_fields_set
    return batch.model_copy(update={key: math.ceil(getattr(batch, key) * share) for key in unset})


def fetch_bounds(project: Project) -> Settings:
    """Settings for the messages that a consumer fetches ahead."""
    if (share := _share(project)) == 1 or "message.max.bytes" in project.kafka:
        return {}
    unset = _LEAST.keys() - project.kafka.keys()
    return {key: max(_LEAST[key], int(DEFAULTS[key] * share)) for key in unset}


def _share(project: Project) -> float:
    streams = sum(bool(it.topic) and it.consume == "always" for it in project.streams.values())
    return FULL_STREAMS / max(streams, FULL_STREAMS)
