// Plotly, with the pages' look.

import { colour } from "./theme.js";

const CONFIG = { displayModeBar: false, doubleClick: false, showTips: false };
const drawn = new Map();
/** Each element's last figure, as text. Most refreshes change nothing, and drawing is slow. */
const last = new WeakMap();

let library;

/** It is large, so the rest of the page does not wait for it. After a failure it is tried again. */
function loadLibrary() {
  library ??= new Promise((resolve, reject) => {
    const script = document.createElement("script");
    script.src = "libraries/plotly.min.js";
    script.onload = resolve;
    script.onerror = () => {
      library = undefined;
      script.remove();
      reject(new Error("The chart library did not load."));
    };
    document.head.append(script);
  });
  return library;
}

function withDefaults({ xaxis, yaxis, ...layout } = {}, element) {
  const font = { family: getComputedStyle(element).fontFamily, size: 12, color: colour("muted") };
  const axis = { fixedrange: true, automargin: true, zeroline: false, gridcolor: colour("line") };
  return {
    width: element.clientWidth,
    height: element.clientHeight,
    font,
    colorway: ["accent", "teal", "amber", "rose", "faint"].map(colour),
    paper_bgcolor: "rgba(0, 0, 0, 0)",
    plot_bgcolor: "rgba(0, 0, 0, 0)",
    margin: { l: 8, r: 8, t: 8, b: 8, pad: 6 },
    dragmode: false,
    hovermode: "x unified",
    hoverlabel: {
      bgcolor: colour("card"),
      bordercolor: colour("line"),
      font: { ...font, color: colour("text") },
    },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    xaxis: { ...axis, showgrid: false, tickangle: 0, spikethickness: -2, ...xaxis },
    yaxis: { ...axis, rangemode: "tozero", nticks: 5, ...yaxis },
    ...layout,
  };
}

async function redraw(element) {
  const plotly = window.Plotly;
  if (!plotly) return;
  if (!element.isConnected) {
    drawn.delete(element);
    last.delete(element);
    sizes.unobserve(element);
    plotly.purge(element);
  } else if (element.clientWidth) {
    const { traces, layout } = drawn.get(element)();
    const figure = [traces, withDefaults(layout, element)];
    const text = JSON.stringify(figure);
    if (text === last.get(element)) return;
    last.set(element, text);
    await plotly.react(element, ...figure, CONFIG);
  }
}

const sizes = new ResizeObserver((entries) => {
  for (const { target } of entries) redraw(target);
});

addEventListener("themechange", () => {
  for (const element of drawn.keys()) redraw(element);
});

/** `figure()` gives `{traces, layout}`. It is called again when the theme or the size changes. */
export async function draw(element, figure) {
  drawn.set(element, figure);
  await loadLibrary();
  sizes.observe(element);
  return redraw(element);
}

/** Plotly reads tags in names and labels. Pass users' text through this. */
export function plainText(text) {
  return String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}
