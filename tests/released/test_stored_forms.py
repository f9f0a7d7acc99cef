"""Text that a store holds, beside what the first release wrote for the same input."""

import json
from pathlib import Path

from tallystream.compiler.parked_key import parked_values_key
from tallystream.project.definition import with_defaults
from tallystream.project.loader import load_project
from tallystream.project.types import Type
from tallystream.storage.raw import RAW

PROJECT = Path(__file__).with_name("every_key.yaml")


def test_a_project_is_recorded_with_the_released_bytes():
    recorded = json.dumps(load_project(PROJECT).definition())
    assert recorded == PROJECT.with_suffix(".json").read_text().rstrip()


def test_a_record_gives_back_every_key_but_the_connections():
    project = load_project(PROJECT)
    every_key = project.model_dump(mode="json", exclude={"kafka", "registry", "store"})
    del every_key["dimensions"]["plans"]["postgres"]["url"]
    assert with_defaults(project.definition()) == every_key


def test_parked_values_keep_their_released_key():
    values = {
        "at": "timestamp",
        "größe": "decimal(2)?",
        "concat(a, '-')": "array(int)",
        "\"a\" || 'b'\n\\\xa0": "string",
    }
    typed = [(label, Type.parse(kind)) for label, kind in values.items()]
    assert parked_values_key("views.opened", typed) == "08d1970df418e772"


def test_a_table_keeps_its_released_comment():
    assert RAW.comment() == (
        '{"order_by": ["stream", "source", "partition", "offset"], "engine": "MergeTree()", '
        '"partition_by": "toDate(expires_at)", "ttl": "expires_at", '
        '"shard_by": ["source", "partition"], "settings": {"ttl_only_drop_parts": 1}}'
    )
