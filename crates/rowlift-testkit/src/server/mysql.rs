//! MariaDB's and MySQL's command lines.

use std::ffi::OsString;
use std::io;

use super::{Address, HOST, Launch, Settings, USER, file_argument, path_argument};
use crate::Engine;

const FAST: [&str; 7] = [
    "--innodb-flush-log-at-trx-commit=0",
    "--innodb-flush-method=nosync",
    "--innodb-doublewrite=0",
    "--innodb-buffer-pool-size=64M",
    "--performance-schema=OFF",
    "--skip-log-bin",
    "--max-connections=300",
];

pub(super) fn prepare(address: &Address, settings: &Settings) -> io::Result<Launch> {
    // `--no-defaults` only works as the first argument.
    let mut common = vec![
        OsString::from("--no-defaults"),
        path_argument(address, "--datadir", "data"),
        // Servers that share a temporary folder delete each other's files when they start.
        path_argument(address, "--tmpdir", ""),
        "--skip-name-resolve".into(),
    ];
    if !settings.durable {
        common.extend(FAST.map(OsString::from));
    }

    let mut initialize = common.clone();
    initialize.push(if address.engine == Engine::MariaDb { "--skip-test-db" } else { "--initialize-insecure" }.into());

    let create_user = format!(
        "create user if not exists '{USER}'@'%' identified by '{}';\n\
         grant all on *.* to '{USER}'@'%' with grant option;\n",
        address.password
    );
    let mut serve = common;
    serve.extend([
        file_argument(address, "--init-file", "user.sql", &create_user)?,
        path_argument(address, "--socket", "socket"),
        format!("--bind-address={HOST}").into(),
        format!("--local-infile={}", u8::from(settings.local_infile)).into(),
        "--character-set-server=utf8mb4".into(),
        // An odd zone exposes code that assumes UTC, or whole hours.
        "--default-time-zone=-03:30".into(),
    ]);
    if settings.logs_changes {
        serve.retain(|argument| argument != "--skip-log-bin");
        serve.extend(["--log-bin=binlog", "--server-id=1", "--binlog-format=ROW"].map(OsString::from));
        serve.extend((!settings.durable).then(|| "--sync-binlog=0".into()));
    }
    if address.engine == Engine::MySql {
        // The X protocol would listen on a fixed port of every interface.
        serve.push("--mysqlx=OFF".into());
    }
    Ok(Launch { initialize, serve, stop_signal: "KILL" })
}
