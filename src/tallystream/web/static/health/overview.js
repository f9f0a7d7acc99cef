// The ledger and the six panels. They give no verdict: a colour only tells series apart.

import { plainText } from "../charts.js";
import { el, fill } from "../dom.js";
import { duration, number, percent } from "../format.js";
import { Panel } from "../panel.js";
import { colour } from "../theme.js";
import { bars, card, count, drawOverTime, messagesLink, series, sum, table } from "./parts.js";

const OUTCOMES = ["accepted", "skipped", "rejected", "parked"];
const STALE_SAMPLE_MS = 60_000;

function streamColumn({ link }) {
  const cell = ({ stream }) =>
    el("a", { href: link({ stream }), "data-key": stream, class: "plain" }, stream);
  return ["Stream", cell];
}

function swatch(name, text) {
  return el("span", { class: "swatch", style: `--tone: var(--${name})` }, text);
}

function total(rows, keys) {
  return [...Map.groupBy(rows, (row) => row.stream)]
    .map(([stream, own]) => ({
      stream,
      ...Object.fromEntries(keys.map((key) => [key, sum(own, key)])),
    }))
    .sort((a, b) => (a.stream < b.stream ? -1 : 1));
}

function freshness({ data, clock, ...view }, { figure, list }) {
  const written = data.freshness.filter((row) => row.written_at);
  if (!written.length) return "No row has reached a fact yet.";
  const age = (row) => (row.written_at ? clock.since(row.written_at) : "never");
  const at = (row) => (row.written_at ? clock.at(row.written_at) : "");
  // The stalest of the continuous streams: a fresh one must not hide it, nor a daily load pose as it.
  const live = written.filter((row) => view.stream(row.stream).continuous);
  const oldest = (live.length ? live : written).toSorted(
    (a, b) => b.age_seconds - a.age_seconds,
  )[0];
  const whose = data.freshness.length > 1 ? `since the last row of ${oldest.stream}` : "ago";
  fill(figure, el("strong", {}, age(oldest)), whose);
  const columns = [streamColumn(view), ["Last row", at, "number"], ["Age", age, "number"]];
  fill(list, table(columns, data.freshness));
}

async function flow({ data, clock, ...view }, { figure, chart, list }) {
  if (!data.flow.length) return "Nothing was delivered in this window.";
  const { step } = data.window;
  const rows = data.flow.map((row) => ({ ...row, first: row.deliveries - row.redeliveries }));
  const kept = Math.min(...data.ledger.map((row) => view.stream(row.stream).raw_seconds));
  const expired = clock.now - clock.from > kept * 1000 && `; raw rows last ${duration(kept)}`;
  fill(figure, el("strong", {}, number(sum(rows, "deliveries"))), "deliveries", expired);
  const columns = [
    streamColumn(view),
    count(swatch("accent", "First"), "first"),
    count(swatch("amber", "Redelivered"), "redeliveries"),
  ];
  fill(list, table(columns, total(rows, ["first", "redeliveries"])));
  const part = (name, key, tone) => ({
    name,
    marker: { color: colour(tone) },
    ...bars(step),
    ...series(clock, step, rows, key, 0),
  });
  const traces = () => [
    part("First", "first", "accent"),
    part("Redelivered", "redeliveries", "amber"),
  ];
  await drawOverTime(chart, clock, step, traces, { barmode: "stack" });
}

function rejects({ data, ...view }, { figure, list }) {
  const [rejected, arrived] = [sum(data.rejects, "rejected"), sum(data.rejects, "arrived")];
  const share = arrived ? `${percent(rejected / arrived)} of ${number(arrived)}` : "none arrived";
  fill(figure, el("strong", {}, number(rejected)), share);
  const causes = ({ stream }) =>
    el("a", { href: view.link({ stream, view: "rejects" }), class: "plain" }, stream);
  const columns = [
    ["Stream", causes],
    count("Arrived", "arrived"),
    count("Rejected", "rejected"),
    ["Share", (row) => (row.share === null ? "" : percent(row.share)), "number"],
  ];
  const cause = (row) =>
    el(
      "a",
      { href: messagesLink(view, row), class: "plain" },
      `${row.class} ${row.field} `,
      el("span", { class: "muted" }, `in ${row.stream}`),
    );
  const commonest = [["Commonest causes", cause], count("Rejected", "in_window")];
  fill(list, table(columns, data.rejects), rejected > 0 && table(commonest, data.causes));
}

