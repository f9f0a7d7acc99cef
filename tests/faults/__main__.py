"""Runs workers under seeded faults, and compares the store with a plain recount.

    python -m tests.faults --faults 5000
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
from functools import partial
from itertools import count, takewhile
from pathlib import Path

from tests.faults import checks
from tests.faults.changes import Changes
from tests.faults.kinds import PATIENCE, ROUNDS, Faults
from tests.faults.posts import Posts
from tests.faults.rig import Rig
from tests.faults.supervisor import Workers
from tests.faults.worker import BUGS, UPGRADE_STEPS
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
    options.long = bool(options.faults and not (options.bug or options.embedded))
    options.posts = options.embedded or options.long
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
        counts += [kind] * (len(detail) if isinstance(detail, list) else 1)
        say(f"{len(counts):4} {kind} {detail}")


def check(rig, posts):
    of_posts = posts.differences() if posts else []
    messages, differences = checks.everything(rig)
    messages += sum(map(len, posts.sent.values())) if posts else 0
    rig.failures += differences + of_posts
    say(f"Checked {messages} messages: {len(differences + of_posts)} differences")


def start(rig, options, struck):
    """A long run begins on a store that the release has written, and upgrades it under kills."""
    changes = Changes(rig) if options.long else None
    if changes:
        changes.drain_with_the_release()
    kills = [f"upgrade: {step}" for step in UPGRADE_STEPS if changes]
    workers = Workers(rig, options.workers, options.bug, kills)
    eventually(lambda: len(workers.serving()) == options.workers or rig.failures, PATIENCE)
    faults = Faults(rig, workers, random.Random(options.seed), changes)
    if changes and not rig.failures:
        assert not any((workers.folder / "armed").iterdir()), "a step of the upgrade never came"
        struck += ["SIGKILL during the format's upgrade"] * len(kills)
        with rig.sending(size=60, seconds=0.6):
            eventually(lambda: rig.traffic.ticks >= 50)
        check(rig, None)
        complete = partial(faults.apply, changes.complete, ["claim"], "--allow-data-loss")
        play([("SIGKILL of apply", ["claim"], complete)], rig, struck)
        rig.traffic.deletes = True
    return workers, faults


def run(rig, options):
    """Plays rounds of faults, and checks everything after each."""
    struck = []
    workers, faults = start(rig, options, struck)
    posts = Posts(rig, workers) if rig.posts else None
    for number in takewhile(lambda _: not rig.failures, count(1)):
        decks = [
            [f for f in deck if any(text in f"{f[0]} {f[1]}" for text in options.only or [""])]
            for deck in faults.decks(brief=not options.faults)
        ]
        posting = posts.sending(seconds=0.4) if posts else nullcontext()
        with posting, rig.sending(size=60, seconds=0.6), ThreadPoolExecutor() as pool:
            list(pool.map(lambda deck: play(deck, rig, struck), decks))
            # Before this, every view may still be waiting for its product.
            eventually(lambda: rig.traffic.ticks >= 6)
            for _ in faults.at_random(options.long * options.faults * number // ROUNDS, struck):
                say(f"{len(struck):4} at random, so far on {dict(faults.spoiled_tables)}")
        if not rig.failures:
            check(rig, posts)
        if len(struck) >= options.faults and (number >= ROUNDS or not options.long):
            break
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
    for kind, times in [*sorted(counts.items()), ("All", counts.total())]:
        print(f"{times:5}  {kind}")
    print("\n".join(f"FAILED: {failure}" for failure in rig.failures) or "PASSED")
    if not rig.failures:
        shutil.rmtree(folder)
    return bool(rig.failures)


if __name__ == "__main__":
    sys.exit(main())
