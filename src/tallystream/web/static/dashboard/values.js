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
  return spelled(value).trim() ? spelled(value) : "(empty)";
}
