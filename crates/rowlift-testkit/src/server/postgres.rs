//! PostgreSQL's command lines.

use std::ffi::OsString;
use std::io;

use super::{Address, HOST, Launch, Settings, USER, file_argument};

const FAST: [&str; 5] = [
    "--fsync=off",
    "--synchronous_commit=off",
    "--full_page_writes=off",
    "--shared_buffers=32MB",
    "--max_connections=300",
];

pub(super) fn prepare(address: &Address, settings: &Settings) -> io::Result<Launch> {
    let data = [OsString::from("-D"), address.folder.join("data").into()];

    let mut initialize = data.to_vec();
    initialize.extend(["--auth=scram-sha-256", "--encoding=UTF8", "--no-locale", "--no-sync"].map(OsString::from));
    initialize.push(format!("--username={USER}").into());
    initialize.push(file_argument(address, "--pwfile", "password", &address.password)?);

    let mut serve = data.to_vec();
    serve.push(format!("--listen_addresses={HOST}").into());
    // An odd zone exposes code that assumes UTC, or whole hours.
    serve.extend(["--unix_socket_directories=", "--timezone=Asia/Kathmandu"].map(OsString::from));
    if !settings.durable {
        serve.extend(FAST.map(OsString::from));
    }
    if settings.logs_changes {
        serve
            .extend(["--wal_level=logical", "--max_replication_slots=200", "--max_wal_senders=50"].map(OsString::from));
    }
    // Unlike KILL, QUIT lets it release its shared memory.
    Ok(Launch { initialize, serve, stop_signal: "QUIT" })
}
