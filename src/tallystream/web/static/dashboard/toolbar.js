// The filters and the range.

import { el, fill, icon, iconButton } from "../dom.js";
import { offer } from "./card.js";
import { addDays, dayOf, rangeText } from "./days.js";
import { FilterDialog } from "./filter-dialog.js";
import { conditionWords, readFilter } from "./filters.js";
import { PRESETS, shifted } from "./ranges.js";
import { change, changeRange, toggle } from "./state.js";
import { columnTitle } from "./values.js";

export class Toolbar {
  #view;
  #dialog = new FilterDialog();
  #chips = el("div", { class: "chips" });
  #filter = el(
    "button",
    { type: "button", title: "Filter (/)", onclick: () => this.#dialog.open(this.#view) },
    icon("filter"),
    "Filter",
  );

  #back = iconButton("back", "Previous period", () => this.#shift(-1));
  #forward = iconButton("forward", "Next period", () => this.#shift(1));
  #range = el("select", { "aria-label": "Range", onchange: () => this.#choose() });
  #first = el("input", { type: "date", required: true, min: "1900-01-01", max: "2299-12-31" });
  #last = this.#first.cloneNode();
  #days = el(
    "dialog",
    { class: "card", "aria-label": "Custom range", closedby: "any" },
    el(
      "header",
      {},
      el("h2", {}, "Custom range"),
      iconButton("close", "Close", () => this.#days.close()),
    ),
    el(
      "form",
      { class: "days", onsubmit: (event) => this.#apply(event) },
      el("label", {}, "First day", this.#first),
      el("label", {}, "Last day", this.#last),
      el("button", { class: "primary" }, "Apply"),
    ),
  );

  element = el(
    "div",
    { class: "toolbar controls" },
    this.#filter,
    this.#chips,
    el("div", { class: "range" }, this.#back, this.#forward, this.#range),
    this.#dialog.element,
    this.#days,
  );

  constructor() {
    addEventListener("keydown", (event) => {
      if (event.key !== "/" || event.target.closest("dialog, input")) return;
      event.preventDefault();
      // A dialog gives the focus back to where it was.
      this.#filter.focus();
      this.#filter.click();
    });
  }

  show(view) {
    this.#view = view;
    const { range, catalogue } = view;
    const presets = [...PRESETS].map(([name, { title }]) => [name, title]);
    const shown = range.preset ? [] : [["shown", rangeText(range)]];
    offer(this.#range, [...shown, ...presets, ["custom", "Custom…"]], range.preset ?? "shown");
    this.#back.disabled = !catalogue.first || range.from <= dayOf(catalogue.first);
    this.#forward.disabled = range.to > view.today && range.to > dayOf(catalogue.last ?? "");
    this.#filter.disabled = !Object.keys(view.filtered.columns).length;
    fill(
      this.#chips,
      view.where.map((filter) => this.#chip(filter)),
    );
  }

  #chip(filter) {
    const read = readFilter(filter, Object.keys(this.#view.filtered.columns));
    const [name, verb, text] = [columnTitle(read.column), ...conditionWords(read)];
    const label = `Remove the filter: ${name} ${verb} ${text}`;
    const onclick = () => {
      this.#filter.focus();
      toggle("where", filter);
    };
    return el(
      "button",
      {
        type: "button",
        class: "chip",
        "aria-label": label,
        "data-key": filter,
        onclick,
      },
      el("span", {}, el("span", { class: "muted" }, `${name} ${verb} `), text),
      icon("close"),
    );
  }

  #shift(direction) {
    change({ range: null, ...shifted(this.#view.range, direction) });
  }

  #choose() {
    const { range } = this.#view;
    if (this.#range.value !== "custom") return changeRange({ range: this.#range.value });
    this.#range.value = range.preset ?? "shown";
    this.#first.value = range.from;
    this.#last.value = addDays(range.to, -1);
    this.#days.showModal();
    this.#first.focus();
  }

  #apply(event) {
    event.preventDefault();
    this.#days.close();
    const [first, last] = [this.#first.value, this.#last.value].sort();
    changeRange({ from: first, to: addDays(last, 1) });
  }
}
