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
    "mixed": "Mixed clickstream",
}
MIB = 2**20


def tables(results):
    return "\n\n".join([_ratios(results), _rates(results), _costs(results)])


def _ratios(results):
    rows = []

    def figure(case, contender="tallystream", name="rate"):
        return median(run[name] for run in results[case][contender])

    def ratio(title, ours, theirs):
        """A case that was not run has no row."""
        with suppress(KeyError):
            rows.append([title, f"{figure(*ours) / figure(*theirs):.2f}"])

    for peer, called in (("quix", "Quix Streams"), ("loader", "the loader")):
        for kind in SIZES:
            ratio(f"{TITLES[kind]}, against {called}", [kind], [kind, peer])
    whole = (["shared", contender, "process_rate"] for contender in ("tallystream", "quix"))
    ratio("Four streams and a large dimension, launch to exit, against Quix Streams", *whole)
    for kind in SIZES:
        ratio(f"{TITLES[kind]}, dirty against clean", [f"{kind}-dirty"], [kind])
    ratio("Mixed clickstream, against uniform messages of its size", ["mixed"], ["uniform"])
    ratio("Avro against JSON", ["avro"], ["small"])
    ratio("Protobuf against Avro", ["protobuf"], ["avro"])
    ratio("A million-row lookup, against none", ["lookup"], ["lookup", "no_lookup"])
    ratio("Sending spans, against not", ["telemetry", "spans"], ["telemetry"])
    ratio("A full store, against an empty one", ["stored", "full"], ["stored", "empty"])
    peaks = (["small", contender, "peak"] for contender in ("tallystream", "loader"))
    ratio("Peak memory, against the loader", *peaks)
    peaks = (["memory", backlog, "peak"] for backlog in ("tenfold", "once"))
    ratio("Peak memory at ten times the backlog, against once", *peaks)
    return _table(["Measure", "Ratio"], rows)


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
        rows.append(["Produced to queryable, p99", f"{run['p99']:.2f} s"])
        rows.append(["An idle `run`, of a core", f"{results['live']['idle'][0]['core_share']:.1%}"])
    return _table(["Figure", "Measured"], rows)


def _table(head, rows):
    return "\n".join(
        f"| {' | '.join(map(str, row))} |" for row in [head, ["---"] * len(head), *rows]
    )


def chart(results, path):
    from matplotlib import pyplot

    kinds = [kind for kind in SIZES if kind in results and len(CASES[kind][1]) > 1]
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
