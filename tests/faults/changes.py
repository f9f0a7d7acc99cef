"""The project's changes in a long run: from the released format, and then by `apply`."""

import io
import json
import os
import subprocess
import sys
import tarfile
from copy import deepcopy
from datetime import datetime, timedelta
from pathlib import Path

from tests.faults.recount import ZONE
from tests.faults.traffic import START, TICK

RELEASE = "4ef6100"
KEPT = timedelta(days=3)
"""How much of the events' time the fact `recent` keeps, whenever its retention is shortened."""


class Changes:
    """It first writes the part of the project that the release can run."""

    def __init__(self, rig):
        self._rig = rig
        self._file = rig.work.folder / "tallystream.yaml"
        self._whole = json.loads(self._file.read_text())
        self._project = project = deepcopy(self._whole)
        project["streams"] = {name: project["streams"][name] for name in rig.topics}
        project["facts"] = {
            name: project["facts"][name] for name in ("views", "last_views", "payments")
        }
        metrics = project["metrics"].items()
        project["metrics"] = {name: it for name, it in metrics if it["fact"] in project["facts"]}
        del project["facts"]["last_views"]["from"]["actions"]["delete"]
        for fact in project["facts"].values():
            fact.pop("person", None)
        rig.traffic.deletes = False
        self._write()

    def drain_with_the_release(self):
        folder = self._rig.work.folder
        root = Path(__file__).parents[2]
        source = subprocess.check_output(["git", "archive", RELEASE, "src"], cwd=root)
        with tarfile.open(fileobj=io.BytesIO(source)) as archive:
            archive.extractall(folder / "release", filter="data")
        for _ in range(40):
            self._rig.traffic.tick(60)
        self._rig.traffic.flush()
        command = [sys.executable, "-m", "tallystream", "run", "--drain"]
        environment = os.environ | {"PYTHONPATH": str(folder / "release" / "src")}
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    def complete(self):
        """Adds deletes, people, line items, posted events, and a fact with a retention."""
        self._project = project = self._whole
        views = {"time": "at", "key": "id", "version": "version", "fixed_time": True}
        route = {"actions": {"where": "kind = 'view'"}}
        project["facts"]["recent"] = views | {"person": "user", "from": route}
        project["metrics"]["recent_value"] = {"fact": "recent", "measure": "sum(price)"}
        self._write()

    def reword(self, fact):
        """Changes a route's text and none of its rows, so that `apply` fills a new table."""
        route = self._project["facts"][fact]["from"]["actions"]
        where = route["where"]
        route["where"] = where.removesuffix(" AND 1") if where.endswith("1") else f"{where} AND 1"
        self._write()

    def shorten_retention(self):
        first = (START + self._rig.traffic.ticks * TICK - KEPT).date()
        days = (datetime.now(ZONE).date() - first).days
        self._project["facts"]["recent"]["retention"] = f"{days}d"
        self._write()

    def _write(self):
        # A worker may start at any moment.
        (written := self._file.with_suffix(".new")).write_text(json.dumps(self._project, indent=2))
        written.rename(self._file)
