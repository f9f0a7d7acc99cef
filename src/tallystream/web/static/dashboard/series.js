// The selected metric over time: the main chart, the cumulative chart and the year by day.

import { el, fill } from "../dom.js";
import { ChartCard } from "./chart-card.js";
import { dayOf, daysBetween, rangeText } from "./days.js";
import { isNumeric, isTotal } from "./figures.js";
import { GrainSelect, grainsFor, zoom } from "./grains.js";
import { needOwnAxes, OverlaySelect } from "./overlay.js";
import { cellsOf, hasData, lineOf } from "./points.js";
import { shifted, yearAround } from "./ranges.js";
import { isWindowed, windowOfBucket } from "./windows.js";

/** A year can be slow to read, so it waits this many times as long before the next reading. */
const YEAR_REST = 15;
const LONGEST_YEAR_REST = 60_000;

class Series {
  constructor(name, controls = []) {
    this.card = new ChartCard(name, controls);
    this.element = this.card.element;
  }

  load(view, parameters, { earlier, strong, other, nothing = view.nothing }) {
    const { metric, range } = view;
    const { grain, cumulative } = parameters;
    const metrics = other ? [metric, other] : [metric];
    const line = (reply, each, column, starts) => {
      const cells = cellsOf(reply, each, column, cumulative);
      return lineOf(reply, each, cells, { starts, readTo: view.behind(each)?.since });
    };
    return this.card.chart(view, metrics, { ...parameters, range }, async () => {
      if (!isNumeric(metric)) return "This metric is not a number, so it has no chart";
      const [reply, before] = await Promise.all([
        view.query(metrics, parameters),
        earlier && view.query(metric, { ...parameters, ...earlier }),
      ]);
      const [current, second] = metrics.map((each) =>
        line(reply, each, other ? each.name : "value", reply.data_starts),
      );
      const previous = before ? line(before, metric, "value", view.startOf(metric, before)) : null;
      // The periods are matched bucket by bucket, and the chart ends with the present one.
      previous?.points.splice(current.points.length);
      if (![current, second, previous].some((each) => each && hasData(each))) return nothing;
      const zooms = strong || daysBetween(range.from, range.to) > 1;
      return {
        current,
        previous,
        second: second && { ...second, ownAxis: needOwnAxes(current, second) },
        grain,
        strong,
        open: zooms && ((bucket) => zoom(bucket, grain)),
      };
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
    fill(this.card.heading, isTotal(view.metric) ? "Cumulative" : `${view.metric.title} so far`);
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
    const began = Date.now();
    const { panel } = this.card;
    const resting = subject === this.#last.subject && began < this.#last.due;
    if (resting && !panel.error) return panel.keep();
    this.#last = {};
    const behind = view.behind(view.metric);
    const year = yearAround(view.range, view.today);
    const window = windowOfBucket(view.metric);
    const untilNow = window && year.from <= view.today && view.today < year.to && { to: "now" };
    fill(this.card.note, rangeText(year), window && ` (${window})`);
    await this.load(view, view.parameters({ ...year, ...untilNow, grain: "day" }), {
      strong: (bucket) => dayOf(bucket) >= view.range.from && dayOf(bucket) < view.range.to,
      nothing: view.where.length ? view.nothing : "No data in this year",
    });
    if (panel.error || view.signal.aborted || (behind && !behind.awaitsDrain)) return;
    const rest = Math.min((Date.now() - began) * YEAR_REST, LONGEST_YEAR_REST);
    this.#last = { subject, due: began + rest };
  }
}
