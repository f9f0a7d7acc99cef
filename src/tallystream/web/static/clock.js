// The server's time, in milliseconds. The reader's own clock may be wrong.

/** A `Date` header is up to about two seconds behind. */
const TOLERANCE = 5000;

let offset = 0;
let timeZone;

export const onServer = (browserTime) => browserTime + offset;
export const now = () => onServer(Date.now());

export function setClock(dateHeader) {
  const ahead = Date.parse(dateHeader) - Date.now();
  if (Math.abs(ahead - offset) > TOLERANCE) offset = ahead;
}

/** The project's zone. Without one that the browser knows, times name the zone that they use. */
export function setZone(name) {
  try {
    timeZone = name && new Intl.DateTimeFormat("en", { timeZone: name }).resolvedOptions().timeZone;
  } catch {
    timeZone = undefined;
  }
}

/** With its date, unless that is today. */
export function clockText(time) {
  const day = (at) => new Date(at).toLocaleDateString(undefined, { timeZone, dateStyle: "medium" });
  const parts = { timeZone, timeStyle: timeZone ? "medium" : "long", hourCycle: "h23" };
  const clock = new Date(time).toLocaleTimeString(undefined, parts);
  return day(time) === day(now()) ? clock : `${day(time)}, ${clock}`;
}

export function ageText(time) {
  const seconds = (now() - time) / 1000;
  if (seconds < 10) return "just now";
  const units = { d: 86_400, h: 3600, min: 60, s: 1 };
  const [unit, size] = Object.entries(units).find(([, length]) => seconds >= length);
  return `${Math.floor(seconds / size)} ${unit} ago`;
}
