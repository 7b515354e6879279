// Numbers, times and names as text.

const grouped = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 5 });
const dates = new Intl.DateTimeFormat("en", {
  month: "short",
  day: "numeric",
  hour: "2-digit",
  minute: "2-digit",
  second: "2-digit",
  hourCycle: "h23",
});
const naturally = new Intl.Collator("en", { numeric: true }).compare;

/** About four significant digits, and whole numbers in full. */
function number(value) {
  const size = Math.abs(value);
  if (size >= 1e15 || (size > 0 && size < 1e-3)) return value.toExponential(2);
  return size >= 1000 || Number.isInteger(value) ? grouped.format(value) : value.toPrecision(4);
}

/** A label on an axis. */
function tick(value) {
  const [size, round] = [Math.abs(value), Number(value.toPrecision(6))];
  if (size >= 1e15 || (size > 0 && size < 1e-4)) return round.toExponential();
  return size >= 1000 ? compact.format(value) : String(round);
}

function duration(seconds) {
  const whole = Math.floor(seconds);
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${seconds.toFixed(1)} s`;
  if (seconds < 3600) return `${Math.floor(whole / 60)} min ${whole % 60} s`;
  return `${Math.floor(whole / 3600)} h ${Math.floor(whole / 60) % 60} min`;
}

const percent = (share) => `${(share * 100).toFixed(1)}%`;
const counted = (count, noun) => `${grouped.format(count)} ${noun}${count === 1 ? "" : "s"}`;
const setting = (value) => (value === undefined ? "none" : String(value));
const runLabel = (run) => run.name ?? dates.format(new Date(run.started));

/** `model[seed=1]` as `model`. */
const withoutPoint = (name) => name.split("[")[0];

/** `model[rate=0.1,seed=1]` as `rate=0.1` and `seed=1`. */
const pointOf = (name) => /\[(.*)\]$/s.exec(name)?.[1].split(/,(?=[\w.]+=)/) ?? [];

/** A cell of a CSV file. Text that a spreadsheet would take for a formula gets an apostrophe. */
function csvCell(value) {
  const text = String(value ?? "");
  const isFormula = /^[=+\-@\t\r]/.test(text) && !/^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i.test(text);
  return `"${isFormula ? "'" : ""}${text.replaceAll('"', '""')}"`;
}
