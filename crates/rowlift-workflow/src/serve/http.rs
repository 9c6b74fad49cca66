//! The routes: the page, the API, the metrics and the health check.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, Query, Request, State};
use axum::http::{HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use rowlift_core::{Error, ErrorKind, Result};
use serde::Deserialize;
use serde_json::json;

use super::Server;
use super::access::Refusal;
use crate::link::Failure;

const MAX_BODY_BYTES: usize = 64 << 10;
const MAX_RUNS: u32 = 500;
/// A scheduler that has not looked at the clock for this long is stuck.
const HEALTHY_WITHIN: Duration = Duration::from_secs(60);

macro_rules! page_files {
    ($($route:literal $file:literal $kind:literal),*) => { &[$(($route, $kind, include_str!(concat!("../../page/", $file)))),*] };
}

const PAGE: &[(&str, &str, &str)] = page_files![
    "/" "index.html" "text/html; charset=utf-8",
    "/icon.svg" "icon.svg" "image/svg+xml",
    "/style.css" "style.css" "text/css",
    "/main.js" "main.js" "text/javascript",
    "/api.js" "api.js" "text/javascript",
    "/dom.js" "dom.js" "text/javascript",
    "/format.js" "format.js" "text/javascript",
    "/graph.js" "graph.js" "text/javascript",
    "/overview.js" "overview.js" "text/javascript",
    "/parts.js" "parts.js" "text/javascript",
    "/plot.js" "plot.js" "text/javascript",
    "/runs.js" "runs.js" "text/javascript",
    "/workflow.js" "workflow.js" "text/javascript"
];

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";
const HEADERS: [(HeaderName, &str); 4] = [
    (header::CONTENT_SECURITY_POLICY, POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
];

type Shared = State<Arc<Server>>;

#[derive(Deserialize)]
struct Page {
    limit: Option<u32>,
    before: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct RunBody {
    params: BTreeMap<String, Scalar>,
    fresh: bool,
}

/// Answers on a thread of its own until the process ends.
pub fn start(listener: std::net::TcpListener, server: Arc<Server>) -> Result<()> {
    let page = PAGE.iter().fold(Router::new(), |router, &(route, kind, text)| {
        router.route(route, get(move || async move { ([(header::CONTENT_TYPE, kind)], text) }))
    });
    let router = page
        .route("/healthz", get(health))
        .route("/metrics", get(metrics))
        .route(
            "/api/workflows",
            get(|State(server): Shared| answer(move || Ok(Json(server.overview().map_err(broken)?)))),
        )
        .route("/api/workflows/{name}", get(workflow))
        .route("/api/workflows/{name}/runs", get(runs))
        .route("/api/workflows/{name}/{action}", post(act))
        .route("/api/runs/{number}", get(run))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(middleware::from_fn_with_state(server.clone(), guard))
        .with_state(server);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(8).build()?;
    listener.set_nonblocking(true)?;
    let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
    std::thread::spawn(move || runtime.block_on(async { axum::serve(listener, router).await }));
    Ok(())
}

async fn guard(State(server): Shared, request: Request, next: Next) -> Response {
    let path = request.uri().path();
    let is_open = path == "/healthz" || PAGE.iter().any(|(route, ..)| *route == path);
    let mut response = match server.access.admit(request.headers(), is_open) {
        Ok(()) => next.run(request).await,
        Err(refusal) => refuse(refusal),
    };
    response.headers_mut().extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

fn refuse((status, error): Refusal) -> Response {
    (status, Json(json!({"error": Failure::from(error)}))).into_response()
}

fn broken(error: Error) -> Refusal {
    (StatusCode::INTERNAL_SERVER_ERROR, error)
}

fn missing(what: String) -> Refusal {
    (StatusCode::NOT_FOUND, Error::new(format!("there is no {what}")))
}

/// The history and the locks may make `work` wait.
async fn answer<T: IntoResponse>(work: impl FnOnce() -> Result<T, Refusal> + Send + 'static) -> Response {
    let done = tokio::task::spawn_blocking(|| work().map_or_else(refuse, T::into_response)).await;
    done.unwrap_or_else(|_| refuse(broken(Error::new("Rowlift crashed").fix("please report this"))))
}

async fn health(State(server): Shared) -> impl IntoResponse {
    let is_well = server.ticked.lock().elapsed() < HEALTHY_WITHIN && !rowlift_core::interrupt::requested();
    if is_well { (StatusCode::OK, "ok\n") } else { (StatusCode::SERVICE_UNAVAILABLE, "not scheduling\n") }
}

async fn metrics(State(server): Shared) -> Response {
    const KIND: &str = "text/plain; version=0.0.4; charset=utf-8";
    answer(move || Ok(([(header::CONTENT_TYPE, KIND)], server.metrics().map_err(broken)?))).await
}

async fn workflow(State(server): Shared, Path(name): Path<String>) -> Response {
    answer(move || server.detail(&name).map_err(broken)?.map(Json).ok_or(missing(format!("workflow {name}")))).await
}

async fn runs(State(server): Shared, Path(name): Path<String>, Query(Page { limit, before }): Query<Page>) -> Response {
    answer(move || {
        let key = server.workflows.lock().get(&name).map(|served| served.key.clone());
        let key = key.ok_or(missing(format!("workflow {name}")))?;
        server.runner.history.runs(&key, before, limit.unwrap_or(50).min(MAX_RUNS)).map(Json).map_err(broken)
    })
    .await
}

async fn run(State(server): Shared, Path(number): Path<i64>) -> Response {
    answer(move || {
        // The history also has the runs of other folders.
        let is_ours = |run: &crate::Run| server.workflows.lock().values().any(|served| served.key == run.path);
        let run = server.runner.history.run(number).map_err(broken)?;
        run.filter(is_ours).map(Json).ok_or(missing(format!("run {number}")))
    })
    .await
}

/// A parameter's value in a request.
#[derive(serde::Deserialize)]
#[serde(untagged)]
enum Scalar {
    Text(String),
    Number(serde_json::Number),
    Truth(bool),
}

impl Scalar {
    fn into_text(self) -> String {
        match self {
            Scalar::Text(text) => text,
            Scalar::Number(number) => number.to_string(),
            Scalar::Truth(truth) => truth.to_string(),
        }
    }
}

async fn act(State(server): Shared, Path((name, action)): Path<(String, String)>, body: Bytes) -> Response {
    answer(move || {
        let refused = |error: Error| match error.kind() {
            ErrorKind::Raced => (StatusCode::CONFLICT, error),
            _ => (StatusCode::BAD_REQUEST, error),
        };
        let mut workflows = server.workflows.lock();
        let served = workflows.get_mut(&name).ok_or(missing(format!("workflow {name}")))?;
        match action.as_str() {
            "run" => {
                let body = if body.is_empty() { Ok(RunBody::default()) } else { serde_json::from_slice(&body) };
                let RunBody { params, fresh } = body.map_err(|_| {
                    refused(
                        Error::new("the body cannot be read")
                            .fix(r#"send {"params": {"NAME": "text"}, "fresh": false}"#),
                    )
                })?;
                if served.workflow.as_ref().is_some_and(|workflow| workflow.is_live()) {
                    let fix = if served.is_paused { "resume it" } else { "it is running; stop makes it start again" };
                    return Err(refused(Error::of(ErrorKind::Raced, "a live flow runs unless it is paused").fix(fix)));
                }
                let params = params.into_iter().map(|(name, value)| (name, value.into_text())).collect();
                let request = crate::Request { params, fresh, ..crate::Request::default() };
                let begun = served.start(request, &server.runner).map_err(refused)?;
                drop(workflows);
                let number = begun.recv().map_err(|_| broken(Error::new("the run crashed")))?.map_err(refused)?;
                Ok((StatusCode::ACCEPTED, Json(json!({"run": number}))))
            }
            "stop" => {
                let active = served.active.as_ref().filter(|active| !active.thread.is_finished());
                let active =
                    active.ok_or(refused(Error::of(ErrorKind::Raced, "this server has no run of it under way")))?;
                active.brake.stop(crate::State::Stopped, Duration::ZERO);
                Ok((StatusCode::ACCEPTED, Json(json!({}))))
            }
            "pause" | "resume" => {
                served.set_paused(action == "pause", &server.runner).map_err(broken)?;
                Ok((StatusCode::OK, Json(json!({"paused": served.is_paused}))))
            }
            _ => Err(missing(format!("action {action}"))),
        }
    })
    .await
}
