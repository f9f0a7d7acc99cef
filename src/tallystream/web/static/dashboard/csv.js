// Saves rows as CSV, in the form that the API writes.

import { spelled } from "./values.js";

const FORMULA = /^[=+\-@\t\r]/;
const NEGATIVE_NUMBER = /^-[\d.]+(e[+-]?\d+)?$/;

/** NULL is an empty field, and empty text is `""`. What a spreadsheet would run gets a `'`. */
function field(value) {
  if (value == null) return "";
  const plain = spelled(value);
  const text = FORMULA.test(plain) && !NEGATIVE_NUMBER.test(plain) ? `'${plain}` : plain;
  return /^$|[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

/** Each row is a list of pairs of a column and a value. A repeated column gains a `_`. */
export function csvOf(rows) {
  const columns = [];
  for (let [name] of rows[0] ?? []) {
    while (columns.includes(name)) name += "_";
    columns.push(name);
  }
  const lines = [columns, ...rows.map((row) => row.map(([, value]) => value))];
  return lines.map((line) => `${line.map(field).join(",")}\r\n`).join("");
}

export function saveCsv(rows, fileName) {
  const link = document.createElement("a");
  // Excel reads UTF-8 only after a byte order mark.
  link.href = URL.createObjectURL(new Blob(["\ufeff", csvOf(rows)], { type: "text/csv" }));
  link.download = fileName;
  link.click();
  URL.revokeObjectURL(link.href);
}
