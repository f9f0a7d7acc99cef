// A card for each cohort of the project: its mean curve above its table.

import { el, fill } from "../dom.js";
import { number } from "../format.js";
import { Card, offer } from "./card.js";
import { SHARE } from "./figures.js";
import { bucketCount, GRAINS, GrainSelect } from "./grains.js";
import { Plot } from "./plot.js";
import { change } from "./state.js";
import { cohortsOf, meanOf, periodText, rowsOf, triangle } from "./triangle.js";

const USUAL_PERIODS = 16;
const MOST_PERIODS = 100;
const FORMS = [
  ["", "Percentages"],
  ["counts", "Counts"],
];

export class Cohort {
  #plot = new Plot();
  #curve = el(
    "div",
    {},
    el("p", { class: "muted note key" }, "Mean of the complete periods, weighted by cohort size"),
    this.#plot.element,
  );
  // It outlives a refresh, so that it keeps its scroll position.
  #table = el("div", { class: "triangle", role: "region", tabindex: 0 });
  #legend = el(
    "p",
    { class: "muted note legend" },
    "* Incomplete: the period has not ended, or the range cuts it short.",
  );

  constructor(name) {
    const onchange = (event) => change({ [`show.${name}`]: event.target.value || null });
    this.form = el("select", { class: "quiet", "aria-label": "Percentages or counts", onchange });
    this.grain = new GrainSelect(`grain.${name}`, "Grain of the cohorts");
    this.card = new Card(`cohort:${name}`, {
      controls: [this.form, this.grain.element],
      content: [this.#curve, this.#table, this.#legend],
      wide: true,
    });
    this.element = this.card.element;
  }

  show(view, entry) {
    const periods = (grain) => bucketCount(view.range, grain);
    const grains = Object.keys(GRAINS).filter(
      (it) => periods(it) > 1 && periods(it) <= MOST_PERIODS,
    );
    const usual = (each) => periods(each) <= USUAL_PERIODS;
    const grain = this.grain.offer(view, grains.length ? grains : ["year"], usual);
    const counts = view.state.get(`show.${entry.name}`) === "counts";
    offer(this.form, FORMS, counts ? "counts" : "");
    fill(this.card.heading, entry.title);
    fill(this.card.note, `Each ${entry.actor} by the ${grain} of its first event`);
    this.#table.ariaLabel = `${entry.title} by cohort and period`;
    const parameters = view.parameters({ grain, share: !counts, ...view.untilNow });
    return this.card.load(view, entry, parameters, async () => {
      const reply = await view.query(entry, parameters);
      const cohorts = cohortsOf(reply);
      if (!cohorts.length)
        return view.where.length ? view.nothing : "No cohort starts in this range";
      const mean = meanOf(cohorts);
      fill(this.#table, triangle(cohorts, mean, { grain, counts }));
      this.#legend.hidden = !reply.incomplete.length;
      await this.#showCurve(entry, mean, grain);
      return () => rowsOf(cohorts, mean);
    });
  }

  /** It leaves out period 0, whose 100% would flatten the rest. */
  async #showCurve(entry, mean, grain) {
    const known = mean.slice(1, mean.findLastIndex(({ size }) => size) + 1);
    this.#curve.hidden = known.length < 2;
    if (this.#curve.hidden) return;
    await this.#plot.show({
      current: {
        metric: SHARE,
        points: known.map((details, index) => ({
          bucket: periodText(grain, index + 1),
          value: details.share,
          status: "complete",
          details,
        })),
      },
      title: `${entry.title}, the mean of the cohorts`,
      details: ({ value, size, cohorts }) => [
        ["Came back", `${number(value)} of ${number(size)}`],
        ["Cohorts", number(cohorts)],
      ],
    });
  }
}
