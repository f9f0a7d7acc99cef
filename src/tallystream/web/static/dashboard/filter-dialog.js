// Picks a column, an operator and a value to filter by.

import { get } from "../api.js";
import { el, iconButton } from "../dom.js";
import { Panel } from "../panel.js";
import { filterButton } from "./breakdowns.js";
import { offer } from "./card.js";
import { needsOrder, OPERATORS } from "./filters.js";
import { toggle } from "./state.js";
import { columnTitle } from "./values.js";

const LIMIT = 50;
const TYPING_PAUSE = 150;
const UNORDERED = /^(uuid|array|object|any)/;

/** A bound need not be a value that occurs, so what is typed comes first. */
function bounds(values, typed) {
  const others = values.filter((value) => value !== null && String(value) !== typed);
  return typed ? [typed, ...others] : others;
}

export class FilterDialog {
  #view;
  #timer;
  #request = new AbortController();
  #panel = new Panel();
  #column = el("select", { "aria-label": "Column", onchange: () => this.#restart() });
  #operator = el("select", {
    class: "operator",
    "aria-label": "Operator",
    onchange: () => this.#list(),
  });
  #search = el("input", {
    "aria-label": "Search the values",
    autofocus: true,
    oninput: () => {
      clearTimeout(this.#timer);
      this.#panel.invalidate();
      this.#timer = setTimeout(() => this.#list(), TYPING_PAUSE);
    },
  });

  element = el(
    "dialog",
    {
      class: "card",
      "aria-label": "Filter",
      closedby: "any",
      onkeydown: (event) => this.#key(event),
    },
    el(
      "header",
      {},
      el("h2", {}, "Filter"),
      iconButton("close", "Close", () => this.element.close()),
    ),
    el("div", { class: "toolbar" }, this.#column, this.#operator, this.#search),
    this.#panel.element,
  );

  open(view) {
    this.#view = view;
    const { breakdowns, columns } = this.#entry;
    const names = [...new Set([...breakdowns, ...Object.keys(columns)])];
    const chosen = names.includes(this.#column.value) ? this.#column.value : names[0];
    offer(
      this.#column,
      names.map((name) => [name, columnTitle(name)]),
      chosen,
    );
    this.#operator.value = "=";
    this.element.showModal();
    this.#restart();
  }

  get #entry() {
    return this.#view.filtered;
  }

  #restart() {
    const ordered = !UNORDERED.test(this.#entry.columns[this.#column.value]);
    const choices = [...OPERATORS].filter(([operator]) => ordered || !needsOrder(operator));
    const kept = choices.find(([operator]) => operator === this.#operator.value) ?? choices[0];
    offer(this.#operator, choices, kept[0]);
    this.#search.value = "";
    this.#list();
  }

  async #list() {
    clearTimeout(this.#timer);
    this.#request.abort();
    this.#request = new AbortController();
    const path = `api/v1/values/${encodeURIComponent(this.#entry.fact ?? this.#entry.facts[0])}`;
    const [column, search] = [this.#column.value, this.#search.value];
    const operator = this.#operator.value;
    this.#search.placeholder = needsOrder(operator) ? "Value" : "Search";
    const choose = (name, filter) => {
      this.element.close();
      toggle(name, filter);
    };
    await this.#panel.load([path, column, operator, search], async () => {
      const { values } = await get(path, { column, search, limit: LIMIT }, this.#request.signal);
      const offered = needsOrder(operator) ? bounds(values, search) : values;
      if (!offered.length) return search ? `No value holds “${search}”` : "No values yet";
      const buttons = offered.map((it) => filterButton(this.#view, column, it, choose, operator));
      const more = values.length === LIMIT && el("p", { class: "muted" }, "Search to find others.");
      this.#panel.content.replaceChildren(el("div", { class: "choices" }, buttons, more));
    });
  }

  async #key(event) {
    if (event.target.matches("select")) return;
    const stops = [this.#search, ...this.#panel.content.querySelectorAll("button")];
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) {
      event.preventDefault();
      stops[stops.indexOf(event.target) + step]?.focus();
    } else if (event.key === "Enter" && event.target === this.#search) {
      await this.#list();
      const found = [...this.#panel.content.querySelectorAll("button")];
      const exact = found.find((button) => button.textContent === this.#search.value);
      if (this.#panel.status.state === "current") (exact ?? found[0]).click();
    }
  }
}
