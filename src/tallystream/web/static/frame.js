// What surrounds every page: the header, with the state of the figures.

import { setZone } from "./clock.js";
import { el, fill, iconButton } from "./dom.js";
import { keepFocus } from "./focus.js";
import { Refresher } from "./refresh.js";
import { inSession, showRefusal, signOutButton, startSession } from "./session.js";
import { indicator, notice } from "./status.js";
import { toggleTheme } from "./theme.js";
import { claims } from "./token.js";

const PAGES = { Metrics: "./", "Data health": "health", API: "docs" };

const main = document.querySelector("main");
const heading = el("h1");
const nav = el("nav", { "aria-label": "Pages", hidden: true });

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
    signOutButton,
  );
  const header = el("header", { class: "frame" }, heading, nav, indicator, tools, notice);
  main.before(header);
  const measure = () =>
    document.documentElement.style.setProperty("--frame-height", `${header.offsetHeight}px`);
  new ResizeObserver(measure).observe(header);
  showProject({ project: "Tallystream" });
}

/**
 * Shows the frame and calls `refresh(signal)`: now, and again every few seconds while the tab is
 * visible. Returns the function to call when the address has changed.
 */
export function startPage(refresh, seconds = 5) {
  const refresher = new Refresher(inSession(refresh), seconds, showRefusal);
  showFrame();
  keepFocus(main);
  startSession(refresher);
  nav.hidden = claims()?.role === "tenant";
  return () => refresher.restart();
}
