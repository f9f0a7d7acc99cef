// Turns a reply into the points of a line. The chart, its tooltip and its export read only these.
//
// A point has a `bucket`, a `status`, a `note` that explains any status but `complete`, and a
// `value`. That is null for NULL, and undefined where nothing is known.
//
// complete  The value covers the whole bucket.
// partial   It covers a part of it.
// future    The bucket has not begun. It has a value only if it holds events dated ahead.
// no_data   The bucket ended before the data starts.

import { DATE, dayOf, rangeText, timeText } from "./days.js";
import { isTotal } from "./figures.js";

const COMPLETE = { status: "complete", note: "" };
const partial = (note) => ({ status: "partial", note: `Partial: ${note}` });
const midnight = (time) => `${dayOf(time)}T00:00:00`;

/** Only a count or a sum is zero for want of rows. Any other zero is a figure. */
export function isBlank(metric, value) {
  return value == null || (isTotal(metric) && Number(value) === 0);
}

export const hasData = ({ metric, points }) => points.some(({ value }) => !isBlank(metric, value));

/**
 * `cells` has each bucket's `bucket`, `value`, whether it `hasRows`, and any `details`. Options:
 * the data `starts` then; the streams have been read up to `readTo`; a value may change for
 * `openFor` milliseconds after its bucket ends.
 */
export function lineOf(reply, metric, cells, { starts, readTo, openFor = 0 }) {
  const now = Date.parse(reply.freshness.as_of);
  const firstDay = starts && timeText(starts, DATE);
  const cuts = new Map(reply.partial.map((cut) => [cut.bucket, cut]));

  function statusOf({ bucket, hasRows }, index) {
    const end = cells[index + 1]?.bucket ?? reply.range.to;
    if (Date.parse(bucket) > now) {
      return { status: "future", note: hasRows ? "Events dated ahead" : "Not begun" };
    }
    if (starts && end.slice(0, 19) <= midnight(starts) && !hasRows) {
      return { status: "no_data", note: `The data starts on ${firstDay}` };
    }
    if (readTo && Date.parse(end) > readTo) return partial("events may still be unread");
    const cut = cuts.get(bucket);
    if (cut?.running) {
      const from = cut.from === bucket || metric.window ? "" : `from ${timeText(cut.from, DATE)} `;
      return partial(`${from}up to now`);
    }
    // A window reaches back from its bucket's end, so the range's start does not cut it.
    if (cut && !(metric.window && index < cells.length - 1)) {
      return partial(`${rangeText({ from: dayOf(cut.from), to: dayOf(cut.to) })} only`);
    }
    if (starts && bucket.slice(0, 19) < midnight(starts) && dayOf(starts) < dayOf(end)) {
      return partial(`the data starts on ${firstDay}`);
    }
    if (openFor && Date.parse(end) + openFor > Math.min(now, Date.parse(reply.range.to))) {
      return partial("later steps may fall after the range, or after now");
    }
    return COMPLETE;
  }

  const points = cells.map((given, index) => {
    // A window that has not ended may have a value only from the present's rows.
    const ahead = metric.windows?.length && Date.parse(given.bucket) > now;
    const cell = ahead ? { ...given, hasRows: false } : given;
    const found = statusOf(cell, index);
    const known = cell.hasRows || !["future", "no_data"].includes(found.status);
    const { bucket, value, details } = cell;
    return { bucket, ...found, ...(known && { value, details }) };
  });
  return { metric, points };
}

/** A metric's cells, from a `column` of the rows. */
export function cellsOf({ rows }, metric, column, cumulative) {
  return rows.map(({ bucket, [column]: value }, index) => {
    // A running total has a value also in a bucket with no rows.
    const repeats = cumulative && value === rows[index - 1]?.[column];
    const blank = isBlank(metric, value) || ((metric.formula || cumulative) && !Number(value));
    return { bucket, value, hasRows: !blank && !repeats };
  });
}

/** The rows of a chart's export: one for each bucket, with the points of every line. */
export function rowsOf({ current, previous, second }) {
  const columns = (point, prefix, value = `${prefix}value`) => [
    [value, point?.value],
    [`${prefix}status`, point?.status],
    [`${prefix}note`, point?.note],
  ];
  const named = ({ metric, points }, at) => columns(points[at], `${metric.name}_`, metric.name);
  const details = Object.keys(current.points.find((it) => it.details)?.details ?? {});
  return current.points.map((point, at) => {
    const earlier = previous?.points[at];
    return [
      ["bucket", point.bucket],
      ...(second ? [...named(current, at), ...named(second, at)] : columns(point, "")),
      ...details.map((name) => [name, point.details?.[name]]),
      ...(previous ? [["previous_bucket", earlier?.bucket], ...columns(earlier, "previous_")] : []),
    ];
  });
}
