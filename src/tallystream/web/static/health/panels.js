// The six panels. Each fills its parts, or returns the text to show in their place.

import { plainText } from "../charts.js";
import { el, fill } from "../dom.js";
import { duration, number, percent } from "../format.js";
import { colour } from "../theme.js";
import { bars, count, drawOverTime, messagesLink, series, sum, table } from "./parts.js";
import { isLive, stateText } from "./states.js";

function streamColumn({ link }) {
  const cell = ({ stream }) =>
    el("a", { href: link({ stream }), "data-key": stream, class: "plain" }, stream);
  return ["Stream", cell];
}

function swatch(name, text) {
  return el("span", { class: "swatch", style: `--tone: var(--${name})` }, text);
}

function stateOf(data, stream) {
  return data.states.find((each) => each.stream === stream);
}

/** Sentences on the streams that are held up, so that an empty panel blames no producer. */
function waits(data) {
  const waiting = Map.groupBy(
    data.states.filter((each) => each.waiting_for),
    stateText,
  );
  const names = (own) => own.map((each) => each.stream).join(", ");
  return [...waiting].map(([text, own]) => ` ${names(own)}: ${text}.`).join("");
}

function total(rows, keys) {
  return [...Map.groupBy(rows, (row) => row.stream)]
    .map(([stream, own]) => ({
      stream,
      ...Object.fromEntries(keys.map((key) => [key, sum(own, key)])),
    }))
    .sort((a, b) => (a.stream < b.stream ? -1 : 1));
}

export function freshness({ data, clock, ...view }, { figure, list }) {
  const age = (row) => (row.written_at ? clock.since(row.written_at) : "never");
  const at = (row) => (row.written_at ? clock.at(row.written_at) : "");
  const never = data.freshness.filter((row) => !row.written_at).map((row) => row.stream);
  // The stalest of the live streams: a fresh one must not hide it, nor a daily load pose as it.
  const live = data.freshness.filter((row) => isLive(stateOf(data, row.stream)));
  const [oldest] = (live.length ? live : data.freshness).toSorted(
    (a, b) => b.age_seconds - a.age_seconds,
  );
  const whose = data.freshness.length > 1 ? `since the last row of ${oldest.stream}` : "ago";
  if (never.length) fill(figure, el("strong", {}, "No row yet"), `from ${never.join(", ")}`);
  else fill(figure, el("strong", {}, age(oldest)), whose);
  const columns = [streamColumn(view), ["Last row", at, "number"], ["Age", age, "number"]];
  fill(list, table(columns, data.freshness));
}

export async function flow({ data, clock, ...view }, { figure, chart, list }) {
  if (!data.flow.length) return `Nothing was delivered in this window.${waits(data)}`;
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

export function rejects({ data, ...view }, { figure, list }) {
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

export async function convergence({ data, clock, ...view }, { figure, chart, list }) {
  if (!data.ledger.some((row) => view.stream(row.stream).continuous)) {
    return "This is for streams that are read from a topic all the time. There is none here.";
  }
  if (!data.convergence.length) return "Kafka's offsets were not sampled in this window.";
  const step = data.window.convergence_step;
  const rows = data.convergence;
  const totals = total(rows, ["produced", "landed"]).map((row) => {
    const { state, lag: known } = stateOf(data, row.stream);
    // From the same sample as the Lag panel's figure.
    const lag = known === null ? null : data.samples.find((it) => it.stream === row.stream).lag;
    // A backlog from before the window lands without being produced in it, and would hide a gap.
    const gap = Math.max(0, row.produced - row.landed, lag ?? 0);
    const older = Math.max(0, row.landed - row.produced);
    return { ...row, gap, older, lag, catchingUp: state === "catching_up" && lag > 0 };
  });
  const [gap, older] = [sum(totals, "gap"), sum(totals, "older")];
  const caughtUp = totals.every((row) => row.lag === 0);
  const headline = (strong, text) => fill(figure, el("strong", {}, strong), text);
  if (totals.some((row) => row.catchingUp)) headline("Catching up", `${number(gap)} to go`);
  else if (gap || !older) headline(number(gap), "produced and not landed");
  else headline(caughtUp ? "Caught up" : "Backlog", `${number(older)} older ones landed`);
  const gapText = (row) => {
    if (row.gap || !row.older) return number(row.gap);
    return row.lag === 0 ? "caught up" : "unknown";
  };
  const columns = [
    streamColumn(view),
    count(swatch("faint", "Produced"), "produced"),
    count(swatch("accent", "Landed"), "landed"),
    ["Gap", gapText, "number"],
  ];
  fill(list, table(columns, totals));
  const part = (name, tone, place) => ({
    name,
    marker: { color: colour(tone) },
    ...bars(step, place, 2),
    ...series(clock, step, rows, name.toLowerCase()),
  });
  const traces = () => [part("Produced", "faint", 0), part("Landed", "accent", 1)];
  await drawOverTime(chart, clock, step, traces, { barmode: "overlay" });
}

/** `{since}` if a stream's last sample no longer tells its lag. */
export function unsampled(data, latest = {}) {
  const states = ({ stream }) => [stateOf(data, stream), latest[stream]];
  const old = data.samples.filter((row) => states(row).some((it) => it?.lag === null));
  return old.length ? { since: Math.min(...old.map((row) => Date.parse(row.at))) } : null;
}

export async function lag({ data, clock, ...view }, { figure, chart, list }) {
  if (!data.ledger.some((row) => view.stream(row.stream).topic)) return "No stream has a topic.";
  if (!data.samples.length) return "Kafka has not given its offsets yet.";
  const { step } = data.window;
  const old = unsampled(data);
  const never =
    data.states.filter((it) => view.stream(it.stream).topic).length - data.samples.length;
  const when = [
    old ? `unread at the last sample, ${clock.since(old.since)} ago` : "unread",
    never > 0 && `; ${never} never sampled`,
  ];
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

export function snapshots({ data, clock, ...view }, { list }) {
  const streams = data.ledger.filter((row) => view.stream(row.stream).snapshot);
  if (!streams.length) return "No stream here comes in snapshots.";
  if (!data.snapshots.length) return "No snapshot has come yet.";
  const failed = ({ stream }) => {
    const href = view.link({ stream, view: "rejects" });
    return el("a", { href, class: "failed" }, "failed: all rejected");
  };
  const pause = (row) => (row.pause_seconds === null ? "" : duration(row.pause_seconds));
  const columns = [
    ...(streams.length > 1 ? [streamColumn(view)] : []),
    [
      streams.length > 1 ? "Snapshot" : `Snapshot of ${streams[0].stream}`,
      (row) =>
        el(
          "span",
          { title: row.load_id && `Load ${row.load_id}` },
          row.snapshot || "Unreadable",
          row.failed && [" ", failed(row)],
        ),
    ],
    ["Came", (row) => clock.at(row.arrived_at), "number"],
    ["After", pause, "number"],
  ];
  fill(list, table(columns, data.snapshots));
}
