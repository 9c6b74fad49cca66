mod arguments;
mod connections;
mod diff;
mod display;
mod filter;
mod flows;
mod http_arguments;
mod pipes;
mod progress_bar;
mod run_display;
mod script_arguments;
mod step;
mod transform_arguments;
mod workflows;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;
use rowlift_core::{Error, ErrorKind, Result, interrupt};
use rowlift_flow::Progress;

use crate::arguments::{Arguments, Command, CopyArguments, InspectArguments};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const FAILED: u8 = 2;

fn main() -> ExitCode {
    // Standard output goes to another command, which must not take a failure for an empty input.
    let command = std::env::args_os().nth(1).unwrap_or_default();
    let is_pipe_tool = command == "query" || command == "filter";
    let writes_rows_to_stdout = is_pipe_tool
        || (command == "copy" && std::env::args_os().skip(3).any(|word| word == "-"))
        || (command == "diff" && diff::may_write_to_stdout(&std::env::args_os().collect::<Vec<_>>()));
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(mistake) => {
            if mistake.use_stderr() && writes_rows_to_stdout {
                rowlift_files::spoil_stdout();
            }
            mistake.exit()
        }
    };
    let spoils_stdout = match &arguments.command {
        Command::Copy(copy) => matches!(&copy.endpoints[..], [_, .., target] if target == "-"),
        Command::Diff(diff) => diff.writes_to_stdout(),
        _ => is_pipe_tool,
    };
    prepare_process();
    let outcome = std::panic::catch_unwind(|| run(&arguments.command));
    match outcome.unwrap_or_else(|_| {
        Err(Error::new("Rowlift crashed").fix("check whether the input is damaged, and please report this"))
    }) {
        Ok(status) => status,
        Err(error) if error.kind() == ErrorKind::ClosedPipe => ExitCode::SUCCESS,
        Err(error) => {
            if spoils_stdout {
                rowlift_files::spoil_stdout();
            }
            display::tell(&display::error(&error));
            ExitCode::from(FAILED)
        }
    }
}

fn run(command: &Command) -> Result<ExitCode> {
    match command {
        Command::Diff(diff) => return diff.run(),
        Command::Copy(arguments) => copy(arguments),
        Command::Query(query) => query.run(),
        Command::Write(write) => write.run(),
        Command::Inspect(arguments) => inspect(arguments),
        Command::Run(workflow) => workflow.run(),
        Command::Serve(server) => server.run(),
        Command::Schema => print(&workflows::schema()?),
        Command::Step(step) => step.run(),
        Command::Status(status) => print(&status.run()?),
        Command::Reset(reset) => print(&reset.run()?),
        Command::Filter(arguments) => arguments.run(),
        Command::Connection(action) => print(&action.run()?),
    }?;
    Ok(ExitCode::SUCCESS)
}

fn prepare_process() {
    // The first signal unwinds and cleans up. After a second, the next run does that.
    ctrlc::set_handler(|| {
        if interrupt::request() {
            std::process::exit(FAILED.into());
        }
    })
    .ok();
    // Past a limit on file size, a write then fails as on a full disk, and the process is not killed.
    #[cfg(unix)]
    // SAFETY: ignoring a signal installs no code of ours.
    unsafe {
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
    }
    // A copy of many tables to files holds a descriptor for each.
    rlimit::increase_nofile_limit(1 << 16).ok();
}

fn copy(arguments: &CopyArguments) -> Result<()> {
    let flow = arguments.flow()?;
    let progress = Progress::default();
    let summary = progress_bar::shown_during(&progress, flow.target.is_standard_stream(), || {
        rowlift_flow::copy(&flow, &progress)
    })?;
    match (arguments.json, flow.target.is_standard_stream() && !flow.dry_run) {
        (true, false) => return print(&display::json(&summary)),
        (true, true) => display::tell(&display::json(&summary)),
        (false, _) if flow.dry_run => return print(&(display::plan(&summary) + &display::summary(&summary))),
        (false, _) => display::tell(&display::summary(&summary)),
    }
    Ok(())
}

fn inspect(arguments: &InspectArguments) -> Result<()> {
    let reading = arguments.source.reading(std::slice::from_ref(&arguments.endpoint))?;
    let inspection = rowlift_flow::inspect(&reading, arguments.limit, arguments::all_cores())?;
    print(&if arguments.json { display::json(&inspection) } else { display::inspection(&inspection) })
}

fn print(text: &str) -> Result<()> {
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}
