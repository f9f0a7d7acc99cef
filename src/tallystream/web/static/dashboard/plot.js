// A time series, with a cursor that the pointer or the arrow keys move.
// Buckets are plotted by number: Plotly's dates have no zone, and would merge a repeated hour.

import { draw } from "../charts.js";
import { el, fill } from "../dom.js";
import { colour } from "../theme.js";
import { verticalAxes } from "./axes.js";
import { figure } from "./figures.js";
import { bucketText, ticks } from "./ticks.js";
import { bars, lines } from "./traces.js";

const MARGIN = { l: 44, r: 28, t: 10, b: 26, pad: 6 };

const bucketsOf = ({ points }) => points.map(({ bucket }) => bucket);

export class Plot {
  #canvas = el("div", { class: "canvas", "aria-hidden": "true" });
  #tip = el("div", { class: "tip", role: "status" });
  #cursor = el("div", { class: "cursor", hidden: true }, this.#tip);
  #series;
  #axes;
  #margin = MARGIN;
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
   * `current`, `previous` and `second` are lines of points.js, and `second` may have its
   * `ownAxis`. `details(point.details)` gives more pairs of a name and a text for the cursor.
   * `open(bucket)` zooms in, and `strong(bucket)` asks for bars and marks some of them.
   */
  async show(series) {
    this.#series = series;
    const { current, previous, second } = series;
    const side = (...drawn) => ({
      metric: drawn[0].metric,
      values: drawn.flatMap((line) => line?.points ?? []).map(({ value }) => value),
    });
    const apart = second?.ownAxis;
    this.#axes = verticalAxes(
      apart ? [side(current, previous), side(second)] : [side(current, previous, second)],
    );
    this.#margin = { ...MARGIN, l: this.#axes[0].width, r: this.#axes[1]?.width ?? MARGIN.r };
    this.element.ariaLabel = `${series.title}. The arrow keys read the values.`;
    this.element.classList.toggle("opens", Boolean(series.open));
    this.#point(this.#at);
    await draw(this.#canvas, () => this.#figure());
  }

  get #width() {
    return this.element.clientWidth - this.#margin.l - this.#margin.r;
  }

  get #span() {
    const { current, strong } = this.#series;
    const inset = strong || current.points.length === 1 ? 0.5 : 0;
    return [-inset, current.points.length - 1 + inset];
  }

  #figure() {
    const { current, grain, strong } = this.#series;
    const [left, right] = this.#axes;
    const beside = { overlaying: "y", side: "right", showgrid: false, zeroline: false };
    return {
      traces: strong ? bars(this.#series) : lines(this.#series),
      layout: {
        margin: this.#margin,
        bargap: this.#width / current.points.length > 2.5 ? 0.3 : 0,
        hovermode: false,
        showlegend: false,
        xaxis: {
          automargin: false,
          range: this.#span,
          ticklabeloverflow: "allow",
          ...ticks(bucketsOf(current), grain, this.#width),
        },
        yaxis: { ...left.axis, ...(right && { tickfont: { color: colour("accent") } }) },
        ...(right && {
          yaxis2: { ...right.axis, ...beside, tickfont: { color: colour("amber") } },
        }),
      },
    };
  }

  #under(event) {
    const [low, high] = this.#span;
    const x = event.clientX - this.element.getBoundingClientRect().left - this.#margin.l;
    return Math.round(low + (x / this.#width) * (high - low));
  }

  #point(index) {
    const { current } = this.#series;
    const at = index === null ? null : Math.max(0, Math.min(index, current.points.length - 1));
    this.#at = at;
    this.#cursor.hidden = at === null;
    if (at === null) return;
    const [low, high] = this.#span;
    const left = this.#margin.l + ((at - low) / (high - low)) * this.#width;
    fill(this.#tip, this.#readings(at));
    this.#cursor.style.left = `${left}px`;
    const { offsetWidth } = this.#tip;
    const beside = left + 10 + offsetWidth < this.element.clientWidth ? 10 : -10 - offsetWidth;
    this.#tip.style.left = `${Math.max(beside, -left)}px`;
  }

  #readings(at) {
    const { current, previous, second, grain, details } = this.#series;
    const row = (kind, name, text) =>
      el("p", { class: kind }, el("span", {}, name), text && el("b", {}, text));
    const when = (line) => bucketText(bucketsOf(line), at, grain);
    const reading = (kind, line, name) => {
      const point = line?.points[at];
      if (!point) return [];
      const text = point.value !== undefined && figure(point.value, line.metric);
      return [row(kind, name(line), text), point.note ? row("detail why", point.note) : null];
    };
    const name = second ? (line) => line.metric.title : when;
    const more = current.points[at].details;
    return [
      Boolean(second) && row("detail", when(current)),
      ...reading("current", current, name),
      ...reading("second", second, name),
      ...reading("previous", previous, when),
      ...(more ? details(more) : []).map((pair) => pair && row("detail", ...pair)),
    ];
  }

  #open() {
    if (this.#at === null || !this.#series.open) return;
    this.#series.open(this.#series.current.points[this.#at].bucket);
    this.#point(null);
  }

  #key(event) {
    if (event.key === "Enter") this.#open();
    const last = this.#series.current.points.findLastIndex(({ value }) => value !== undefined);
    const step = (by) => (this.#at === null ? last : this.#at + by);
    const to = { ArrowLeft: step(-1), ArrowRight: step(1), Home: 0, End: last, Escape: null };
    if (!(event.key in to) || event.altKey || event.metaKey) return;
    event.preventDefault();
    this.#point(to[event.key]);
  }
}
