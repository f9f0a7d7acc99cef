// Signing in and out, and what a page does while the server refuses its token.

import { get } from "./api.js";
import { el, fill } from "./dom.js";
import { receiveTokens } from "./embedded.js";
import { checkAddress, clearHistory, finishClearing, markAddress } from "./history.js";
import { refusal } from "./refusal.js";
import {
  acceptedViewer,
  currentToken,
  embedded,
  endAllTokens,
  HOME,
  isEnded,
  setToken,
  viewer,
} from "./token.js";

const root = document.documentElement;
const main = document.querySelector("main");
const standIn = el("main");

export const signOutButton = el(
  "button",
  { type: "button", class: "quiet", hidden: true, onclick: signOut },
  "Sign out",
);

let refresher;
let leaving = false;

const reload = () => location.reload();
const isRefused = () => standIn.isConnected;

/** Takes the figures off the screen at once, since the next page may be slow to come. */
function leave(go) {
  leaving = true;
  refresher.stop();
  document.body.replaceChildren();
  go?.();
}

function signOut() {
  endAllTokens();
  followSignOut();
}

function followSignOut() {
  if (!isEnded()) return;
  setToken(null);
  leave(() => clearHistory(HOME));
}

export function showRefusal(failure) {
  root.toggleAttribute("data-refused", true);
  signOutButton.hidden = embedded || !currentToken();
  main.replaceWith(standIn);
  fill(standIn, refusal(failure, signIn));
  standIn.querySelector("a, input")?.focus();
}

function resume() {
  root.toggleAttribute("data-refused", false);
  signOutButton.hidden = embedded || !currentToken();
  standIn.replaceWith(main);
  refresher.start();
}

/** The earlier figures come back only once the server has accepted a token for the same viewer. */
async function signIn(token) {
  const earlier = acceptedViewer ?? history.state?.viewer;
  setToken(token);
  try {
    await get("api/v1/state", {}, undefined, { urgent: true });
  } catch (error) {
    if (!error.sameToken) return;
    const unchecked = acceptedViewer && error.general;
    if (unchecked || [401, 403].includes(error.status)) return showRefusal(error);
  }
  if (leaving) return;
  if (!earlier || earlier === viewer()) resume();
  else leave(() => clearHistory(location.pathname));
}

function renew(token) {
  if (isRefused()) return signIn(token);
  const earlier = acceptedViewer ?? viewer();
  setToken(token);
  if (earlier && viewer() && earlier !== viewer()) leave(() => clearHistory(location.pathname));
}

function linkedToken() {
  return new URLSearchParams(location.hash.slice(1)).get("token");
}

/** Takes `#token=...` out of the address, so that a copied link holds none. */
function takeLinkedToken() {
  const token = linkedToken();
  if (token === null) return;
  setToken(token);
  history.replaceState(null, "", location.pathname + location.search);
}

/** Wraps a page's `refresh`, so that it never reads an address that was someone else's. */
export function inSession(refresh) {
  return async (signal) => {
    checkAddress();
    markAddress();
    await refresh(signal).finally(() => leaving || markAddress());
  };
}

/** Starts `pageRefresher` once there is a token, or it is known that there is none. */
export async function startSession(pageRefresher) {
  refresher = pageRefresher;
  root.toggleAttribute("data-embedded", embedded);
  addEventListener("hashchange", () => linkedToken() !== null && leave(reload));
  addEventListener("storage", followSignOut);
  addEventListener("popstate", finishClearing);
  // The back button may bring a page back as it was, with its figures and its token.
  addEventListener("pagehide", ({ persisted }) => persisted && currentToken() && leave());
  addEventListener("pageshow", ({ persisted }) => persisted && leave(reload));
  if (finishClearing()) return leave();
  takeLinkedToken();
  followSignOut();
  const received = embedded && receiveTokens(renew, isRefused);
  await (currentToken() ? null : received);
  if (!leaving) resume();
}
