// A cohort table: a row for each cohort, a column for each period, and their mean.

import { el } from "../dom.js";
import { number, percent } from "../format.js";
import { DATE, timeText } from "./days.js";
import { bucketText } from "./ticks.js";
import { columnTitle } from "./values.js";

export const periodText = (grain, period) => `${columnTitle(grain)} ${period}`;

/** Each cohort's `start`, `size` and `cells`, which have a `value` and may be `incomplete`. */
export function cohortsOf({ rows, incomplete }) {
  const marked = new Set(incomplete.map(({ cohort, period }) => `${cohort} ${period}`));
  const cohorts = [];
  for (const { cohort, period, value } of rows) {
    if (period === 0) cohorts.push({ start: cohort, size: value, cells: [] });
    cohorts.at(-1).cells.push({ value, incomplete: marked.has(`${cohort} ${period}`) });
  }
  return cohorts;
}

/** For each period, the totals of the cohorts in which it is complete, and their `share`. */
export function meanOf(cohorts) {
  return cohorts[0].cells.map((_, period) => {
    const whole = cohorts.filter(({ cells }) => cells[period]?.incomplete === false);
    const value = whole.reduce((sum, { cells }) => sum + cells[period].value, 0);
    const size = whole.reduce((sum, cohort) => sum + cohort.size, 0);
    return { value, size, cohorts: whole.length, share: size ? value / size : null };
  });
}

/** The export: every cell of the table, with the mean last. */
export function rowsOf(cohorts, mean) {
  const row = (cohort, period, value, size, incomplete) =>
    Object.entries({ cohort, period, value, size, share: value / size, incomplete });
  return [
    ...cohorts.flatMap(({ start, size, cells }) =>
      cells.map(({ value, incomplete }, period) => row(start, period, value, size, incomplete)),
    ),
    ...mean.flatMap(({ value, size }, period) =>
      period && size ? [row("mean", period, value, size, false)] : [],
    ),
  ];
}

export function triangle(cohorts, mean, { grain, counts }) {
  const starts = cohorts.map(({ start }) => start);
  const shares = cohorts.flatMap(({ cells, size }) => cells.slice(1).map((it) => it.value / size));
  const highest = shares.reduce((most, share) => Math.max(most, share), 0) || 1;
  const name = (index) =>
    grain === "week" ? timeText(starts[index], DATE) : bucketText(starts, index, grain);
  const mark = el("span", { class: "mark" }, "*");
  const cell = ({ value, incomplete }, size, period) =>
    el(
      "td",
      {
        class: incomplete ? "number incomplete" : "number",
        style: period > 0 && `--share: ${value / size / highest}`,
        title: period > 0 && `${number(value)} of ${number(size)} (${percent(value / size)})`,
      },
      counts || !period ? number(value) : percent(value / size),
      incomplete && mark.cloneNode(true),
    );
  const line = ({ size, cells }, index) =>
    el(
      "tr",
      {},
      el("th", { scope: "row" }, name(index)),
      cells.map((each, period) => cell(each, size, period)),
    );
  const heading = (_, period) =>
    el("th", { scope: "col", class: "number" }, period ? periodText(grain, period) : "Size");
  const meanCell = ({ share }, period) =>
    el("td", { class: "number" }, period > 0 && (share === null ? "–" : percent(share)));
  return el(
    "table",
    {},
    el(
      "thead",
      {},
      el(
        "tr",
        {},
        el("th", { scope: "col" }, grain === "week" ? "Week of" : "Cohort"),
        mean.map(heading),
      ),
    ),
    el("tbody", {}, cohorts.map(line)),
    el("tfoot", {}, el("tr", {}, el("th", { scope: "row" }, "Mean"), mean.map(meanCell))),
  );
}
