// Days as `2026-03-01`, and times as the server writes them: on the project's clock.
// The browser's own zone plays no part.

const DAY = 86_400_000;

export const dayOf = (time) => time.slice(0, 10);
const written = (date) => dayOf(new Date(date).toISOString());

export function isDay(text) {
  return /^(19|2[0-3])\d\d-\d\d-\d\d$/.test(text) && new Date(text).toJSON()?.startsWith(text);
}

export function addDays(day, days) {
  return written(Date.parse(day) + days * DAY);
}

/** The first day of the month that is `months` after the one of `day`. */
export function monthStart(day, months = 0) {
  const date = new Date(day);
  return written(Date.UTC(date.getUTCFullYear(), date.getUTCMonth() + months));
}

export function daysBetween(from, to) {
  return (Date.parse(to) - Date.parse(from)) / DAY;
}

export function monthsBetween(from, to) {
  return Math.round(daysBetween(from, to) / (365.25 / 12));
}

export const DATE = { day: "numeric", month: "short", year: "numeric" };
export const CLOCK = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };

export function wall(time) {
  return new Date(time.length > 10 ? `${time.slice(0, 19)}Z` : time);
}

export function timeText(time, parts) {
  return wall(time).toLocaleString(undefined, { ...parts, timeZone: "UTC" });
}

export function rangeText({ from, to }) {
  const format = new Intl.DateTimeFormat(undefined, { ...DATE, timeZone: "UTC" });
  return format.formatRange(wall(from), wall(addDays(to, -1)));
}
