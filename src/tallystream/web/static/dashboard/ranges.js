// Ranges of whole days. As in the API, `to` is exclusive.

import { addDays, dayOf, daysBetween, isDay, monthStart, monthsBetween } from "./days.js";

const lastDays = (days, until) => ({ from: addDays(until, 1 - days), to: addDays(until, 1) });

export const PRESETS = new Map([
  ["today", { title: "Today", of: ({ today }) => lastDays(1, today) }],
  ["yesterday", { title: "Yesterday", of: ({ today }) => lastDays(1, addDays(today, -1)) }],
  ["7d", { title: "Last 7 days", of: ({ today }) => lastDays(7, today) }],
  ["30d", { title: "Last 30 days", of: ({ today }) => lastDays(30, today) }],
  ["90d", { title: "Last 90 days", of: ({ today }) => lastDays(90, today) }],
  ["365d", { title: "Last 365 days", of: ({ today }) => lastDays(365, today) }],
  ["month", { title: "This month", of: ({ today }) => wholeMonth(today, 0) }],
  ["last-month", { title: "Last month", of: ({ today }) => wholeMonth(today, -1) }],
  ["all", { title: "All time", of: ({ first, last }) => ({ from: first, to: addDays(last, 1) }) }],
]);

function wholeMonth(day, months) {
  return { from: monthStart(day, months), to: monthStart(day, months + 1) };
}

/** The range that the address asks for. With a `problem`, it is the opening one instead. */
export function rangeOf(state, catalogue) {
  const today = dayOf(catalogue.now);
  const [first, last] = [catalogue.first, catalogue.last].map((time) => dayOf(time ?? today));
  const known = { today, first, last };
  const [preset, from, to] = ["range", "from", "to"].map((name) => state.get(name));
  if (PRESETS.has(preset)) return { ...PRESETS.get(preset).of(known), preset };
  if (preset !== null) {
    const choices = [...PRESETS.keys()].join(", ");
    return { ...opening(known), problem: `“${preset}” is not a range. Choose from: ${choices}.` };
  }
  if (from === null && to === null) return opening(known);
  const range = { from: from ?? first, to: to ?? addDays(today, 1) };
  if (isDay(range.from) && isDay(range.to) && range.from < range.to) return range;
  const remedy = "Write days such as 2026-03-01, with “to” later than “from”.";
  return { ...opening(known), problem: `“${range.from}” to “${range.to}” is no range. ${remedy}` };
}

/** The last 7 days, or else the last days that have data. */
function opening({ today, first, last }) {
  const recent = lastDays(7, today);
  if (last >= recent.from && first < recent.to) return { ...recent, preset: "7d" };
  return lastDays(Math.min(7, daysBetween(first, last) + 1), last);
}

/** The next range of this length (1) or the previous one (-1). Whole months stay whole. */
export function shifted({ from, to }, direction) {
  if (from === monthStart(from) && to === monthStart(to)) {
    const months = monthsBetween(from, to) * direction;
    return { from: monthStart(from, months), to: monthStart(to, months) };
  }
  const days = daysBetween(from, to) * direction;
  return { from: addDays(from, days), to: addDays(to, days) };
}

/** As much of the previous range as has passed of this one, so that a morning meets a morning. */
export function previousSoFar(range, today) {
  const previous = shifted(range, -1);
  const back = daysBetween(previous.from, range.from);
  const running = today >= range.from && today < range.to && addDays(today, -back) < previous.to;
  return running ? { from: previous.from, to: `now-${back}d` } : previous;
}

/** The 365 days up to today, or up to the range's end if it lies outside them. */
export function yearAround(range, today) {
  const recent = lastDays(365, today);
  const inside = range.to > recent.from && range.from < recent.to;
  return inside ? recent : lastDays(365, addDays(range.to, -1));
}
