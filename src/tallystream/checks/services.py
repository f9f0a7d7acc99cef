"""`check`: tries Kafka, the schema registry and the dimensions' sources that a project names."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial

from tallystream.authoring.scratch import scratch_store
from tallystream.checks.kafka import check_kafka
from tallystream.checks.results import Result, attempt
from tallystream.dimensions.opening import open_cache
from tallystream.errors import Error
from tallystream.formats.avro.registry import AvroRegistry
from tallystream.migrate.stored import database
from tallystream.project.model import Project
from tallystream.runtime.workspace import with_fields
from tallystream.storage.applied import Applied
from tallystream.storage.database import Database


def check_services(project: Project) -> Iterator[Result]:
    yield from check_kafka(project)
    for stream in project.streams.values():
        if stream.topic and stream.format in ("avro", "protobuf") and project.registry.get("url"):
            listing = partial(_list_subject, project, stream.topic)
            yield attempt("registry", f"The schemas of {stream.topic} can be read", listing)
    with scratch_store() as store:
        try:
            db = database(with_fields(project, None), store, Applied())
        except Error as error:
            yield Result("project", "The project compiles", str(error))
            return
        yield Result("project", "The project compiles")
        for key, dimension in project.dimensions.items():
            if not dimension.stream:
                service = "postgres" if dimension.postgres else "file"
                yield attempt(service, f"The dimension {key} can be read", partial(_read, db, key))


def _list_subject(project: Project, topic: str) -> None:
    """The request is the same for every format."""
    AvroRegistry(project, topic).check_access()


def _read(db: Database, dimension: str) -> None:
    with db.store.engine() as engine, closing(open_cache(db, dimension, engine)) as cache:
        cache.reach()
        cache.check()
