// What stands in for a page while the server refuses its requests.

import { el } from "./dom.js";
import { currentToken, embedded, HOME } from "./token.js";

function form(onToken) {
  const input = el("input", {
    type: "password",
    required: true,
    autocomplete: "off",
    "aria-label": "Token",
  });
  const onsubmit = (event) => {
    event.preventDefault();
    onToken(input.value);
  };
  const help = ["Paste a token. An operator makes one with ", el("code", {}, "tallystream token")];
  return el(
    "form",
    { onsubmit },
    el("p", { class: "muted" }, help, "."),
    input,
    el("button", { class: "primary" }, "Sign in"),
  );
}

/** The server writes names between backticks. */
function reason(message) {
  const parts = message.split("`").map((part, i) => (i % 2 ? el("code", {}, part) : part));
  return el("p", { role: "alert" }, parts);
}

function content({ status, message }, onToken) {
  const tokenless = status === 401 && !currentToken();
  if (embedded) {
    return [
      el("h2", {}, "The figures cannot be shown"),
      reason(tokenless ? "This site has not given the dashboard a token." : message),
      el("p", { class: "muted" }, "This page will try again by itself."),
    ];
  }
  const elsewhere = status === 403 && location.pathname !== HOME;
  return [
    el("h2", {}, elsewhere ? "This page is for operators" : "Sign in"),
    !tokenless && reason(message),
    elsewhere && el("a", { href: "./" }, "Go to the dashboard"),
    form(onToken),
  ];
}

export function refusal(failure, onToken) {
  return el("section", { class: "card sign-in" }, content(failure, onToken));
}
