//! Who may ask the server.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};

use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use rowlift_core::{At, Error, Result};
use subtle::ConstantTimeEq;

use crate::TOKEN_VARIABLE;

const MIN_TOKEN_LENGTH: usize = 16;

pub struct Access {
    token: Option<String>,
}

pub type Refusal = (StatusCode, Error);

fn is_this_machine(host: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return false };
    let name = authority.host().trim_matches(['[', ']']);
    name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

impl Access {
    pub fn new(listen: &str, token: Option<String>) -> Result<(Vec<SocketAddr>, Access)> {
        let addresses = listen.to_socket_addrs().at(format_args!("--listen {listen}"));
        let addresses: Vec<_> =
            addresses.map_err(|error| error.fix("write HOST:PORT, as in 127.0.0.1:7654"))?.collect();
        let is_usable =
            |token: &str| token.len() >= MIN_TOKEN_LENGTH && token.bytes().all(|byte| byte.is_ascii_graphic());
        let make = format!("set {TOKEN_VARIABLE} or --token-file to one from `openssl rand -hex 24`");
        match &token {
            Some(token) if !is_usable(token) => {
                Err(Error::new(format!("a token needs at least {MIN_TOKEN_LENGTH} letters, digits or signs")).fix(make))
            }
            None if addresses.iter().any(|address| !address.ip().is_loopback()) => {
                Err(Error::new(format!("other machines can reach {listen}, so it needs a token")).fix(make))
            }
            _ => Ok((addresses, Access { token })),
        }
    }

    /// `is_open` is for what tells nothing: the page's own files and the health check.
    pub fn admit(&self, headers: &HeaderMap, is_open: bool) -> Result<(), Refusal> {
        let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
        let host = text(header::HOST.as_str()).unwrap_or_default();
        // Another site can point its own name at this machine, but it cannot know the token.
        if self.token.is_none() && !is_this_machine(host) {
            let error = Error::new("without a token, only requests for localhost are answered");
            return Err((StatusCode::FORBIDDEN, error.fix(format!("set {TOKEN_VARIABLE} to use another name"))));
        }
        if is_open {
            return Ok(());
        }
        let is_ours = |origin: &str| origin.split_once("://").is_some_and(|(_, own)| own.eq_ignore_ascii_case(host));
        if !text(header::ORIGIN.as_str()).is_none_or(is_ours)
            || !text("sec-fetch-site").is_none_or(|site| ["same-origin", "none"].contains(&site))
        {
            let error = Error::new("requests from other sites are refused");
            return Err((StatusCode::FORBIDDEN, error.fix("a proxy must pass the Host header on")));
        }
        let given =
            text(header::AUTHORIZATION.as_str()).and_then(|value| value.strip_prefix("Bearer ")).unwrap_or_default();
        match &self.token {
            Some(token) if !bool::from(token.as_bytes().ct_eq(given.as_bytes())) => Err((
                StatusCode::UNAUTHORIZED,
                Error::new("the token is missing or wrong").fix("send `Authorization: Bearer TOKEN`"),
            )),
            _ => Ok(()),
        }
    }
}
