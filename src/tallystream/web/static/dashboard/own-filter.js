// An operator's link may be filtered to the very tenant that opens it.

import { readFilter } from "./filters.js";
import { state } from "./state.js";

/** Takes such a filter out of the address. The tenant has no other rows, and not that column. */
export function dropOwnFilter({ tenant, tenant_columns: columns }) {
  const parameters = state();
  const filters = parameters
    .getAll("where")
    .map((text) => ({ text, ...readFilter(text, columns) }));
  const choices = filters.filter((it) => it.operator === "=" && columns.includes(it.column));
  const own = choices.filter(({ value }) => value === tenant).map(({ column }) => column);
  if (!own.length) return;
  // Several values of one column are alternatives, so the others go too.
  for (const { column, text } of choices) {
    if (own.includes(column)) parameters.delete("where", text);
  }
  const search = parameters.size ? `?${parameters}` : "";
  history.replaceState(history.state, "", location.pathname + search);
}
