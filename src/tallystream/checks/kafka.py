"""Checks each stream's topics and the rights on them. It reads no message and joins no group."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial

from confluent_kafka.admin import AclOperation  # type: ignore[attr-defined]

from tallystream.checks.results import Result, attempt
from tallystream.checks.store import open_server
from tallystream.clickhouse.connect import connect_embedded
from tallystream.errors import Error
from tallystream.project.model import Project
from tallystream.sources.kafka.clients import settings_of
from tallystream.sources.kafka.topics import Topic
from tallystream.storage.applied import read_store_id

_attempt = partial(attempt, "kafka")


def check_kafka(project: Project) -> Iterator[Result]:
    has_topics = any(stream.topic for stream in project.streams.values())
    store_id = _store_id(project) if has_topics else ""
    for key, stream in project.streams.items():
        if stream.topic:
            # Until the store has an id, the rights have to be on the prefix of the group's name.
            group = stream.group or f"{key}-{store_id}"
            read = partial(_lacks_on_topic, project, stream.topic, AclOperation.READ)
            yield (found := _attempt(f"The topic {stream.topic} can be read", read))
            if found.passed:
                join = partial(_lacks_on_group, project, stream.topic, group)
                yield _attempt(f"The group {group} can be joined", join)
        if stream.dead_letters:
            write = partial(_lacks_on_topic, project, stream.dead_letters, AclOperation.WRITE)
            yield _attempt(f"The topic {stream.dead_letters} can be written", write)


def _lacks_on_topic(project: Project, topic_name: str, wanted: AclOperation) -> str | None:
    with Topic(settings_of(project), topic_name) as topic:
        topic.offsets()
        return _lacks(topic.rights(), wanted, f"the topic {topic_name}")


def _lacks_on_group(project: Project, topic_name: str, group: str) -> str | None:
    with Topic(settings_of(project), topic_name, group) as topic:
        topic.committed()
        return _lacks(topic.group_rights(), AclOperation.READ, f"the group {group}")


def _lacks(rights: list[AclOperation] | None, wanted: AclOperation, subject: str) -> str | None:
    if rights is None or wanted in rights:
        return None
    return f"The `kafka` credentials lack {wanted.name.title()} on {subject}. Add that ACL."


def _store_id(project: Project) -> str:
    """Empty for a store that is not set up, or cannot be reached."""
    folder = project.folder / project.store.path
    try:
        if project.store.url:
            with closing(open_server(project)) as server:
                return read_store_id(server, project.database)
        if not folder.is_dir():
            return ""
        with closing(connect_embedded(folder, project.database)) as store:
            return read_store_id(store, project.database)
    except Error:
        return ""
