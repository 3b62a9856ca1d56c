//! Checking a server's certificate as far as `sslmode` asks.

use std::sync::Arc;
use std::vec::Vec;

use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::client::{WebPkiServerVerifier, verify_server_name};
use tokio_rustls::rustls::crypto::{
    WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
};
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::{CertificateError, DigitallySignedStruct, Error, SignatureScheme};

use crate::store::pem::Certificates;
use crate::store::tls::provider;

#[derive(Debug)]
pub(super) enum Check {
    /// Like `Key`, but it also lets in a certificate that rustls cannot read, such as one of X.509
    /// version 1. Nothing is lost by that, since any certificate at all would be accepted.
    KeyIfReadable,
    /// Any certificate will do, but the server must hold its key. Channel binding rests on that.
    Key,
    /// The certificate must be one of `roots`, or lead to one.
    Certificate { chains: Arc<WebPkiServerVerifier>, roots: Certificates, checks_name: bool },
}

#[derive(Debug)]
pub(super) struct Verifier {
    check: Check,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub(super) fn new(check: Check) -> Self {
        Self { check, algorithms: provider().signature_verification_algorithms }
    }

    fn skips_key_of(&self, certificate: &CertificateDer<'_>) -> bool {
        matches!(self.check, Check::KeyIfReadable)
            && ParsedCertificate::try_from(certificate).is_err()
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        use CertificateError::{NotValidForName, NotValidForNameContext, Other};
        let Check::Certificate { chains, roots, checks_name } = &self.check else {
            return Ok(ServerCertVerified::assertion());
        };
        match chains.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            // rustls looks at the name last, so the chain is good.
            Err(Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. })) => {}
            // `openssl req -x509` marks a self-signed certificate as an authority's, which rustls
            // refuses from a server once it has checked the dates. libpq accepts it if it is trusted.
            Err(Error::InvalidCertificate(Other(_))) if roots.contains(certificate) => {}
            verdict => return verdict,
        }
        if *checks_name {
            verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.skips_key_of(certificate) {
            return Ok(HandshakeSignatureValid::assertion());
        }
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.skips_key_of(certificate) {
            return Ok(HandshakeSignatureValid::assertion());
        }
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
