// Columns and their values as text.

export function columnTitle(column) {
  const words = column.replace(/[_.]/g, " ").trim() || column;
  return words.charAt(0).toUpperCase() + words.slice(1);
}

/** A row's value of a `by` column. The API renames one whose name the row uses itself. */
export function groupOf(row, column) {
  return `by_${column}` in row ? row[`by_${column}`] : row[column];
}

export const spelled = (value) => (typeof value === "string" ? value : JSON.stringify(value));

export function valueText(value) {
  if (value === null) return "(none)";
  if (value === "") return "(empty)";
  // Quotes show outer spaces, and tell a real "(none)" from NULL.
  return /^\s|\s$|^\((none|empty)\)$/.test(spelled(value)) ? `“${value}”` : spelled(value);
}

/** A group's columns in an export. The `note` tells NULL from empty text in a spreadsheet too. */
export function groupColumns(row, column) {
  const value = groupOf(row, column);
  const note = value === null ? "NULL" : value === "" ? "Empty text" : null;
  return { group: [column, value], note: ["note", note] };
}
