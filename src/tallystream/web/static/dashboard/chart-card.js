// A card with a time series, whose chart, tooltip and export come from the same points.

import { el, fill } from "../dom.js";
import { Card } from "./card.js";
import { Plot } from "./plot.js";
import { rowsOf } from "./points.js";

export class ChartCard extends Card {
  #plot = new Plot();
  #keys = el("span", { class: "muted note marks" });

  constructor(name, controls) {
    super(name, { controls });
    this.panel.content.append(this.#plot.element);
    this.note.after(this.#keys);
  }

  /** `read()` gives a series as `Plot` takes it, or the text of an empty state. */
  chart(view, entries, parameters, read) {
    return this.load(view, entries, parameters, async () => {
      const series = await read();
      const lines = [series.current, series.second, series.previous];
      const has = (status, line) => line?.points.some((point) => point.status === status);
      const earlier = series.previous?.points;
      fill(
        this.#keys,
        earlier?.every(({ status }) => status === "no_data") && el("span", {}, "No earlier data"),
        lines.some((line) => has("partial", line)) &&
          el("span", { class: series.strong ? "partial pale" : "partial" }, "Partial"),
      );
      if (typeof series === "string") return series;
      await this.#plot.show({ ...series, title: this.heading.textContent });
      return () => rowsOf(series);
    });
  }
}
