// Each stream's state and what it waits for. It shows the reply that the header does.

import { ageText } from "../clock.js";
import { el, fill } from "../dom.js";
import { number } from "../format.js";
import { Panel } from "../panel.js";
import { server } from "../streams.js";
import { card } from "./parts.js";

const STATES = { current: "Current", catching_up: "Catching up", stale: "Stale", failed: "Failed" };
const WAITS = {
  broker: "Kafka",
  registry: "the schema registry",
  postgres: "Postgres",
  file: "a dimension's file",
  store: "the store",
  worker: "a worker",
  drain: "a drain",
};
const FEEDS = { files: "From files", drain: "On demand" };

export const isLive = ({ fed_by: feed }) => feed === "topic" || feed === "http";

/** Such as "Stale, waiting for Kafka". What is loaded on request is not called current. */
export function stateText({ state, waiting_for: wait, fed_by: feed }) {
  if (wait) return `${STATES[state]}, waiting for ${WAITS[wait]}`;
  return (state === "current" && FEEDS[feed]) || STATES[state];
}

function item([name, stream], link) {
  const last = stream.last_success && `last batch ${ageText(Date.parse(stream.last_success))}`;
  const facts = [stateText(stream), last, stream.lag > 0 && `${number(stream.lag)} unread`];
  const idle = stream.state === "current" && !(isLive(stream) && stream.last_success);
  return el(
    "li",
    { "data-state": idle ? "idle" : stream.state },
    el("a", { href: link({ stream: name }), class: "plain", "data-key": name }, name),
    ` ${facts.filter(Boolean).join(" · ")} `,
    !(stream.state === "catching_up" && stream.lag) &&
      stream.cause &&
      el("span", { class: "muted" }, stream.cause),
  );
}

export class States {
  #list = el("ul", { tabindex: 0 });
  #panel = new Panel(this.#list);
  #shown;
  element = card("State", "Of each stream, now", this.#panel.element);

  /** Does nothing unless the server has been asked again, or the choice has changed. */
  show(chosen, link) {
    const { reply, error } = server;
    const next = [reply, error, link({})];
    const isSame = next.every((part, index) => part === this.#shown?.[index]);
    if (!(reply || error) || (isSame && this.#panel.status.state !== "loading")) return;
    this.#shown = next;
    // A state that cannot be confirmed is not shown at all, so a failure is another subject.
    this.#panel.load([chosen, Boolean(error)], () => {
      if (error) throw error;
      const order = (it) => -Object.keys(STATES).indexOf(it[1].state);
      const own = Object.entries(reply.streams).filter(([name]) => !chosen || name === chosen);
      const worstFirst = own.toSorted((one, other) => order(one) - order(other));
      fill(
        this.#list,
        worstFirst.map((each) => item(each, link)),
      );
      if (!own.length) return "There is no such stream.";
    });
  }
}
