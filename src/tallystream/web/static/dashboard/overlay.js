// The second metric of the main chart, which the address names as `with`.

import { el } from "../dom.js";
import { offer } from "./card.js";
import { isNumeric } from "./figures.js";
import { change } from "./state.js";

/** On one axis, a line that is this many times lower than the other would look flat. */
const FAR_APART = 10;

export class OverlaySelect {
  element = el("select", {
    class: "quiet",
    "aria-label": "Second metric",
    onchange: (event) => change({ with: event.target.value || null }),
  });

  /** Returns the chosen metric, if there is one. */
  offer(view) {
    const others = view.catalogue.metrics.filter((it) => it !== view.metric && isNumeric(it));
    const chosen = others.find(({ name }) => name === view.state.get("with"));
    const choices = others.map(({ name, title }) => [name, `With ${title}`]);
    offer(this.element, [["", chosen ? "Alone" : "Add a metric"], ...choices], chosen?.name ?? "");
    this.element.hidden = !others.length || !isNumeric(view.metric);
    return this.element.hidden ? undefined : chosen;
  }
}

/** Each has a `metric` and its `points`. Where neither has a unit, their sizes decide. */
export function needOwnAxes(first, second) {
  if (first.metric.unit || second.metric.unit) return first.metric.unit !== second.metric.unit;
  const sizes = [first, second].map(({ points }) =>
    points.reduce((most, { value }) => Math.max(most, Math.abs(value ?? 0)), 0),
  );
  return Math.max(...sizes) > FAR_APART * Math.min(...sizes);
}
