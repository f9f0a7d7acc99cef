// The state of the whole page and the age of its figures, which the header keeps in view.

import { ageText } from "./clock.js";
import { el, fill } from "./dom.js";
import { shownPanels, staleText } from "./panel.js";
import { server, streamsBehind } from "./streams.js";

const TITLES = {
  loading: "Loading",
  current: "Live",
  paused: "Paused",
  catching_up: "Catching up",
  stale: "Stale",
  partly_failed: "Partly failed",
  failed: "Failed",
};

export const indicator = el("button", { type: "button", class: "quiet live", hidden: true });
export const notice = el("p", { class: "notice", role: "alert", hidden: true });

/** `failure` is that of the last refresh, and `refreshed` is when the last good one began. */
function summary({ failure, refreshed, paused }, panels) {
  const statuses = panels.map(({ status }) => status);
  const errors = panels.map(({ error }) => error).filter(Boolean);
  const allFail = errors.length === panels.length;
  const shared = failure ?? server.error ?? errors.find(({ general }) => general || allFail);
  const behind = streamsBehind();
  const reads = (panels.length ? statuses.map((it) => it.readAt) : [refreshed]).filter(Boolean);
  const readAt = reads.length ? Math.min(...reads) : null;
  const since = readAt && (behind ? behind.since && Math.min(behind.since, readAt) : readAt);

  const slow = statuses.some((it) => it.slow) && "The server is slow to answer.";
  // The server's own cause, such as a store that is down, explains a failed query too.
  const known = !server.error && behind && server.reply.cause;
  const causes = [
    known || (behind && !shared && "New events are delayed."),
    shared?.message ?? slow,
  ];
  const fails = !server.error && server.reply?.state === "failed";
  const cause = (known && fails ? [known] : causes).filter(Boolean).join(" ");

  const any = (state) => statuses.some((status) => status.state === state);
  const [state] = [
    ["failed", fails || (shared && !readAt)],
    ["stale", shared || (behind && !behind.catchingUp)],
    ["paused", paused],
    ["stale", statuses.some(({ overdue }) => overdue)],
    ["catching_up", behind],
    ["partly_failed", any("failed")],
    ["loading", any("loading") || !readAt || !server.reply],
    ["current", true],
  ].find(([, holds]) => holds);
  return { state, readAt, since, cause };
}

export function showStatus(page) {
  const panels = shownPanels();
  for (const panel of panels) panel.render();
  const { state, readAt, since, cause } = summary(page, panels);
  indicator.hidden = false;
  indicator.dataset.state = state;
  indicator.title = page.paused ? "Resume live refresh" : "Pause live refresh";
  const title = page.paused && state !== "paused" ? `${TITLES[state]}, paused` : TITLES[state];
  const age = since ? ageText(since) : readAt && `read ${ageText(readAt)}`;
  fill(indicator, [title, age].filter(Boolean).join(" · "));
  const behind = readAt && ["stale", "catching_up", "failed"].includes(state);
  const said = [behind && `${staleText(since, state === "catching_up")}.`, cause].filter(Boolean);
  notice.hidden = !said.length;
  fill(notice, said.join(" "));
}
