// Every workflow and live flow at a glance.

import { html } from "./dom.js";
import { duration, lasted, moment, rows, written } from "./format.js";
import { badge, buttons, linkTo, stacked, table, tile, trigger, when } from "./parts.js";
import { area, bars, perSecond, series } from "./plot.js";

const [SLOTS, SPARK_SECONDS] = [20, 300];

/** @param {Summary} workflow */
const needsAttention = (workflow) =>
  workflow.problem !== null || ["failed", "interrupted", "retrying"].includes(workflow.state);

/** @param {Summary} workflow */
function nameCell(workflow) {
  const failure = workflow.problem ?? workflow.last_run?.error ?? workflow.last_run?.steps.find((s) => s.error)?.error;
  const below = failure
    ? html("span", { class: "is-failed tinted", title: failure.message }, failure.message)
    : workflow.description;
  return html("td", { class: "wide" }, stacked(html("a", { href: linkTo(workflow.name) }, workflow.name), below));
}

/** @type {(workflow: Summary, ...cells: Content[]) => Element} */
const row = (workflow, ...cells) =>
  html(
    "tr",
    { id: `row-${workflow.name}` },
    nameCell(workflow),
    html("td", { class: "state-column" }, badge(workflow.state)),
    cells,
    html("td", { class: "buttons-column" }, buttons(workflow, false)),
  );

/** @type {(workflow: Summary, now: string) => Element} */
function batchRow(workflow, now) {
  const { last_run: run, next_run: next } = workflow;
  const recent = workflow.recent.toReversed().map(({ number, state, started, seconds }) => ({
    value: seconds,
    state,
    title: `Run ${number} ${state}, ${moment(started)}, ${duration(seconds)}`,
  }));
  const start = workflow.schedule ?? workflow.watch;
  const how = workflow.watch ? "When a file arrives" : "By hand";
  return row(
    workflow,
    html("td", { class: "spark" }, bars(recent, SLOTS)),
    html("td", {}, run ? stacked(when(run.started, now), `${rows(written(run))} · ${lasted(run, now)}`) : "Never"),
    html(
      "td",
      { title: trigger(workflow) },
      stacked(next ? when(next, now) : workflow.paused ? "Paused" : how, start && html("code", {}, start)),
    ),
  );
}

/** @type {(workflow: Summary, now: string) => Element} */
function liveRow(workflow, now) {
  const { rates, lags } = series(workflow, now, SPARK_SECONDS);
  const { last_run: run, lag_seconds: lag } = workflow;
  return row(
    workflow,
    html("td", { class: "spark" }, area(rates)),
    html("td", {}, stacked(perSecond(rates.at(-1)?.value ?? 0), run && `${rows(written(run))} in this run`)),
    html(
      "td",
      {},
      lag === null ? "–" : stacked(duration(lag), `up to ${duration(Math.max(...lags.map(({ value }) => value)))}`),
    ),
  );
}

/** @param {Overview} overview */
function tiles({ workflows, now }) {
  const live = workflows.filter((workflow) => workflow.live);
  const following = live.flatMap((workflow) => workflow.lag_seconds ?? []);
  const running = workflows.filter((workflow) => !workflow.live && workflow.last_run?.state === "running");
  const ailing = workflows.filter(needsAttention);
  const [next] = workflows.filter((one) => one.next_run).sort((a, b) => `${a.next_run}`.localeCompare(`${b.next_run}`));
  const names = (/** @type {Summary[]} */ some) => some.map((workflow) => workflow.name).join(", ");
  const lag = following.length ? `Greatest lag ${duration(Math.max(...following))}` : "None is following";
  return html(
    "div",
    { class: "tiles" },
    tile("Need attention", `${ailing.length}`, names(ailing) || "All is well", ailing.length ? "failed" : undefined),
    tile("Running", `${running.length}`, names(running) || "Nothing at the moment"),
    tile("Live flows", `${following.length} of ${live.length}`, lag),
    tile("Next run", next?.next_run ? when(next.next_run, now) : "–", next?.name ?? "Nothing is scheduled"),
  );
}

/**
 * @param {Overview} overview
 * @param {string} search
 */
export function overviewPage(overview, search) {
  const fits = (/** @type {Summary} */ { name, description, state }) =>
    `${name} ${description ?? ""} ${state}`.toLowerCase().includes(search.toLowerCase());
  const shown = overview.workflows.filter(fits);
  /** @type {(title: string, headings: string[], lines: Element[]) => Content} */
  const section = (title, headings, lines) =>
    lines.length > 0 &&
    html(
      "section",
      { class: "card" },
      html("header", {}, html("h2", {}, title), html("span", { class: "minor" }, `${lines.length}`)),
      table(["Name", "State", ...headings, ""], lines),
    );
  const batch = shown.filter((workflow) => !workflow.live).map((workflow) => batchRow(workflow, overview.now));
  const live = shown.filter((workflow) => workflow.live).map((workflow) => liveRow(workflow, overview.now));
  const nothing = search ? "Nothing fits the filter." : "Put a workflow file in the folder, and it will appear here.";
  return [
    html(
      "div",
      { class: "title" },
      html("h1", {}, "Flows"),
      html("input", { id: "search", type: "search", placeholder: "Filter", "aria-label": "Filter", value: search }),
    ),
    tiles(overview),
    section("Live flows", ["Last 5 minutes", "Throughput", "Lag"], live),
    section("Workflows", ["Recent runs", "Last run", "Next run"], batch),
    shown.length === 0 && html("p", { class: "card empty" }, nothing),
    html("footer", { class: "minor" }, `Rowlift ${overview.version}`),
  ];
}
