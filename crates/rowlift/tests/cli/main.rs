//! Runs the `rowlift` program against real files and real servers, and checks the results with other clients.

mod conformance;
mod connections;
mod database_values;
mod docs;
mod folders;
mod hana;
mod harness;
mod jq;
mod messy_files;
mod plug_ins;
mod real_data;
mod resuming;
mod round_trips;
mod saved_connections;
mod streams;
mod tunnels;
mod whole_databases;
