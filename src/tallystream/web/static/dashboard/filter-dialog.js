// Picks a column and one of its values to filter by.

import { get } from "../api.js";
import { el, iconButton } from "../dom.js";
import { Panel } from "../panel.js";
import { filterButton } from "./breakdowns.js";
import { offer } from "./card.js";
import { toggle } from "./state.js";
import { columnTitle } from "./values.js";

const LIMIT = 50;
const TYPING_PAUSE = 150;

export class FilterDialog {
  #view;
  #timer;
  #request = new AbortController();
  #panel = new Panel();
  #column = el("select", { "aria-label": "Column", onchange: () => this.#restart() });
  #search = el("input", {
    placeholder: "Search",
    "aria-label": "Search the values",
    autofocus: true,
    oninput: () => {
      clearTimeout(this.#timer);
      this.#panel.show("stale");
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
    el("div", { class: "toolbar" }, this.#column, this.#search),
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
    this.element.showModal();
    this.#restart();
  }

  get #entry() {
    return this.#view.metric ?? this.#view.catalogue.funnels[0];
  }

  #restart() {
    this.#search.value = "";
    this.#panel.show("loading");
    this.#list();
  }

  async #list() {
    clearTimeout(this.#timer);
    this.#request.abort();
    this.#request = new AbortController();
    const path = `api/v1/values/${encodeURIComponent(this.#entry.fact ?? this.#entry.facts[0])}`;
    const [column, search] = [this.#column.value, this.#search.value];
    const choose = (name, filter) => {
      this.element.close();
      toggle(name, filter);
    };
    try {
      await this.#panel.load([column, search], async () => {
        const { values } = await get(path, { column, search, limit: LIMIT }, this.#request.signal);
        if (!values.length) return search ? `No value holds “${search}”` : "No values yet";
        const buttons = values.map((value) => filterButton(this.#view, column, value, choose));
        const more =
          values.length === LIMIT && el("p", { class: "muted" }, "Search to find others.");
        this.#panel.content.replaceChildren(el("div", { class: "choices" }, buttons, more));
      });
    } catch (error) {
      if (error.general) this.#panel.show("error", error.message);
    }
  }

  async #key(event) {
    if (event.target === this.#column) return;
    const stops = [this.#search, ...this.#panel.content.querySelectorAll("button")];
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) {
      event.preventDefault();
      stops[stops.indexOf(event.target) + step]?.focus();
    } else if (event.key === "Enter" && event.target === this.#search) {
      await this.#list();
      const found = [...this.#panel.content.querySelectorAll("button")];
      const exact = found.find((button) => button.textContent === this.#search.value);
      if (this.#panel.element.dataset.state === "ready") (exact ?? found[0]).click();
    }
  }
}
