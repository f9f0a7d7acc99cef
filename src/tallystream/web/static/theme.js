// Light or dark: the system's choice, until the user makes another.

import { lastingStorage } from "./storage.js";

const KEY = "tallystream.theme";
const root = document.documentElement;
const system = matchMedia("(prefers-color-scheme: dark)");

function apply() {
  root.style.colorScheme = lastingStorage.getItem(KEY) ?? "";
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
  const probe = root.appendChild(document.createElement("span"));
  probe.style.color = `var(--${name})`;
  const { color } = getComputedStyle(probe);
  probe.remove();
  return color;
}

system.addEventListener("change", apply);
apply();
