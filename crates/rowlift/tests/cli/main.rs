//! Runs the `rowlift` program against real files and real servers, and checks the results with other clients.

/// Makes a test of each function for each engine. A new connector joins with one line.
macro_rules! on_every_engine {
    ($($check:ident),*) => {
        on_every_engine!(@on sqlite, Sqlite; $($check),*);
        on_every_engine!(@on postgres, Postgres; $($check),*);
        on_every_engine!(@on mariadb, MariaDb; $($check),*);
        on_every_engine!(@on mysql, MySql; $($check),*);
        on_every_engine!(@on hana, Hana; $($check),*);
    };
    (@on $module:ident, $engine:ident; $($check:ident),*) => {
        mod $module {
            $(#[test]
            fn $check() {
                super::$check(rowlift_testkit::Engine::$engine);
            })*
        }
    };
}

macro_rules! on_two_engines {
    ($first:ident: $one:ident, $second:ident: $other:ident; $($check:ident),*) => {
        on_every_engine!(@on $first, $one; $($check),*);
        on_every_engine!(@on $second, $other; $($check),*);
    };
}

mod conformance;
mod connections;
mod database_values;
mod deltas;
mod diff;
mod docs;
mod feeds;
mod first_mistakes;
mod folders;
mod hana;
mod harness;
mod jq;
mod kept_log;
mod kept_queries;
mod kept_state;
mod kept_world;
mod keyed_files;
mod keyed_model;
mod live;
mod live_feeds;
mod live_files;
mod live_harness;
mod live_joins;
mod live_mysql;
mod live_mysql_values;
mod live_postgres;
mod live_sql;
mod live_triggers;
mod messy_files;
mod odbc;
mod pipe_tools;
mod plug_ins;
mod real_data;
mod resuming;
mod round_trips;
mod saved_connections;
mod served;
mod serving;
mod snowflake;
mod sql;
mod status_page;
mod streams;
mod text_analysis;
mod tunnels;
mod web_files;
mod web_server;
mod whole_databases;
mod workflow_files;
mod workflow_runs;