async function convergence({ data, clock, ...view }, { figure, chart, list }) {
  if (!data.ledger.some((row) => view.stream(row.stream).continuous)) {
    return "This is for streams that are read from a topic all the time. There is none here.";
  }
  if (!data.convergence.length) return "Kafka's offsets were not sampled in this window.";
  const step = data.window.convergence_step;
  const rows = data.convergence.map((row) => ({ ...row, gap: row.produced - row.landed }));
  const gap = sum(rows, "gap");
  const side = gap < 0 ? "more landed than produced" : "more produced than landed";
  fill(figure, el("strong", {}, number(Math.abs(gap))), side);
  const columns = [
    streamColumn(view),
    count(swatch("faint", "Produced"), "produced"),
    count(swatch("accent", "Landed"), "landed"),
    count("Gap", "gap"),
  ];
  fill(list, table(columns, total(rows, ["produced", "landed", "gap"])));
  const part = (name, tone, place) => ({
    name,
    marker: { color: colour(tone) },
    ...bars(step, place, 2),
    ...series(clock, step, rows, name.toLowerCase()),
  });
  const traces = () => [part("Produced", "faint", 0), part("Landed", "accent", 1)];
  await drawOverTime(chart, clock, step, traces, { barmode: "overlay" });
}

async function lag({ data, clock, ...view }, { figure, chart, list }) {
  if (!data.ledger.some((row) => view.stream(row.stream).topic)) return "No stream has a topic.";
  if (!data.samples.length) return "Kafka has not given its offsets yet.";
  const { step } = data.window;
  const oldest = data.samples.map((row) => row.at).sort()[0];
  const stale = clock.now - Date.parse(oldest) > STALE_SAMPLE_MS;
  const when = stale ? `unread at the last sample, ${clock.since(oldest)} ago` : "unread";
  fill(figure, el("strong", {}, number(sum(data.samples, "lag"))), when);
  const tones = ["accent", "amber", "faint", "text", "muted"];
  const tone = (row) => tones[data.samples.indexOf(row) % tones.length];
  const group = (row) =>
    el(
      "a",
      { href: view.link({ stream: row.stream }), class: "plain", title: row.stream },
      swatch(tone(row), row.consumer_group),
    );
  const waiting = (row) => (row.lag_seconds ? duration(row.lag_seconds) : "");
  const columns = [["Group", group], count("Unread", "lag"), ["Waiting", waiting, "number"]];
  fill(list, table(columns, data.samples));
  const line = (sample) => {
    const own = data.lag.filter((row) => row.stream === sample.stream);
    return {
      name: plainText(sample.consumer_group),
      mode: "lines+markers",
      marker: { size: 3 },
      line: { width: 1.5, color: colour(tone(sample)) },
      cliponaxis: false,
      ...series(clock, step, own, "messages"),
    };
  };
  await drawOverTime(chart, clock, step, () => data.samples.map(line));
}

function snapshots({ data, clock, ...view }, { list }) {
  const streams = data.ledger.filter((row) => view.stream(row.stream).snapshot);
  if (!streams.length) return "No stream here comes in snapshots.";
  if (!data.snapshots.length) return "No snapshot has come yet.";
  const pause = (row) => (row.pause_seconds === null ? "" : duration(row.pause_seconds));
  const columns = [
    ...(streams.length > 1 ? [streamColumn(view)] : []),
    [
      streams.length > 1 ? "Snapshot" : `Snapshot of ${streams[0].stream}`,
      (row) => el("span", { title: row.load_id && `Load ${row.load_id}` }, row.snapshot),
    ],
    ["Came", (row) => clock.at(row.arrived_at), "number"],
    ["After", pause, "number"],
  ];
  fill(list, table(columns, data.snapshots));
}

const PANELS = { freshness, flow, rejects, convergence, lag, snapshots };
const CHARTED = [flow, convergence, lag];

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

export class Overview {
  path = "api/v1/health";
  element = el("div", { class: "overview" });
  #ledger = el("div", { class: "sum" });
  #causes = el("a", { class: "causes" }, "Messages by cause");
  #panels;

  #build(meanings) {
    this.#panels = Object.entries(PANELS).map(([name, show]) => {
      const parts = {
        figure: el("p", { class: "figure" }),
        chart: CHARTED.includes(show) && el("div", { class: "chart" }),
        list: el("div", { class: "list", tabindex: 0 }),
      };
      const panel = new Panel(...Object.values(parts));
      const section = card(name[0].toUpperCase() + name.slice(1), meanings[name], panel.element);
      if (show === rejects) {
        section.append(this.#causes);
        section.classList.add("leads");
      }
      return { show, parts, panel, section };
    });
    this.element.append(
      card("Ledger", "Distinct messages, ever", this.#ledger),
      ...this.#panels.map(({ section }) => section),
    );
  }

  async show(view) {
    if (!this.#panels) this.#build(view.data.meanings);
    const stream = (name) => view.data.streams.find((each) => each.name === name);
    fill(this.#ledger, ...ledger(view));
    this.#causes.href = view.link({ view: "rejects" });
    await Promise.all(
      this.#panels.map(({ show, parts, panel }) =>
        panel.load(null, () => show({ ...view, stream }, parts)),
      ),
    );
  }
}
