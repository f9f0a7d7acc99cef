// The streams' states, the ledger and the six panels.

import { el, fill } from "../dom.js";
import { number } from "../format.js";
import { Panel } from "../panel.js";
import { server } from "../streams.js";
import { convergence, flow, freshness, lag, rejects, snapshots, unsampled } from "./panels.js";
import { card, sum } from "./parts.js";
import { States } from "./states.js";

const OUTCOMES = ["accepted", "skipped", "rejected", "parked"];
const PANELS = { freshness, flow, rejects, convergence, lag, snapshots };
const CHARTED = [flow, convergence, lag];
const SAMPLED = [convergence, lag];

function ledger({ data, link }) {
  const figure = (key, sign, href) =>
    el(
      href ? "a" : "div",
      { href, class: "plain", "data-sign": sign, "data-key": key },
      el("strong", {}, number(key === "drift" ? data.drift : sum(data.ledger, key))),
      { lost: "lost in Kafka", drift: "drift findings" }[key] ?? key,
    );
  const causes = link({ view: "rejects" });
  return [
    figure("arrived"),
    OUTCOMES.map((key, index) => figure(key, index ? "+" : "=", index > 1 && causes)),
    figure("lost"),
    figure("drift", null, causes),
  ];
}

function build([name, show]) {
  const parts = {
    figure: el("p", { class: "figure" }),
    chart: CHARTED.includes(show) && el("div", { class: "chart" }),
    list: el("div", { class: "list", tabindex: 0 }),
  };
  const panel = new Panel(...Object.values(parts));
  const section = card(name[0].toUpperCase() + name.slice(1), "", panel.element);
  return { name, show, parts, panel, section };
}

export class Overview {
  path = "api/v1/health";
  states = new States();
  #sum = el("div", { class: "sum" });
  #ledger = new Panel(this.#sum);
  #causes = el("a", { class: "causes" }, "Messages by cause");
  #panels = Object.entries(PANELS).map(build);
  element = el("div", { class: "overview" });

  constructor() {
    const wide = [
      this.states.element,
      card("Ledger", "Distinct messages, ever", this.#ledger.element),
    ];
    for (const each of wide) each.classList.add("wide");
    const { section } = this.#panels.find(({ show }) => show === rejects);
    section.append(this.#causes);
    section.classList.add("leads");
    this.element.append(...wide, ...this.#panels.map((each) => each.section));
  }

  async show({ subject, reading, link }) {
    this.#causes.href = link({ view: "rejects" });
    const six = this.#panels.map(({ name, show, parts, panel, section }) =>
      panel.load(subject, async () => {
        const view = await reading;
        fill(section.querySelector("header p"), view.data.meanings[name]);
        if (SAMPLED.includes(show))
          panel.behind = () => unsampled(view.data, server.reply?.streams);
        return show(view, parts);
      }),
    );
    const total = this.#ledger.load(subject, async () => fill(this.#sum, ...ledger(await reading)));
    await Promise.all([total, ...six]);
  }
}
