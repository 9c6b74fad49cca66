// Bars for runs, and areas for what a live flow does over time.

import { html, svg } from "./dom.js";
import { duration, moment, short } from "./format.js";

/**
 * A round number that is at least the greatest value.
 * @param {Point[]} points
 */
function ceiling(points) {
  const most = Math.max(...points.map((point) => point.value), 0) || 1;
  const unit = 10 ** Math.floor(Math.log10(most));
  return unit * ([1, 2, 4, 6, 8].find((factor) => unit * factor >= most) ?? 10);
}

/** @type {(slots: number, ...marks: Content[]) => Element} */
const canvas = (slots, ...marks) =>
  svg("svg", { class: "marks", viewBox: `0 0 ${slots} 100`, preserveAspectRatio: "none", role: "img" }, marks);

/**
 * The latest is on the right.
 * @param {Point[]} points
 * @param {number} slots
 */
export function bars(points, slots, top = Math.max(...points.map((point) => point.value), 1e-9), least = 30) {
  /** @type {(point: Point, index: number) => Element} */
  const bar = (point, index) => {
    const height = Math.max(least, (point.value / top) * 100);
    const box = { x: slots - points.length + index + 0.16, y: 100 - height, width: 0.68, height };
    return svg("rect", { ...box, class: `bar is-${point.state}` }, svg("title", {}, point.title));
  };
  return canvas(slots, points.map(bar));
}

/** @param {Point[]} points */
export function area(points, top = ceiling(points)) {
  const line = points.map((point, index) => `${index},${(99 - (point.value / top) * 98).toFixed(1)}`).join(" ");
  const last = points.length - 1;
  /** @type {(point: Point, index: number) => Content} */
  const probe = (point, index) =>
    point.value > 0 &&
    svg("rect", { class: "probe", x: index - 0.5, width: 1, height: 100 }, svg("title", {}, point.title));
  const shapes = [svg("polygon", { points: `0,100 ${line} ${last},100` }), svg("polyline", { points: line })];
  return canvas(last, shapes, points.map(probe));
}

/**
 * Rows a second and lag, up to the last whole sample.
 * The server has no sample for a time at which nothing happened.
 * @param {Summary} workflow
 * @param {string} now
 * @param {number} seconds
 */
export function series(workflow, now, seconds) {
  const step = workflow.sample_seconds;
  const last = Math.floor(Date.parse(now) / 1000 / step) * step - step;
  const known = new Map(workflow.samples.map((sample) => [sample.time, sample]));
  const times = Array.from({ length: seconds / step + 1 }, (_, index) => last - seconds + index * step);
  /** @type {(value: (time: number) => number, spell: (value: number) => string) => Point[]} */
  const points = (value, spell) =>
    times.map((time) => ({ value: value(time), title: `${moment(time * 1000)}: ${spell(value(time))}` }));
  return {
    rates: points((time) => (known.get(time)?.rows ?? 0) / step, perSecond),
    lags: points((time) => known.get(time)?.lag_seconds ?? 0, duration),
  };
}

/** @param {number} rate */
export const perSecond = (rate) => `${short(rate)} rows/s`;

/**
 * @param {{title: string, note: string, from: string, to: string, spell: (value: number) => string}} labels
 * @param {Point[]} points
 * @param {number} [slots] With these it has bars.
 */
export function plot({ title, note, from, to, spell }, points, slots) {
  const top = ceiling(points);
  /** @param {string} text */
  const tick = (text) => html("span", {}, text);
  return html(
    "section",
    { class: "card", "aria-label": title },
    html("header", {}, html("h2", {}, title), html("span", { class: "minor" }, note)),
    html(
      "div",
      { class: "plot" },
      html("div", { class: "ticks" }, [spell(top), spell(top / 2), "0"].map(tick)),
      html("div", { class: "field" }, slots ? bars(points, slots, top, 1.5) : area(points, top)),
      html("div", { class: "span" }, tick(from), tick(to)),
    ),
  );
}
