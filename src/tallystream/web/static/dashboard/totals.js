// Reads many metrics' figures for a range in few requests.

/** A request is kept well within the API's limit of measures. */
const MOST = 20;

/** The names of metrics whose own request failed. They stay out of the shared ones meanwhile. */
const failing = new Set();

export class Totals {
  #view;
  #batches = new Map();

  constructor(view) {
    this.#view = view;
  }

  /** Gives `{value, reply}`. Calls that are made before the next `await` share their requests. */
  async read(metric, parameters) {
    const shared = !failing.has(metric.name) && (await this.#shared(metric, parameters));
    if (shared) return { value: shared.rows[0][metric.name], reply: shared };
    try {
      const reply = await this.#view.query(metric, parameters);
      failing.delete(metric.name);
      return { value: reply.rows[0].value, reply };
    } catch (error) {
      if (isOwn(error)) failing.add(metric.name);
      throw error;
    }
  }

  /** The reply, or null if the metric must be read alone. */
  #shared(metric, parameters) {
    // A formula waits for one state of its facts. Other metrics need not wait with it.
    const key = JSON.stringify([parameters, metric.formula && metric.facts.toSorted()]);
    let batch = this.#batches.get(key);
    if (!batch || batch.metrics.length === MOST) {
      const metrics = [];
      batch = { metrics, reply: Promise.resolve().then(() => this.#send(metrics, parameters)) };
      this.#batches.set(key, batch);
    }
    batch.metrics.push(metric);
    return batch.reply;
  }

  async #send(metrics, parameters) {
    this.#batches.clear();
    if (metrics.length === 1) return null;
    try {
      return await this.#view.query(metrics, { ...parameters, separately: true });
    } catch (error) {
      if (isOwn(error)) return null;
      throw error;
    }
  }
}

/** Whether one metric could be the cause. */
const isOwn = (error) => error.name !== "AbortError" && !error.general && error.status !== 429;
