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
  const among = (state) => statuses.filter((status) => status.state === state);
  const behind = streamsBehind();
  const times = (panels.length ? statuses : [{ since: refreshed }]).map(({ since }) => since);
  if (behind) times.push(behind.since);
  const known = times.filter((time) => time !== undefined);
  const since = known.length && !known.includes(null) ? Math.min(...known) : null;

  const errors = panels.map(({ error }) => error).filter(Boolean);
  const allFail = errors.length > 0 && errors.length === panels.length;
  const shared = failure ?? server.error ?? errors.find(({ general }) => general || allFail);
  const slow = statuses.some(({ slow }) => slow) && "The server is slow to answer.";
  const cause = shared?.message || (behind && server.reply.cause) || slow || "";

  const figures = panels.length ? statuses.some(({ since }) => since !== undefined) : refreshed;
  if (shared && !figures) return { state: "failed", cause };
  if (!shared && server.reply?.state === "failed") return { state: "failed", since, cause };
  const stale = among("stale").some(({ catchingUp }) => !catchingUp);
  if (shared || (behind && !behind.catchingUp)) return { state: "stale", since, cause };
  if (paused) return { state: "paused", since, cause };
  if (stale) return { state: "stale", since, cause };
  if (behind) return { state: "catching_up", since, cause };
  if (among("failed").length) return { state: "partly_failed", since };
  const loading = among("loading").length || !figures || !server.reply;
  return { state: loading ? "loading" : "current", since };
}

export function showStatus(page) {
  const panels = shownPanels();
  for (const panel of panels) panel.render();
  const { state, since, cause } = summary(page, panels);
  indicator.hidden = false;
  indicator.dataset.state = state;
  indicator.title = page.paused ? "Resume live refresh" : "Pause live refresh";
  const title = page.paused && state !== "paused" ? `${TITLES[state]}, paused` : TITLES[state];
  fill(indicator, since ? `${title} · ${ageText(since)}` : title);
  const behind = ["stale", "catching_up"].includes(state) || (state === "failed" && since);
  const said = [behind && `${staleText(since, state === "catching_up")}.`, cause].filter(Boolean);
  notice.hidden = !said.length;
  fill(notice, said.join(" "));
}
