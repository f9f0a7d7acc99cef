// A chart's vertical axes. Two of them share their zero and their grid lines.

import { plainText } from "../charts.js";
import { tickFigure } from "./figures.js";

const INTERVALS = 4;
const CHARACTER_WIDTH = 7.2;

/** The smallest round number that is at least `least`. */
function roundStep(least, metric) {
  if (!least) return metric.unit === "percent" ? 0.25 : 1;
  if (metric.unit === "bytes") return 2 ** Math.max(0, Math.ceil(Math.log2(least)));
  const whole = metric.type.endsWith("int");
  const power = 10 ** Math.floor(Math.log10(whole ? Math.max(least, 1) : least));
  const steps = [1, 2, 2.5, 5, 10].map((times) => times * power);
  return steps.find((step) => step >= least && (!whole || Number.isInteger(step)));
}

/** For each `{metric, values}`, Plotly's `axis`, and the `width` that its labels need. */
export function verticalAxes(sides) {
  const extents = sides.map(({ metric, values }) => {
    const finite = values.map(Number).filter(Number.isFinite);
    const [down, up] = [-1, 1].map((sign) => finite.reduce((a, b) => Math.max(a, sign * b), 0));
    return { metric, down, up, step: roundStep((down + up) / INTERVALS, metric) };
  });
  const intervals = (way) => Math.max(...extents.map((each) => Math.ceil(each[way] / each.step)));
  const below = intervals("down");
  const above = intervals("up") || (below ? 0 : 1);
  return extents.map(({ metric, down, up }) => {
    const step = roundStep(Math.max(down / below || 0, up / above || 0), metric);
    const tickvals = Array.from({ length: below + above + 1 }, (_, nth) => (nth - below) * step);
    const labels = tickvals.map((value) => tickFigure(value, metric));
    // The margin keeps a line at the highest tick whole.
    const range = [tickvals[0] - (below ? step / 20 : 0), tickvals.at(-1) + step / 20];
    return {
      axis: { automargin: false, range, tickvals, ticktext: labels.map(plainText) },
      width: Math.max(44, 12 + CHARACTER_WIDTH * Math.max(...labels.map(({ length }) => length))),
    };
  });
}
