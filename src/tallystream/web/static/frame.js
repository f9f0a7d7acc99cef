// What surrounds every page: the header, with the state of the figures, and signing in.

import { adoptToken, hasToken, setToken } from "./api.js";
import { setZone } from "./clock.js";
import { el, fill, iconButton } from "./dom.js";
import { keepFocus } from "./focus.js";
import { Refresher } from "./refresh.js";
import { indicator, notice } from "./status.js";
import { toggleTheme } from "./theme.js";

const PAGES = { Metrics: "./", "Data health": "health", API: "docs" };

const main = document.querySelector("main");
const heading = el("h1");
const nav = el("nav", { "aria-label": "Pages", hidden: true });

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
  indicator.hidden = true;
  notice.hidden = true;
  input.focus();
}

/** Names the project in the header. A tenant gets no links to the operator's pages. */
export function showProject({ project, tenant = null, timezone }) {
  setZone(timezone);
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
    iconButton("theme", "Switch between light and dark", toggleTheme),
    hasToken() &&
      el("button", { type: "button", class: "quiet", onclick: () => signIn(null) }, "Sign out"),
  );
  const header = el("header", { class: "frame" }, heading, nav, indicator, tools, notice);
  main.before(header);
  const measure = () =>
    document.documentElement.style.setProperty("--frame-height", `${header.offsetHeight}px`);
  new ResizeObserver(measure).observe(header);
  showProject({ project: "Tallystream" });
  nav.hidden = hasToken();
}

/**
 * Shows the frame and calls `refresh(signal)`: now, and again every few seconds while the tab is
 * visible. Returns the function to call when the address has changed.
 */
export function startPage(refresh, seconds = 5) {
  addEventListener("hashchange", () => location.hash.includes("token=") && location.reload());
  adoptToken();
  showFrame();
  keepFocus(main);
  const refresher = new Refresher(refresh, seconds, ({ message }) => showSignIn(message));
  const restart = () => refresher.restart();
  queueMicrotask(restart);
  return restart;
}
