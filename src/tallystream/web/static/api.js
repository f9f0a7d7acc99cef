// Requests to the server, with the token of this tab.

import { setClock } from "./clock.js";
import { currentToken, noteAccepted, tokenCount } from "./token.js";

/** The server ends a query after 60 seconds, and says so. */
const TIMEOUT = 70_000;
/** The server runs three of a caller's queries at once. A browser opens six connections. */
const AT_ONCE = 4;

class ApiError extends Error {
  /** A `status` of 0 means that no reply came. */
  constructor(status, message, tokenNumber = tokenCount) {
    super(message);
    this.status = status;
    this.tokenNumber = tokenNumber;
  }

  /** Whether the page still has the token that the request had. */
  get sameToken() {
    return this.tokenNumber === tokenCount;
  }

  /** Whether it concerns the whole page, not one query. */
  get general() {
    return [0, 401, 502, 503, 504].includes(this.status);
  }
}

function authorization() {
  return currentToken() ? { Authorization: `Bearer ${currentToken()}` } : {};
}

/** A list repeats its parameter. Null, undefined and false leave it out. */
export function searchOf(parameters) {
  const pairs = Object.entries(parameters).flatMap(([name, values]) =>
    [values].flat().flatMap((value) => (value == null || value === false ? [] : [[name, value]])),
  );
  return pairs.length ? `?${new URLSearchParams(pairs)}` : "";
}

let free = AT_ONCE;
const waiting = [];

/** Leaves connections free for an urgent request, and starts no timeout before its request. */
async function inTurn(send) {
  if (free) free--;
  else await new Promise((resolve) => waiting.push(resolve));
  try {
    return await send();
  } finally {
    if (waiting.length) waiting.shift()();
    else free++;
  }
}

async function request(url, signal, timeout) {
  const [headers, tokenNumber] = [authorization(), tokenCount];
  const late = AbortSignal.timeout(timeout);
  let reply;
  let body;
  try {
    reply = await fetch(url, { headers, signal: AbortSignal.any([late, signal ?? late]) });
    setClock(reply.headers.get("Date"));
    body = await reply.text();
  } catch {
    signal?.throwIfAborted();
    const wait = late.aborted ? ` It gave no reply in ${timeout / 1000} seconds.` : "";
    throw new ApiError(0, `Tallystream is not answering.${wait}`);
  }
  const isJson = reply.headers.get("Content-Type")?.startsWith("application/json");
  const answer = isJson && JSON.parse(body, exactly);
  if (reply.ok) noteAccepted(tokenNumber);
  if (reply.ok && answer) return answer;
  const other = `The server answered with status ${reply.status}, and with no figures.`;
  throw new ApiError(reply.status, answer?.error || other, tokenNumber);
}

/** An integer that a double cannot hold, such as a 64-bit id, keeps its digits as text. */
function exactly(_key, value, context) {
  const rounded = Number.isInteger(value) && !Number.isSafeInteger(value);
  return rounded && context ? context.source : value;
}

/** `path` is relative, such as `api/v1/catalogue`, so that a proxy may add a prefix. */
export function get(path, parameters = {}, signal = undefined, { timeout = TIMEOUT, urgent } = {}) {
  const send = () => request(path + searchOf(parameters), signal, timeout);
  return urgent ? send() : inTurn(send);
}
