//! Reading a URL. Every part of it is understood or refused.

use std::error::Error as _;
use std::string::{String, ToString};
use std::vec::Vec;
use std::{fmt, format, format_args};

use tokio_postgres::Config;
use tokio_postgres::config::{Host, LoadBalanceHosts, SslMode, TargetSessionAttrs};

use crate::store::Error;
use crate::store::options::Options;

const DEFAULT_PORT: u16 = 5_432;

/// No value is quoted in an error: in a malformed URL, any of them may be the password.
pub(super) fn parse(text: &str, options: &Options) -> Result<Config, Error> {
    let (scheme, rest) = text.trim().split_once("://").unwrap_or_default();
    if !["postgres", "postgresql"].contains(&&*scheme.to_ascii_lowercase()) {
        return Err(refuse("its scheme is not understood"));
    }
    // The driver would take the end of such a password for the host, which errors do show.
    let login = rest.rsplit_once('@').map_or("", |(login, _)| login);
    if login.contains(['@', '/', '?']) || rest[login.len()..].contains('#') {
        return Err(refuse("it has an @, /, ? or # out of place"));
    }

    let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
    // Every certificate is checked in full, so the driver knows only one of these three.
    let parameters = query.split('&').map(|parameter| match parameter {
        "sslmode=verify-ca" | "sslmode=verify-full" => "sslmode=require",
        other => other,
    });
    let parameters: Vec<_> = parameters.collect();
    let url = format!("postgres://{place}?{}", parameters.join("&"));
    let mut config: Config = url.parse().map_err(|error: tokio_postgres::Error| {
        // What follows an & in a password would be quoted as the name of a parameter.
        if parameters.iter().any(|parameter| parameter.starts_with("password=")) {
            refuse("a part is not understood, and is not shown since it may be of the password")
        } else {
            refuse(error.source().unwrap_or(&error))
        }
    })?;

    let names_a_mode = parameters.iter().any(|parameter| parameter.starts_with("sslmode="));
    match (options.needing_tls(), config.get_ssl_mode()) {
        (Some(option), SslMode::Disable) => {
            return Err(Error::invalid(format_args!("{option} needs TLS, not sslmode=disable")));
        }
        (Some(_), _) => _ = config.ssl_mode(SslMode::Require),
        (None, SslMode::Prefer) if !names_a_mode => _ = config.ssl_mode(SslMode::Disable),
        (None, _) => {}
    }
    if config.get_target_session_attrs() == TargetSessionAttrs::ReadOnly {
        return Err(refuse("its target_session_attrs asks for a server that takes no writes"));
    }
    match hosts(&config).len() {
        0 => return Err(refuse("it names no host")),
        1 => {}
        // Only the primary will do, so the order means nothing. In a fixed one, a frozen host would
        // hide those after it.
        _ => _ = config.load_balance_hosts(LoadBalanceHosts::Random),
    }
    config.target_session_attrs(TargetSessionAttrs::ReadWrite);
    if config.get_application_name().is_none() {
        config.application_name("penstock");
    }
    Ok(config)
}

/// Each as `host:port`.
pub(super) fn hosts(config: &Config) -> Vec<String> {
    let name = |host: &Host| match host {
        Host::Tcp(name) => name.clone(),
        #[cfg(unix)]
        Host::Unix(path) => path.display().to_string(),
    };
    let mut names: Vec<_> = config.get_hosts().iter().map(name).collect();
    if names.is_empty() {
        names.extend(config.get_hostaddrs().iter().map(ToString::to_string));
    }
    let ports = config.get_ports();
    let with_port = |(index, name): (usize, String)| {
        let port = ports.get(index).or(ports.first()).unwrap_or(&DEFAULT_PORT);
        if name.contains(':') { format!("[{name}]:{port}") } else { format!("{name}:{port}") }
    };
    names.into_iter().enumerate().filter(|(_, name)| !name.is_empty()).map(with_port).collect()
}

fn refuse(cause: impl fmt::Display) -> Error {
    Error::invalid(format_args!(
        "the URL must be postgres://[user[:password]@]host[:port][/database][?parameters], with \
         special characters in the password percent-encoded: {cause}"
    ))
}
