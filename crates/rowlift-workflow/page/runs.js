// A workflow's runs, and the steps of one.

import { html } from "./dom.js";
import { between, duration, lasted, moment, whole } from "./format.js";
import { badge, linkTo, table, trouble } from "./parts.js";

const COUNTED = /** @type {const} */ (["read", "inserted", "updated", "deleted", "rejected"]);
const COUNT_HEADINGS = COUNTED.map((name) => `>${name[0]?.toUpperCase()}${name.slice(1)}`);

/** @param {Counts} counts */
const countCells = (counts) =>
  COUNTED.map((name) => html("td", { class: `number ${counts[name] ? "" : "faint"}` }, whole(counts[name])));

/** @param {Run} run */
export function origin(run) {
  const values = Object.entries(run.params).map(([name, value]) => `${name}=${value}`);
  return [run.trigger, run.resumes && `goes on from ${run.resumes}`, run.file, ...values].filter(Boolean).join(" · ");
}

/** @param {StepRun} step */
function stepRows(step) {
  const took = step.started && step.ended ? duration(between(step.started, step.ended)) : "";
  const output = step.output.length > 0 && html("pre", {}, step.output.join("\n"));
  const said = (step.error || output) && [step.error && trouble(step.error), output];
  return [
    html(
      "tr",
      {},
      html("td", { class: "wide" }, step.name),
      html("td", {}, badge(step.state)),
      html("td", { class: "number" }, `${step.attempts}`),
      html("td", { class: "number" }, took),
      countCells(step),
    ),
    said && html("tr", { class: "said" }, html("td", { colspan: 4 + COUNTED.length }, said)),
  ];
}

/** @param {Run} run */
export const stepTable = (run) =>
  table(
    ["Step", "State", ">Attempts", ">Duration", ...COUNT_HEADINGS],
    run.steps.filter((step) => step.attempts > 0).map(stepRows),
  );

/**
 * @param {Detail} workflow
 * @param {Run[]} runs
 * @param {Run | null} chosen
 */
export function runTable({ name, now }, runs, chosen) {
  /** @param {Run} run */
  const row = (run) =>
    html(
      "tr",
      { id: `run-${run.number}`, class: run.number === chosen?.number && "chosen" },
      html("td", {}, html("a", { href: linkTo(name, run.number) }, `Run ${run.number}`)),
      html("td", {}, badge(run.state)),
      html("td", {}, moment(run.started)),
      html(
        "td",
        { class: "wide" },
        html("div", { class: run.error ? "is-failed tinted" : "minor" }, run.error?.message ?? origin(run)),
      ),
      html("td", { class: "number" }, lasted(run, now)),
      countCells(run),
    );
  return table(["Run", "State", "Started", "Details", ">Duration", ...COUNT_HEADINGS], runs.map(row));
}
