// A time series, with a cursor that the pointer or the arrow keys move.
// Buckets are plotted by number: Plotly's dates have no zone, and would merge a repeated hour.

import { draw } from "../charts.js";
import { el, fill } from "../dom.js";
import { colour } from "../theme.js";
import { bucketText, ticks } from "./ticks.js";

const MARGIN = { l: 44, r: 22, t: 10, b: 26, pad: 6 };

export class Plot {
  #canvas = el("div", { class: "canvas", "aria-hidden": "true" });
  #tip = el("div", { class: "tip", role: "status" });
  #cursor = el("div", { class: "cursor", hidden: true }, this.#tip);
  #series;
  #at = null;

  element = el(
    "div",
    {
      class: "plot",
      role: "application",
      tabindex: 0,
      onpointermove: (event) => this.#point(this.#under(event)),
      onpointerdown: (event) => this.#point(this.#under(event)),
      onpointerleave: (event) => event.pointerType === "touch" || this.#point(null),
      onblur: () => this.#point(null),
      // A tap only moves the cursor, since a finger cannot hover.
      onpointerup: (event) => event.pointerType !== "touch" && !event.button && this.#open(),
      onkeydown: (event) => this.#key(event),
    },
    this.#canvas,
    this.#cursor,
  );

  /**
   * `current` and `previous` have `buckets` and `values`; `text(value)` writes a value.
   * `open(bucket)` zooms in, `strong(bucket)` asks for bars and marks some of them, and
   * `running` is the index of a bucket that is still filling.
   */
  async show(series) {
    this.#series = series;
    this.element.ariaLabel = `${series.title}. The arrow keys read the values.`;
    this.element.classList.toggle("opens", Boolean(series.open));
    this.#point(this.#at);
    await draw(this.#canvas, () => this.#figure());
  }

  get #width() {
    return this.element.clientWidth - MARGIN.l - MARGIN.r;
  }

  get #span() {
    const { current, strong } = this.#series;
    const inset = strong || current.buckets.length === 1 ? 0.5 : 0;
    return [-inset, current.buckets.length - 1 + inset];
  }

  #figure() {
    const { current, grain, strong, whole } = this.#series;
    const highest = current.values.reduce((most, value) => Math.max(most, Math.abs(value)), 0);
    const before = this.#series.previous?.values.some((value) => Math.abs(value) >= 5);
    const yaxis = { automargin: false, tickformat: highest >= 1000 ? "~s" : "~g" };
    return {
      traces: strong ? bars(this.#series) : lines(this.#series),
      layout: {
        margin: MARGIN,
        bargap: this.#width / current.buckets.length > 2.5 ? 0.3 : 0,
        hovermode: false,
        showlegend: false,
        xaxis: {
          automargin: false,
          range: this.#span,
          ticklabeloverflow: "allow",
          ...ticks(current.buckets, grain, this.#width),
        },
        yaxis: whole && highest < 5 && !before ? { ...yaxis, dtick: 1 } : yaxis,
      },
    };
  }

  #under(event) {
    const [low, high] = this.#span;
    const x = event.clientX - this.element.getBoundingClientRect().left - MARGIN.l;
    return Math.round(low + (x / this.#width) * (high - low));
  }

  #point(index) {
    const { current, previous, grain, text } = this.#series;
    const at = index === null ? null : Math.max(0, Math.min(index, current.buckets.length - 1));
    this.#at = at;
    this.#cursor.hidden = at === null;
    if (at === null) return;
    const [low, high] = this.#span;
    const left = MARGIN.l + ((at - low) / (high - low)) * this.#width;
    const line = (period, name) =>
      period?.values[at] !== undefined &&
      el(
        "p",
        { class: name },
        el("span", {}, bucketText(period.buckets, at, grain)),
        el("b", {}, text(period.values[at])),
      );
    fill(this.#tip, line(current, "current"), line(previous, "previous"));
    this.#cursor.style.left = `${left}px`;
    const { offsetWidth } = this.#tip;
    const beside = left + 10 + offsetWidth < this.element.clientWidth ? 10 : -10 - offsetWidth;
    this.#tip.style.left = `${Math.max(beside, -left)}px`;
  }

  #open() {
    if (this.#at === null || !this.#series.open) return;
    this.#series.open(this.#series.current.buckets[this.#at]);
    this.#point(null);
  }

  #key(event) {
    if (event.key === "Enter") this.#open();
    const last = this.#series.current.values.length - 1;
    const step = (by) => (this.#at === null ? last : this.#at + by);
    const to = { ArrowLeft: step(-1), ArrowRight: step(1), Home: 0, End: last, Escape: null };
    if (!(event.key in to) || event.altKey || event.metaKey) return;
    event.preventDefault();
    this.#point(to[event.key]);
  }
}

const numbers = (values) => values.map((value) => (value === null ? null : Number(value)));

function bars({ current, strong }) {
  const [accent, soft] = [colour("accent"), colour("soft")];
  const color = current.buckets.map((bucket) => (strong(bucket) ? accent : soft));
  return [{ type: "bar", y: numbers(current.values), marker: { color, line: { width: 0 } } }];
}

function lines({ current, previous, running }) {
  const y = numbers(current.values);
  const done = running > 0 ? y.slice(0, running) : y;
  const accent = { color: colour("accent"), width: 2 };
  // A value with no neighbour makes no line.
  const alone = (_, index) => ((y[index - 1] ?? y[index + 1] ?? null) === null ? 6 : 0);
  const faint = { color: colour("faint"), width: 1 };
  return [
    { y: numbers(previous?.values ?? []), mode: "lines", line: faint },
    { y, mode: "none", fill: y.includes(null) ? "none" : "tozeroy", fillcolor: colour("tint") },
    { y, mode: "markers", marker: { color: accent.color, size: y.map(alone), opacity: 1 } },
    { y: done, mode: "lines", line: accent },
    {
      x0: done.length - 1,
      y: y.slice(done.length - 1),
      mode: "lines",
      line: { ...accent, dash: "2px,3px" },
    },
  ];
}
