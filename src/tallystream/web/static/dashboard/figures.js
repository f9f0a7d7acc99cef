// A metric's values as text, with its unit.

import { CLOCK, DATE, timeText } from "./days.js";

const CURRENCIES = new Set(Intl.supportedValuesOf("currency"));
const BYTES = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
/** A formula that divides decimals has at least this many places. */
const QUOTIENT_PLACES = 12;

/** Stands in for a metric, to format a share such as 0.25. */
export const SHARE = { type: "float", unit: "percent" };

export function isNumeric(metric) {
  return /^(u?int|float|decimal)/.test(metric.type);
}

/** Whether it counts or adds up rows, and so is zero where there are none. */
export const isTotal = (metric) => ["count", "sum", "unique"].includes(metric.function);

/** The places that an exact figure has, or null for one that is rounded. */
function exactPlaces(metric) {
  if (metric.type === "float") return null;
  if (["avg", "median", "percentile"].includes(metric.function)) return null;
  const places = Number(metric.type.match(/\((\d+)/)?.[1] ?? 0);
  return metric.formula && places >= QUOTIENT_PLACES ? null : Math.min(places, 20);
}

function digitsOf(value, metric) {
  const places = exactPlaces(metric);
  const between = (least, most) => ({ minimumFractionDigits: least, maximumFractionDigits: most });
  const size = Math.abs(value);
  if (metric.unit === "percent") {
    if (size && size < 0.01) return { maximumSignificantDigits: 2 };
    // An availability of 99.96% must not read as 100%.
    return between(0, size > 0.99 && size < 1 ? 4 : 1);
  }
  if (places !== null) return between(places, places);
  if (CURRENCIES.has(metric.unit) && (!size || size >= 0.1)) return {};
  return size >= 1 ? between(0, 2) : { maximumSignificantDigits: 3 };
}

/** A number that is given as text does not pass through a double. */
function withUnit(value, unit, digits) {
  const write = (shown, options) => new Intl.NumberFormat(undefined, options).format(shown);
  if (unit === "percent") return write(value, { style: "percent", ...digits });
  if (CURRENCIES.has(unit)) return write(value, { style: "currency", currency: unit, ...digits });
  if (unit !== "bytes") return unit ? `${write(value, digits)} ${unit}` : write(value, digits);
  const power = BYTES.findLastIndex((_, nth) => !nth || Math.abs(value) >= 1024 ** nth);
  return `${write(value / 1024 ** power, { maximumFractionDigits: 2 })} ${BYTES[power]}`;
}

/** Whole numbers and sums of decimals keep every digit. Averages and quotients are rounded. */
export function figure(value, metric) {
  if (value === null) return "–";
  if (metric.type === "timestamp") return timeText(value, { ...DATE, ...CLOCK });
  if (!isNumeric(metric) || Number.isNaN(Number(value))) return String(value);
  return withUnit(value, metric.unit, digitsOf(value, metric));
}

/** Short, for an axis. A unit that is a word would not fit there. */
export function tickFigure(value, { unit }) {
  const digits = { notation: "compact", maximumSignificantDigits: 4 };
  const fits = ["percent", "bytes", "ms", "s"].includes(unit) || CURRENCIES.has(unit);
  return withUnit(value, fits ? unit : null, digits);
}
