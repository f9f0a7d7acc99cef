// Plotly's traces for a series: bars, or lines with gaps where a value is NULL or unknown.

import { colour } from "../theme.js";

const numbers = ({ points }) => points.map(({ value }) => (value == null ? null : Number(value)));
const isPartial = (point) => Boolean(point) && point.status !== "complete";

export function bars({ current, strong }) {
  const [accent, soft] = [colour("accent"), colour("soft")];
  const color = current.points.map(({ bucket }) => (strong(bucket) ? accent : soft));
  const opacity = current.points.map((point) => (isPartial(point) ? 0.45 : 1));
  const marker = { color, opacity, line: { width: 0 } };
  return [{ name: "current", type: "bar", y: numbers(current), marker }];
}

/** A partial point is a ring at the end of a dashed line. One with no neighbour is a dot. */
function line(name, series, color, width) {
  if (!series) return [];
  const [y, { points }, hollow] = [numbers(series), series, colour("card")];
  const only = (wanted) => y.map((value, at) => (wanted(at) ? value : null));
  const solid = only((at) => !isPartial(points[at]));
  const dashed = only((at) => [at - 1, at, at + 1].some((near) => isPartial(points[near])));
  const alone = (at) => (y[at - 1] ?? y[at + 1] ?? null) === null;
  const size = 3 + 2 * width;
  const ring = { size, color: hollow, line: { color, width: 1.5 } };
  return [
    { y: solid, mode: "lines", line: { color, width } },
    { y: dashed, mode: "lines", line: { color, width, dash: "2px,3px" } },
    { y: only(alone), mode: "markers", marker: { size, color }, cliponaxis: false },
    { y: only((at) => isPartial(points[at])), mode: "markers", marker: ring, cliponaxis: false },
  ].map((trace) => ({ ...trace, name, yaxis: series.ownAxis ? "y2" : "y" }));
}

export function lines({ current, previous, second }) {
  const y = numbers(current);
  const known = y.map((value) => value !== null);
  const [x0, end] = [Math.max(0, known.indexOf(true)), known.lastIndexOf(true) + 1];
  const area = y.slice(x0, end);
  const fill = area.includes(null) ? "none" : "tozeroy";
  return [
    { x0, y: area, mode: "none", fill, fillcolor: colour("tint") },
    ...line("previous", previous, colour("faint"), 1),
    ...line("current", current, colour("accent"), 2),
    ...line("second", second, colour("amber"), 2),
  ];
}
