// The grains, and those that suit a range.

import { el } from "../dom.js";
import { offer } from "./card.js";
import { addDays, dayOf, daysBetween, monthStart } from "./days.js";
import { change, changeRange } from "./state.js";

/** A chart offers a grain for a range of `least` to `most` days. */
export const GRAINS = {
  hour: { title: "Hourly", days: 1 / 24, least: 1, most: 92 },
  day: { title: "Daily", days: 1, least: 2, most: 1500 },
  week: { title: "Weekly", days: 7, least: 15, most: 10_000 },
  month: { title: "Monthly", days: 30, months: 1, least: 63, most: Infinity },
  quarter: { title: "Quarterly", days: 91, months: 3, least: 90, most: Infinity },
  year: { title: "Yearly", days: 365, months: 12, least: 365, most: Infinity },
};

export function grainsFor({ from, to }) {
  const days = daysBetween(from, to);
  return Object.keys(GRAINS).filter((it) => days >= GRAINS[it].least && days <= GRAINS[it].most);
}

/** About how many buckets a range has. */
export function bucketCount({ from, to }, grain) {
  return daysBetween(from, to) / GRAINS[grain].days;
}

/** Makes one bucket the page's range. */
export function zoom(bucket, grain) {
  const [from, { days, months }] = [dayOf(bucket), GRAINS[grain]];
  changeRange({ from, to: months ? monthStart(from, months) : addDays(from, Math.ceil(days)) });
}

/** A choice of grain, which is kept in the address's parameter `name`. */
export class GrainSelect {
  constructor(name, label) {
    const onchange = (event) => change({ [name]: event.target.value });
    this.name = name;
    this.element = el("select", { class: "quiet", "aria-label": label, onchange });
  }

  /** Returns the grain that is asked for, or else the first that is `preferred`. */
  offer(view, suited, preferred) {
    const asked = view.state.get(this.name);
    // The next period may be a day too short for the grain that suited this one.
    const longer = GRAINS[asked]?.days > GRAINS[suited.at(-1)].days;
    const grains = longer ? [...suited, asked] : suited;
    const grain = grains.includes(asked) ? asked : (grains.find(preferred) ?? grains.at(-1));
    const choices = grains.map((each) => [each, GRAINS[each].title]);
    offer(this.element, choices, grain);
    return grain;
  }
}
