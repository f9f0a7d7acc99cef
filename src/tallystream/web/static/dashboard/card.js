// A titled panel that shows one query, and exports it.

import { el, fill, iconButton } from "../dom.js";
import { Panel } from "../panel.js";
import { saveCsv } from "./csv.js";
import { addDays } from "./days.js";

export class Card {
  #shown;
  #failure = el("p", { class: "note failure", "aria-live": "assertive" });

  constructor(name, { controls = [], content = [], wide = false } = {}) {
    this.heading = el("h2");
    this.note = el("span", { class: "muted note" });
    this.panel = new Panel(...content);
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
      this.#failure,
      this.panel.element,
    );
  }

  /**
   * `draw()` reads the query and fills the panel. It returns the text of an empty state, or a
   * function that gives the export's rows, from what was drawn.
   */
  async load(view, entries, parameters, draw) {
    const names = [entries].flat().map(({ name }) => name);
    const { by, grain, cumulative, from, to, where } = parameters;
    const last = to === "now" ? view.today : addDays(to, -1);
    const words = [...names, by, cumulative && "cumulative", grain, from, last];
    const unfit = view.unfit([entries].flat()[0]);
    const work = async () => {
      const drawn = unfit || (await draw());
      const rows = typeof drawn === "string" ? null : drawn;
      this.#shown = rows && { rows, where, file: `${words.filter(Boolean).join("_")}.csv` };
      return rows ? null : drawn;
    };
    await this.panel.load([names, parameters], work, () => view.behind(entries));
    this.export.disabled = !this.#exports;
  }

  get #exports() {
    return this.#shown && ["current", "stale"].includes(this.panel.status.state);
  }

  async #download() {
    if (!this.#exports) return;
    const { rows, where, file } = this.#shown;
    const filter = where.length ? [["filter", where.join("; ")]] : [];
    try {
      const lines = (await rows()).map((row) => [...row, ...filter]);
      saveCsv(lines, file);
      fill(this.#failure);
    } catch (error) {
      fill(this.#failure, `The export failed. ${error.message}`);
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

/** A grid with a `new Part(name)` for each entry in a section of the catalogue. */
export class Section {
  element = el("div", { class: "grid" });
  #parts = new Map();
  #section;
  #make;

  constructor(section, Part) {
    [this.#section, this.#make] = [section, (name) => new Part(name)];
  }

  show(view) {
    const entries = view.catalogue[this.#section];
    const names = entries.map(({ name }) => name);
    const parts = arrange(this.element, this.#parts, names, this.#make);
    return Promise.all(parts.map((part, index) => part.show(view, entries[index])));
  }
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
