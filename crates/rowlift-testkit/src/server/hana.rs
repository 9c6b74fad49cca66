//! The HANA stand-in as a test server, or a real HANA in its place.

use std::{env, io};

use clap::Parser;

use super::{Address, HOST, Settings, USER};
use crate::hana::{Options, StandIn};

const REAL_SERVER: &str = "ROWLIFT_TEST_HANA";

/// Fills in the address. Extra settings are the stand-in's flags, so with them it is used in any case.
pub(super) fn start(address: &mut Address, settings: &Settings) -> io::Result<Option<StandIn>> {
    if let Some(url) = env::var(REAL_SERVER).ok().filter(|url| !url.is_empty() && settings.extra.is_empty()) {
        let (password, port) = password_and_port(&url)
            .ok_or_else(|| io::Error::other(format!("{REAL_SERVER} is not like hana://USER:PASSWORD@HOST:PORT")))?;
        (address.password, address.port, address.external) = (password, port, Some(url));
        return Ok(None);
    }
    // The other login costs each of a test's many connections 15,000 rounds of hashing.
    let flags = ["hana-standin", "--login", "scram-sha256", "--user", USER, "--password", &address.password];
    let flags = flags.into_iter().chain(settings.extra.iter().map(String::as_str));
    let mut options = Options::try_parse_from(flags).map_err(io::Error::other)?;
    options.data.get_or_insert_with(|| address.folder.clone());
    let stand_in = StandIn::start(&options)?;
    address.port = stand_in.port();
    Ok(Some(stand_in))
}

fn password_and_port(url: &str) -> Option<(String, u16)> {
    let (account, place) = url.strip_prefix("hana://")?.rsplit_once('@')?;
    let (_, port) = place.split(['/', '?']).next()?.rsplit_once(':')?;
    Some((account.split_once(':')?.1.to_owned(), port.parse().ok()?))
}

impl Address {
    pub fn hana_url(&self) -> String {
        self.external.clone().unwrap_or_else(|| self.hana_url_as(USER, &self.password))
    }

    pub fn hana_url_as(&self, user: &str, password: &str) -> String {
        match self.external.as_ref().and_then(|url| url.rsplit_once('@')) {
            Some((_, place)) => format!("hana://{user}:{password}@{place}"),
            None => format!("hana://{user}:{password}@{HOST}:{}/", self.port),
        }
    }
}
