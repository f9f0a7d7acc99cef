"""Drafts projects from samples, without trying them on an engine."""

import json
from typing import NamedTuple

from tallystream.authoring.drafting import draft_of
from tallystream.authoring.report import guesses
from tallystream.authoring.sample import sample_files
from tallystream.project.loader import parse_project

ACCEPTS = "accepts every message"


class Drafted(NamedTuple):
    project: object
    stream: object
    fact: object
    text: str
    said: str

    @property
    def types(self):
        return {name: str(field.type) for name, field in self.stream.fields.items()}

    @property
    def private(self):
        return {name for name, field in self.stream.fields.items() if field.private}

    @property
    def measures(self):
        return [it.measure for it in self.project.metrics.values() if it.fact and not it.window]


def jsonl(messages):
    return "".join(f"{json.dumps(message)}\n" for message in messages)


def csv_text(rows):
    return "".join(",".join(map(str, row)) + "\n" for row in [rows[0], *map(dict.values, rows)])


def draft(file, sample=None, **options):
    """`sample` is the text, bytes or messages to write to the file first."""
    if isinstance(sample, list):
        sample = csv_text(sample) if file.suffix == ".csv" else jsonl(sample)
    if sample is not None:
        file.write_bytes(sample.encode() if isinstance(sample, str) else sample)
    with sample_files([str(file)]) as opened:
        found = draft_of(opened, None, **options)
        text, said = found.whole([]), " ".join(" ".join(guesses(found)).split())
    project = parse_project(text, file.with_name("tallystream.yaml"), {})
    return Drafted(project, project.streams[found.name], project.facts[found.name], text, said)
