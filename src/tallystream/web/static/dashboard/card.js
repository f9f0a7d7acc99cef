// A titled panel that shows one query, and exports it.

import { downloadCsv } from "../api.js";
import { el, fill, iconButton } from "../dom.js";
import { Panel } from "../panel.js";
import { streamsBehind } from "../streams.js";
import { addDays } from "./days.js";
import { requestFor } from "./view.js";

export class Card {
  #shown;

  constructor(name, { controls = [], content = [], wide = false } = {}) {
    this.heading = el("h2");
    this.note = el("span", { class: "muted note" });
    this.panel = new Panel(...content);
    this.panel.behind = streamsBehind;
    this.export = iconButton("download", "Export as CSV", () => this.#download());
    this.element = el(
      "section",
      { class: wide ? "card wide" : "card", "data-card": name },
      el(
        "header",
        {},
        el("div", { class: "titles" }, this.heading, this.note),
        el("div", { class: "options" }, controls, this.export),
      ),
      this.panel.element,
    );
  }

  /** `draw()` reads the query and fills the panel, or returns the text of an empty state. */
  async load(view, entries, parameters, draw) {
    const names = [entries].flat().map(({ name }) => name);
    const last = parameters.to === "now" ? view.today : addDays(parameters.to, -1);
    this.#shown = { entries, names, last, parameters };
    const unfit = view.unfit([entries].flat()[0]);
    this.export.disabled = Boolean(unfit);
    await this.panel.load([names, parameters], () => unfit || draw());
  }

  async #download() {
    const { entries, names, last, parameters } = this.#shown;
    const { by, grain, cumulative, from } = parameters;
    const words = [...names, by, cumulative && "cumulative", grain, from, last];
    try {
      const name = `${words.filter(Boolean).join("_")}.csv`;
      await downloadCsv(...requestFor(entries, { ...parameters, top: null }), name);
    } catch (error) {
      this.panel.fail(new Error(`The export failed. ${error.message}`));
    }
  }
}

/** Sets a select's choices, given as pairs of a value and a title. */
export function offer(select, choices, chosen) {
  fill(
    select,
    choices.map(([value, title]) => el("option", { value }, title)),
  );
  // A refresh must not move the choice in a list that is open.
  if (select.dataset.chosen !== chosen || select.selectedIndex < 0 || !select.matches(":focus")) {
    select.value = chosen;
  }
  select.dataset.chosen = chosen;
}

/** Keeps one part for each key in `parent`, in order, and returns the parts. */
export function arrange(parent, parts, keys, make) {
  for (const key of parts.keys()) if (!keys.includes(key)) parts.delete(key);
  for (const key of keys) if (!parts.has(key)) parts.set(key, make(key));
  const wanted = keys.map((key) => parts.get(key));
  const same = wanted.every(({ element }, index) => parent.children[index] === element);
  if (!same || parent.children.length !== wanted.length) {
    parent.replaceChildren(...wanted.map(({ element }) => element));
  }
  parent.hidden = !keys.length;
  return wanted;
}
