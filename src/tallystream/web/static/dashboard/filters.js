// Filters as the API writes them, and as the page words them.

import { spelled, valueText } from "./values.js";

export const OPERATORS = new Map([
  ["=", "is"],
  ["!=", "is not"],
  ["<", "<"],
  ["<=", "≤"],
  [">", ">"],
  [">=", "≥"],
]);
const OPERATOR = /!=|<=|>=|[=<>]/;

export const needsOrder = (operator) => !operator.match(/^!?=$/);

export function filterOf(column, value, operator = "=") {
  if (value === null) return `${column} ${OPERATORS.get(operator)} null`;
  // Without spaces, `<` before the value `=a` would be read as `<=`.
  const space = operator.match(/^[<>]$/) && spelled(value).match(/^[=>]/) ? " " : "";
  return [column, operator, spelled(value)].join(space);
}

/** The name of one of `columns` may itself hold what looks like an operator. */
export function readFilter(text, columns = []) {
  const test = !text.includes("=") && text.trim().match(/^(.*\S)\s+is\s+(not\s+)?null$/i);
  if (test) return { column: test[1], operator: test[2] ? "!=" : "=", value: null };
  const ends = columns
    .filter((name) => text.startsWith(name) && !text.slice(name.length).trim().search(OPERATOR))
    .map((name) => name.length);
  const skipped = Math.max(0, ...ends);
  const found = text.slice(skipped).match(OPERATOR);
  if (!found) return { column: text.trim(), operator: "=", value: "" };
  const column = text.slice(0, skipped + found.index);
  const value = text.slice(column.length + found[0].length);
  const spaced = column !== column.trimEnd();
  return { column: column.trim(), operator: found[0], value: spaced ? value.trim() : value };
}

export function conditionWords({ operator, value }) {
  return [OPERATORS.get(operator), valueText(value)];
}
