//! Shows a run's progress on standard error, if that is a terminal.

use std::io::IsTerminal;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use indicatif::{HumanCount, HumanDuration, ProgressBar, ProgressStyle};
use rowlift_core::downloads::{self, Download};
use rowlift_flow::Progress;

use crate::display;

const STEPS: u64 = 1000;

/// Runs `work` while another thread draws. A bar would tear rows that go to the same terminal.
pub fn shown_during<T>(progress: &Progress, rows_go_to_stdout: bool, work: impl FnOnce() -> T) -> T {
    let is_hidden = rows_go_to_stdout && std::io::stdout().is_terminal();
    let bar = if is_hidden { ProgressBar::hidden() } else { ProgressBar::new(STEPS) };
    // Without a bar there are only notices to pass on, which is not worth waking an idle flow often.
    let every = Duration::from_millis(if bar.is_hidden() { 1000 } else { 200 });
    let mut painter = Painter { bar, since: Instant::now(), rows: 0 };
    let outcome = watched(every, || painter.draw(progress), work);
    painter.bar.finish_and_clear();
    outcome
}

/// Runs `work` while another thread calls `look` now and then, and once at the end.
pub fn watched<T>(every: Duration, mut look: impl FnMut() + Send, work: impl FnOnce() -> T) -> T {
    let (running, ended) = channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            while ended.recv_timeout(every) == Err(RecvTimeoutError::Timeout) {
                look();
            }
            look();
        });
        let _running = running;
        work()
    })
}

struct Painter {
    bar: ProgressBar,
    /// When the count of rows last began at zero.
    since: Instant,
    rows: u64,
}

impl Painter {
    fn draw_download(&self, Download { label, bytes, total }: Download) {
        let template = match total {
            Some(_) => "{bar:24} {percent:>3}% {decimal_bytes} of {decimal_total_bytes}, {eta} left  {wide_msg}",
            None => "{spinner} {decimal_bytes}  {wide_msg}",
        };
        self.bar.set_style(ProgressStyle::with_template(template).expect("the templates are valid"));
        self.bar.set_length(total.unwrap_or(bytes));
        self.bar.set_position(bytes);
        self.bar.set_message(format!("downloading {}", display::line(&label).trim_end()));
    }

    fn draw(&mut self, progress: &Progress) {
        let state = progress.take();
        state.notices.iter().for_each(|notice| self.bar.suspend(|| display::tell(&display::line(notice))));
        if let Some(download) = downloads::oldest() {
            return self.draw_download(download);
        }
        if let Some(live) = state.live.filter(|_| state.activity == "following") {
            self.bar.set_style(ProgressStyle::with_template("{wide_msg}").expect("the template is valid"));
            return self.bar.set_message(format!(
                "Following: {}; lag {:.2} s",
                display::changes(live.changes),
                live.lag_seconds
            ));
        }
        self.bar.set_length(STEPS);
        if state.rows < std::mem::replace(&mut self.rows, state.rows) {
            self.since = Instant::now();
        }
        let elapsed = self.since.elapsed();
        let mut message = format!(
            "{} rows, {}/s",
            HumanCount(state.rows),
            HumanCount((state.rows as f64 / elapsed.as_secs_f64()) as u64)
        );
        if let Some(done) = state.done.filter(|done| (0.001..0.999).contains(done)) {
            message += &format!(", {:#} left", HumanDuration(elapsed.mul_f64((1.0 - done) / done)));
        }
        let template = if state.done.is_some() { "{bar:24} {percent:>3}% {wide_msg}" } else { "{spinner} {wide_msg}" };
        self.bar.set_style(ProgressStyle::with_template(template).expect("the templates are valid"));
        self.bar.set_position((state.done.unwrap_or(0.0) * STEPS as f64) as u64);
        self.bar.set_message(format!("{message}  {}", display::line(&state.activity).trim_end()));
    }
}
