// What the server knows of its streams, from `api/v1/state`.

import { get } from "./api.js";

const TIMEOUT = 10_000;

/** The last reply. If the last request failed, it is the `error` instead. */
export const server = { reply: null, error: null };

const states = ({ state, streams } = { state: "current", streams: {} }) =>
  [state, ...Object.values(streams).map((it) => it.state)].filter((it) => it !== "current").join();

/** Says whether the figures should be read again: the server is back, or a state has changed. */
export async function readServer() {
  const [wasUnreachable, before] = [server.error?.status === 0, states(server.reply ?? undefined)];
  try {
    const reply = await get("api/v1/state", {}, undefined, { timeout: TIMEOUT, urgent: true });
    Object.assign(server, { reply, error: null });
    return wasUnreachable || states(reply) !== before;
  } catch (error) {
    server.error = error;
    return false;
  }
}

/**
 * `{since, catchingUp, awaitsDrain}` if one of these streams is behind. With no `names`, the
 * server's own summary decides.
 */
export function streamsBehind(names) {
  if (!server.reply) return null;
  const sources = names ? names.map((name) => server.reply.streams[name]) : [server.reply];
  const behind = sources.filter((source) => source && source.state !== "current");
  if (!behind.length) return null;
  const times = behind.map(({ as_of: time }) => time && Date.parse(time));
  return {
    since: times.every(Boolean) ? Math.min(...times) : null,
    catchingUp: behind.every(({ state }) => state === "catching_up"),
    awaitsDrain: behind.every((source) => source.waiting_for === "drain"),
  };
}
