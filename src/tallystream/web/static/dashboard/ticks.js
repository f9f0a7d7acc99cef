// The names of buckets: short on an axis, and in full beside the cursor.

import { CLOCK, DATE, dayOf, timeText, wall } from "./days.js";

const LABEL_WIDTH = 64;

/** Ever coarser ways to mark an axis. Each has a unit, and the strides to try in it. */
const SCALES = [
  { unit: (time) => time.slice(0, 13), parts: CLOCK, strides: [1, 2, 3, 6, 12] },
  { unit: dayOf, parts: { day: "numeric", month: "short" }, strides: [1, 2, 3, 7, 14] },
  { unit: (time) => time.slice(0, 7), parts: { month: "short" }, strides: [1, 2, 3, 6] },
  { unit: (time) => time.slice(0, 4), parts: { year: "numeric" }, strides: [1, 2, 5, 25, 250] },
];

const quarterText = (time) => `Q${Math.ceil(time.slice(5, 7) / 3)} ${time.slice(0, 4)}`;

/** With no grain, the buckets are their own names. */
export function ticks(buckets, grain, width) {
  const room = Math.max(2, Math.floor(width / LABEL_WIDTH));
  if (!grain || grain === "quarter" || grain === "year") {
    const tickvals = [...buckets.keys()].filter((nth) => !(nth % Math.ceil(buckets.length / room)));
    return { tickvals, ticktext: tickvals.map((index) => bucketText(buckets, index, grain)) };
  }
  const oneDay = dayOf(buckets[0]) === dayOf(buckets.at(-1));
  const finest = grain === "month" ? 2 : grain === "hour" && oneDay ? 0 : 1;
  for (const [level, { unit, parts, strides }] of SCALES.entries()) {
    const opens = (time, index) =>
      index ? unit(time) !== unit(buckets[index - 1]) : level === finest;
    const starts = [...buckets.keys()].filter((index) => opens(buckets[index], index));
    const stride = strides.find((each) => starts.length / each <= room);
    if (level < finest || !stride) continue;
    const tickvals = starts.filter((_, nth) => nth % stride === 0);
    const newYear = (time) => level === 2 && wall(time).getUTCMonth() === 0;
    const text = (time) => timeText(time, newYear(time) ? { year: "numeric" } : parts);
    return { tickvals, ticktext: tickvals.map((index) => text(buckets[index])) };
  }
}

export function bucketText(buckets, index, grain) {
  const time = buckets[index];
  if (!grain) return time;
  if (grain === "year") return time.slice(0, 4);
  if (grain === "quarter") return quarterText(time);
  if (grain === "month") return timeText(time, { month: "long", year: "numeric" });
  if (grain === "week") return `Week of ${timeText(time, DATE)}`;
  if (grain === "day") return timeText(time, { weekday: "short", ...DATE });
  // When the clocks go back, two hours have one name.
  const twice = [-1, 1].some((step) => buckets[index + step]?.slice(0, 19) === time.slice(0, 19));
  const text = timeText(time, { weekday: "short", day: "numeric", month: "short", ...CLOCK });
  return twice ? `${text} (UTC${time.slice(19)})` : text;
}
