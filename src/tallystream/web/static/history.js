// Keeps one viewer's addresses, with their filters, from whoever uses the tab next.

import { tabStorage } from "./storage.js";
import { acceptedViewer, embedded, HOME, lastSignOut, viewer } from "./token.js";

const CLEARING = `tallystream.clearing:${HOME}`;
/** The parameters that the embedding product chose, which are no viewer's own. */
const START = embedded && !history.state?.viewer ? location.search : "";

/** Records whose address this is. */
export function markAddress() {
  if (!acceptedViewer) return;
  const mark = { viewer: acceptedViewer, after: lastSignOut() };
  if (!history.state?.viewer) history.replaceState(mark, "");
  // Under the pages' referrer policy, `clearHistory` can read this of an entry, but not its URL.
  window.navigation?.updateCurrentEntry({ state: HOME });
}

/** Drops the parameters of an address that was marked for someone else, or before a sign-out. */
export function checkAddress() {
  const mark = history.state;
  const foreign = mark?.after !== lastSignOut() || (viewer() && mark.viewer !== viewer());
  if (mark?.viewer && foreign) history.replaceState(null, "", location.pathname + START);
}

/**
 * Loads `path`, with no other page of this server left in the tab's history. A page cannot
 * delete entries, but a new entry drops all that come after the present one. So this goes back to
 * the first, and `finishClearing` goes on there. `checkAddress` covers any that are out of reach.
 */
export function clearHistory(path) {
  // A frame shares its history with the product around it.
  if (embedded) return startAgain(path + START);
  const first = window.navigation?.entries().find((entry) => entry.getState() === HOME);
  const steps = first ? first.index - window.navigation.currentEntry.index : 0;
  tabStorage.setItem(CLEARING, path);
  if (steps < 0) history.go(steps);
  else finishClearing();
}

/** Says whether the page is about to be loaded again. */
export function finishClearing() {
  const path = !embedded && tabStorage.getItem(CLEARING);
  if (!path) return false;
  tabStorage.removeItem(CLEARING);
  history.replaceState(null, "", HOME);
  history.pushState(null, "", HOME);
  startAgain(path);
  return true;
}

function startAgain(address) {
  history.replaceState(null, "", address);
  location.reload();
}
