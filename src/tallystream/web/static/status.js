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

/** The error that concerns the whole page, unless an answer since then has outdated it. */
function sharedError(failure, panels) {
  if (server.error || !panels.length) return server.error ?? failure;
  const allFail = panels.every(({ error }) => error);
  const outdated = ({ error, isReading }) => isReading && (!allFail || error.status === 0);
  const errors = panels.filter((it) => it.error && !outdated(it)).map(({ error }) => error);
  return errors.find((error) => error.general || error === failure || allFail);
}

/** `failure` is that of the last refresh, and `refreshed` is when the last good one began. */
function summary({ failure, refreshed, paused }, panels) {
  const statuses = panels.map(({ status }) => status);
  const [shared, behind] = [sharedError(failure, panels), streamsBehind()];
  const reads = (panels.length ? statuses.map((it) => it.readAt) : [refreshed]).filter(Boolean);
  const readAt = reads.length ? Math.min(...reads) : null;
  const overdue = statuses.filter((status) => status.overdue);
  const catchingUp = statuses.filter((status) => status.catchingUp);
  const times = [readAt, ...[behind ?? [], overdue, catchingUp].flat().map((it) => it.since)];
  const since = times.every(Boolean) ? Math.min(...times) : null;

  const told = server.error ? null : server.reply;
  const fails = told?.state === "failed";
  const slow = statuses.some((it) => it.slow) && "The server is slow to answer.";
  // A tenant is told no cause.
  const vague = behind && !behind.catchingUp && !shared && "The figures are not being updated.";
  // A store that is down explains a failed query too.
  const own = !(fails && told.cause) && (shared?.message ?? slow);
  const cause = [(behind && told?.cause) || vague, own].filter(Boolean).join(" ");

  const any = (state) => statuses.some((status) => status.state === state);
  const [state] = [
    ["failed", fails || (shared && !readAt)],
    ["stale", shared || (behind && !behind.catchingUp)],
    ["paused", paused],
    ["stale", overdue.length],
    ["catching_up", behind || catchingUp.length],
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
