//! The status page, in Chromium.

use rowlift_testkit::browser::Browser;

use crate::harness::{Desk, numbered_rows};
use crate::served::{Served, eventually};

const MARKUP: &str = "<b id=made>bold</b><img src=x onerror=alert(1)>";
const TOKEN: &str = "0123456789abcdef";

fn workflow() -> String {
    format!(
        "description: {MARKUP}\nschedule: 0 0 29 2 *\nparams: {{FILE: bad.csv}}\nsteps:\n  \
         load: {{copy: {{source: '${{FILE}}', target: 'a.db#t', type: {{id: int32}}}}}}\n  \
         wait: {{after: load, shell: 'until test -e open; do sleep 0.05; done'}}\n"
    )
}

#[test]
fn the_page_shows_runs_as_they_go_and_its_buttons_work() {
    let (desk, browser) = (Desk::new(), Browser::start());
    desk.put("w <i>#%.yaml", workflow()).put("bad.csv", "id\n<b id=made>x</b>\n").put("good.csv", "id\n1\n2\n3\n");
    let served = Served::start(desk.put("broken.yaml", "stepz: {}"), &[]);
    browser.open(&served.url);
    browser.wait_for("#row-broken", "no key called stepz");
    browser.wait_for("tbody", MARKUP);
    browser.click("[data-action=run]");
    browser.wait_for("tbody", "Failed");
    browser.type_into("#search", "fail");
    eventually("the filter", || !browser.text("tbody").contains("broken"));

    browser.click("tbody a");
    browser.wait_for("h1", "w <i>#%");
    browser.wait_for("#steps .trouble", "<b id=made>x</b>");
    assert!(
        browser.text("[data-step=load]").contains("failed") && browser.text("[data-step=wait]").contains("skipped")
    );
    browser.type_into("[data-param=FILE]", "good.csv");
    browser.click("[data-action=run]");
    browser.wait_for("[data-step=wait]", "running");
    browser.click("[data-action=stop]");
    browser.wait_for("[data-step=wait]", "stopped");
    browser.click("[data-action=run]");
    browser.wait_for("[data-step=load]", "succeeded earlier");
    desk.put("open", "");
    browser.wait_for("h1", "Succeeded");
    assert!(browser.text("[data-step=load]").contains("3 rows") && browser.text("#run-2").contains("FILE=good.csv"));
    assert_eq!(browser.evaluate("[...document.querySelectorAll('.edge, [aria-label=Throughput] .bar')].length"), 4);
    browser.click("#run-1 a");
    browser.wait_for("[data-step=load]", "failed");

    browser.click("[data-action=pause]");
    browser.wait_for("h1", "Paused");
    browser.click("[data-action=resume]");
    browser.wait_for("h1", "Succeeded");

    let background = || browser.evaluate("getComputedStyle(document.body).backgroundColor");
    let [light, dark] = ["light", "dark"].map(|scheme| (browser.prefer(scheme), background()).1);
    browser.click("#theme");
    assert!(light != dark && background() == light);

    assert_eq!(browser.evaluate("document.querySelectorAll('#made, main img, main i').length"), 0);
    let foreign =
        "performance.getEntriesByType('resource').filter(each => !each.name.startsWith(location.origin)).length";
    assert_eq!(browser.evaluate(foreign), 0);
    assert_eq!(browser.console(), [""; 0]);
    drop(served);
    browser.wait_for("#link", "No answer");
}

#[test]
fn another_page_cannot_start_a_run_and_a_token_is_asked_for() {
    let (desk, browser) = (Desk::new(), Browser::start());
    let served = Served::start(desk.put("w.yaml", workflow()), &[]);
    let form = format!("<form method=post action='{}/api/workflows/w/run'><button>Go</button></form>", served.url);
    browser.open(&format!("file://{}", desk.put("other.html", form).path("other.html").display()));
    browser.click("button");
    browser.wait_for("body", "other sites are refused");
    assert!(served.runs("w").is_empty());
    drop(served);

    let served = Served::start(&desk, &[("ROWLIFT_TOKEN", TOKEN)]);
    browser.open(&served.url);
    browser.wait_for("h1", "needs its token");
    browser.type_into("#token", &format!("{TOKEN}\n"));
    browser.wait_for("#row-w", "Idle");
}

#[test]
fn a_live_flow_has_plots_of_its_throughput_and_lag() {
    let (desk, browser) = (Desk::new(), Browser::start());
    desk.put("w.yaml", "steps: {a: {copy: {source: 'in/*.csv', target: 'a.db#t', follow: true, every: 1s}}}");
    let served = Served::start(desk.put("in/a.csv", numbered_rows(0..500)), &[]);
    browser.open(&served.url);
    browser.wait_for("#row-w", "500 rows in this run");
    browser.click("#row-w a");
    let tooltips =
        "[...document.querySelectorAll('[aria-label=Throughput] title')].map(each => each.textContent).join()";
    eventually("the plot", || browser.evaluate(tooltips).as_str().unwrap().ends_with(": 100 rows/s"));
    assert_eq!(browser.evaluate("document.querySelectorAll('[aria-label=Lag] polyline').length"), 1);
    assert_eq!(browser.console(), [""; 0]);
}
