"""Watches one worker's memory while its store is down and its topics keep filling.

python -m tests.faults.outage --minutes 10
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tests.faults import checks
from tests.faults.kinds import PATIENCE
from tests.faults.rig import Rig
from tests.faults.supervisor import Workers
from tests.support import eventually

MIB = 2**20
FLAT = 1.1
"""The most that memory may grow after the first fifth of the outage."""


def watch(rig, minutes):
    """The worker's resident memory, every second of the outage."""
    workers = Workers(rig, 1)
    [worker] = eventually(workers.serving, PATIENCE)
    process, sizes = psutil.Process(worker.pid), []
    with rig.sending(size=300, seconds=0.5):
        eventually(lambda: '"consumed"' in workers.log.read_text(), PATIENCE)
        rig.front.fault("down")
        for _ in range(int(60 * minutes)):
            time.sleep(1)
            sizes.append(process.memory_info().rss / MIB)
        rig.front.heal()
    return sizes


def main():
    parser = argparse.ArgumentParser("python -m tests.faults.outage", description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--kafka", metavar="ADDRESS", help="a broker to use; default: start one")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory(prefix="tallystream-outage-") as folder,
        Rig(Path(folder), seed=1, kafka=options.kafka) as rig,
    ):
        rig.start()
        sizes = watch(rig, options.minutes)
        messages, differences = checks.everything(rig)
    fifth = len(sizes) // 5
    print("MiB after each fifth:", *(f"{size:.0f}" for size in sizes[fifth - 1 :: fifth]))
    print(f"Checked {messages} messages")
    failures = [*rig.failures, *differences]
    if max(sizes[fifth:]) > FLAT * sizes[fifth - 1]:
        failures.append("Memory grew.")
    print("\n".join(f"FAILED: {failure}" for failure in failures) or "PASSED")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
