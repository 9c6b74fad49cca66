//! Runs the `rowlift` program against real files and real servers, and checks the results with other clients.

mod conformance;
mod connections;
mod database_values;
mod docs;
mod folders;
mod harness;
mod messy_files;
mod odbc;
mod real_data;
mod resuming;
mod round_trips;
mod streams;
mod whole_databases;
