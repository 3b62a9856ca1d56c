//! Where a server is, and how to be let in.

use std::borrow::ToOwned;
use std::string::String;
use std::sync::Arc;
use std::time::Duration;
use std::vec::Vec;
use std::{fmt, format, format_args, io};

use redis::{Cmd, ConnectionAddr, IntoConnectionInfo, RedisConnectionInfo, Value, cmd};
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use crate::redis::{Error, ErrorKind, Options};

#[derive(Clone, PartialEq, Eq, Hash)]
pub(in crate::redis) struct Address {
    pub(super) host: String,
    pub(super) port: u16,
}

/// It is not `Debug`: it holds the password.
#[derive(Clone)]
pub(in crate::redis) struct Endpoint {
    pub(super) address: Address,
    pub(super) tls: Option<Arc<ClientConfig>>,
    pub(super) max_connections: usize,
    /// Connecting goes on after the call that began it has given up, or a call's timeout that is
    /// shorter than a handshake would never see a connection.
    pub(super) connect_timeout: Duration,
    login: RedisConnectionInfo,
}

impl Endpoint {
    pub(in crate::redis) fn parse(url: &str, options: &Options) -> Result<Self, Error> {
        // No part of the URL is quoted: in a malformed one, any part may be the password.
        let malformed = || {
            Error::invalid(
                "the URL must be redis://[user:password@]host[:port][/db], or rediss:// for TLS, \
                 with special characters in the password percent-encoded",
            )
        };
        let info = redis::parse_redis_url(url)
            .filter(|url| url.fragment().is_none() && !url.query().unwrap_or("").contains('@'))
            .and_then(|url| url.into_connection_info().ok())
            .ok_or_else(malformed)?;
        let pem = options.root_certificates.as_deref();
        let (host, port, tls) = match info.addr() {
            ConnectionAddr::Tcp(..) if pem.is_some() => {
                return Err(Error::invalid("root_certificates needs a rediss:// URL"));
            }
            ConnectionAddr::Tcp(host, port) => (host, *port, None),
            ConnectionAddr::TcpTls { host, port, .. } => (host, *port, Some(tls_config(pem)?)),
            _ => return Err(malformed()),
        };
        Ok(Self {
            address: Address { host: host.to_owned(), port },
            tls,
            max_connections: options.max_connections,
            connect_timeout: options.timeout.max(Duration::from_secs(2)),
            login: info.redis_settings().clone(),
        })
    }

    /// Another node of the same Cluster.
    pub(super) fn at(&self, address: Address) -> Self {
        Self { address, ..self.clone() }
    }

    pub(super) fn server_name(&self) -> io::Result<ServerName<'static>> {
        ServerName::try_from(self.address.host.clone()).map_err(io::Error::other)
    }

    /// The commands that open a connection, each with its name.
    ///
    /// The `PING` keeps scripts out of the backlog of a frozen server, which would run them later.
    pub(super) fn greeting(&self) -> Vec<(&'static str, Cmd)> {
        let mut steps = Vec::new();
        let (user, password) = (self.login.username(), self.login.password());
        if user.is_some() || password.is_some() {
            steps.push(("AUTH", cmd("AUTH").arg(user).arg(password.unwrap_or("")).clone()));
        }
        if self.login.db() != 0 {
            steps.push(("SELECT", cmd("SELECT").arg(self.login.db()).clone()));
        }
        steps.push(("PING", cmd("PING")));
        steps
    }

    pub(super) fn check_greeting(&self, step: &str, reply: Value) -> Result<(), Error> {
        let Value::ServerError(error) = reply else { return Ok(()) };
        // A server that does not know a command quotes its arguments, or the start of them.
        let may_show_password = |details: &str| {
            details.contains(['\'', '`']) || details.contains(self.login.password().unwrap_or(""))
        };
        let details = error.details().filter(|text| step != "AUTH" || !may_show_password(text));
        let details = details.unwrap_or("check the user and password in the URL");
        Err(self.error_reply(error.code(), format_args!("{details} (in reply to {step})")))
    }

    pub(super) fn error_reply(&self, code: &str, details: impl fmt::Display) -> Error {
        let kind = match code {
            "BUSY" | "CLUSTERDOWN" | "LOADING" | "MASTERDOWN" | "MISCONF" | "NOREPLICAS"
            | "OOM" | "READONLY" | "TRYAGAIN" => ErrorKind::Unavailable,
            _ => ErrorKind::TurnedAway,
        };
        Error::new(kind, format_args!("Redis at {} answered {code}: {details}", self.address))
    }

    pub(super) fn unreachable(&self, cause: impl fmt::Display) -> Error {
        let message = format!("cannot reach Redis at {}: {cause}", self.address);
        Error::new(ErrorKind::Unavailable, message)
    }

    pub(super) fn no_reply(&self, cause: impl fmt::Display) -> Error {
        let address = &self.address;
        let message = format!("no reply from Redis at {address}, outcome unknown: {cause}");
        Error::new(ErrorKind::OutcomeUnknown, message)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

fn tls_config(pem: Option<&[u8]>) -> Result<Arc<ClientConfig>, Error> {
    let certificates = match pem {
        Some(pem) => CertificateDer::pem_slice_iter(pem)
            .collect::<Result<_, _>>()
            .map_err(|_| Error::invalid("root_certificates is not well-formed PEM"))?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    if roots.is_empty() {
        let place = if pem.is_some() { "root_certificates" } else { "the system's store" };
        return Err(Error::invalid(format_args!("there is no certificate to trust in {place}")));
    }
    // Left to choose, rustls panics in a program that links two providers and installs neither.
    let provider = CryptoProvider::get_default().cloned();
    // It lacks post-quantum key exchange, but builds quickly. A program can install another.
    #[allow(deprecated)]
    let provider = provider.unwrap_or_else(|| Arc::new(ring::default_provider()));
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(Error::invalid)?;
    Ok(Arc::new(builder.with_root_certificates(roots).with_no_client_auth()))
}
