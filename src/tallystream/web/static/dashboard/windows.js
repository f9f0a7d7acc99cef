// The rolling windows of a metric, or of the metrics in a formula, in words.

import { addDays, DATE, timeText } from "./days.js";

export const isWindowed = (metric) => metric.windows.length > 0;

function spans(metric) {
  const words = metric.windows.map((window) => {
    const unit = window.endsWith("h") ? "hour" : "day";
    return parseInt(window, 10).toLocaleString("en", { style: "unit", unit, unitDisplay: "long" });
  });
  return new Intl.ListFormat("en").format(words);
}

/** What one figure for the whole range covers, such as "30 days up to now". */
export function windowOfRange(view, metric) {
  if (!isWindowed(metric)) return null;
  const end = view.running ? "now" : timeText(addDays(view.range.to, -1), DATE);
  return `${metric.formula ? "Uses the " : ""}${spans(metric)} up to ${end}`;
}

export function windowOfBucket(metric) {
  if (!isWindowed(metric)) return null;
  return `each point ${metric.formula ? "uses" : "covers"} the ${spans(metric)} up to its end`;
}
