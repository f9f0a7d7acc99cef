// Metrics' values and columns' values as text, and filters as the API writes them.

import { number } from "../format.js";
import { CLOCK, DATE, timeText } from "./days.js";

export function isNumeric(metric) {
  return /^(u?int|float|decimal)/.test(metric.type);
}

/** Whole numbers and sums of decimals keep every digit. Averages and floats are rounded. */
export function figure(value, metric) {
  if (value === null) return "–";
  if (metric.type === "timestamp") return timeText(value, { ...DATE, ...CLOCK });
  if (!isNumeric(metric) || Number.isNaN(Number(value))) return String(value);
  if (metric.type === "float" || metric.function === "avg") {
    if (Math.abs(value) >= 1) return number(value, 0, 2);
    return Number(value).toLocaleString(undefined, { maximumSignificantDigits: 3 });
  }
  return number(value, Math.min(metric.type.match(/\d+/)?.[0] ?? 0, 20));
}

export function columnTitle(column) {
  const words = column.replace(/[_.]/g, " ").trim() || column;
  return words.charAt(0).toUpperCase() + words.slice(1);
}

/** A row's value of a `by` column. The API renames one whose name the row uses itself. */
export function groupOf(row, column) {
  return `by_${column}` in row ? row[`by_${column}`] : row[column];
}

const spelled = (value) => (typeof value === "string" ? value : JSON.stringify(value));

export function valueText(value) {
  if (value === null) return "(none)";
  return spelled(value).trim() ? spelled(value) : "(empty)";
}

export function filterOf(column, value) {
  return value === null ? `${column} is null` : `${column}=${spelled(value)}`;
}

export function readFilter(text) {
  const at = text.indexOf("=");
  if (at < 0) return { column: text.replace(/\s+is\s+null\s*$/i, "").trim(), value: null };
  return { column: text.slice(0, at).trim(), value: text.slice(at + 1) };
}
