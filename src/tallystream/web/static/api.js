// Requests to the server, with the token of this tab.

import { tabStorage } from "./storage.js";

const KEY = "tallystream.token";

export class ApiError extends Error {
  /** A `status` of 0 means that no reply came. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  /** Whether it concerns the whole page, not one query. */
  get general() {
    return [0, 401, 502, 503, 504].includes(this.status);
  }
}

export function hasToken() {
  return tabStorage.getItem(KEY) !== null;
}

export function setToken(token) {
  // A character that no token has could not be sent in a header.
  if (token) tabStorage.setItem(KEY, token.replace(/[^\w.-]/g, ""));
  else tabStorage.removeItem(KEY);
}

/** Takes `#token=...` out of the address, so that a copied link holds none. */
export function adoptToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token === null) return;
  setToken(token);
  history.replaceState(null, "", location.pathname + location.search);
}

/** A list repeats its parameter. Null, undefined and false leave it out. */
export function searchOf(parameters) {
  const pairs = Object.entries(parameters).flatMap(([name, values]) =>
    [values].flat().flatMap((value) => (value == null || value === false ? [] : [[name, value]])),
  );
  return pairs.length ? `?${new URLSearchParams(pairs)}` : "";
}

async function request(path, parameters, signal) {
  const headers = hasToken() ? { Authorization: `Bearer ${tabStorage.getItem(KEY)}` } : {};
  let reply;
  let body;
  try {
    reply = await fetch(path + searchOf(parameters), { headers, signal });
    body = await reply.text();
  } catch {
    signal?.throwIfAborted();
    throw new ApiError(0, "Tallystream is not answering.");
  }
  if (reply.ok) return body;
  const ours = reply.headers.get("Content-Type") === "application/json" && JSON.parse(body).error;
  throw new ApiError(reply.status, ours || `The server answered with status ${reply.status}.`);
}

/** An integer that a double cannot hold, such as a 64-bit id, keeps its digits as text. */
function exactly(_key, value, context) {
  const rounded = Number.isInteger(value) && !Number.isSafeInteger(value);
  return rounded && context ? context.source : value;
}

/** `path` is relative, such as `api/v1/catalogue`, so that a proxy may add a prefix. */
export async function get(path, parameters = {}, signal = undefined) {
  return JSON.parse(await request(path, parameters, signal), exactly);
}

export async function downloadCsv(path, parameters, fileName) {
  const text = await request(path, { ...parameters, format: "csv" });
  const link = document.createElement("a");
  // Excel reads UTF-8 only after a byte order mark.
  link.href = URL.createObjectURL(new Blob(["\ufeff", text], { type: "text/csv" }));
  link.download = fileName;
  link.click();
  URL.revokeObjectURL(link.href);
}
