// Light or dark: the system's choice, until the user makes another.

import { lastingStorage } from "./storage.js";
import { embedded } from "./token.js";

const KEY = "tallystream.theme";
const root = document.documentElement;
const system = matchMedia("(prefers-color-scheme: dark)");
const colours = new Map();

function apply() {
  colours.clear();
  // The product around a frame chooses for it. See embed.js.
  const framed = window.name.match(/^tallystream-(light|dark)$/)?.[1];
  root.style.colorScheme = (embedded ? framed : lastingStorage.getItem(KEY)) ?? "";
  dispatchEvent(new Event("themechange"));
}

export function toggleTheme() {
  if (lastingStorage.getItem(KEY) === (system.matches ? "light" : "dark")) {
    lastingStorage.removeItem(KEY);
  } else lastingStorage.setItem(KEY, system.matches ? "light" : "dark");
  apply();
}

/** A colour of base.css, such as `accent`, as it is in the present theme. */
export function colour(name) {
  if (colours.has(name)) return colours.get(name);
  const probe = root.appendChild(document.createElement("span"));
  probe.style.color = `var(--${name})`;
  const { color } = getComputedStyle(probe);
  probe.remove();
  colours.set(name, color);
  return color;
}

system.addEventListener("change", apply);
apply();
