// What one round of refresh shows: the address, resolved against the catalogue.

import { get } from "../api.js";
import { streamsBehind } from "../streams.js";
import { dayOf } from "./days.js";
import { readFilter } from "./filters.js";
import { rangeOf } from "./ranges.js";
import { state } from "./state.js";
import { columnTitle } from "./values.js";

/** The path and parameters that read one entry of the catalogue, or a list of metrics. */
function requestFor(entries, parameters) {
  const names = [entries].flat().map(({ name }) => name);
  if (names.length > 1) return ["api/v1/query", { metric: names, ...parameters }];
  return [`api/v1/query/${encodeURIComponent(names[0])}`, parameters];
}

const factsOf = (entry) => entry.facts ?? [entry.fact, entry.return_fact];

export class View {
  constructor(catalogue, signal) {
    this.catalogue = catalogue;
    this.signal = signal;
    this.state = state();
    this.today = dayOf(catalogue.now);
    this.range = rangeOf(this.state, catalogue);
    this.running = this.range.from <= this.today && this.today < this.range.to;
    /** Ends a query now, where time that is still to come would lower its figures. */
    this.untilNow = this.running ? { to: "now" } : {};
    this.compares = this.range.preset !== "all" && this.range.from <= this.today;
    this.where = this.state.getAll("where");

    const asked = this.state.get("metric");
    const found = catalogue.metrics.find(({ name }) => name === asked);
    this.metric = found ?? catalogue.metrics[0];
    /** The entry whose columns the filter dialog offers. */
    this.filtered = this.metric ?? catalogue.funnels[0] ?? catalogue.cohorts[0];
    const choices = catalogue.metrics.map(({ name }) => name).join(", ");
    const unknown = [asked, this.state.get("with")]
      .filter((name) => name && !catalogue.metrics.some((metric) => metric.name === name))
      .map((name) => `There is no metric “${name}”. Choose from: ${choices}.`);
    this.problems = [this.range.problem, ...unknown].filter(Boolean);
  }

  /** A query's parameters: the range and the filters, and any others. */
  parameters(others = {}) {
    return { from: this.range.from, to: this.range.to, where: this.where, ...others };
  }

  async query(entries, parameters) {
    const reply = await get(...requestFor(entries, parameters), this.signal);
    this.freshness ??= reply.freshness;
    // Other cards have ranges of their own, so only the one that the user chose counts.
    const starts = reply.data_starts;
    if (starts && this.range.from < dayOf(starts) && !(starts <= this.dataStarts)) {
      this.dataStarts = starts;
    }
    return reply;
  }

  /** All rows of a query that was drawn with `top`. It outlives this round of refresh. */
  async allRows(entry, parameters) {
    return (await get(...requestFor(entry, { ...parameters, top: null }))).rows;
  }

  /** `{since, catchingUp}` while a stream that feeds these entries is behind. */
  behind(entries) {
    const { streams, tenant } = this.catalogue;
    const names = [entries].flat().flatMap(factsOf);
    return streamsBehind(tenant === null && names.flatMap((fact) => streams[fact] ?? []));
  }

  /** When an entry's data starts: once each of its facts has a row, and within their retention. */
  startOf(entry, reply) {
    const firsts = factsOf(entry).map((fact) => this.catalogue.starts[fact]);
    const known = firsts.filter(Boolean);
    if (!known.length) return this.catalogue.now;
    return [...known, reply.data_starts ?? ""].sort().at(-1);
  }

  /** Why an entry has no figure. An unfiltered one would pass for a filtered one. */
  unfit(entry) {
    const columns = this.where.map((it) => readFilter(it, Object.keys(entry.columns)).column);
    const missing = columns.find((column) => !Object.hasOwn(entry.columns, column));
    return missing === undefined ? "" : `Cannot be filtered by ${columnTitle(missing)}`;
  }

  get nothing() {
    return this.where.length ? "Nothing matches these filters" : "No data in this range";
  }
}
