// The page's state is its address, so a link, a reload and the back button all work.

import { searchOf } from "../api.js";

export function state() {
  return new URLSearchParams(location.search);
}

/** Sets parameters and keeps the others. A list repeats one, and null removes it. */
export function change(parameters) {
  const now = state();
  const kept = Object.fromEntries([...now.keys()].map((name) => [name, now.getAll(name)]));
  history.pushState(null, "", location.pathname + searchOf({ ...kept, ...parameters }));
  dispatchEvent(new PopStateEvent("popstate"));
}

/** Adds a value to a repeated parameter, or takes it out. */
export function toggle(name, value) {
  const values = state().getAll(name);
  const others = values.filter((each) => each !== value);
  change({ [name]: others.length < values.length ? others : [...values, value] });
}

/** Another range starts with the grains that suit it. */
export function changeRange({ range = null, from = null, to = null }) {
  const grains = [...state().keys()].filter((name) => /^(grain|cumulative)(\.|$)/.test(name));
  change({ range, from, to, ...Object.fromEntries(grains.map((name) => [name, null])) });
}
