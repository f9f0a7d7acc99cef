// The one model of state for every part of a page that shows figures.
//
// loading  Nothing has been read for what is asked. Any earlier content is dimmed.
// current  The content was just read, and the streams that feed it are up to date.
// empty    The same, with nothing to show.
// stale    The content is right only as of `since`: reading it again failed or is overdue, or
//          a stream that feeds it is behind.
// failed   What is asked could not be read. The `cause` takes the place of the content.

import { clockText, onServer } from "./clock.js";
import { el, fill } from "./dom.js";

const SLOW = 10_000;
/** Longer than any pause between two refreshes. A paused or hidden page gets this old. */
const OLD = 90_000;

const panels = new WeakMap();

/** The panels that the page shows, outside its dialogs. */
export function shownPanels() {
  const elements = [...document.querySelectorAll("main .panel:not(dialog *)")];
  return elements.filter((it) => it.checkVisibility()).flatMap((it) => panels.get(it) ?? []);
}

export class Panel {
  #message = el("p", { class: "message" });
  #label = el("p", { class: "since" });
  #subject;
  /** The last read that succeeded, with its `subject` and any `empty` text. */
  #read = null;
  /** The read in progress, with when it began (`at`) and whether streams were `behind` then. */
  #reading = null;
  #invalidated = false;
  error = null;
  /** Gives `{since, catchingUp}` while the streams that feed the panel are behind. */
  behind = () => null;

  constructor(...content) {
    this.content = el("div", { class: "content" }, ...content);
    this.element = el("div", { class: "panel" }, this.content, this.#message, this.#label);
    panels.set(this.element, this);
    this.render();
  }

  /**
   * Runs `work`, which reads and fills the content, or returns the text of an empty state.
   * `subject` is what is asked for, as any JSON. A failure becomes the state, and is not thrown.
   * Give `behind` here if what is read while the streams are behind lacks some of their events.
   */
  async load(subject, work, behind = undefined) {
    this.behind = behind ?? this.behind;
    const key = JSON.stringify(subject);
    if (key !== this.#subject) {
      this.error = null;
      if (this.#read) this.#read.subject = undefined;
    }
    const reading = { at: Date.now(), behind: behind?.() };
    [this.#subject, this.#reading, this.#invalidated] = [key, reading, false];
    this.render();
    try {
      const empty = await work();
      if (reading !== this.#reading) return;
      [this.#read, this.error] = [{ ...reading, subject: key, empty }, null];
    } catch (error) {
      if (reading !== this.#reading) return;
      if (error.name !== "AbortError") this.error = error;
    }
    this.#reading = null;
    this.render();
  }

  /** Until the next `load`, the content may not be what is asked for. */
  invalidate() {
    [this.#invalidated, this.#reading, this.error] = [true, null, null];
    this.render();
  }

  /** In place of a `load`, when the content is known to be what is asked for. */
  keep() {
    this.#invalidated = false;
    this.render();
  }

  get isReading() {
    return this.#reading !== null;
  }

  /** For a failure before `load` was reached. */
  fail(error) {
    this.error = error;
    this.render();
  }

  /**
   * With content, also `readAt`, and `since`: the time that the figures are as of, or null if that
   * is not known. `overdue` says that the page's own reading makes it stale, not a stream.
   */
  get status() {
    const [read, cause] = [this.#read, this.error?.message];
    if (!read || read.subject !== this.#subject || this.#invalidated) {
      return cause ? { state: "failed", cause } : { state: "loading" };
    }
    // What was read while a stream was behind stays stale until it is read again.
    const [behind, readAt] = [read.behind ?? this.behind(), onServer(read.at)];
    const times = {
      readAt,
      since: behind ? behind.since && Math.min(behind.since, readAt) : readAt,
    };
    const slow = Boolean(this.#reading) && Date.now() - this.#reading.at > SLOW;
    const { catchingUp, awaitsDrain } = behind ?? {};
    const recovered = behind && !catchingUp && !awaitsDrain && !this.behind();
    if (cause || slow || recovered || Date.now() - read.at > OLD) {
      return { state: "stale", ...times, cause, slow, overdue: true };
    }
    if (behind) return { state: "stale", ...times, catchingUp, awaitsDrain };
    return { state: read.empty ? "empty" : "current", ...times };
  }

  render() {
    const { state, since, cause, catchingUp, awaitsDrain } = this.status;
    const shown = state !== "failed" && this.#read && !this.#read.empty;
    this.element.dataset.state = state;
    this.element.dataset.shows = shown ? "content" : "message";
    this.element.setAttribute("aria-busy", state === "loading");
    fill(this.#message, state === "failed" ? cause : state !== "loading" && this.#read.empty);
    // The page's notice gives a cause that all panels share.
    const own = cause && !this.error.general && `. ${cause}`;
    // A stream that a scheduler drains is behind most of the time, and that is no fault.
    const routine = awaitsDrain && since && `As of ${clockText(since)}, the last drain`;
    this.#label.classList.toggle("routine", Boolean(routine));
    fill(this.#label, state === "stale" && [routine || staleText(since, catchingUp), own]);
  }
}

export function staleText(since, catchingUp) {
  if (catchingUp) return since ? `Catching up from ${clockText(since)}` : "Catching up";
  return since ? `Stale since ${clockText(since)}` : "Stale";
}
