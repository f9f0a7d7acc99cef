// Every metric's figure for the range, against the previous period. A click selects one.

import { el, fill } from "../dom.js";
import { number, percent } from "../format.js";
import { Panel } from "../panel.js";
import { arrange } from "./card.js";
import { DATE, dayOf, rangeText, timeText } from "./days.js";
import { figure, isNumeric } from "./figures.js";
import { isBlank } from "./points.js";
import { previousSoFar, shifted } from "./ranges.js";
import { change } from "./state.js";
import { Totals } from "./totals.js";
import { isWindowed, windowOfRange } from "./windows.js";

class Headline {
  constructor(name) {
    this.title = el("span", { class: "title" });
    this.panel = new Panel();
    const attributes = { type: "button", class: "headline", "data-metric": name };
    const onclick = () => change({ metric: name });
    this.element = el("button", { ...attributes, onclick }, this.title, this.panel.element);
  }

  /** `previous` is the range to compare with, if there is one. */
  show(view, metric, totals, previous) {
    fill(this.title, metric.title);
    this.element.setAttribute("aria-pressed", metric === view.metric);
    const read = (range) => totals.read(metric, view.parameters(range));
    const work = async () => {
      if (view.unfit(metric)) return view.unfit(metric);
      const [{ value }, before] = await Promise.all([
        read(isWindowed(metric) ? view.untilNow : {}),
        previous && isNumeric(metric) && read(previous),
      ]);
      fill(
        this.panel.content,
        el("span", { class: "figure", title: value }, figure(value, metric)),
        isWindowed(metric) && el("span", { class: "muted window" }, windowOfRange(view, metric)),
        before && el("span", { class: "comparison" }, comparison(view, metric, value, before)),
      );
    };
    return this.panel.load(view.parameters(), work, () => view.behind(metric));
  }
}

function comparison(view, metric, now, { value, reply }) {
  const muted = (...text) => el("span", { class: "muted" }, ...text);
  const starts = view.startOf(metric, reply);
  const blank = isBlank(metric, value) || !Number(value);
  if (blank && Date.parse(starts) >= Date.parse(reply.range.to)) return muted("No earlier data");
  const late = dayOf(starts) > dayOf(reply.range.from) && starts < reply.range.to;
  return [
    trend(now, value, metric),
    muted("vs ", el("span", { class: "before" }, figure(value, metric))),
    late && muted(`from ${timeText(starts, DATE)}, when the data starts`),
  ];
}

/** A percentage changes by points. A longer time is seldom good news, so it gets no colour. */
function trend(now, before, { unit }) {
  const share = (now - before) / (unit === "percent" ? 1 : Math.abs(before));
  if (now === null || before === null || !Number.isFinite(share)) return null;
  const [direction, arrow] = share > 0 ? ["up", "↑ "] : share < 0 ? ["down", "↓ "] : ["flat", ""];
  const size = Math.abs(share);
  const amount = number(size * 100, 0, size < 0.01 ? 2 : 1);
  const points = amount === "1" ? "1 point" : `${amount} points`;
  const tone = ["ms", "s"].includes(unit) ? "flat" : direction;
  return el("span", { class: `trend ${tone}` }, arrow, unit === "percent" ? points : percent(size));
}

export class Headlines {
  #against = el("p", { class: "muted note against", id: "against" });
  #list = el("div", {
    class: "headlines",
    role: "group",
    "aria-label": "Metrics",
    "aria-describedby": "against",
  });
  #parts = new Map();
  element = el("div", {}, this.#against, this.#list);

  show(view) {
    const { metrics } = view.catalogue;
    const names = metrics.map(({ name }) => name);
    const parts = arrange(this.#list, this.#parts, names, (name) => new Headline(name));
    const whole = shifted(view.range, -1);
    const previous = view.compares && previousSoFar(view.range, view.today);
    const cut = previous.to === whole.to ? "" : ", up to the same point";
    fill(
      this.#against,
      rangeText(view.range),
      previous && ` compared with ${rangeText(whole)}${cut}`,
    );
    const totals = new Totals(view);
    return Promise.all(parts.map((part, nth) => part.show(view, metrics[nth], totals, previous)));
  }
}
