// Plotly's traces for a series: bars, or lines with gaps where a value is NULL.

import { colour } from "../theme.js";

const numbers = (values) => values.map((value) => (value === null ? null : Number(value)));

export function bars({ current, strong }) {
  const [accent, soft] = [colour("accent"), colour("soft")];
  const color = current.buckets.map((bucket) => (strong(bucket) ? accent : soft));
  return [{ type: "bar", y: numbers(current.values), marker: { color, line: { width: 0 } } }];
}

/** A value with no neighbour makes no line, so it gets a dot. */
function dots(y, color, diameter) {
  const size = y.map((_, at) => ((y[at - 1] ?? y[at + 1] ?? null) === null ? diameter : 0));
  return { y, mode: "markers", marker: { color, size, opacity: 1, line: { width: 0 } } };
}

/** It is dashed from the bucket that is still filling. */
function line(y, color, running) {
  const done = running > 0 ? y.slice(0, running) : y;
  const [x0, style] = [done.length - 1, { color, width: 2 }];
  return [
    dots(y, color, 6),
    { y: done, mode: "lines", line: style },
    { x0, y: y.slice(x0), mode: "lines", line: { ...style, dash: "2px,3px" } },
  ];
}

export function lines({ current, previous, second, running }) {
  const [y, before] = [numbers(current.values), numbers(previous?.values ?? [])];
  const over = second ? line(numbers(second.values), colour("amber"), running) : [];
  return [
    { y: before, mode: "lines", line: { color: colour("faint"), width: 1 } },
    { y, mode: "none", fill: y.includes(null) ? "none" : "tozeroy", fillcolor: colour("tint") },
    dots(before, colour("faint"), 4),
    ...line(y, colour("accent"), running),
    ...over.map((trace) => ({ ...trace, yaxis: second.ownAxis ? "y2" : "y" })),
  ];
}
