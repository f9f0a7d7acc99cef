// What one round of refresh shows: the address, resolved against the catalogue.

import { get } from "../api.js";
import { dayOf } from "./days.js";
import { rangeOf } from "./ranges.js";
import { state } from "./state.js";
import { columnTitle, readFilter } from "./values.js";

export const queryPath = (entry) => `api/v1/query/${encodeURIComponent(entry.name)}`;

export class View {
  constructor(catalogue, signal) {
    this.catalogue = catalogue;
    this.signal = signal;
    this.state = state();
    this.today = dayOf(catalogue.now);
    this.range = rangeOf(this.state, catalogue);
    this.compares = this.range.preset !== "all";
    this.where = this.state.getAll("where");

    const asked = this.state.get("metric");
    const found = catalogue.metrics.find(({ name }) => name === asked);
    this.metric = found ?? catalogue.metrics[0];
    const choices = catalogue.metrics.map(({ name }) => name).join(", ");
    const unknown = asked && !found && `There is no metric “${asked}”. Choose from: ${choices}.`;
    this.problems = [this.range.problem, unknown].filter(Boolean);
  }

  /** A query's parameters: the range and the filters, and any others. */
  parameters(others = {}) {
    return { from: this.range.from, to: this.range.to, where: this.where, ...others };
  }

  async query(entry, parameters) {
    const reply = await get(queryPath(entry), parameters, this.signal);
    this.freshness ??= reply.freshness;
    return reply;
  }

  /** Why a metric or funnel has no figure. An unfiltered one would pass for a filtered one. */
  unfit(entry) {
    const columns = this.where.map((filter) => readFilter(filter).column);
    const missing = columns.find((column) => !Object.hasOwn(entry.columns, column));
    return missing === undefined ? "" : `Cannot be filtered by ${columnTitle(missing)}`;
  }

  get nothing() {
    return this.where.length ? "Nothing matches these filters" : "No data in this range";
  }
}
