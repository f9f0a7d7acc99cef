// What surrounds every page: the header, signing in, the notice of a failure, and live refresh.

import { adoptToken, hasToken, setToken } from "./api.js";
import { el, fill, iconButton } from "./dom.js";
import { toggleTheme } from "./theme.js";

const PAGES = { Metrics: "./", "Data health": "health", API: "docs" };
/** After a slow round of refresh, the page rests for this many times as long. */
const REST = 4;

const main = document.querySelector("main");
const heading = el("h1");
const nav = el("nav", { "aria-label": "Pages", hidden: true });
const live = el("button", { type: "button", class: "quiet live", hidden: true });
const notice = el("p", { class: "notice", role: "alert", hidden: true });

function signIn(token) {
  setToken(token);
  location.reload();
}

function showSignIn(reason) {
  const input = el("input", { type: "password", required: true, "aria-label": "Token" });
  const submit = (event) => {
    event.preventDefault();
    signIn(input.value);
  };
  const help = ["Paste a token. An operator makes one with ", el("code", {}, "tallystream token")];
  main.replaceChildren(
    el(
      "form",
      { class: "card sign-in", onsubmit: submit },
      el("h2", {}, "Sign in"),
      el("p", { class: "muted" }, help, "."),
      hasToken() && el("p", { role: "alert" }, reason),
      input,
      el("button", { class: "primary" }, "Sign in"),
    ),
  );
  live.hidden = true;
  input.focus();
}

/** Names the project in the header. A tenant gets no links to the operator's pages. */
export function showProject({ project, tenant = null }) {
  const logo = el("img", { src: "static/logo.svg", alt: "", width: 24, height: 24 });
  fill(heading, logo, project, tenant && el("span", { class: "tenant", title: tenant }, tenant));
  nav.hidden = tenant !== null;
}

function showFrame() {
  for (const [name, href] of Object.entries(PAGES)) {
    const here = new URL(href, location).pathname === location.pathname;
    nav.append(el("a", { href, "aria-current": here && "page" }, name));
  }
  const tools = el(
    "div",
    { class: "tools" },
    live,
    iconButton("theme", "Switch between light and dark", toggleTheme),
    hasToken() &&
      el("button", { type: "button", class: "quiet", onclick: () => signIn(null) }, "Sign out"),
  );
  main.before(el("header", { class: "frame" }, heading, nav, tools), notice);
  showProject({ project: "Tallystream" });
  nav.hidden = hasToken();
}

/**
 * Shows the frame and calls `refresh(signal)`: now, and again every few seconds while the tab is
 * visible. Returns a function that drops any round in progress and starts another.
 */
export function startPage(refresh, seconds = 5) {
  let round = new AbortController();
  let timer;
  let paused = false;
  let signedOut = false;

  function showLive(state) {
    live.hidden = false;
    live.dataset.state = state;
    live.textContent = { live: "Live", paused: "Paused", failing: "Retrying" }[state];
    live.title = paused ? "Resume live refresh" : "Pause live refresh";
  }

  async function run() {
    if (signedOut) return;
    clearTimeout(timer);
    round.abort();
    round = new AbortController();
    const { signal } = round;
    const began = performance.now();
    let failure;
    try {
      await refresh(signal);
    } catch (error) {
      failure = error;
    }
    if (signal.aborted) return;
    signedOut = [401, 403].includes(failure?.status);
    notice.hidden = !failure || signedOut;
    fill(notice, failure && `${failure.message} The figures may be out of date.`);
    if (signedOut) return showSignIn(failure.message);
    showLive(paused ? "paused" : failure ? "failing" : "live");
    const rest = Math.min((performance.now() - began) * REST, 60_000);
    timer = setTimeout(tick, Math.max(seconds * 1000, rest));
  }

  function tick() {
    if (!paused && !document.hidden) run();
  }

  live.addEventListener("click", () => {
    paused = !paused;
    showLive(paused ? "paused" : "live");
    tick();
  });
  document.addEventListener("visibilitychange", tick);
  addEventListener("hashchange", () => location.hash.includes("token=") && location.reload());
  adoptToken();
  showFrame();
  queueMicrotask(run);
  return run;
}
