//! `rowlift serve`: keeps a folder's workflows loaded, starts their runs, and answers on HTTP.

mod access;
mod arrivals;
mod folder;
mod http;
mod metrics;
mod served;
mod views;

use std::collections::BTreeMap;
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::{Timelike, Utc};
use parking_lot::Mutex;
use rowlift_core::{At, Error, Result, interrupt};

use self::access::Access;
use self::folder::Folder;
use self::served::Served;
use crate::lock::Lock;
use crate::{Entry, Runner, State};

/// Schedules fall on whole seconds, so the server wakes on those and half-way between.
const TICK_MILLIS: u32 = 500;

pub struct ServeOptions {
    pub folder: PathBuf,
    pub listen: String,
    pub token: Option<String>,
    /// How long steps under way may go on after the request to stop.
    pub grace: Duration,
}

pub struct Server {
    runner: Arc<Runner>,
    access: Access,
    /// By name.
    workflows: Mutex<BTreeMap<String, Served>>,
    /// When the scheduler last looked at them.
    ticked: Mutex<Instant>,
}

/// Returns once the process has been interrupted and every run has ended.
pub fn serve(runner: Arc<Runner>, options: ServeOptions) -> Result<()> {
    let mut folder = Folder::open(&options.folder)?;
    let _only = Lock::take(&folder.key())?.ok_or_else(|| {
        Error::new(format!("{} is already being served", options.folder.display())).fix("stop that server first")
    })?;
    let (addresses, access) = Access::new(&options.listen, options.token)?;
    let listener = TcpListener::bind(&addresses[..])
        .at(format_args!("cannot listen on {}", options.listen))
        .map_err(|error| error.fix("choose another address with --listen"))?;
    runner.history.close_abandoned()?;
    runner.history.forget_removed()?;
    let server = Arc::new(Server { runner, access, workflows: Mutex::default(), ticked: Mutex::new(Instant::now()) });
    folder.reload(&server);
    let address = listener.local_addr()?;
    http::start(listener, server.clone())?;
    (server.runner.log)(Entry::new("listening", format!("http://{address}")));

    while !interrupt::requested() {
        server.tick();
        let into_tick = Utc::now().nanosecond() / 1_000_000 % TICK_MILLIS;
        std::thread::sleep(Duration::from_millis((TICK_MILLIS - into_tick).into()));
        folder.reload_if_due(&server);
    }
    (server.runner.log)(Entry::new("stopping", "waiting for the steps that are under way"));
    let under_way: Vec<_> = server.workflows.lock().values_mut().filter_map(|served| served.active.take()).collect();
    under_way.iter().for_each(|active| active.brake.stop(State::Interrupted, options.grace));
    under_way.into_iter().for_each(|active| drop(active.thread.join()));
    (server.runner.log)(Entry::new("stopped", "every run has ended"));
    Ok(())
}

impl Server {
    fn tick(&self) {
        let now = Utc::now();
        self.workflows.lock().retain(|_, served| {
            served.tick(&self.runner, now);
            !served.is_removed || served.active.is_some()
        });
        *self.ticked.lock() = Instant::now();
    }
}
