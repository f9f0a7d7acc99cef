// What the server knows of its streams, from `api/v1/state`.

import { get } from "./api.js";

const TIMEOUT = 10_000;

/** The last reply. If the last request failed, it is the `error` instead. */
export const server = { reply: null, error: null };

export async function readServer() {
  try {
    const reply = await get("api/v1/state", {}, undefined, { timeout: TIMEOUT, urgent: true });
    Object.assign(server, { reply, error: null });
  } catch (error) {
    if (error.status === 404) server.reply = { state: "current", streams: {} };
    else server.error = error;
  }
}

/** `{since, catchingUp}` if one of these streams is behind. With no `names`, any stream counts. */
export function streamsBehind(names) {
  if (!server.reply || server.reply.state === "current") return null;
  const { state, as_of: asOf, streams = {} } = server.reply;
  const all = Object.values(streams);
  // The cause may be no stream, as when the store is unreachable.
  const byStream = names && all.some((stream) => stream.state !== "current");
  const states = byStream ? names.map((name) => streams[name]?.state ?? state) : [state];
  const behind = states.filter((each) => each !== "current");
  if (!behind.length) return null;
  const catchingUp = behind.every((each) => each === "catching_up");
  return { since: asOf && Date.parse(asOf), catchingUp };
}
