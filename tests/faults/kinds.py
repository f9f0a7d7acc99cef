"""The faults. Each returns once it has struck and is mended, and raises if it never strikes."""

import errno
import os
import re
import signal
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import cycle, islice

from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ResourceType,
)

from tests.faults.checks import early_commits
from tests.faults.worker import APPLY_STEPS, COMPACT_STEPS, ERASE_STEPS, POST_STEPS, STEPS
from tests.support import eventually

FREEZE = 4
"""Seconds, which is twice the group's session timeout."""
PATIENCE = 480
ROUNDS = 2
"""Of a long run."""
ALL_STEPS = [f"{work}: {step}" for work, steps in STEPS.items() for step in steps]
FROZEN_STEPS = [
    "batch: mark opened",
    "settle: buckets listed",
    "release: mark opened",
    "batch: fact",
    "batch: index",
]
FROZEN_POST_STEPS = ["post: reservations", "post: keys", "post: fact"]
TABLES = ["_raw", "_marks", "_fact", "_rejects", "_parked", "_ledger", "_batches", "_rollup"]
TABLES += ["_index", "_fact_last_views"]
PASSING_CODES = [252, 242, 241, 159]
"""Too many parts, a read-only replica, no memory, a timeout."""
AT_RANDOM = {
    "partial_insert": "Store fails in mid-insert",
    "lose_reply": "Store loses its reply",
    "error": "Store refuses an insert",
}
CHANCES, SPELL = (0.05, 0.2, 0.35, 0.5, 0.5), 15
"""The shares of inserts that are spoiled at random, and the seconds for which each holds."""


