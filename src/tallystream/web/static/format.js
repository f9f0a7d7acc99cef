// Numbers and spans of time, as the reader's language writes them.

const SPANS = [
  ["day", 86_400],
  ["hour", 3600],
  ["minute", 60],
  ["second", 1],
];

/** Every digit of a whole number. A number given as text is not rounded through a double. */
export function number(value, places = 0, mostPlaces = places) {
  const digits = { minimumFractionDigits: places, maximumFractionDigits: mostPlaces };
  return new Intl.NumberFormat(undefined, digits).format(value);
}

export function percent(share) {
  const digits = share !== 0 && Math.abs(share) < 0.01 ? 2 : 1;
  return share.toLocaleString(undefined, { style: "percent", maximumFractionDigits: digits });
}

/** In the largest unit that fits, such as "3 hours" or "1.5 days". */
export function duration(seconds) {
  const [unit, size] = SPANS.find(([, length]) => seconds >= length) ?? SPANS.at(-1);
  const style = { style: "unit", unit, unitDisplay: "long", maximumFractionDigits: 1 };
  return (seconds / size).toLocaleString("en", style);
}
