// Inside another product's frame: asks that product for a token, and again before it expires.
// The other end is embed.js. The server's `frame-ancestors` decides which sites may be the parent.

import { now } from "./clock.js";
import { claims } from "./token.js";

/** The milliseconds between requests while there is no usable token. */
const RETRY = 10_000;

let askedAt;

function ask() {
  askedAt = Date.now();
  // The request holds nothing, so any parent may read it.
  parent.postMessage({ type: "tallystream:token-request" }, "*");
}

/** Asking when half of the remaining time has passed leaves room for further tries. */
function askIfDue(refused) {
  const left = claims()?.exp * 1000 - now();
  if (Date.now() - askedAt >= (left > 0 && !refused ? left : RETRY)) ask();
}

/** Calls `take` with each token. Resolves at the first answer, or once that is overdue. */
export function receiveTokens(take, isRefused) {
  return new Promise((resolve) => {
    addEventListener("message", ({ source, data }) => {
      if (source !== parent || data?.type !== "tallystream:token") return;
      if (typeof data.token === "string" && data.token) take(data.token);
      resolve();
    });
    setTimeout(resolve, RETRY);
    setInterval(() => askIfDue(isRefused()), 1000);
    ask();
  });
}
