// The selected metric by each column. A click on a row filters the page.

import { el, fill } from "../dom.js";
import { arrange, Card, offer } from "./card.js";
import { figure, isNumeric } from "./figures.js";
import { filterOf } from "./filters.js";
import { change, toggle } from "./state.js";
import { columnTitle, groupColumns, groupOf, valueText } from "./values.js";
import { isWindowed, windowOfRange } from "./windows.js";

const FEW = 7;
const MANY = 100;
/** The key of the table whose column the reader chooses. */
const OTHER = Symbol("other");

/** A value that toggles its filter. */
export function filterButton(view, column, value, onclick = toggle, operator = "=") {
  const filter = filterOf(column, value, operator);
  const attributes = {
    type: "button",
    class: value === null || value === "" ? "value muted" : "value",
    "aria-pressed": String(view.where.includes(filter)),
    "data-key": filter,
    onclick: () => onclick("where", filter),
  };
  return el("button", attributes, el("span", {}, valueText(value)));
}

class Breakdown {
  constructor(key) {
    const onchange = (event) => change({ by: event.target.value || null });
    this.select =
      key === OTHER && el("select", { class: "quiet", "aria-label": "Column", onchange });
    this.card = new Card(key === OTHER ? "other" : `by:${key}`, { controls: [this.select] });
    this.element = this.card.element;
  }

  show(view, column) {
    const { metric } = view;
    fill(this.card.heading, columnTitle(column));
    const long = view.state.getAll("more").includes(column);
    const shown = long ? MANY : FEW;
    const end = isWindowed(metric) && view.untilNow;
    const parameters = view.parameters({ by: column, top: shown + 1, ...end });
    return this.card.load(view, metric, parameters, async () => {
      const { rows } = await view.query(metric, parameters);
      if (!rows.length) return view.nothing;
      const onclick = () => toggle("more", column);
      const more = { type: "button", class: "quiet more", "data-key": "more", onclick };
      fill(
        this.card.panel.content,
        table(view, column, rows.slice(0, shown)),
        rows.length > FEW && el("button", more, long ? "Show fewer" : "Show more"),
        rows.length > MANY && el("span", { class: "muted" }, " The export has every row."),
      );
      return async () =>
        (rows.length > shown ? await view.allRows(metric, parameters) : rows).map((row) => {
          const { group, note } = groupColumns(row, column);
          return [group, ["value", row.value], note];
        });
    });
  }

  showOther(view, columns) {
    // A project that names no columns still gets one table.
    const first =
      !view.metric.breakdowns.length &&
      columns.find((column) => view.metric.columns[column].startsWith("string"));
    const chosen = columns.find((column) => column === view.state.get("by")) ?? (first || "");
    const choices = columns.map((column) => [column, columnTitle(column)]);
    offer(this.select, first ? choices : [["", "another column"], ...choices], chosen);
    this.element.classList.toggle("unused", !chosen);
    if (chosen) return this.show(view, chosen);
    fill(this.card.heading, "Break down by");
  }
}

function table(view, column, rows) {
  const { metric } = view;
  const size = (row) => (isNumeric(metric) && Math.abs(row.value)) || 0;
  const largest = Math.max(...rows.map(size)) || 1;
  const line = (row) =>
    el(
      "tr",
      {},
      el(
        "td",
        { class: "bar", style: `--share: ${size(row) / largest}` },
        filterButton(view, column, groupOf(row, column)),
      ),
      el("td", { class: "number", title: row.value }, figure(row.value, metric)),
    );
  const label = `${metric.title} by ${columnTitle(column)}`;
  return el("table", { class: "breakdown", "aria-label": label }, el("tbody", {}, rows.map(line)));
}

export class Breakdowns {
  element = el("div", { class: "breakdowns" });
  #parts = new Map();

  show(view) {
    const { breakdowns, columns } = view.metric;
    const others = Object.keys(columns).filter((column) => !breakdowns.includes(column));
    const keys = others.length ? [...breakdowns, OTHER] : breakdowns;
    const parts = arrange(this.element, this.#parts, keys, (key) => new Breakdown(key));
    const window = windowOfRange(view, view.metric);
    return Promise.all(
      parts.map((part, index) => {
        fill(part.card.note, view.metric.title, window && ` · ${window}`);
        return keys[index] === OTHER ? part.showOther(view, others) : part.show(view, keys[index]);
      }),
    );
  }
}
