// Behind Rejects: the messages by class and field, what is parked and why, and drift.

import { get } from "../api.js";
import { el, fill } from "../dom.js";
import { number } from "../format.js";
import { card, count, messagesLink, table } from "./parts.js";

function none(text) {
  return el("p", { class: "muted" }, text);
}

function isChosen(row, { choice }) {
  return choice.of === row.stream && choice.class === row.class && choice.field === row.field;
}

function groups(view) {
  const { data, clock } = view;
  if (!data.rejects.length) return none("No message stands rejected.");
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
  return table(columns, data.rejects);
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

function parked({ data, clock }) {
  if (!data.parked.length) return [none("No message is parked.")];
  return data.parked.map((wait) => {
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
}

function drift({ data, clock }) {
  if (!data.drift.length) return [none("The last day's messages fit their contracts.")];
  return data.drift.map((finding) =>
    el(
      "article",
      {},
      el("p", {}, el("strong", {}, finding.stream), ": ", finding.summary),
      el(
        "p",
        { class: "muted" },
        `Since ${clock.at(finding.since)}.`,
        finding.example !== null && [" Such as ", el("code", {}, finding.example), "."],
        finding.lines !== "" && [" To take it, put this in ", el("code", {}, finding.section), ":"],
      ),
      finding.lines && el("pre", {}, finding.lines),
    ),
  );
}

export class Rejects {
  path = "api/v1/health/rejects";
  #groups = el("div", { class: "list" });
  #messages = el("div", { class: "messages" });
  #parked = el("div");
  #drift = el("div");
  #shown;
  element = el(
    "div",
    { class: "causes-view" },
    el(
      "div",
      {},
      card("Rejects", "Choose a class to read its messages", this.#groups, this.#messages),
    ),
    el(
      "div",
      {},
      card("Parked", "Released as soon as the row comes", this.#parked),
      card("Drift", "Where messages and contracts differ", this.#drift),
    ),
  );

  async show(view) {
    fill(this.#groups, groups(view));
    fill(this.#parked, ...parked(view));
    fill(this.#drift, ...drift(view));
    await this.#showMessages(view);
  }

  /** They are fetched once for each choice, so that they hold still while they are read. */
  async #showMessages(view) {
    const chosen = view.data.rejects.find((row) => isChosen(row, view));
    const subject = chosen && { stream: chosen.stream, class: chosen.class, field: chosen.field };
    if (JSON.stringify(subject) === this.#shown) return;
    const { rows } = chosen ? await get("api/v1/health/messages", subject, view.signal) : {};
    this.#shown = JSON.stringify(subject);
    if (!chosen) return fill(this.#messages);
    const cause = [chosen.stream, chosen.class, chosen.field].filter(Boolean).join(" · ");
    const newest = rows.length < chosen.kept ? `: the newest ${rows.length}` : "";
    const items = rows.map((row) => message(row, view.clock));
    fill(this.#messages, el("h3", {}, cause, newest), el("ol", {}, items));
    this.#messages.firstChild.scrollIntoView({ block: "nearest" });
  }
}
