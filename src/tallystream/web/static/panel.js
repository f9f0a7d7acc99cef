// A part of a page that is loading, stale, empty, in error or ready.

import { el } from "./dom.js";

export class Panel {
  #message = el("p", { class: "message" });
  #subject;
  #loads = 0;

  constructor(...content) {
    this.content = el("div", { class: "content" }, ...content);
    this.element = el("div", { class: "panel" }, this.content, this.#message);
    this.show("loading");
  }

  show(state, message = "") {
    this.element.dataset.state = state;
    this.element.setAttribute("aria-busy", state === "loading" || state === "stale");
    this.#message.textContent = message;
  }

  /**
   * Runs `work`, which fills the content or returns the text of an empty state.
   * The content is dimmed meanwhile only if `subject` differs from that of the last load.
   */
  async load(subject, work) {
    const key = JSON.stringify(subject);
    if (key !== this.#subject) {
      this.show(["ready", "stale"].includes(this.element.dataset.state) ? "stale" : "loading");
    }
    this.#subject = key;
    const load = ++this.#loads;
    try {
      const empty = await work();
      if (load === this.#loads) this.show(empty ? "empty" : "ready", empty);
    } catch (error) {
      if (error.name === "AbortError" || error.general) throw error;
      if (load === this.#loads) this.show("error", error.message);
    }
  }
}