class Faults:
    """Its decks are lists of a kind, a detail and a function, which run side by side.

    Where the detail is a list, the function strikes once for each item.
    """

    def __init__(self, rig, workers, draw, changes=None):
        self._changes = changes
        # This planted bug removes a step, for which the run would then wait.
        removed = "mark opened" if workers.bug == "unmarked-retraction" else None
        self._erase_steps = cycle(step for step in ERASE_STEPS if step != removed)
        self._apply_steps = cycle(APPLY_STEPS)
        self._rig, self._workers, self._draw = rig, workers, draw
        self._partitions = 3
        self.spoiled_tables = Counter()

    def decks(self, brief):
        """With `brief`, a kind of fault comes once, but for the kill at each step."""

        def some(items):
            return [self._draw.choice(items)] if brief else items

        decks = [self._for_workers(some)]
        if self._rig.front:
            decks += [self._for_the_store(some), self._for_services(some)]
            decks.append(self._for_commands())
        else:
            decks.append([("Full disk", "", self.full_disk)] * len(some(range(4))))
        for deck in decks:
            self._draw.shuffle(deck)
        return decks

    def _for_workers(self, some):
        # An embedded store closes abandoned marks as it opens, before any settling.
        steps = [step for step in ALL_STEPS if self._rig.front or step != "settle: marks redone"]
        posts = [f"post: {step}" for step in POST_STEPS] if self._rig.posts else []
        steps += posts + [f"compact: {step}" for step in COMPACT_STEPS if self._changes]
        deck = [("SIGKILL", step, partial(self.kill_at, step)) for step in steps]
        deck.append(("SIGKILL", "any moment", partial(self.kill, self._draw.random())))
        if self._rig.front:
            frozen = [*FROZEN_STEPS, *(at for at in posts if at in FROZEN_POST_STEPS)]
            deck += [("SIGSTOP", at, partial(self.freeze_at, at)) for at in some(frozen)]
            deck.append(("A worker joins and leaves", "", self.join_and_leave))
        return deck

    def _for_commands(self):
        """They take long beside busy workers, so each is killed at several steps."""
        changes = self._changes
        steps = list(islice(self._erase_steps, len(ERASE_STEPS) // ROUNDS if changes else 1))
        deck = [("SIGKILL of erase", steps, partial(self.erase, steps))]
        if changes:
            steps = list(islice(self._apply_steps, len(APPLY_STEPS) // ROUNDS))
            reword = partial(changes.reword, self._draw.choice(["views", "last_views"]))
            shorten = partial(self.apply, changes.shorten_retention, ["swap"], "--allow-data-loss")
            deck.append(("SIGKILL of apply", steps, partial(self.apply, reword, steps)))
            deck.append(("SIGKILL of apply, for a shorter retention", ["swap"], shorten))
        return deck

    def _for_the_store(self, some):
        draw = self._draw
        deck = [("Store killed", "", self.restart_store)]
        deck += [
            ("Store down", "", partial(self.store_down, draw.random())) for _ in some(range(3))
        ]
        every = TABLES + ["_reservations", "_event_keys"] * self._rig.posts
        for kind, name, tables in [
            ("partial_insert", "Store fails in mid-insert", every),
            ("lose_reply", "Store loses its reply", every),
            ("error", "Store refuses an insert", draw.sample(TABLES, 4)),
            ("slow", "Store slow", draw.sample(TABLES, 4)),
        ]:
            for table in some(tables):
                # A wait of 12 s outlasts the client's: the insert lands after its retry.
                options = {"seconds": draw.choice([1, 3, 12]), "code": draw.choice(PASSING_CODES)}
                deck.append((name, table, partial(self.spoil_insert, kind, table, options)))
        return deck

    def _for_services(self, some):
        outages = [
            ("Dead-letter topic down", "", self.dead_letters_down),
            ("Registry down", "", self.registry_down),
            ("Postgres down", "", self.postgres_down),
        ]
        deck = [*outages * len(some(range(2))), ("Partition added", "", self.add_partition)]
        if self._rig.broker:
            kill = self._draw.random() < 0.5
            restart = partial(self._rig.broker.restart, kill)
            deck.append(("Broker restart", "SIGKILL" if kill else "SIGTERM", restart))
        return deck

    def kill_at(self, step):
        with self._armed(step, signal.SIGKILL):
            if step == "settle: marks redone":
                self.kill_at("batch: mark opened")
        self._rig.failures += early_commits(self._rig)

    def freeze_at(self, step):
        with self._armed(step, signal.SIGSTOP) as struck:
            pass
        time.sleep(FREEZE)
        os.kill(struck[0], signal.SIGCONT)

    def kill(self, chance):
        ready = self._await(self._workers.serving)
        time.sleep(chance)
        ready[int(chance * len(ready))].kill()

    def erase(self, steps):
        """Erases people until a run is killed at each step. A run that fails is repeated."""
        with self._all_armed("erase", steps):
            while any((self._workers.folder / "armed").glob("erase: *")):
                users = self._await(self._rig.traffic.recent_users)
                people = self._draw.sample(users, min(10, len(users)))
                self._rig.traffic.erased.update(people)
                self._await(partial(self._succeeds, "erase", *map(str, people)))

    def apply(self, edit, steps, *options):
        """Edits the project, and runs `apply` until it is killed at each step and then ends."""
        with self._all_armed("apply", steps):
            edit()
            self._await(partial(self._succeeds, "apply", *options))

    def _succeeds(self, *command):
        process = self._workers.start(0, command)
        try:
            self._await(lambda: self._workers.status(process) is not None)
        finally:
            process.kill()
        return self._workers.status(process) == 0

    def join_and_leave(self):
        extra = self._workers.start(len(self._workers.processes))
        try:
            with self._until_logged(
                f"{extra.pid} ", "assigned", lambda: not extra.reader.is_alive()
            ):
                pass
            time.sleep(1)
            extra.terminate()
            self._await(lambda: self._workers.ended(extra))
        finally:
            extra.kill()

    def at_random(self, count, struck):
        """Spoils a changing share of the workers' inserts, and kills one every so often.

        With a small share, faults reach the last steps of a batch. With a large one, the retries.
        """
        front, draw = self._rig.front, self._draw
        while len(struck) < count and not self._rig.failures:
            front.spoil_at_random(draw.choice(CHANCES))
            time.sleep(SPELL)
            for kind, table in front.spoil_at_random(0):
                struck.append(f"{AT_RANDOM[kind]}, at random")
                self.spoiled_tables[table] += 1
            self.kill(draw.random())
            struck.append("SIGKILL")
            yield

    def restart_store(self):
        self._rig.front.restart()

    def store_down(self, seconds):
        with self._spoiled("down"):
            time.sleep(1 + seconds)

    def spoil_insert(self, kind, table, options):
        with self._spoiled(kind, match=f"INSERT INTO {table}", times=1, **options):
            pass

    def dead_letters_down(self):
        """The topic stays, with what it holds, and refuses every message as too old."""
        admin = AdminClient({"bootstrap.servers": self._rig.kafka.address, "log_level": 0})

        def allow(age):
            entry = ConfigEntry(
                "message.timestamp.before.max.ms",
                str(age),
                incremental_operation=AlterConfigOpType.SET,
            )
            topic = ConfigResource(
                ResourceType.TOPIC, self._rig.dead_letters, incremental_configs=[entry]
            )
            admin.incremental_alter_configs([topic])[topic].result(PATIENCE)

        with self._until_logged("", "dead-letter topic"):
            allow(0)
        allow(2**62)

    def registry_down(self):
        with self._until_logged("", "schema registry"):
            self._rig.registry.stop()
            self._rig.traffic.evolve()
        self._rig.registry.start()

    def postgres_down(self):
        with self._until_logged("", "Postgres is unreachable"):
            self._rig.postgres.stop()
        self._rig.postgres.start()

    def add_partition(self):
        self._partitions += 1
        self._rig.kafka.add_partitions(self._rig.topics["actions"], self._partitions)

    def full_disk(self):
        filler = self._rig.work.folder / ".tallystream" / "filler"

        def fill():
            try:
                with filler.open("ab", buffering=0) as file:
                    while file.write(bytes(2**16)):
                        pass
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise

        # Merges free some space, which is taken at once.
        with self._until_logged("", "NOT_ENOUGH_SPACE", fill):
            pass
        # The intake must meet it too, and a worker that was just killed needs room to start.
        with self._until_logged(
            "",
            '"(visits|signins)".*NOT_ENOUGH_SPACE',
            lambda: fill() if self._workers.serving() else filler.unlink(missing_ok=True),
        ):
            pass
        time.sleep(1)
        filler.unlink(missing_ok=True)
        time.sleep(3)

    def _await(self, condition):
        """Gives up as soon as the run has failed."""
        value = eventually(lambda: condition() or self._rig.failures, PATIENCE)
        assert not self._rig.failures
        return value

    @contextmanager
    def _armed(self, step, number):
        """Yields a list, which gets the id of the process that took the signal."""
        folder, token, struck = self._workers.folder, f"{step}.{number.name}", []
        (folder / "armed" / token).touch()
        yield struck
        [fired] = self._await(lambda: list((folder / "fired").glob(f"{token}.*")))
        struck.append(int(fired.suffix[1:]))
        fired.unlink()

    @contextmanager
    def _all_armed(self, work, steps):
        with ExitStack() as armed:
            for step in steps:
                armed.enter_context(self._armed(f"{work}: {step}", signal.SIGKILL))
            yield

    @contextmanager
    def _spoiled(self, kind, **options):
        front = self._rig.front
        before = front.fired.get(kind, 0)
        front.fault(kind, **options)
        self._await(lambda: front.fired.get(kind, 0) > before)
        yield
        front.heal()

    @contextmanager
    def _until_logged(self, start, text, meanwhile=lambda: None):
        with self._workers.log.open(errors="replace") as log:
            log.seek(0, os.SEEK_END)
            yield

            def logged():
                return any(re.match(f"{start}.*{text}", line) for line in log.readlines())

            self._await(lambda: meanwhile() or logged())
