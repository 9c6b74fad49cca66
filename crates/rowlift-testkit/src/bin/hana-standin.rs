//! Runs the HANA stand-in until it is stopped.

use std::process::ExitCode;
use std::thread;

use clap::Parser;
use rowlift_testkit::hana::{Options, StandIn};

fn main() -> ExitCode {
    let server = match StandIn::start(&Options::parse()) {
        Ok(server) => server,
        Err(error) => {
            eprintln!("hana-standin: {error}");
            return ExitCode::FAILURE;
        }
    };
    println!("port {}", server.port());
    if let Some(port) = server.system_port() {
        println!("system port {port}");
    }
    loop {
        thread::park();
    }
}
