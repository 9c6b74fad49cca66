//! Servers with their stock durability, for benchmarks and work by hand.

use std::thread;

use rowlift_testkit::{Engine, Server, Settings};

pub fn start_durable(engine: Engine) -> Server {
    Server::start(engine, Settings { durable: true, ..Settings::default() })
}

/// Needs no signal handler: the servers stop, and their data goes, however this process ends.
pub fn serve() -> ! {
    let servers = Engine::SERVERS.map(start_durable);
    let databases = servers.each_ref().map(Server::database);
    for database in &databases {
        println!("{:<10} {}", database.engine(), database.url());
    }
    eprintln!("Ctrl-C stops the servers and removes their data.");
    loop {
        thread::park();
    }
}
