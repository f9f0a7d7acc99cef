// The metrics dashboard. Everything on it follows from the catalogue and the address.

import { get } from "../api.js";
import { el, fill } from "../dom.js";
import { showProject, startPage } from "../frame.js";
import { Panel } from "../panel.js";
import { Breakdowns } from "./breakdowns.js";
import { Section } from "./card.js";
import { Cohort } from "./cohorts.js";
import { addDays, CLOCK, DATE, dayOf, timeText, wall } from "./days.js";
import { Funnel } from "./funnels.js";
import { Headlines } from "./headlines.js";
import { dropOwnFilter } from "./own-filter.js";
import { CumulativeSeries, MainSeries, YearSeries } from "./series.js";
import { Toolbar } from "./toolbar.js";
import { View } from "./view.js";

const CATALOGUE_LIFE = 60_000;

const toolbar = new Toolbar();
const headlines = new Headlines();
const charts = [new MainSeries(), new CumulativeSeries(), new YearSeries()];
const breakdowns = new Breakdowns();
const funnels = new Section("funnels", Funnel);
const cohorts = new Section("cohorts", Cohort);
const problems = el("p", { class: "notice", role: "alert", hidden: true });
const retention = el("p", { class: "muted", role: "status", hidden: true });
const footer = el("footer", { class: "muted" });
const [top, ...small] = charts.map(({ element }) => element);
const metrics = el(
  "div",
  { class: "stack" },
  el("div", { class: "overview" }, headlines.element, top),
  el("div", { class: "grid small" }, small),
  breakdowns.element,
);
const board = el(
  "div",
  { class: "stack", hidden: true },
  problems,
  toolbar.element,
  retention,
  metrics,
  funnels.element,
  cohorts.element,
  footer,
);
const blank = new Panel();
blank.element.classList.add("card", "blank");

let held = { until: 0 };

/** Its span of data takes a query, so it is read again each round only while there is none. */
async function readCatalogue(signal) {
  if (Date.now() >= held.until) {
    const catalogue = await get("api/v1/catalogue", {}, signal);
    const toMidnight = wall(addDays(dayOf(catalogue.now), 1)) - wall(catalogue.now);
    const life = catalogue.first ? Math.min(CATALOGUE_LIFE, toMidnight) : 0;
    held = { catalogue, until: Date.now() + life };
  }
  return held.catalogue;
}

/** What stands in for the dashboard while there is nothing to show. */
function welcome({ metrics, funnels, cohorts, first, tenant }) {
  const code = (text) => el("code", {}, text);
  const say = (title, ...text) => [el("h2", {}, title), el("p", { class: "muted" }, text)];
  const defined = metrics.length + funnels.length + cohorts.length > 0;
  if (defined && first) return null;
  if (tenant !== null) return say("No data yet", "Your figures will appear here as events arrive.");
  if (!defined) {
    return say(
      "No metrics yet",
      "Add one to ",
      code("tallystream.yaml"),
      " and run ",
      code("tallystream apply"),
      ".",
    );
  }
  return say(
    "Waiting for the first event",
    "Send one to a stream's topic, or load a file with ",
    code("tallystream load STREAM FILE"),
    ". If you have, ",
    el("a", { href: "health" }, "Data health"),
    " shows where it went.",
  );
}

function showFreshness({ freshness, catalogue }) {
  if (!freshness) return;
  const second = { ...CLOCK, second: "2-digit" };
  const batch =
    freshness.last_batch_at && timeText(freshness.last_batch_at, { ...DATE, ...second });
  const facts = [`Read at ${timeText(freshness.as_of, second)}`, batch && `Last batch ${batch}`];
  fill(footer, [...facts, `Times are in ${catalogue.timezone}`].filter(Boolean).join(" · "));
}

async function refresh(signal) {
  const catalogue = await readCatalogue(signal);
  showProject(catalogue);
  dropOwnFilter(catalogue);
  document.title = `${catalogue.project} · Tallystream`;
  const instead = welcome(catalogue);
  board.hidden = Boolean(instead);
  blank.element.hidden = !instead;
  if (instead) {
    return blank.load(null, () => fill(blank.content, instead));
  }
  const view = new View(catalogue, signal);
  problems.hidden = !view.problems.length;
  fill(problems, view.problems.join(" "));
  metrics.hidden = !view.metric;
  const parts = view.metric ? [charts[0], headlines, charts[1], breakdowns, charts[2]] : [];
  await Promise.all([toolbar, ...parts, funnels, cohorts].map((part) => part.show(view)));
  signal.throwIfAborted();
  showFreshness(view);
  retention.hidden = !view.dataStarts;
  if (view.dataStarts) {
    fill(retention, `The data starts on ${dayOf(view.dataStarts)}. Older rows are not kept.`);
  }
}

document.querySelector("main").append(blank.element, board);
addEventListener("popstate", startPage(refresh));
