// A workflow's steps from left to right, each in the state that it has in one run.

import { html, svg } from "./dom.js";
import { between, duration, rows, written } from "./format.js";

const [WIDTH, HEIGHT, GAP_X, GAP_Y, MARGIN] = [280, 88, 56, 20, 4];

/** @typedef {{step: Step, column: number, row: number}} Place */

/**
 * Each step comes after those that it waits for, and in their row if that is free.
 * @param {Step[]} steps
 */
function layOut(steps) {
  /** @type {Map<string, Place>} */
  const places = new Map();
  const taken = new Set();
  for (const step of steps) {
    const parents = step.after.flatMap((name) => places.get(name) ?? []);
    const behind = step.name === "on_failure" ? [...places.values()] : parents;
    const column = Math.max(-1, ...behind.map((place) => place.column)) + 1;
    let row = parents.length ? Math.min(...parents.map((place) => place.row)) : 0;
    while (taken.has(`${column} ${row}`)) row += 1;
    taken.add(`${column} ${row}`);
    places.set(step.name, { step, column, row });
  }
  return places;
}

/** @param {{column: number, row: number}} place */
const corner = ({ column, row }) => ({ x: MARGIN + column * (WIDTH + GAP_X), y: MARGIN + row * (HEIGHT + GAP_Y) });

/** @type {(from: Place, to: Place) => Element} */
function edge(from, to) {
  const [start, end] = [corner(from), corner(to)];
  const [x, y, endY] = [start.x + WIDTH, start.y + HEIGHT / 2, end.y + HEIGHT / 2];
  /** @type {(fromX: number, fromY: number, toY: number) => string} */
  const bend = (fromX, fromY, toY) =>
    `C${fromX + GAP_X / 2},${fromY} ${fromX + GAP_X / 2},${toY} ${fromX + GAP_X},${toY}`;
  // An edge that passes other columns runs between their rows.
  const lane = start.y + HEIGHT + GAP_Y / 2;
  const course =
    to.column - from.column > 1
      ? `${bend(x, y, lane)} H${end.x - GAP_X} ${bend(end.x - GAP_X, lane, endY)}`
      : bend(x, y, endY);
  return svg("path", { class: "edge", d: `M${x},${y} ${course} m-7,-4 l6,4 l-6,4` });
}

/** @type {(step: Step, record: StepRun | undefined, now: string) => string} */
function figures(step, record, now) {
  const pulse = record?.state === "running" ? step.pulse : null;
  if (pulse && pulse.lag_seconds !== null) return `lag ${duration(pulse.lag_seconds)}`;
  if (pulse) return `${rows(pulse.counts.read)}${pulse.done === null ? "" : ` · ${Math.round(pulse.done * 100)}%`}`;
  if (!record?.started) return "";
  const took = duration(
    Math.max(0, between(record.started, record.ended ?? (record.state === "running" ? now : record.started))),
  );
  const isCounted = record.state === "succeeded" && ["copy", "diff", "sql"].includes(step.kind);
  return isCounted ? `${rows(written(record))} · ${took}` : took;
}

/** @type {(place: Place, record: StepRun | undefined, now: string) => Element} */
function node(place, record, now) {
  const { step } = place;
  const state = record?.state ?? "idle";
  const isSpare = step.name === "on_failure" && ["idle", "skipped"].includes(state);
  const summary = isSpare ? "Runs if a step fails" : step.summary;
  const box = html(
    "div",
    { class: `step is-${state} ${isSpare ? "spare" : ""}`, "data-step": step.name, "data-state": state },
    html("div", { class: "line" }, html("strong", {}, step.name), html("span", { class: "kind" }, step.kind)),
    html("div", { class: "minor", title: summary }, summary),
    html(
      "div",
      { class: "line" },
      html("span", { class: "state" }, record?.kept ? "succeeded earlier" : state),
      html("span", { class: "minor" }, figures(step, record, now)),
    ),
  );
  return svg("foreignObject", { ...corner(place), width: WIDTH, height: HEIGHT }, box);
}

/**
 * @param {Detail} workflow
 * @param {Run | null} run
 */
export function graph({ steps, now }, run) {
  const places = layOut(steps);
  const all = [...places.values()];
  const edges = all.map((to) => to.step.after.flatMap((name) => places.get(name) ?? []).map((from) => edge(from, to)));
  const recordOf = (/** @type {Place} */ { step }) => run?.steps.find((record) => record.name === step.name);
  const last = corner({ column: Math.max(...all.map((at) => at.column)), row: Math.max(...all.map((at) => at.row)) });
  const [width, height] = [last.x + WIDTH + MARGIN, last.y + HEIGHT + GAP_Y];
  const picture = svg(
    "svg",
    { width, height, viewBox: `0 0 ${width} ${height}`, class: width < 1600 && "fits" },
    edges,
    all.map((place) => node(place, recordOf(place), now)),
  );
  return html("div", { class: "graph scrolls" }, picture);
}
