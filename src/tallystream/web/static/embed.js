// For another product's page, which imports this file from the Tallystream server.

const SERVER = new URL("..", import.meta.url);

/**
 * Shows the dashboard in `container`, in place of what is there, and returns its iframe.
 * `token` is a function that gives a new token, or a promise of one. It is called at the start
 * and before each token expires. `view` holds the parameters of the dashboard's address.
 */
export function embed(container, { token, view = "", theme = "system", title = "Metrics" }) {
  if (typeof token !== "function") {
    throw new TypeError("`token` must be a function that gives a new token each time.");
  }
  if (!["light", "dark", "system"].includes(theme)) {
    throw new TypeError('`theme` must be "light", "dark" or "system".');
  }
  const frame = document.createElement("iframe");
  // The page can read its frame's name before it first draws, and after any change of address.
  frame.name = `tallystream-${theme}`;
  frame.src = new URL(`?${new URLSearchParams(view)}`, SERVER);
  frame.title = title;
  Object.assign(frame.style, { display: "block", width: "100%", height: "100%", border: "0" });

  async function answer({ source, origin, data }) {
    if (source !== frame.contentWindow || origin !== SERVER.origin) return;
    if (data?.type !== "tallystream:token-request") return;
    let given = null;
    try {
      given = await token();
    } finally {
      // With no token, the frame says so and asks again later.
      source.postMessage({ type: "tallystream:token", token: given }, SERVER.origin);
    }
  }

  addEventListener("message", answer);
  container.replaceChildren(frame);
  return frame;
}
