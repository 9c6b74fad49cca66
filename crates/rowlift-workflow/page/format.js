// Numbers and times, as people read them.

const WHOLE = new Intl.NumberFormat("en");
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const MOMENT = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeStyle: "medium" });

/** @param {number} value */
export const whole = (value) => WHOLE.format(value);

/** @param {number} value */
export const short = (value) => SHORT.format(value);

/** @param {string | number} time */
export const moment = (time) => MOMENT.format(new Date(time));

/** @param {number} count */
export const rows = (count) => `${whole(count)} ${count === 1 ? "row" : "rows"}`;

/** @param {Counts} counts */
export const written = (counts) => counts.inserted + counts.updated + counts.deleted;

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${Number(seconds.toFixed(1))} s`;
  const minutes = Math.floor(seconds / 60);
  if (minutes < 60) return `${minutes} min ${Math.floor(seconds % 60)} s`;
  const hours = Math.floor(minutes / 60);
  return hours < 48 ? `${hours} h ${minutes % 60} min` : `${Math.floor(hours / 24)} days`;
}

/** @type {(from: string, to: string) => number} */
export const between = (from, to) => (Date.parse(to) - Date.parse(from)) / 1000;

/**
 * @param {string} time
 * @param {string} now By the server's clock.
 */
export function relative(time, now) {
  const ahead = between(now, time);
  const span = duration(Math.round(Math.abs(ahead))).replace(/ min \d+ s$/, " min");
  if (Math.abs(ahead) < 1) return "now";
  return ahead > 0 ? `in ${span}` : `${span} ago`;
}

/**
 * @param {Run} run
 * @param {string} now
 */
export const lasted = (run, now) => duration(run.ended ? run.seconds : Math.max(0, between(run.started, now)));
