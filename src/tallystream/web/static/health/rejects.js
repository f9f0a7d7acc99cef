// Behind Rejects: the messages by class and field, what is parked and why, and drift.

import { get } from "../api.js";
import { el, fill } from "../dom.js";
import { number } from "../format.js";
import { Panel } from "../panel.js";
import { drift } from "./drift.js";
import { card, count, messagesLink, table } from "./parts.js";

function none(text) {
  return el("p", { class: "muted" }, text);
}

function isChosen(row, { choice }) {
  return choice.of === row.stream && choice.class === row.class && choice.field === row.field;
}

function groups(view, content) {
  const { data, clock } = view;
  if (!data.rejects.length) return "No message stands rejected.";
  const cause = (row) => {
    const href = messagesLink(view, row);
    const current = isChosen(row, view) && "true";
    return el("a", { href, "data-key": href, "aria-current": current }, row.class);
  };
  const columns = [
    ["Stream", (row) => row.stream, "wider"],
    ["Class", cause, "whole"],
    ["Field or rule", (row) => row.field],
    count("In window", "in_window"),
    count("Kept", "kept"),
    ["Latest", (row) => clock.at(row.latest), "number wider"],
  ];
  fill(content, table(columns, data.rejects));
}

function message(row, clock) {
  const place = `${row.source ?? "partition"} ${row.partition}:${row.offset}`;
  const said = [clock.at(row.arrived_at), place, row.load_id && `load ${row.load_id}`];
  const cut = row.cut && `This is the start of its ${number(row.bytes)} bytes.`;
  const absent = row.withheld
    ? "The stream has a private field, so its text is not kept."
    : `The message is ${row.raw === null ? "a tombstone" : "empty"}.`;
  return el(
    "li",
    {},
    el("p", {}, row.reason, " ", el("span", { class: "muted" }, said.filter(Boolean).join(" · "))),
    row.raw ? el("pre", {}, row.raw) : none(absent),
    cut && none(cut),
  );
}

function remedy({ stream, class: kind }) {
  const command = el("code", {}, `tallystream replay ${stream}`);
  return kind === "dimension_gap" && el("p", {}, "Add the missing rows, then run ", command, ".");
}

function parked({ data, clock }, content) {
  if (!data.parked.length) return "No message is parked.";
  const waits = data.parked.map((wait) => {
    const waiting = `${number(wait.messages)} of ${wait.stream}`;
    const tries = `attempt ${wait.attempts} of ${wait.most_attempts}`;
    const key = ["Missing key", (row) => el("code", {}, row.key)];
    return el(
      "article",
      {},
      el("p", {}, el("strong", {}, waiting), " wait for a row of ", el("code", {}, wait.dimension)),
      none(`The oldest for ${clock.since(wait.since)}, after ${tries}.`),
      table([key, count("Messages", "messages")], wait.keys),
      wait.more_keys && none("Other keys are missing too."),
    );
  });
  fill(content, waits);
}

function part(show, attributes = {}) {
  const content = el("div", attributes);
  return { show, content, panel: new Panel(content) };
}

export class Rejects {
  path = "api/v1/health/rejects";
  #groups = part(groups, { class: "list" });
  #parked = part(parked);
  #drift = part(drift);
  #messages = part(null, { class: "messages" });
  /** The messages that were last read, and of which cause. */
  #read = {};
  element = el(
    "div",
    { class: "causes-view" },
    el(
      "div",
      {},
      card(
        "Rejects",
        "Choose a class to read its messages",
        this.#groups.panel.element,
        this.#messages.panel.element,
      ),
    ),
    el(
      "div",
      {},
      card("Parked", "Released as soon as the row comes", this.#parked.panel.element),
      card("Drift", "Where messages and contracts differ", this.#drift.panel.element),
    ),
  );

  async show({ subject, reading, signal, choice }) {
    const loads = [this.#groups, this.#parked, this.#drift].map(({ show, content, panel }) =>
      panel.load(subject, async () => show(await reading, content)),
    );
    const cause = { stream: choice.of, class: choice.class, field: choice.field };
    const { panel } = this.#messages;
    panel.element.hidden = !choice.of;
    loads.push(panel.load(cause, async () => this.#showMessages(await reading, cause, signal)));
    await Promise.all(loads);
  }

  /** They are fetched once for each choice, so that they hold still while they are read. */
  async #showMessages(view, cause, signal) {
    const chosen = view.data.rejects.find((row) => isChosen(row, view));
    if (!chosen) {
      this.#read = {};
      return "No message stands rejected for this cause.";
    }
    const [key, { content }] = [JSON.stringify(cause), this.#messages];
    // After a replay or an erasure there are fewer, and those on the page may be gone.
    if (key === this.#read.key && chosen.kept >= this.#read.kept) return;
    const { rows } = await get("api/v1/health/messages", cause, signal);
    const isNew = key !== this.#read.key;
    this.#read = { key, kept: chosen.kept };
    const title = [chosen.stream, chosen.class, chosen.field].filter(Boolean).join(" · ");
    const newest = `: the newest ${rows.length} at ${view.clock.at(view.clock.now)}`;
    const items = rows.map((row) => message(row, view.clock));
    fill(content, el("h3", {}, title, newest), remedy(chosen), el("ol", { tabindex: 0 }, items));
    if (isNew) content.firstChild.scrollIntoView({ block: "nearest" });
  }
}
