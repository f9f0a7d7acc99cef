// The token of this page, and where it is kept.

import { lastingStorage, tabStorage } from "./storage.js";

/** Whether the page is inside another product's frame. See embedded.js. */
export const embedded = window.parent !== window;
/** The dashboard's path. Behind one proxy, each server has its own, and its own token. */
export const HOME = new URL(".", location).pathname;

const TOKEN = `tallystream.token:${HOME}`;
const LAST_SIGN_OUT = `tallystream.sign-out:${HOME}`;

/** Each sign-out changes this for all tabs, also for one that is asleep or on another site. */
export function lastSignOut() {
  return embedded ? null : lastingStorage.getItem(LAST_SIGN_OUT);
}

/** A frame keeps its token in memory alone, so it needs no storage and leaves nothing behind. */
let held = embedded ? null : JSON.parse(tabStorage.getItem(TOKEN));

/** How many tokens this page has been given. A refusal concerns only the one that was sent. */
export let tokenCount = 0;

export function currentToken() {
  return held?.after === lastSignOut() ? held.token : null;
}

/** Whether a sign-out, in any tab, has ended the token that this tab holds. */
export function isEnded() {
  return held !== null && currentToken() === null;
}

export function setToken(text) {
  // A character that no token has could not be sent in a header.
  const token = text?.replace(/^\W*Bearer\s/i, "").replace(/[^\w.-]/g, "");
  held = text ? { token: token || "-", after: lastSignOut() } : null;
  tokenCount++;
  if (embedded) return;
  if (held) tabStorage.setItem(TOKEN, JSON.stringify(held));
  else tabStorage.removeItem(TOKEN);
}

export function endAllTokens() {
  lastingStorage.setItem(LAST_SIGN_OUT, String(Date.now()));
}

/** What the token says of itself, or null. Only the server checks it. */
export function claims() {
  try {
    return JSON.parse(atob(currentToken().split(".")[1].replaceAll("-", "+").replaceAll("_", "/")));
  } catch {
    return null;
  }
}

/** Who the token is for, or null. A renewed token has the same viewer. */
export function viewer() {
  const said = claims();
  return said && JSON.stringify([said.role, said.tenant]);
}

/** The first viewer that the server has accepted, whose figures the page may hold. */
export let acceptedViewer = null;

export function noteAccepted(tokenNumber) {
  if (tokenNumber === tokenCount) acceptedViewer ??= viewer();
}
