"""Runs workers under seeded faults, and compares the store with a plain recount.

    python -m tests.faults --faults 500
    python -m tests.faults --embedded --faults 100
    python -m tests.faults --bug dropped-mark

The seed fixes the messages and the order of the faults. Their timing is the machine's.
"""

import argparse
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

from tests.faults import checks
from tests.faults.kinds import PATIENCE, Faults
from tests.faults.posts import Posts
from tests.faults.rig import Rig
from tests.faults.supervisor import Workers
from tests.faults.worker import BUGS
from tests.support import eventually

OWN_MOUNTS = "TALLYSTREAM_FAULTS_OWN_MOUNTS"


def parse():
    parser = argparse.ArgumentParser(
        "python -m tests.faults",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    option = parser.add_argument
    option("--faults", type=int, default=0, help="at least this many; default: each kind once")
    option("--seed", type=int, default=1)
    option("--workers", type=int, choices=[1, 2, 3], help="default: 3, or 1 with --embedded")
    option("--embedded", action="store_true", help="on the embedded store, and a disk that fills")
    option("--cluster", choices=["sharded"], help="on two shards of the HTTP front")
    option("--bug", choices=BUGS, help="plant a bug, which the run must catch")
    option("--only", nargs="+", metavar="TEXT", help="only faults whose line holds one of these")
    option("--kafka", metavar="ADDRESS", help="a broker to use, which is then never restarted")
    options = parser.parse_args()
    # The short round of three workers has no time for them.
    options.posts = options.embedded or bool(options.faults and not options.bug)
    options.workers = options.workers or (1 if options.embedded else 3)
    return options


def say(text):
    print(f"{time.strftime('%H:%M:%S')} {text}", file=sys.__stderr__, flush=True)


def play(deck, rig, counts):
    for kind, detail, strike in deck:
        if rig.failures:
            return
        try:
            strike()
        except AssertionError:
            if not rig.failures:
                rig.failures.append(f"The workers never came to meet this fault: {kind} {detail}")
            return
        counts.append(kind)
        say(f"{len(counts):4} {kind} {detail}")


def run(rig, options):
    """Plays rounds of faults, and checks everything after each."""
    workers = Workers(rig, options.workers, options.bug)
    eventually(lambda: len(workers.serving()) == options.workers or rig.failures, PATIENCE)
    faults = Faults(rig, workers, random.Random(options.seed))
    struck, posts = [], Posts(rig, workers) if rig.posts else None
    while True:
        decks = [
            [f for f in deck if any(text in f"{f[0]} {f[1]}" for text in options.only or [""])]
            for deck in faults.decks(brief=not options.faults)
        ]
        posting = posts.sending(seconds=0.4) if posts else nullcontext()
        with posting, rig.sending(size=60, seconds=0.6), ThreadPoolExecutor() as pool:
            list(pool.map(lambda deck: play(deck, rig, struck), decks))
            # Before this, every view may still be waiting for its product.
            eventually(lambda: rig.traffic.ticks >= 6)
        if rig.failures:
            return Counter(struck)
        of_posts = posts.differences() if posts else []
        messages, differences = checks.everything(rig)
        messages += sum(map(len, posts.sent.values())) if posts else 0
        differences += of_posts
        rig.failures += differences
        say(f"Checked {messages} messages: {len(differences)} differences")
        if rig.failures or len(struck) >= options.faults:
            return Counter(struck)


def main():
    options = parse()
    if options.embedded and OWN_MOUNTS not in os.environ:
        # The small disk is mounted where only this process and its children see it.
        command = ["unshare", "--map-root-user", "--mount", *sys.orig_argv]
        os.execvpe("unshare", command, os.environ | {OWN_MOUNTS: "1"})
    folder = Path(tempfile.mkdtemp(prefix="tallystream-faults-"))
    say(f"The project and the workers' log are in {folder}, which is kept after a failure.")
    places = {key: getattr(options, key) for key in ("embedded", "cluster", "kafka", "posts")}
    with Rig(folder, options.seed, **places) as rig:
        if options.embedded:
            (disk := folder / ".tallystream").mkdir()
            subprocess.run(["mount", "-t", "tmpfs", "-o", "size=512m", "tmpfs", disk], check=True)
            rig.callback(subprocess.run, ["umount", "--lazy", disk])
        rig.start()
        counts = run(rig, options)
    for kind, count in [*sorted(counts.items()), ("All", counts.total())]:
        print(f"{count:5}  {kind}")
    print("\n".join(f"FAILED: {failure}" for failure in rig.failures) or "PASSED")
    if not rig.failures:
        shutil.rmtree(folder)
    return bool(rig.failures)


if __name__ == "__main__":
    sys.exit(main())
