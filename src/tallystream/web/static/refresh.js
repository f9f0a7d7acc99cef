// Keeps a page up to date while its tab is visible.

import { now } from "./clock.js";
import { shownPanels } from "./panel.js";
import { indicator, showStatus } from "./status.js";
import { readServer, server } from "./streams.js";

/** After a slow round, the page rests for this many times as long. */
const REST = 4;
const LONGEST_REST = 60_000;
const SERVER_REST = 5000;

export class Refresher {
  #refresh;
  #rest;
  #refused;
  #timer;
  #outdated = false;
  #round = new AbortController();
  /** When each request is next made, by the browser's clock. */
  #due = { round: 0, server: 0 };
  #page = { paused: false, failure: null, refreshed: undefined };

  /** `refused(error)` is called when the server does not accept the caller. It is stopped then. */
  constructor(refresh, seconds, refused) {
    [this.#refresh, this.#rest, this.#refused] = [refresh, seconds * 1000, refused];
    indicator.addEventListener("click", () => {
      this.#page.paused = !this.#page.paused;
      this.#tick();
    });
    document.addEventListener("visibilitychange", () => this.#tick());
  }

  start() {
    this.#timer ??= setInterval(() => this.#tick(), 1000);
    this.#due.server = 0;
    this.#page.failure = null;
    this.restart();
  }

  /** For a new address: drops any round in progress and starts another, also while paused. */
  restart() {
    if (!this.#timer) return;
    for (const panel of shownPanels()) panel.invalidate();
    if (Date.now() >= this.#due.server) this.#readServer();
    this.#run();
    this.#show();
  }

  stop() {
    clearInterval(this.#timer);
    this.#timer = null;
    this.#round.abort();
  }

  #tick() {
    if (!this.#timer || document.hidden) return;
    if (!this.#page.paused && Date.now() >= this.#due.server) this.#readServer();
    if (!this.#page.paused && Date.now() >= this.#due.round) this.#run();
    this.#show();
  }

  /** It has a short timeout and its own turn, so it notices a hang long before a query does. */
  async #readServer() {
    const before = server.reply?.state;
    this.#due.server = Infinity;
    if (await readServer()) this.#outdated = true;
    this.#due.server = Date.now() + SERVER_REST;
    // A tenant's state has no cause, but a query's error has. So a rest ends early.
    const failsNow = before !== "failed" && server.reply?.state === "failed";
    if (failsNow && this.#due.round < Infinity) this.#due.round = 0;
    if (server.error?.status === 0) {
      this.#round.abort(server.error);
      for (const panel of shownPanels()) panel.fail(server.error);
    }
    this.#runIfOutdated();
    this.#show();
  }

  /** A round in progress ends first. */
  #runIfOutdated() {
    const idle = this.#timer && !this.#page.paused && this.#due.round !== Infinity;
    if (this.#outdated && idle) this.#run();
  }

  async #run() {
    this.#round.abort();
    const round = new AbortController();
    this.#round = round;
    this.#due.round = Infinity;
    this.#outdated = false;
    const [began, beganHere] = [now(), Date.now()];
    let failure = null;
    try {
      await this.#refresh(round.signal);
    } catch (error) {
      failure = error;
    }
    if (round !== this.#round || !this.#timer) return;
    this.#page.failure = failure;
    if (failure) for (const panel of shownPanels()) panel.fail(failure);
    else this.#page.refreshed = began;
    // Time that was spent waiting for a failure says nothing of the queries' cost.
    const failed = failure || shownPanels().some(({ error }) => error?.general);
    const rest = failed ? 0 : Math.min((Date.now() - beganHere) * REST, LONGEST_REST);
    this.#due.round = Date.now() + Math.max(this.#rest, rest);
    this.#runIfOutdated();
    this.#show();
  }

  #show() {
    if (!this.#timer) return;
    const { failure } = this.#page;
    const errors = [failure, server.error, ...shownPanels().map(({ error }) => error)];
    const refuses = (it) =>
      it?.sameToken && (it.status === 401 || (it.status === 403 && it === failure));
    const refusal = errors.find(refuses);
    if (!refusal) return showStatus(this.#page);
    this.stop();
    this.#refused(refusal);
  }
}
