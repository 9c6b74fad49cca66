//! `rowlift step`, the process in which a step of a workflow runs.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use clap::{Args, Command, FromArgMatches};
use rowlift_core::shell::{self, Guarded};
use rowlift_core::{At, Error, Mode, Result, interrupt};
use rowlift_databases::Connection;
use rowlift_flow::{Applied, Endpoint, Mark, Progress, Reading};
use rowlift_workflow::link::{Call, Counts, Failure, Job, Link, Needs, Order, PATIENCE, Place, Pulse, Report};
use rowlift_workflow::{Commands, Kind};

use crate::arguments::CopyArguments;
use crate::diff::DiffArguments;
use crate::pipes::Statement;
use crate::{display, progress_bar};

/// This process's part of each database's cap.
static SHARES: OnceLock<BTreeMap<String, usize>> = OnceLock::new();

#[derive(Args)]
pub struct Step {
    /// What it is, for those who list processes
    label: String,
    /// The lock that it holds while it lives
    lock: Option<PathBuf>,
}

fn parser<T: Args>() -> Command {
    T::augment_args(Command::new("step")).no_binary_name(true)
}

fn parsed<T: Args + FromArgMatches>(call: &Call) -> Result<T> {
    let matches = parser::<T>().try_get_matches_from(&call.words);
    matches.and_then(|matches| T::from_arg_matches(&matches)).map_err(|error| Error::new(error.kind().to_string()))
}

pub fn commands() -> Result<Commands> {
    let program = std::env::current_exe().at("cannot find this program")?;
    Ok(Commands::new(program, parser::<CopyArguments>(), parser::<DiffArguments>(), parser::<Statement>()))
}

pub fn keep_to_share(connection: &mut Connection) {
    if let Some(&share) = SHARES.get().and_then(|shares| shares.get(&connection.cap().0)) {
        connection.limit_to(share);
    }
}

impl Step {
    pub fn run(&self) -> Result<()> {
        let (_link, order) = Link::open(self.lock.as_deref())?;
        let report = match order {
            Order::Examine(calls) => {
                Report::Examined(calls.iter().map(|(call, endpoints)| examine(call, endpoints)).collect())
            }
            Order::Run(job) => work(job).unwrap_or_else(|error| Report::Failed(error.into())),
        };
        report.send();
        Ok(())
    }
}

/// Huge pages speed a load up, and double the memory of a process that mostly waits. Children inherit the setting.
pub fn use_huge_pages(is_on: bool) {
    #[cfg(target_os = "linux")]
    // SAFETY: it takes only integers, and changes nothing but how memory is backed.
    unsafe {
        let zero: libc::c_ulong = 0;
        libc::prctl(libc::PR_SET_THP_DISABLE, libc::c_ulong::from(!is_on), zero, zero, zero);
    }
    #[cfg(not(target_os = "linux"))]
    let _ = is_on;
}

fn examine(call: &Call, endpoints: &[Place]) -> Result<Needs, (Option<usize>, Failure)> {
    let mut needs = Needs::default();
    for Place { key, line, text } in endpoints {
        let endpoint = match call.kind {
            Kind::Sql => Connection::require(text).and_then(|_| Endpoint::parse(text)),
            _ if text == "-" => Err(Error::new("a step has no standard input or output").fix("name a file")),
            _ => Endpoint::parse(text),
        };
        let endpoint = endpoint.map_err(|error| (Some(*line), error.into()))?;
        let path = if let Endpoint::Files(location) = &endpoint { location.path.to_str() } else { None };
        needs.downloads |= endpoint.address().is_some();
        needs.paths.push(path.filter(|_| endpoint.address().is_none()).map(String::from));
        if let Some((database, cap)) = endpoint.connection().map(Connection::cap) {
            let (least_cap, uses) = needs.connections.entry(database).or_insert((cap, 0));
            // The tables of one list are read over one connection.
            (*least_cap, *uses) = (cap.min(*least_cap), if key == "source" { 1 } else { cap.min(*uses + 1) });
        }
    }
    needs.is_repeatable = is_repeatable(call).map_err(|error| (None, error.into()))?;
    Ok(needs)
}

/// It makes the command's own checks on the way.
fn is_repeatable(call: &Call) -> Result<bool> {
    match call.kind {
        Kind::Copy => {
            let flow = parsed::<CopyArguments>(call)?.flow()?;
            // A followed flow is checked once it is known how its source is followed.
            flow.tracking.follow.is_none().then(|| flow.check()).transpose()?;
            Ok(flow.tracking.is_on() || !matches!(flow.mode, Mode::Create | Mode::Append))
        }
        Kind::Diff => match parsed::<DiffArguments>(call)?.diff(false)? {
            diff if diff.out.is_none() && diff.out_files.kind.is_some() => {
                Err(Error::new("`to` is the format of `out`, which is missing").fix("add it"))
            }
            _ => Ok(true),
        },
        _ => parsed::<Statement>(call)?.open().and_then(|(connection, sql)| connection.sql_for(&sql)).map(|_| false),
    }
}

