// Each funnel's steps, in all or by a column, with its conversion over time.

import { el, fill } from "../dom.js";
import { duration, number, percent } from "../format.js";
import { filterButton } from "./breakdowns.js";
import { Card, offer } from "./card.js";
import { Conversion } from "./conversion.js";
import { change } from "./state.js";
import { columnTitle, groupColumns, groupOf } from "./values.js";

const GROUPS = 10;
/** A funnel of up to this many steps leaves room for its chart beside it. */
const FEW_STEPS = 3;

export class Funnel {
  constructor(name) {
    const onchange = (event) => change({ [`by.${name}`]: event.target.value || null });
    this.select = el("select", { class: "quiet", "aria-label": "Break the funnel down", onchange });
    this.card = new Card(`funnel:${name}`, { controls: [this.select] });
    this.conversion = new Conversion(name);
    this.element = el("div", { class: "grid wide" }, this.card.element, this.conversion.element);
  }

  show(view, funnel) {
    const wide = funnel.steps.length > FEW_STEPS || view.state.has(`by.${funnel.name}`);
    for (const card of this.element.children) card.classList.toggle("wide", wide);
    return Promise.all([this.#showSteps(view, funnel), this.conversion.show(view, funnel)]);
  }

  #showSteps(view, funnel) {
    fill(this.card.heading, funnel.title);
    const columns = [...new Set([...funnel.breakdowns, ...Object.keys(funnel.columns)])];
    const by = columns.find((column) => column === view.state.get(`by.${funnel.name}`));
    const choices = columns.map((column) => [column, `By ${columnTitle(column).toLowerCase()}`]);
    offer(this.select, [["", "In all"], ...choices], by ?? "");
    this.select.hidden = !columns.length;
    fill(this.card.note, explanation(funnel, by, view.where.length > 0));
    const grouping = by && { by, top: GROUPS };
    const parameters = view.parameters({ share: true, timing: funnel.ordered, ...grouping });
    return this.card.load(view, funnel, parameters, async () => {
      const { rows } = await view.query(funnel, parameters);
      if (!rows.some(({ value }) => value)) return view.nothing;
      fill(this.card.panel.content, by ? groups(view, funnel, by, rows) : steps(rows));
      const cut = by && rows.length === GROUPS * funnel.steps.length;
      return async () =>
        (cut ? await view.allRows(funnel, parameters) : rows).map((row) => exported(row, by));
    });
  }
}

function exported(row, column) {
  const names = ["step", "value", "share", "median_seconds"].filter((name) => name in row);
  const figures = names.map((name) => [name, row[name]]);
  if (!column) return figures;
  const { group, note } = groupColumns(row, column);
  return [group, ...figures, note];
}

function explanation({ ordered, within_seconds: within, steps }, column, filtered) {
  const order = within === null ? "Steps in order" : `Steps in order, within ${duration(within)}`;
  const sentences = [
    ordered ? order : "Each stage is counted by itself",
    `Shares are of “${steps[0]}”`,
    ordered && column && `Grouped by the ${columnTitle(column).toLowerCase()} of that step`,
    ordered && filtered && "Every step must pass the filters",
  ];
  return sentences.filter(Boolean).join(" · ");
}

function ofFirst(rows, index) {
  const { share } = rows[index];
  return el("span", { class: "muted share" }, index > 0 && share !== null && percent(share));
}

function medianTime(rows, index) {
  const seconds = rows[index].median_seconds;
  if (seconds == null) return null;
  const title = `The median time after “${rows[index - 1].step}”`;
  return el("span", { class: "muted median", title }, `Median ${duration(seconds)} later`);
}

function steps(rows) {
  const largest = Math.max(...rows.map(({ value }) => value));
  const step = ({ step, value }, index) => {
    const before = rows[index - 1]?.value ?? value;
    const style = `--share: ${value / largest}; --before: ${before / largest}`;
    return el(
      "li",
      {},
      el("span", { class: "muted" }, step),
      el("p", {}, el("span", { class: "figure" }, number(value)), ofFirst(rows, index)),
      el("div", { class: "column", style }),
      medianTime(rows, index),
    );
  };
  return el("ol", { class: "steps" }, rows.map(step));
}

/** The rows come group by group, with one for each step. */
function groups(view, funnel, column, rows) {
  const { length } = funnel.steps;
  const lines = Array.from({ length: rows.length / length }, (_, nth) => {
    const own = rows.slice(nth * length, (nth + 1) * length);
    return el(
      "tr",
      {},
      el("td", { class: "bar" }, filterButton(view, column, groupOf(own[0], column))),
      own.map(({ value }, index) =>
        el(
          "td",
          { class: "number" },
          el("span", { class: "count" }, number(value)),
          index > 0 && ofFirst(own, index),
          medianTime(own, index),
        ),
      ),
    );
  });
  const head = el(
    "tr",
    {},
    el("th", {}, columnTitle(column), lines.length === GROUPS && ` (top ${GROUPS})`),
    funnel.steps.map((step) => el("th", { class: "number" }, step)),
  );
  const table = el("table", { class: "breakdown" }, el("thead", {}, head), el("tbody", {}, lines));
  return el("div", { class: "scrolls" }, table);
}
