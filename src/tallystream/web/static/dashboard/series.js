// The selected metric over time: the main chart, the cumulative chart and the year by day.

import { el, fill } from "../dom.js";
import { Card, offer } from "./card.js";
import { addDays, dayOf, daysBetween, monthStart, rangeText } from "./days.js";
import { Plot } from "./plot.js";
import { grainsFor, shifted, yearAround } from "./ranges.js";
import { change, changeRange } from "./state.js";
import { figure, isNumeric } from "./values.js";

const GRAINS = { hour: "Hourly", day: "Daily", week: "Weekly", month: "Monthly" };
/** A year can be slow to read, so it waits this many times as long before the next reading. */
const YEAR_REST = 15;

function period({ rows }) {
  return { buckets: rows.map(({ bucket }) => bucket), values: rows.map(({ value }) => value) };
}

/** Leaves out the buckets that have not begun, unless they hold events dated ahead. */
function soFar(reply, cumulative) {
  const { buckets, values } = period(reply);
  const now = Date.parse(reply.freshness.as_of);
  const latest = buckets.findLastIndex((bucket) => Date.parse(bucket) <= now);
  const adds = (value, index) => Number(value) && !(cumulative && value === values[index - 1]);
  const current = {
    buckets,
    values: values.slice(0, Math.max(latest, values.findLastIndex(adds)) + 1),
  };
  return { current, running: now < Date.parse(reply.range.to) && !cumulative ? latest : -1 };
}

function zoom(bucket, grain) {
  const from = dayOf(bucket);
  const to = grain === "month" ? monthStart(from, 1) : addDays(from, grain === "week" ? 7 : 1);
  changeRange({ from, to });
}

class Series {
  constructor(name, controls = []) {
    this.plot = new Plot();
    this.card = new Card(name, { controls, content: [this.plot.element] });
    this.element = this.card.element;
  }

  load(view, parameters, { earlier, strong, nothing = view.nothing }) {
    const { metric, range } = view;
    const { grain, cumulative } = parameters;
    return this.card.load(view, metric, parameters, async () => {
      if (!isNumeric(metric)) return "This metric is not a number, so it has no chart";
      const [reply, before] = await Promise.all([
        view.query(metric, parameters),
        earlier && view.query(metric, { ...parameters, ...earlier }),
      ]);
      const filled = (each) => each?.rows?.some(({ value }) => Number(value) !== 0);
      if (!filled(reply) && !filled(before)) return nothing;
      const zooms = strong || daysBetween(range.from, range.to) > 1;
      await this.plot.show({
        ...soFar(reply, cumulative),
        previous: filled(before) ? period(before) : undefined,
        grain,
        strong,
        title: this.card.heading.textContent,
        whole: metric.type.endsWith("int"),
        text: (value) => figure(value, metric),
        open: zooms && ((bucket) => zoom(bucket, grain)),
      });
    });
  }
}

/** A chart of the range, whose grain is the address's parameter `name`. */
class RangeSeries extends Series {
  constructor(name, label) {
    const onchange = (event) => change({ [name]: event.target.value });
    const select = el("select", { class: "quiet", "aria-label": label, onchange });
    super(name, [select]);
    this.name = name;
    this.select = select;
  }

  /** With none asked for, it is hourly for a range of up to `hourlyDays`. */
  grain(view, hourlyDays) {
    const grains = grainsFor(view.range);
    const short = daysBetween(view.range.from, view.range.to) <= hourlyDays;
    const asked = view.state.get(this.name);
    const grain = grains.includes(asked) ? asked : grains.find((each) => short || each !== "hour");
    const choices = grains.map((each) => [each, GRAINS[each]]);
    offer(this.select, choices, grain);
    return grain;
  }

  compare(view, others) {
    const earlier = view.compares && shifted(view.range, -1);
    return this.load(view, view.parameters(others), { earlier });
  }
}

export class MainSeries extends RangeSeries {
  constructor() {
    super("grain", "Grain");
  }

  show(view) {
    const key = (name, range) => el("span", { class: `key ${name}` }, rangeText(range));
    fill(this.card.heading, view.metric.title);
    const previous = view.compares && key("previous", shifted(view.range, -1));
    fill(this.card.note, key("current", view.range), previous);
    return this.compare(view, { grain: this.grain(view, 7) });
  }
}

export class CumulativeSeries extends RangeSeries {
  constructor() {
    super("cumulative", "Grain of the cumulative chart");
  }

  show(view) {
    const grain = this.grain(view, 2);
    fill(this.card.heading, "Cumulative");
    fill(this.card.note, grain === "hour" ? "since midnight" : "over the range");
    return this.compare(view, { grain, cumulative: true });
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
    if (subject === this.#last.subject && began < this.#last.due) return;
    this.#last = {};
    const year = yearAround(view.range, view.today);
    fill(this.card.note, rangeText(year));
    await this.load(view, view.parameters({ ...year, grain: "day" }), {
      strong: (bucket) => dayOf(bucket) >= view.range.from && dayOf(bucket) < view.range.to,
      nothing: view.where.length ? view.nothing : "No data in this year",
    });
    this.#last = { subject, due: began + (performance.now() - began) * YEAR_REST };
  }
}
