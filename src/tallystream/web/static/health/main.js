// The health page. What it shows is in its address, so a link shows the same to a colleague.

import { get, searchOf } from "../api.js";
import { el, fill, icon } from "../dom.js";
import { showProject, startPage } from "../frame.js";
import { Overview } from "./overview.js";
import { Clock } from "./parts.js";
import { Rejects } from "./rejects.js";

const WINDOWS = {
  "15m": "Last 15 minutes",
  "1h": "Last hour",
  "6h": "Last 6 hours",
  "24h": "Last 24 hours",
  "7d": "Last 7 days",
};

const views = { overview: new Overview(), rejects: new Rejects() };
const back = el("a", { class: "back", hidden: true }, icon("back"), "Overview");
const zone = el("span", { class: "muted zone" });
const place = el("div");
const streams = chooser("Stream", "stream", { "": "All streams" });
const windows = chooser("Window", "window", WINDOWS);

function chooser(label, name, choices) {
  const onchange = ({ target }) => go(link({ view: choice().view, [name]: target.value || null }));
  const options = Object.entries(choices).map(([value, text]) => el("option", { value }, text));
  return el("select", { "aria-label": label, onchange }, options);
}

function choice() {
  return Object.fromEntries(new URLSearchParams(location.search));
}

/** The address of this page with the same stream and window, but for the changes. */
function link(changes) {
  const { stream, window } = choice();
  return `health${searchOf({ stream, window, ...changes })}`;
}

function go(address) {
  history.pushState(null, "", address);
  refreshNow();
}

function showFrame(data) {
  showProject(data);
  document.title = `${data.project}: data health`;
  const options = data.streams.map(({ name }) => el("option", { value: name }, name));
  fill(streams, el("option", { value: "" }, "All streams"), options);
  streams.value = choice().stream ?? "";
  const clock = new Clock(data.window);
  fill(zone, `Times are ${clock.zone}`);
  const stream = (name) => data.streams.find((each) => each.name === name);
  return { data, clock, stream, link, choice: choice() };
}

async function refresh(signal) {
  const { stream, window = "1h", view } = choice();
  const shown = view === "rejects" ? views.rejects : views.overview;
  windows.value = window;
  streams.value = stream ?? "";
  back.hidden = shown === views.overview;
  back.href = link({});
  for (const each of Object.values(views)) each.element.hidden = each !== shown;
  showStates();
  const subject = { stream, window };
  const reading = get(shown.path, subject, signal).then(showFrame);
  await shown.show({ subject, reading, link, signal, choice: choice() });
  // Each panel shows any other failure itself.
  await reading.catch((error) => error.status === 403 && Promise.reject(error));
}

function showStates() {
  views.overview.states.show(choice().stream, link);
}

const main = document.querySelector("main");
views.rejects.element.hidden = true;
main.append(el("div", { class: "toolbar" }, back, streams, windows, zone), place);
place.append(views.overview.element, views.rejects.element);
main.addEventListener("click", (event) => {
  const anchor = event.target.closest("a");
  if (!anchor || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go(anchor.href);
});
const refreshNow = startPage(refresh, 10);
addEventListener("popstate", refreshNow);
setInterval(showStates, 500);
