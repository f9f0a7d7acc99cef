// Where messages and contracts differ, with the lines and commands that settle it.

import { el, fill } from "../dom.js";

function advice({ condition, section, lines, commands }) {
  return el(
    "div",
    { class: "advice" },
    el("p", {}, `${condition}, put this under `, el("code", {}, section), ":"),
    el("pre", { class: "lines" }, lines),
    commands.length > 0 && el("p", {}, "Then run:"),
    commands.length > 0 && el("pre", { class: "commands" }, commands.join("\n")),
  );
}

function finding(found, clock) {
  return el(
    "article",
    {},
    el("p", {}, el("strong", {}, found.stream), ": ", found.summary),
    el(
      "p",
      { class: "muted" },
      `Since ${clock.at(found.since)}.`,
      ...(found.example === null ? [] : [" Such as ", el("code", {}, found.example), "."]),
    ),
    [found, ...found.alternatives].filter(({ lines }) => lines).map(advice),
  );
}

export function drift({ data, clock }, content) {
  if (!data.drift.length) return "No drift was found in the last day's messages.";
  fill(
    content,
    data.drift.map((each) => finding(each, clock)),
  );
}
