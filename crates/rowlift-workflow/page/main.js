// Shows the page that the address names, keeps it current, and carries out its buttons.

import { ask, hasToken, pathOf, Refusal, useToken } from "./api.js";
import { html, patch } from "./dom.js";
import { overviewPage } from "./overview.js";
import { linkTo, trouble } from "./parts.js";
import { workflowPage } from "./workflow.js";

const [REFRESH_MILLIS, TOAST_MILLIS, FEW_RUNS, MOST_RUNS] = [1500, 8000, 40, 500];
const THEME = "rowlift-theme";

const find = (/** @type {string} */ selector) => /** @type {HTMLElement} */ (document.querySelector(selector));
const view = { search: "", runs: FEW_RUNS, asked: 0, timer: 0, toastTimer: 0 };

/** @returns {Promise<Content>} */
async function page() {
  const [, name, number] = location.hash.split("/").map(decodeURIComponent);
  document.title = name ? `${name} · Rowlift` : "Rowlift";
  if (!name) return overviewPage(await ask("workflows"), view.search);
  /** @type {[Detail, Run[], Run | null]} */
  const [workflow, runs, chosen] = await Promise.all([
    ask(pathOf(name)),
    ask(`${pathOf(name)}/runs?limit=${view.runs}`),
    number ? ask(`runs/${Number(number)}`) : null,
  ]);
  return workflowPage(workflow, runs, chosen ?? workflow.last_run, runs.length === view.runs && view.runs < MOST_RUNS);
}

const signIn = () =>
  html(
    "form",
    { class: "card sign-in" },
    html("h1", {}, "This server needs its token"),
    html("p", { class: "minor" }, hasToken() ? "That token was refused." : "It is kept until you close this tab."),
    html("input", { id: "token", type: "password", "aria-label": "Token", required: true }),
    html("button", { class: "primary" }, "Sign in"),
  );

/** @param {unknown} error */
function refusalPage(error) {
  if (!(error instanceof Refusal)) return null;
  return error.status === 401 ? signIn() : [trouble(error.failure), html("a", { href: "#/" }, "All flows")];
}

async function refresh() {
  clearTimeout(view.timer);
  if (document.hidden) return;
  const asked = ++view.asked;
  const content = await page().catch(refusalPage);
  // The user has gone elsewhere meanwhile.
  if (asked !== view.asked) return;
  if (content) patch(find("main"), html("main", {}, content));
  find("#link").className = `link ${content ? "is-succeeded" : "is-failed"}`;
  find("#link").textContent = content ? "Connected" : "No answer; trying again";
  view.timer = setTimeout(refresh, REFRESH_MILLIS);
}

/** @param {Failure} failure */
function toast(failure) {
  find("#toast").replaceChildren(trouble(failure));
  find("#toast").hidden = false;
  clearTimeout(view.toastTimer);
  view.toastTimer = setTimeout(() => find("#toast").toggleAttribute("hidden", true), TOAST_MILLIS);
}

/** @type {(name: string, action: string) => Promise<void>} */
async function act(name, action) {
  const fresh = action === "fresh";
  if (fresh && !confirm("Start from the first step? Loads that have finished will be applied again.")) return;
  const typed = [...document.querySelectorAll("input")].filter((input) => input.dataset.param && input.value);
  const params = Object.fromEntries(typed.map((input) => [input.dataset.param, input.value]));
  try {
    await ask(`${pathOf(name)}/${fresh ? "run" : action}`, { params, fresh });
    if (location.hash.startsWith(`${linkTo(name)}/`)) location.hash = linkTo(name);
  } catch (error) {
    toast(error instanceof Refusal ? error.failure : { message: "The server does not answer.", fix: null });
  }
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const theme = (document.documentElement.dataset.theme || system) === "dark" ? "light" : "dark";
  document.documentElement.dataset.theme = theme;
  localStorage.setItem(THEME, theme === system ? "" : theme);
}

document.addEventListener("click", async ({ target }) => {
  const button = target instanceof Element ? target.closest("button") : null;
  if (!button || button.form) return;
  const { name, action } = button.dataset;
  if (button.id === "theme") switchTheme();
  if (button.id === "more") view.runs = Math.min(MOST_RUNS, view.runs * 3);
  if (name && action) await act(name, action);
  await refresh();
});
document.addEventListener("input", ({ target }) => {
  if (!(target instanceof HTMLInputElement) || target.id !== "search") return;
  view.search = target.value;
  refresh();
});
document.addEventListener("submit", (event) => {
  event.preventDefault();
  useToken(/** @type {HTMLInputElement} */ (find("#token")).value);
  refresh();
});
document.addEventListener("visibilitychange", refresh);
window.addEventListener("hashchange", () => {
  scrollTo(0, 0);
  refresh();
});

document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";
refresh();
