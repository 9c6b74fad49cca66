// One workflow: its graph, its plots and its runs.

import { html } from "./dom.js";
import { duration, moment, short, written } from "./format.js";
import { graph } from "./graph.js";
import { badge, buttons, trigger, trouble, when } from "./parts.js";
import { perSecond, plot, series } from "./plot.js";
import { origin, runTable, stepTable } from "./runs.js";

const [LEAST_BARS, MOST_BARS] = [12, 40];

/** @param {Detail} workflow */
function livePlots(workflow) {
  const known = Date.parse(workflow.now) / 1000 - (workflow.samples[0]?.time ?? Infinity);
  const minutes = [1, 5, 15].find((span) => span * 60 >= known) ?? 60;
  const { rates, lags } = series(workflow, workflow.now, minutes * 60);
  const span = { from: `${minutes} min ago`, to: "now" };
  return [
    plot({ ...span, title: "Throughput", note: "rows written a second", spell: short }, rates),
    plot({ ...span, title: "Lag", note: "from the source's commit to the target's", spell: duration }, lags),
  ];
}

/** @param {Run[]} latestFirst */
function runPlots(latestFirst) {
  const runs = latestFirst.slice(0, MOST_BARS).toReversed();
  const slots = Math.max(LEAST_BARS, runs.length);
  /** @type {(value: (run: Run) => number, spell: (value: number) => string) => Point[]} */
  const points = (value, spell) =>
    runs.map((run) => ({ value: value(run), state: run.state, title: `Run ${run.number}: ${spell(value(run))}` }));
  const rates = points((run) => (run.seconds > 0 ? written(run) / run.seconds : 0), perSecond);
  const times = points((run) => run.seconds, duration);
  const span = { from: "earlier", to: "latest" };
  return [
    plot({ ...span, title: "Throughput", note: "rows written a second, in each run", spell: short }, rates, slots),
    plot({ ...span, title: "Duration", note: "of each run", spell: duration }, times, slots),
  ];
}

/** @param {Detail} workflow */
function parameters({ name: workflow, params, live }) {
  const fields = Object.entries(params).map(([name, value]) =>
    html("label", {}, name, html("input", { id: `param-${workflow}-${name}`, "data-param": name, placeholder: value })),
  );
  return fields.length > 0 && !live && html("div", { class: "card parameters" }, html("h2", {}, "Run with"), fields);
}

/**
 * @param {Detail} workflow
 * @param {Run[]} runs
 * @param {Run | null} chosen
 * @param {boolean} hasMore
 */
export function workflowPage(workflow, runs, chosen, hasMore) {
  const { name, description, next_run: next, problem, now } = workflow;
  const isLoaded = workflow.steps.length > 0;
  const facts = [description, isLoaded && trigger(workflow)].filter(Boolean).join(" · ");
  const shown = chosen ? `Run ${chosen.number} · ${moment(chosen.started)} · ${origin(chosen)}` : "No run yet";
  return [
    html("nav", { class: "minor" }, html("a", { href: "#/" }, "Flows"), ` / ${name}`),
    html(
      "div",
      { class: "title" },
      html(
        "div",
        {},
        html("h1", {}, name, badge(workflow.state)),
        html("p", { class: "facts" }, facts, next && [" · next ", when(next, now)]),
      ),
      buttons(workflow, true),
    ),
    html(
      "div",
      { class: "slot" },
      problem && trouble(problem, isLoaded ? "The last good version is in use" : "Not loaded"),
    ),
    parameters(workflow),
    isLoaded &&
      html(
        "section",
        { class: "card", id: "steps" },
        html("header", {}, html("h2", {}, "Steps"), html("span", { class: "minor" }, shown)),
        graph(workflow, chosen),
        chosen && stepTable(chosen),
      ),
    runs.length > 0 && [
      html("div", { class: "plots" }, workflow.live ? livePlots(workflow) : runPlots(runs)),
      html(
        "section",
        { class: "card", id: "runs" },
        html("header", {}, html("h2", {}, "Runs")),
        runTable(workflow, runs, chosen),
        hasMore && html("button", { type: "button", id: "more", class: "quiet" }, "Show older runs"),
      ),
    ],
  ];
}
