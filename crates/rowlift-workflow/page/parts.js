// What the overview and a workflow's page share.

import { html } from "./dom.js";
import { moment, relative } from "./format.js";

/** @param {string} state */
export const badge = (state) => html("span", { class: `badge is-${state}` }, state);

/** @type {(name: string, run?: number) => string} */
export const linkTo = (name, run) => `#/${encodeURIComponent(name)}${run ? `/${run}` : ""}`;

/** @type {(time: string, now: string) => Element} */
export const when = (time, now) => html("time", { datetime: time, title: moment(time) }, relative(time, now));

/** @type {(main: Content, below: Content) => Content} */
export const stacked = (main, below) => [html("div", {}, main), below && html("div", { class: "minor" }, below)];

/** @type {(label: string, value: Content, note: Content, state?: string) => Element} */
export const tile = (label, value, note, state) =>
  html(
    "div",
    { class: `card tile ${state ? `is-${state}` : ""}` },
    html("div", { class: "label" }, label),
    html("div", { class: "figure" }, value),
    html("div", { class: "minor" }, note),
  );

/** @type {(failure: Failure, heading?: string) => Element} */
export const trouble = (failure, heading) =>
  html(
    "div",
    { class: "trouble is-failed" },
    heading && html("strong", {}, heading),
    html("div", { class: "message" }, failure.message),
    failure.fix && html("div", { class: "fix" }, `Fix: ${failure.fix}`),
  );

/**
 * @param {string[]} headings Those of columns of numbers begin with `>`.
 * @param {Content} rows
 */
export function table(headings, rows) {
  const cells = headings.map((text) => html("th", { class: text.startsWith(">") && "number" }, text.replace(">", "")));
  const whole = html("table", {}, html("thead", {}, html("tr", {}, cells)), html("tbody", {}, rows));
  return html("div", { class: "scrolls" }, whole);
}

/** @param {Summary} workflow */
export function trigger(workflow) {
  if (workflow.live) return "Follows its source";
  const parts = [workflow.schedule_in_words, workflow.watch && `When ${workflow.watch} arrives`];
  return parts.filter(Boolean).join(" · ") || "By hand";
}

/**
 * @param {Summary} workflow
 * @param {boolean} isFull Whether there is room for the rarer ones.
 */
export function buttons(workflow, isFull) {
  if (workflow.state === "invalid") return null;
  /** @type {(action: string, label: string, look?: string) => Element} */
  const button = (action, label, look) =>
    html("button", { type: "button", class: look, "data-action": action, "data-name": workflow.name }, label);
  const state = workflow.last_run?.state ?? "succeeded";
  const canRun = !workflow.live && state !== "running";
  return html(
    "div",
    { class: "buttons" },
    isFull && canRun && state !== "succeeded" && button("fresh", "Start over"),
    canRun && button("run", "Run now", isFull ? "primary" : undefined),
    !workflow.live && state === "running" && button("stop", "Stop"),
    workflow.paused ? button("resume", "Resume") : button("pause", "Pause"),
  );
}
