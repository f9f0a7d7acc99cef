// The selected metric over time: the main chart, the cumulative chart and the year by day.

import { el, fill } from "../dom.js";
import { Card } from "./card.js";
import { dayOf, daysBetween, rangeText } from "./days.js";
import { isNumeric } from "./figures.js";
import { GrainSelect, grainsFor, zoom } from "./grains.js";
import { needOwnAxes, OverlaySelect } from "./overlay.js";
import { Plot } from "./plot.js";
import { shifted, yearAround } from "./ranges.js";
import { isWindowed, windowOfBucket } from "./windows.js";

/** A year can be slow to read, so it waits this many times as long before the next reading. */
const YEAR_REST = 15;

/** Only a count or a sum is zero for want of rows. Any other zero is a figure. */
function hasData({ metric, values }) {
  const zeroIsEmpty = ["count", "sum", "unique"].includes(metric.function);
  return values.some((value) => value !== null && !(zeroIsEmpty && Number(value) === 0));
}

function lineOf({ rows }, metric, column = "value") {
  return { metric, buckets: rows.map((row) => row.bucket), values: rows.map((row) => row[column]) };
}

/** How many buckets to draw: those that have begun, and any that hold events dated ahead. */
function drawnLength({ metric, values }, latest, cumulative) {
  if (metric.formula || isWindowed(metric)) return latest + 1;
  const adds = (value, index) => Number(value) && !(cumulative && value === values[index - 1]);
  return Math.max(latest, values.findLastIndex(adds)) + 1;
}

class Series {
  constructor(name, controls = []) {
    this.plot = new Plot();
    this.card = new Card(name, { controls, content: [this.plot.element] });
    this.element = this.card.element;
  }

  load(view, parameters, { earlier, strong, other, nothing = view.nothing }) {
    const { metric, range } = view;
    const { grain, cumulative } = parameters;
    const metrics = other ? [metric, other] : [metric];
    return this.card.load(view, metrics, parameters, async () => {
      if (!isNumeric(metric)) return "This metric is not a number, so it has no chart";
      const [reply, before] = await Promise.all([
        view.query(metrics, parameters),
        earlier && view.query(metric, { ...parameters, ...earlier }),
      ]);
      const lines = metrics.map((each) => lineOf(reply, each, other && each.name));
      const previous = before && lineOf(before, metric);
      if (!lines.some(hasData) && !(previous && hasData(previous))) return nothing;
      const now = Date.parse(reply.freshness.as_of);
      const latest = lines[0].buckets.findLastIndex((bucket) => Date.parse(bucket) <= now);
      const length = Math.max(...lines.map((line) => drawnLength(line, latest, cumulative)));
      const [current, second] = lines.map((it) => ({ ...it, values: it.values.slice(0, length) }));
      const zooms = strong || daysBetween(range.from, range.to) > 1;
      await this.plot.show({
        current,
        previous: previous && hasData(previous) ? previous : undefined,
        second: second && { ...second, ownAxis: needOwnAxes(current, second) },
        running: now <= Date.parse(reply.range.to) && !cumulative ? latest : -1,
        grain,
        strong,
        title: this.card.heading.textContent,
        open: zooms && ((bucket) => zoom(bucket, grain)),
      });
    });
  }
}

/** A chart of the range, whose grain is the address's parameter `name`. */
class RangeSeries extends Series {
  constructor(name, label, controls = []) {
    const select = new GrainSelect(name, label);
    super(name, [...controls, select.element]);
    this.select = select;
  }

  /** With none asked for, it is hourly for a range of up to `hourlyDays`. */
  grain(view, hourlyDays) {
    const short = daysBetween(view.range.from, view.range.to) <= hourlyDays;
    return this.select.offer(view, grainsFor(view.range), (each) => short || each !== "hour");
  }
}

export class MainSeries extends RangeSeries {
  constructor() {
    const overlay = new OverlaySelect();
    super("grain", "Grain", [overlay.element]);
    this.overlay = overlay;
  }

  /** A second metric takes the place of the previous period. */
  show(view) {
    const { metric, range } = view;
    const chosen = this.overlay.offer(view);
    const unfit = chosen && view.unfit(chosen);
    const other = unfit ? undefined : chosen;
    const earlier = view.compares && !other && shifted(range, -1);
    const key = (name, text, window) =>
      el("span", { class: `key ${name}` }, text, window && ` (${window})`);
    fill(this.card.heading, metric.title, other && ` and ${other.title}`);
    fill(
      this.card.note,
      key("current", other ? metric.title : rangeText(range), windowOfBucket(metric)),
      other && key("second", other.title, windowOfBucket(other)),
      earlier && key("previous", rangeText(earlier)),
      unfit ? el("span", {}, `${chosen.title} is left out. ${unfit}.`) : null,
    );
    const windowed = [metric, other].some((each) => each && isWindowed(each));
    const grain = this.grain(view, windowed ? 2 : 7);
    const parameters = view.parameters({ grain, ...(windowed && view.untilNow) });
    return this.load(view, parameters, { earlier, other });
  }
}

export class CumulativeSeries extends RangeSeries {
  constructor() {
    super("cumulative", "Grain of the cumulative chart");
  }

  show(view) {
    this.element.hidden = !view.metric.cumulative;
    if (this.element.hidden) return;
    const grain = this.grain(view, 2);
    const totals = ["count", "sum", "unique"].includes(view.metric.function);
    fill(this.card.heading, totals ? "Cumulative" : `${view.metric.title} so far`);
    fill(this.card.note, grain === "hour" ? "since midnight" : "over the range");
    const earlier = view.compares && shifted(view.range, -1);
    return this.load(view, view.parameters({ grain, cumulative: true }), { earlier });
  }
}

export class YearSeries extends Series {
  #last = {};

  constructor() {
    super("year");
    fill(this.card.heading, "Year by day");
  }

  async show(view) {
    const subject = JSON.stringify([view.metric.name, view.parameters(), view.today]);
    const began = performance.now();
    if (subject === this.#last.subject && began < this.#last.due && this.card.panel.status.since)
      return;
    this.#last = {};
    const year = yearAround(view.range, view.today);
    const window = windowOfBucket(view.metric);
    const untilNow = window && year.from <= view.today && view.today < year.to && { to: "now" };
    fill(this.card.note, rangeText(year), window && ` (${window})`);
    await this.load(view, view.parameters({ ...year, ...untilNow, grain: "day" }), {
      strong: (bucket) => dayOf(bucket) >= view.range.from && dayOf(bucket) < view.range.to,
      nothing: view.where.length ? view.nothing : "No data in this year",
    });
    this.#last = { subject, due: began + (performance.now() - began) * YEAR_REST };
  }
}
