//! The driver's TLS. `no_tls.rs` stands in for this file in a build without it.

use std::string::String;
use std::{format, format_args};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tokio_rustls::rustls::crypto::{CryptoProvider, aws_lc_rs};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::sign::CertifiedKey;
use zookeeper_client::{Client, Connector, Error as Failure, TlsOptions};

use crate::store::options::Options;
use crate::store::{Error, pem};

pub(super) struct Tls(TlsOptions);

impl Tls {
    /// `hosts` are `host:port`.
    pub(super) fn new(options: &Options, hosts: &[String]) -> Result<Self, Error> {
        // The driver panics on a name that no certificate can have.
        let mut names = hosts.iter().filter_map(|host| Some(host.rsplit_once(':')?.0));
        if names.any(|name| ServerName::try_from(name.trim_matches(['[', ']'])).is_err()) {
            return Err(Error::invalid("a host in the address is no valid name for TLS"));
        }
        // The driver uses the process's provider, and panics if two are linked and none is installed.
        // This does nothing in a program that has installed its own.
        _ = aws_lc_rs::default_provider().install_default();

        let unusable = |cause| Error::invalid(format_args!("cannot set up TLS: {cause}"));
        let roots = certificates_as_pem(&pem::roots(options)?);
        let tls = TlsOptions::new().with_pem_ca(&roots).map_err(unusable)?;
        let Some((chain, key)) = pem::identity(options)? else { return Ok(Self(tls)) };
        let (chain_text, key_text) = (certificates_as_pem(&chain), key_as_pem(&key));
        let provider = CryptoProvider::get_default().expect("one has been installed");
        CertifiedKey::from_der(chain, key, provider).map_err(pem::unfit_key)?;
        tls.with_pem_identity(&chain_text, &key_text).map(Self).map_err(unusable)
    }

    pub(super) async fn connect(
        &self,
        connector: Connector,
        host: &str,
    ) -> Result<Client, Failure> {
        connector.with_tls(self.0.clone()).secure_connect(host).await
    }
}

fn certificates_as_pem(certificates: &[CertificateDer<'_>]) -> String {
    certificates.iter().map(|certificate| as_pem("CERTIFICATE", certificate)).collect()
}

fn key_as_pem(key: &PrivateKeyDer<'_>) -> String {
    let label = match key {
        PrivateKeyDer::Pkcs1(_) => "RSA PRIVATE KEY",
        PrivateKeyDer::Sec1(_) => "EC PRIVATE KEY",
        _ => "PRIVATE KEY",
    };
    as_pem(label, key.secret_der())
}

/// The driver takes only PEM, while the system's certificates come as DER.
fn as_pem(label: &str, der: &[u8]) -> String {
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", BASE64_STANDARD.encode(der))
}
