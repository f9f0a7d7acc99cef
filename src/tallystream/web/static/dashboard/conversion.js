// A funnel's conversion over time: the share of each bucket's first step that reaches another.

import { el, fill } from "../dom.js";
import { duration, number } from "../format.js";
import { offer } from "./card.js";
import { ChartCard } from "./chart-card.js";
import { daysBetween } from "./days.js";
import { SHARE } from "./figures.js";
import { bucketCount, GrainSelect, grainsFor, zoom } from "./grains.js";
import { lineOf } from "./points.js";
import { change } from "./state.js";

const USUAL_BUCKETS = 60;

export class Conversion {
  constructor(name) {
    const onchange = (event) => change({ [`step.${name}`]: event.target.value });
    this.step = el("select", { class: "quiet", "aria-label": "Step to reach", onchange });
    this.grain = new GrainSelect(`grain.${name}`, "Grain of the conversion");
    this.card = new ChartCard(`conversion:${name}`, [this.step, this.grain.element]);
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
      funnel.ordered && funnel.within_seconds === null && `. A later ${grain} has had less time`,
    );
    const parameters = view.parameters({ grain, share: true, timing: funnel.ordered });
    return this.card.chart(view, funnel, { ...parameters, step }, async () => {
      const reply = await view.query(funnel, parameters);
      const [starts, ends] = [first, step].map((name) =>
        reply.rows.filter((it) => it.step === name),
      );
      if (!starts.some(({ value }) => value)) return view.nothing;
      const cells = ends.map(({ bucket, value, share, median_seconds }, index) => ({
        bucket,
        value: share,
        hasRows: starts[index].value > 0,
        details: { step, started: starts[index].value, reached: value, median_seconds },
      }));
      const before = funnel.steps[funnel.steps.indexOf(step) - 1];
      return {
        current: lineOf(reply, SHARE, cells, {
          starts: reply.data_starts,
          readTo: view.behind(funnel)?.since,
          openFor: funnel.within_seconds * 1000,
        }),
        grain,
        details: ({ started, reached, median_seconds: seconds }) => [
          [step, `${number(reached)} of ${number(started)}`],
          seconds != null && [`Median after ${before}`, duration(seconds)],
        ],
        open: daysBetween(view.range.from, view.range.to) > 1 && ((bucket) => zoom(bucket, grain)),
      };
    });
  }
}
