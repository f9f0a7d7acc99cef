// Builds elements. Text only ever becomes a text node, so no value can turn into markup.

const SVG = "http://www.w3.org/2000/svg";
const ICONS = {
  back: "M10 3.5 5.5 8l4.5 4.5",
  close: "m4.5 4.5 7 7m0-7-7 7",
  down: "m4 6 4 4 4-4",
  download: "M8 2.5v7.5M5 7.25l3 3 3-3M3 13.25h10",
  filter: "M2.5 4h11M4.5 8h7M6.5 12h3",
  forward: "M6 3.5 10.5 8 6 12.5",
  theme: "M13.5 9.5A5.75 5.75 0 1 1 6.5 2.5a4.98 4.98 0 0 0 7 7Z",
};

/** An attribute named `onclick` or the like is a listener. False and null are left out. */
export function el(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) {
      element.setAttribute(name, value === true ? "" : value);
    }
  }
  element.append(...children.flat().filter((child) => child !== false && child != null));
  return element;
}

export function icon(name) {
  const svg = document.createElementNS(SVG, "svg");
  svg.setAttribute("class", "icon");
  svg.setAttribute("viewBox", "0 0 16 16");
  svg.setAttribute("aria-hidden", "true");
  svg.appendChild(document.createElementNS(SVG, "path")).setAttribute("d", ICONS[name]);
  return svg;
}

export function iconButton(name, label, onclick) {
  const attributes = { type: "button", class: "quiet", title: label, "aria-label": label, onclick };
  return el("button", attributes, icon(name));
}

/** Replaces the children if they differ. The focus stays on the one with the same `data-key`. */
export function fill(parent, ...children) {
  const next = el("div", {}, ...children);
  if (next.innerHTML === parent.innerHTML) return;
  const key = parent.contains(document.activeElement) && document.activeElement.dataset.key;
  parent.replaceChildren(...next.childNodes);
  if (key) parent.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
}