fn work(Job { call, mark, shares, files, is_live }: Job) -> Result<Report> {
    use_huge_pages(!is_live);
    SHARES.get_or_init(|| shares);
    let mark = mark.map(|[step, run, inputs]| Mark { step, run, inputs });
    let progress = Progress::default();
    match call.kind {
        Kind::Copy => {
            let mut flow = parsed::<CopyArguments>(&call)?.flow()?;
            if flow.tracking.follow.is_none() {
                confine(&mut flow.reading, &flow.transformation.with, files);
            }
            let applied = reported_during(&progress, || match &mark {
                Some(mark) => mark.copy(&flow, &progress),
                None => rowlift_flow::copy(&flow, &progress).map(Applied::Now),
            })?;
            Ok(report(applied, |summary| {
                summary.left_out.iter().for_each(|what| display::tell(&display::line(&format!("Left out: {what}"))));
                Counts { read: summary.read, changes: summary.changes, rejected: summary.rejected }
            }))
        }
        Kind::Diff => {
            let mut diff = parsed::<DiffArguments>(&call)?.diff(false)?;
            confine(&mut diff.reading, &[], files);
            let summary = reported_during(&progress, || rowlift_flow::diff(&diff, &progress))?;
            Ok(Report::Done(Counts { read: summary.read, changes: summary.changes, rejected: 0 }))
        }
        Kind::Sql => {
            let (connection, statement) = parsed::<Statement>(&call)?.prepare()?;
            if !statement.fields.is_empty() {
                return Err(
                    Error::new("a sql step has no documents for its $. fields").fix("use ${NAME}, or a copy step")
                );
            }
            let applied = match &mark {
                Some(mark) => mark.execute(&connection, &statement)?,
                None => Applied::Now(statement.run_once(&connection, None)?),
            };
            Ok(report(applied, |changes| Counts { changes, ..Counts::default() }))
        }
        Kind::Shell | Kind::Move => script(&call.words.concat()).map(|()| Report::Done(Counts::default())),
    }
}

/// Leaves out the files that have come since the run listed them.
fn confine(reading: &mut Reading, others: &[(String, Endpoint)], listed: Option<Vec<PathBuf>>) {
    let Some(listed) = listed else { return };
    let listed: HashSet<PathBuf> = listed.iter().filter_map(|file| file.canonicalize().ok()).collect();
    let mut only = HashSet::new();
    for endpoint in reading.sources.iter().chain(others.iter().map(|(_, endpoint)| endpoint)) {
        if let (Endpoint::Files(location), None) = (endpoint, endpoint.address()) {
            // Whether a missing file is a fault is for the command to say.
            let present = rowlift_files::present_files(location, &reading.files).into_iter().flatten();
            only.extend(present.filter(|file| file.canonicalize().is_ok_and(|real| listed.contains(&real))));
            only.insert(location.path.clone());
        }
    }
    reading.files.only = Some(only.into());
}

fn report<T>(applied: Applied<T>, counts: impl FnOnce(T) -> Counts) -> Report {
    match applied {
        Applied::Now(outcome) => Report::Done(counts(outcome)),
        Applied::Before(inputs) => Report::DoneBefore(inputs),
    }
}

/// Only news is sent, so an idle flow does not wake its server.
fn reported_during<T>(progress: &Progress, work: impl FnOnce() -> T) -> T {
    let mut last = Pulse::default();
    let look = move || {
        let state = progress.take();
        state.notices.iter().for_each(|notice| display::tell(&display::line(notice)));
        let changes = state.live.map(|live| live.changes).unwrap_or_default();
        let read =
            state.live.map_or(state.rows, |_| changes.inserted + changes.updated + changes.deleted + changes.unchanged);
        let (counts, lag_seconds) = (Counts { read, changes, rejected: 0 }, state.live.map(|live| live.lag_seconds));
        let pulse = Pulse { activity: state.activity, counts, done: state.done, lag_seconds };
        if pulse != last {
            Report::Pulse(pulse.clone()).send();
            last = pulse;
        }
    };
    progress_bar::watched(Duration::from_secs(1), look, work)
}

fn script(text: &str) -> Result<()> {
    let mut command = shell::command(&if cfg!(unix) { format!("set -e; {text}") } else { text.into() });
    // Standard output belongs to the link.
    command.stdin(Stdio::null()).stdout(std::io::stderr());
    let mut script = Guarded::spawn(command, &[]).at("cannot start the shell")?;
    let (began, mut asked) = (Instant::now(), None);
    let status = loop {
        match script.child.try_wait()? {
            Some(status) => break Some(status),
            None if asked.is_some_and(|asked: Instant| asked.elapsed() > PATIENCE / 2) => break None,
            None if interrupt::requested() && asked.is_none() => {
                script.ask_to_stop();
                asked = Some(Instant::now());
            }
            None => std::thread::sleep((began.elapsed() / 10).clamp(Duration::from_millis(2), interrupt::POLL)),
        }
    };
    script.kill();
    // A script that answers SIGTERM with status 0 has still not finished.
    match status.filter(|_| asked.is_none()) {
        Some(status) if status.success() => Ok(()),
        Some(status) => Err(Error::new(format!("the script ended with {status}")).fix("see what it printed")),
        None => Err(Error::new("the script was interrupted")),
    }
}
