//! TLS around either kind of socket. `no_tls.rs` stands in for this file in a build without it.

use std::io::{self, Read, Write};
use std::string::String;
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::rustls::{self, ClientConfig, ClientConnection};

use crate::store::options::Options;
use crate::store::{Error, pem, tls};

#[derive(Clone)]
pub(super) struct Tls(Arc<ClientConfig>);

/// The state of one blocking connection.
pub(super) struct Session(ClientConnection);

impl Tls {
    pub(super) fn new(options: &Options) -> Result<Self, Error> {
        let verifier = tls::verifier(&pem::roots(options)?)?;
        Ok(Self(Arc::new(tls::client_config(verifier, options)?)))
    }

    pub(super) fn session(&self, host: &str) -> io::Result<Session> {
        let session = ClientConnection::new(self.0.clone(), server_name(host)?);
        session.map(Session).map_err(io::Error::other)
    }

    pub(super) async fn wrap(
        &self,
        host: &str,
        tcp: TcpStream,
    ) -> io::Result<TlsStream<TcpStream>> {
        TlsConnector::from(self.0.clone()).connect(server_name(host)?, tcp).await
    }
}

impl Session {
    pub(super) fn over<'a, S: Read + Write>(&'a mut self, socket: &'a mut S) -> impl Read + Write {
        rustls::Stream::new(&mut self.0, socket)
    }
}

fn server_name(host: &str) -> io::Result<ServerName<'static>> {
    ServerName::try_from(String::from(host)).map_err(io::Error::other)
}
