"""A command, with places where it can be killed or frozen, and bugs that can be planted.

A file in the folder `armed` names a step and a signal. The first worker to finish that step moves
the file to `fired`, and sends itself the signal.
"""

import faulthandler
import os
import re
import signal
import sys
import threading
import time
from contextlib import suppress
from functools import wraps
from pathlib import Path

import time_machine

from tallystream import cli, retry
from tallystream.cli import run as run_command
from tallystream.clickhouse import server
from tallystream.clickhouse.base import Store
from tallystream.clickhouse.embedded import EmbeddedStore
from tallystream.ingest.pipeline import Pipeline
from tallystream.migrate import upgrade
from tallystream.rollups import settle
from tallystream.runtime import compacting, interrupted_posts, upkeep
from tallystream.runtime.intake import Intake
from tallystream.sources.http import source_id
from tallystream.sources.kafka.consumer import IDLE_POLL_SECONDS, GroupMember
from tallystream.sources.kafka.dead_letters import DeadLetters
from tallystream.storage import mark_merging
from tallystream.storage.marks import MarkWriter
from tallystream.storage.raw import RawWriter
from tallystream.storage.retraction import Retraction

STEPS = {
    "batch": (
        "polled",
        "raw",
        "index",
        "mark opened",
        "fact",
        "moving fact",
        "dimension",
        "mark closed",
        "rejects",
        "parked",
        "dead letters",
        "ledger",
        "batches",
        "commit",
    ),
    "release": ("mark opened", "fact", "ledger"),
    "settle": ("marks redone", "buckets listed", "rollup"),
}
ERASE_STEPS = ("erasures", "ledger", "mark opened", "delete", "raw", "rollup")
POST_STEPS = ("reservations", "keys", "raw", "mark opened", "fact", "rejects", "ledger", "batches")
APPLY_STEPS = ("scratch", "claim", "fact", "swap")
UPGRADE_STEPS = ("claim", "index", "fact", "mark opened", "swap")
COMPACT_STEPS = ("mark opened", "delete")
WHOLE = ("post", "erase", "apply", "upgrade")
"""Work whose steps keep its name, whatever other work it calls."""
BUGS = ("early-commit", "dropped-mark", "unmarked-retraction")
SIGNALS = (signal.SIGKILL, signal.SIGSTOP)
INSERT = re.compile(r"\s*INSERT INTO `?_([a-z]+)(?:[^(]*\(([^)]*))?")

current = threading.local()


def around(owner, function):
    """Replaces a function with the decorated one, which gets the original first."""

    def install(wrapper):
        original = getattr(owner, function)
        setattr(owner, function, wraps(original)(lambda *a, **k: wrapper(original, *a, **k)))

    return install


def reached(step, work=None):
    for number in SIGNALS:
        token = f"{work or getattr(current, 'work', '')}: {step}.{number.name}"
        with suppress(FileNotFoundError):
            Path("armed", token).rename(Path("fired", f"{token}.{os.getpid()}"))
            # Sent to the process, it could reach another thread while this one goes on.
            signal.pthread_kill(threading.get_ident(), number)


def kind_of(table):
    if table == "_event_keys":
        return "keys"
    return "moving fact" if table.startswith("_fact_last_views") else table.split("_")[1]


def written(table, columns):
    if table != "marks":
        return table
    return next(
        step
        for column, step in [
            ("opened", "mark opened"),
            ("closed", "mark closed"),
            ("redone", "marks redone"),
        ]
        if column in columns
    )


def add_steps():

    def doing(work, owner, function):
        @around(owner, function)
        def _(original, *arguments, **options):
            if getattr(current, "work", "") in WHOLE:
                return original(*arguments, **options)
            current.work = work
            reached("polled")
            try:
                return original(*arguments, **options)
            finally:
                current.work = ""

    def after(owner, function, step, work=None):
        @around(owner, function)
        def _(original, *arguments, **options):
            result = original(*arguments, **options)
            reached(step(*arguments[1:]), work)
            return result

    @around(Store, "execute")
    def _(original, store, sql, *arguments):
        insert = INSERT.match(sql)
        if insert and insert[1] == "rollup":
            reached("buckets listed")
        original(store, sql, *arguments)
        if insert and insert[1] == "applied":
            reached("swap" if "definition" in sql else "claim")
        elif insert:
            reached(written(*insert.groups()))

    @around(RawWriter, "_write")
    def _(original, writer, batch, *arguments):
        """Raw rows are written on a thread of their own."""
        is_posted = batch.rows["source"][0].as_py() == source_id(batch.stream)
        current.work = "post" if is_posted else "batch"
        original(writer, batch, *arguments)

    doing("post", Intake, "work")
    doing("batch", Pipeline, "process")
    doing("release", Pipeline, "release")
    doing("settle", settle.Settler, "settle")
    doing("upgrade", upgrade, "upgrade")
    doing("compact", compacting, "merge_marks")
    for store in (Store, EmbeddedStore):
        after(store, "write", lambda table, columns, *_: written(kind_of(table), columns))
    after(Store, "delete", lambda *_: "delete")
    after(DeadLetters, "send", lambda *_: "dead letters")
    after(GroupMember, "_commit", lambda *_: "commit", "batch")


def hurry():
    """Shortens the waits, so that more happens between two faults."""

    retry.FIRST_WAIT, retry.LONGEST_WAIT = 0.25, 1
    upkeep.SETTLE, upkeep.EXPIRE, upkeep.COMPACT = 2, 5, 15
    mark_merging.MAX_WRITERS = 8
    interrupted_posts.LOOK_SECONDS = 1.5
    settle.MAX_WAIT_SECONDS.update(hour=2, day=4)


def show_slow_stops():
    """A worker that does not stop in time fails the run, and the log then shows where it waited."""

    @around(run_command, "_give_up")
    def _(original):
        faulthandler.dump_traceback()
        original()


def plant(bug):

    if bug == "early-commit":

        @around(Pipeline, "process")
        def _(original, pipeline, batch, spans, commit):
            commit()
            # That only releases the offsets. The polling thread commits them after its next poll.
            time.sleep(2 * IDLE_POLL_SECONDS)
            return original(pipeline, batch, spans)

    if bug == "dropped-mark":

        @around(MarkWriter, "open")
        def _(original, writer, touched, *rest):
            kept = {table: hours[1:] or hours for table, hours in touched.items()}
            return original(writer, kept, *rest)

    if bug == "unmarked-retraction":
        Retraction._open = lambda *_: None


def main(folder, log, skew, bug, command):
    """`log` is a pipe, and `skew` the seconds to add to the clock."""
    from tests.faults.preload import load_engine

    load_engine()
    os.chdir(folder)
    for descriptor in (1, 2):
        os.dup2(log.fileno(), descriptor)

    sys.stdout = os.fdopen(1, "w", buffering=1)  # The old stream may believe that it can seek.
    add_steps()
    hurry()
    show_slow_stops()
    plant(bug)
    time_machine.travel(time.time() + skew).start()
    if command[0] == "run":
        # Only a worker's inserts are spoiled at random. A command would seldom get to its end.
        server.PROFILE["log_comment"] = "worker"
    else:
        current.work = "erase" if command[0] == "erase" else "apply"
    cli.main(command)
