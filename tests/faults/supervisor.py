"""Starts a worker again when it ends. Only a signal from the run may end one."""

import multiprocessing
import signal
import threading

from tests.faults import worker
from tests.faults.rig import repeating

SKEWS = (0, 3600, -3600, 0)
"""Each worker's clock error, in seconds."""

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(["tests.faults.preload"])


class Workers:
    def __init__(self, rig, count, bug=None, kills=()):
        """The first worker to finish one of the steps in `kills` is killed."""
        self._rig, self.bug = rig, bug
        # An exit status can be read only once, and starting a process reads the others'.
        self._lock = threading.RLock()
        self.folder = rig.work.folder
        self.log = self.folder / "workers.log"
        for place in ("armed", "fired"):
            (self.folder / place).mkdir()
        for step in kills:
            (self.folder / "armed" / f"{step}.SIGKILL").touch()
        self.processes = [self.start(slot) for slot in range(count)]
        rig.callback(self._kill_all)
        rig.enter_context(repeating(self._revive, 0.1))

    def start(self, slot, command=("run", "--port", "0")):
        output, log = _forks.Pipe(duplex=False)
        process = _forks.Process(
            target=worker.main, args=[self.folder, log, SKEWS[slot], self.bug, list(command)]
        )
        with self._lock, log:
            process.start()
        # `serving` becomes its address.
        process.serving, process.last_line = "", ""
        process.reader = threading.Thread(target=self._copy, args=[process, output], daemon=True)
        process.reader.start()
        return process

    def serving(self):
        return [each for each in self.processes if each.serving and each.reader.is_alive()]

    def status(self, process):
        with self._lock:
            return process.exitcode

    def ended(self, process):
        status = self.status(process)
        if status not in (None, 0, -signal.SIGKILL):
            process.reader.join()
            # `run` refuses to start while the broker is away, and leaves that to its supervisor.
            no_broker = not process.serving and "Kafka" in process.last_line
            # So it does between the edit of a project file and its `apply`.
            if not (no_broker or "then `tallystream apply`" in process.last_line):
                self._rig.failures.append(f"A worker ended with {status}: {process.last_line}")
        return status is not None

    def _copy(self, process, output):
        with (
            output,
            open(output.fileno(), errors="replace", closefd=False) as lines,
            self.log.open("a", buffering=1) as log,
        ):
            for line in lines:
                log.write(f"{process.pid} {line}")
                process.last_line = line.strip()
                if "Serving on" in line:
                    process.serving = line.split()[-1]

    def _revive(self):
        for slot, process in enumerate(self.processes):
            if self.ended(process):
                self.processes[slot] = self.start(slot)

    def _kill_all(self):
        for process in self.processes:
            process.kill()
            process.join()
