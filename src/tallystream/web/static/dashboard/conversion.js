// A funnel's conversion over time: the share of each bucket's first step that reaches another.

import { el, fill } from "../dom.js";
import { duration, number } from "../format.js";
import { Card, offer } from "./card.js";
import { daysBetween } from "./days.js";
import { SHARE } from "./figures.js";
import { bucketCount, GrainSelect, grainsFor, zoom } from "./grains.js";
import { Plot } from "./plot.js";
import { change } from "./state.js";

const USUAL_BUCKETS = 60;

export class Conversion {
  #plot = new Plot();

  constructor(name) {
    const onchange = (event) => change({ [`step.${name}`]: event.target.value });
    this.step = el("select", { class: "quiet", "aria-label": "Step to reach", onchange });
    this.grain = new GrainSelect(`grain.${name}`, "Grain of the conversion");
    const controls = [this.step, this.grain.element];
    this.card = new Card(`conversion:${name}`, { controls, content: [this.#plot.element] });
    this.element = this.card.element;
  }

  show(view, funnel) {
    const [first, ...later] = funnel.steps;
    const asked = view.state.get(`step.${funnel.name}`);
    const step = later.includes(asked) ? asked : funnel.steps.at(-1);
    const choices = later.map((each) => [each, `To ${each}`]);
    offer(this.step, choices, step);
    this.step.hidden = later.length < 2;
    const usual = (each) => bucketCount(view.range, each) <= USUAL_BUCKETS;
    const grain = this.grain.offer(view, grainsFor(view.range), usual);
    fill(this.card.heading, `${funnel.title} over time`);
    fill(
      this.card.note,
      `“${step}” as a share of “${first}”`,
      funnel.ordered && `, by the ${grain} of the first step`,
    );
    const parameters = view.parameters({ grain, share: true, timing: funnel.ordered });
    return this.card.load(view, funnel, parameters, async () => {
      const { rows, freshness } = await view.query(funnel, parameters);
      const [starts, ends] = [first, step].map((name) => rows.filter((row) => row.step === name));
      if (!starts.some(({ value }) => value)) return view.nothing;
      const buckets = ends.map(({ bucket }) => bucket);
      const now = Date.parse(freshness.as_of);
      const latest = buckets.findLastIndex((bucket) => Date.parse(bucket) <= now);
      const length = Math.max(latest, starts.map(({ value }) => value > 0).lastIndexOf(true)) + 1;
      const values = ends.slice(0, length).map(({ share }) => share);
      const before = funnel.steps[funnel.steps.indexOf(step) - 1];
      await this.#plot.show({
        current: { metric: SHARE, buckets, values },
        running: view.running ? latest : -1,
        grain,
        title: this.card.heading.textContent,
        details: (at) => [
          [step, `${number(ends[at].value)} of ${number(starts[at].value)}`],
          ends[at].median_seconds != null && [
            `Median after ${before}`,
            duration(ends[at].median_seconds),
          ],
        ],
        open: daysBetween(view.range.from, view.range.to) > 1 && ((bucket) => zoom(bucket, grain)),
      });
    });
  }
}
