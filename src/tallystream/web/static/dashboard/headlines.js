// Every metric's figure for the range, against the previous period. A click selects one.

import { el, fill } from "../dom.js";
import { number, percent } from "../format.js";
import { Panel } from "../panel.js";
import { arrange } from "./card.js";
import { rangeText } from "./days.js";
import { figure, isNumeric } from "./figures.js";
import { previousSoFar, shifted } from "./ranges.js";
import { change } from "./state.js";
import { isWindowed, windowOfRange } from "./windows.js";

class Headline {
  constructor(name) {
    this.title = el("span", { class: "title" });
    this.panel = new Panel();
    const attributes = { type: "button", class: "headline", "data-metric": name };
    const onclick = () => change({ metric: name });
    this.element = el("button", { ...attributes, onclick }, this.title, this.panel.element);
  }

  async show(view, metric) {
    fill(this.title, metric.title);
    this.title.title = metric.title;
    this.element.setAttribute("aria-pressed", metric === view.metric);
    const read = async (range) => (await view.query(metric, view.parameters(range))).rows[0].value;
    const end = isWindowed(metric) ? view.untilNow : {};
    await this.panel.load(view.parameters(), async () => {
      if (view.unfit(metric)) return view.unfit(metric);
      const previous = view.compares && isNumeric(metric) && previousSoFar(view.range, view.today);
      const [now, before] = await Promise.all([read(end), previous ? read(previous) : null]);
      const whole = shifted(view.range, -1);
      const period = rangeText(whole) + (previous.to === whole.to ? "" : ", up to the same point");
      fill(
        this.panel.content,
        el("span", { class: "figure", title: now }, figure(now, metric)),
        isWindowed(metric) && el("span", { class: "muted window" }, windowOfRange(view, metric)),
        before !== null &&
          el(
            "span",
            { class: "comparison", title: `Against ${period}` },
            trend(now, before, metric),
            el(
              "span",
              { class: "muted" },
              "vs ",
              el("span", { class: "before" }, figure(before, metric)),
            ),
          ),
      );
    });
  }
}

/** A percentage changes by points. A longer time is seldom good news, so it gets no colour. */
function trend(now, before, { unit }) {
  const share = (now - before) / (unit === "percent" ? 1 : Math.abs(before));
  if (now === null || !Number.isFinite(share)) return null;
  const [direction, arrow] = share > 0 ? ["up", "↑ "] : share < 0 ? ["down", "↓ "] : ["flat", ""];
  const size = Math.abs(share);
  const amount = number(size * 100, 0, size < 0.01 ? 2 : 1);
  const points = amount === "1" ? "1 point" : `${amount} points`;
  const tone = ["ms", "s"].includes(unit) ? "flat" : direction;
  return el("span", { class: `trend ${tone}` }, arrow, unit === "percent" ? points : percent(size));
}

export class Headlines {
  element = el("div", { class: "headlines", role: "group", "aria-label": "Metrics" });
  #parts = new Map();

  show(view) {
    const { metrics } = view.catalogue;
    const names = metrics.map(({ name }) => name);
    const parts = arrange(this.element, this.#parts, names, (name) => new Headline(name));
    return Promise.all(parts.map((part, index) => part.show(view, metrics[index])));
  }
}
