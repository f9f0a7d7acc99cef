"""Stops a command at one of its statements, as a kill or a freeze would."""

import re
from contextlib import contextmanager
from unittest.mock import patch

from hypothesis import settings

from tallystream.clickhouse import connect
from tallystream.clickhouse.base import Store

LONG = settings.default.max_examples > 100
"""Whether pytest was given `--hypothesis-profile long`."""
_READ = re.compile(r"\s*(SELECT|WITH)\b")


class Killed(BaseException):
    pass


class Watched(Store):
    """Calls `watch` before and after each write, with a few words that say what it is."""

    def __init__(self, store, watch):
        self._store, self._watch, self.database = store, watch, store.database

    def fetch(self, sql, output, settings=None):
        if _READ.match(sql):
            return self._store.fetch(sql, output, settings)
        return self._around(" ".join(sql.split()[:3]), "fetch", sql, output, settings)

    def write(self, table, columns, select, engine, **options):
        self._around(f"INSERT INTO {table}", "write", table, columns, select, engine, **options)

    def write_native(self, table, columns, data):
        raise AssertionError("`write` is watched instead")

    def create(self, table):
        self._around(f"CREATE TABLE {table.name}", "create", table)

    def create_view(self, view, select):
        self._around(f"CREATE VIEW {view}", "create_view", view, select)

    def drop(self, table):
        self._around(f"DROP TABLE {table}", "drop", table)

    def delete(self, table, condition, **options):
        self._around(f"DELETE FROM {table}", "delete", table, condition, **options)

    def link(self, table, source):
        self._around(f"LINK {table}", "link", table, source)

    def engine(self):
        return self._store.engine()

    def close(self):
        self._store.close()

    def _around(self, what, method, *arguments, **options):
        what = what.replace("`", "")
        self._watch(f"before {what}")
        result = getattr(self._store, method)(*arguments, **options)
        self._watch(f"after {what}")
        return result


@contextmanager
def watching(watch):
    """Watches the store of the next command. Those that `watch` runs get an ordinary one."""
    real, opened = connect.connect, []

    def connecting(project):
        opened.append(project)
        return Watched(real(project), watch) if len(opened) == 1 else real(project)

    with patch.object(connect, "connect", connecting):
        yield


def at(moment, action, skip=0):
    """A watcher that acts once, at a write whose words begin with `moment`. It notes them all."""

    def watch(what):
        watch.seen.append(what)
        if not watch.fired and sum(seen.startswith(moment) for seen in watch.seen) > skip:
            watch.fired = True
            action()

    watch.seen, watch.fired = [], False
    return watch


def killed(work, moment, *command, skip=0):
    """Runs a command that writes nothing more from some moment on. Says whether it got there."""
    notes = at(moment, lambda: None, skip)

    def watch(what):
        notes(what)
        if notes.fired:
            raise Killed

    try:
        with watching(watch):
            work.cli(*command)
    except Killed:
        return True
    return False


class Clock:
    """Stands in for the `time` module. Sleeping moves it on at once."""

    def __init__(self, step=5.0):
        self.now, self.step = 0.0, step

    def monotonic(self):
        return self.now

    def sleep(self, _):
        self.now += self.step
