// The tables, times and charts that the health page's two views are made of.

import { draw } from "../charts.js";
import { el } from "../dom.js";
import { duration, number } from "../format.js";

/** A column is `[heading, cell(row), class]`. */
export function table(columns, rows) {
  const cells = (tag, content) =>
    el(
      "tr",
      {},
      columns.map((column) => el(tag, { class: column[2] }, content(column))),
    );
  const body = rows.map((row) => cells("td", ([, cell]) => cell(row)));
  const head = cells("th", ([heading]) => heading);
  return el("table", {}, el("thead", {}, head), el("tbody", {}, body));
}

export function count(heading, key) {
  return [heading, (row) => number(row[key]), "number"];
}

export function card(title, meaning, ...content) {
  const header = el("header", {}, el("h2", {}, title), el("p", { class: "muted" }, meaning));
  return el("section", { class: "card", "aria-label": title }, header, ...content);
}

/** The address of the messages that one stream rejected for one class and field. */
export function messagesLink({ link }, cause) {
  return link({ view: "rejects", of: cause.stream, class: cause.class, field: cause.field });
}

export function sum(rows, key) {
  return rows.reduce((total, row) => total + row[key], 0);
}

/** Times at the project's present offset from UTC, so that no hour repeats on an axis. */
export class Clock {
  constructor(window) {
    const [, sign, hours, minutes] = window.to.match(/([+-])(\d\d):(\d\d)$/);
    this.offset = Number(`${sign}1`) * (hours * 60 + Number(minutes)) * 60_000;
    this.zone = this.offset ? `UTC${sign}${hours}:${minutes}` : "UTC";
    this.from = Date.parse(window.from);
    this.now = Date.parse(window.to);
  }

  local(time) {
    return new Date(new Date(time).getTime() + this.offset).toISOString().slice(0, 19);
  }

  /** With its date, unless that is today's. */
  at(time) {
    const [day, hour] = this.local(time).split("T");
    return this.local(this.now).startsWith(day) ? hour : `${day} ${hour.slice(0, 5)}`;
  }

  since(time) {
    return duration(Math.max(0, Math.round((this.now - Date.parse(time)) / 1000)));
  }

  /** The right edge of every interval in the window, with the one that is still filling. */
  edges(step) {
    const length = Math.floor((this.now - this.from) / (step * 1000)) + 1;
    return Array.from({ length }, (_, index) => this.from + (index + 1) * step * 1000);
  }
}

/** The sum of `key` at each edge, or `absent` where no row has that time. */
export function series(clock, step, rows, key, absent = null) {
  const byTime = Map.groupBy(rows, (row) => Date.parse(row.time));
  const edges = clock.edges(step);
  return {
    x: edges.map((edge) => clock.local(edge)),
    y: edges.map((edge) => (byTime.has(edge) ? sum(byTime.get(edge), key) : absent)),
    hovertemplate: "%{y:,}",
  };
}

/** A bar stands over its interval, which ends at its label. Several share it side by side. */
export function bars(step, place = 0, places = 1) {
  const width = (step * 1000 * 0.84) / places;
  return { type: "bar", width, offset: -step * 1000 * 0.92 + place * width };
}

export function drawOverTime(element, clock, step, traces, layout = {}) {
  const range = [clock.local(clock.from), clock.local(clock.edges(step).at(-1))];
  const days = clock.now - clock.from > 2 * 86_400_000;
  const xaxis = {
    type: "date",
    range,
    nticks: 5,
    tickformat: days ? "%-d %b" : "%H:%M",
    hoverformat: step < 60 ? "to %H:%M:%S" : "to %-d %b %H:%M",
  };
  return draw(element, () => {
    const drawn = traces();
    const few = drawn.every(({ y }) => y.every((value) => value < 4));
    const yaxis = few ? { range: [0, 4], dtick: 1 } : { nticks: 4 };
    return { traces: drawn, layout: { showlegend: false, xaxis, yaxis, ...layout } };
  });
}
