//! The flags for sources on the web.

use std::num::NonZero;
use std::time::Duration;

use clap::Args;
use rowlift_core::{At, Result};
use rowlift_files::HttpOptions;

use crate::arguments::{size, text_or_file};

#[derive(Args)]
pub struct HttpArguments {
    /// Send this header to the source's server, or those on the lines of @FILE; may be repeated
    #[arg(long, short = 'H', value_name = "'NAME: VALUE'", help_heading = "Web")]
    header: Vec<String>,
    /// How long a server may stay silent [default: 30]
    #[arg(long, value_name = "SECONDS", help_heading = "Web")]
    http_timeout: Option<NonZero<u16>>,
    /// Refuse a larger reply [default: 64MiB for a feed, 16GiB for a file]
    #[arg(long, value_name = "SIZE", value_parser = size, help_heading = "Web")]
    max_download: Option<u64>,
}

impl HttpArguments {
    pub fn resolve(&self) -> Result<HttpOptions> {
        let timeout = self.http_timeout.map(|seconds| Duration::from_secs(seconds.get().into()));
        let mut options = HttpOptions { timeout, max_bytes: self.max_download, ..HttpOptions::default() };
        for header in &self.header {
            options.headers.add(&text_or_file(header)?).at("--header")?;
        }
        Ok(options)
    }
}
