//! Runs the `rowlift` program against real files and real servers, and checks the results with other clients.

mod conformance;
mod connections;
mod database_values;
mod diff;
mod docs;
mod folders;
mod hana;
mod harness;
mod keyed_files;
mod messy_files;
mod pipe_tools;
mod real_data;
mod resuming;
mod round_trips;
mod saved_connections;
mod snowflake;
mod sql;
mod streams;
mod tunnels;
mod whole_databases;
