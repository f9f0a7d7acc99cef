"""The results as Markdown tables and a chart."""

from contextlib import suppress
from statistics import median

from benchmarks.drains import CASES, SIZES

NAMES = {
    "tallystream": "Tallystream",
    "quix": "Quix Streams",
    "loader": "Hand-written loader",
    "redis_counters": "aiokafka and Redis",
    "bare": "Bare loop",
    "no_lookup": "Tallystream, no lookup",
    "spans": "Tallystream, sending spans",
}
TITLES = {
    "small": "Small JSON",
    "avro": "Avro",
    "uuid": "UUID keys",
    "orders": "Strict orders",
    "hits": "Wide hits",
}
MIB = 2**20


def tables(results):
    return "\n\n".join([_targets(results), _rates(results), _costs(results)])


def _targets(results):
    rows = []

    def figure(case, contender="tallystream", name="rate"):
        return median(run[name] for run in results[case][contender])

    def target(title, bound, ours, theirs=None, at_most=False, unit=""):
        """A case that was not run has no row."""
        with suppress(KeyError):
            value = figure(*ours) / (figure(*theirs) if theirs else 1)
            met = value <= bound if at_most else value >= bound
            scale, unit = {"%": (100, "%"), "MiB": (1 / MIB, " MiB")}.get(unit, (1, unit))
            wanted = f"{'at most' if at_most else 'at least'} {bound * scale:g}{unit}"
            measured = f"{value * scale:.{0 if unit == ' MiB' else 2}f}{unit}"
            rows.append([title, wanted, measured, "yes" if met else "**no**"])

    for kind in ("small", "avro", "uuid"):
        target(f"{TITLES[kind]}, against Quix Streams", 3, [kind], [kind, "quix"])
    for kind in SIZES:
        for case, title in ((kind, TITLES[kind]), (f"{kind}-dirty", f"{TITLES[kind]}, dirty")):
            target(f"{title}, against the loader", 1, [case], [case, "loader"])
    for kind in SIZES:
        target(f"{TITLES[kind]}, dirty against clean", 0.8, [f"{kind}-dirty"], [kind])
    target("Avro against JSON", 1, ["avro"], ["small"])
    target("Protobuf against Avro", 0.7, ["protobuf"], ["avro"])
    target("A million-row lookup, against none", 0.75, ["lookup"], ["lookup", "no_lookup"])
    target("Sending spans, against not", 0.95, ["telemetry", "spans"], ["telemetry"])
    target("A full store, against an empty one", 0.8, ["stored", "full"], ["stored", "empty"])
    once, tenfold = (["memory", backlog, "peak"] for backlog in ("once", "tenfold"))
    target("Peak memory at ten times the backlog, against once", 1.2, tenfold, once, at_most=True)
    target("Peak memory at ten times the backlog", 1536 * MIB, tenfold, at_most=True, unit="MiB")
    target("Produced to queryable, p99", 2, ["live", "traffic", "p99"], at_most=True, unit=" s")
    target("An idle `run`, of a core", 0.02, ["live", "idle", "core_share"], at_most=True, unit="%")
    return _table(["Measure", "Target", "Measured", "Met"], rows)


def _rates(results):
    rows = []
    for case, contenders in results.items():
        for contender, runs in contenders.items():
            if "rate" in runs[0]:
                rates = [run["rate"] / 1000 for run in runs]
                middle = {name: median(run[name] for run in runs) for name in runs[0]}
                rows.append(
                    [
                        f"`{case}`",
                        NAMES.get(contender, f"Tallystream, {contender}"),
                        f"{median(rates):.0f} ({min(rates):.0f} to {max(rates):.0f})",
                        f"{middle['process_rate'] / 1000:.0f}",
                        f"{middle['cpu_rate'] / 1000:.0f}",
                        f"{middle['start_up']:.1f}",
                        f"{middle['peak'] / MIB:.0f}",
                    ]
                )
    head = ["Case", "Contender", "Thousand events/s", "Launch to exit", "Per CPU-second"]
    return _table([*head, "Start-up, s", "Peak MiB"], rows)


def _costs(results):
    rows = []
    for kind in SIZES:
        with suppress(KeyError):
            run = results[kind]["tallystream"][-1]
            stored, raw = run["stored"] / run["messages"], run["raw"] / run["messages"]
            title = f"{TITLES[kind]} ({run['message_bytes']:.0f} bytes): bytes on disk per event"
            rows.append([title, f"{stored:.0f}, of which {raw:.0f} are raw"])
    for name, [run] in results.get("statements", {}).items():
        rows.append([f"Statements per {name} batch", run["statements"]])
    with suppress(KeyError):
        [run] = results["live"]["traffic"]
        rows.append(["Parts created per minute, live", f"{run['parts_per_minute']:.0f}"])
        rows.append(["Produced to queryable, median", f"{run['median']:.2f} s"])
    return _table(["Figure", "Measured"], rows)


def _table(head, rows):
    return "\n".join(
        f"| {' | '.join(map(str, row))} |" for row in [head, ["---"] * len(head), *rows]
    )


def chart(results, path):
    from matplotlib import pyplot

    kinds = [kind for kind in SIZES if kind in results]
    shown = {k: [c for c in CASES[k][1] if c in results[k] and c != "bare"] for k in kinds}
    heights = [len(shown[kind]) for kind in kinds]
    pyplot.rcParams.update({"svg.fonttype": "none", "font.family": "sans-serif", "font.size": 9})
    figure, panels = pyplot.subplots(
        len(kinds),
        sharex=True,
        squeeze=False,
        height_ratios=heights,
        figsize=(7.5, 0.6 + 0.26 * sum(heights) + 0.3 * len(kinds)),
        layout="constrained",
    )
    for kind, panel in zip(kinds, panels.flat, strict=True):
        for row, contender in enumerate(shown[kind]):
            rates = [run["rate"] / 1000 for run in results[kind][contender]]
            colour = "#2563eb" if contender == "tallystream" else "#b4bcc8"
            panel.barh(row, median(rates), 0.7, color=colour)
            panel.plot([min(rates), max(rates)], [row, row], color="#1f2937", linewidth=1)
            panel.text(max(rates), row, f"  {median(rates):.0f}", va="center")
        panel.set_yticks(range(len(shown[kind])), [NAMES[name] for name in shown[kind]])
        panel.set_title(TITLES[kind], loc="left", fontsize=10, fontweight="bold")
        panel.invert_yaxis()
        panel.tick_params(length=0)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    panel.set_xlabel("Thousand events a second: the median, and a line from slowest to fastest run")
    figure.savefig(path)
