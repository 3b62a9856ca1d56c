//! Where a request came from.

use core::net::{IpAddr, SocketAddr};

use http::HeaderName;
use http::request::Parts;

use crate::config_error::{ConfigError, or_panic};

const MAX_HOPS: usize = 64;

/// The address at the other end of the request's connection. No header is read.
///
/// | Server | Feature | The request extension that is read |
/// | --- | --- | --- |
/// | axum | `axum` | `ConnectInfo<SocketAddr>`, or else `MockConnectInfo<SocketAddr>` |
/// | tonic | `tonic` | `TcpConnectInfo`, which is there under TLS too |
/// | any other | `tower` | a `SocketAddr` that you insert |
pub fn peer_address(request: &Parts) -> Option<IpAddr> {
    let extensions = &request.extensions;
    let peer = extensions.get::<SocketAddr>().copied();
    #[cfg(feature = "tonic")]
    let peer = peer
        .or_else(|| extensions.get::<tonic::transport::server::TcpConnectInfo>()?.remote_addr());
    #[cfg(feature = "axum")]
    let peer = {
        use axum::extract::connect_info::{ConnectInfo, MockConnectInfo};
        peer.or_else(|| Some(extensions.get::<ConnectInfo<SocketAddr>>()?.0))
            .or_else(|| Some(extensions.get::<MockConnectInfo<SocketAddr>>()?.0))
    };
    peer.map(|peer| peer.ip())
}

/// Reads the client's address from `X-Forwarded-For`, as your own proxies wrote it.
///
/// Each proxy appends the address that it heard from, and whatever stands further left is the
/// client's own text. So entries are counted from the right. Use this only where no request can
/// reach the server around the proxies.
#[derive(Clone, Debug)]
pub struct ForwardedFor {
    header: HeaderName,
    trusted_hops: usize,
}

impl ForwardedFor {
    /// For a server behind `trusted_hops` proxies. With one, the last entry is the client.
    ///
    /// # Panics
    /// If `trusted_hops` is zero or above 64.
    #[track_caller]
    pub fn new(trusted_hops: usize) -> Self {
        or_panic(Self::try_new(trusted_hops))
    }

    /// [`ForwardedFor::new`] for a number from configuration.
    ///
    /// # Errors
    /// If `trusted_hops` is zero or above 64.
    pub fn try_new(trusted_hops: usize) -> Result<Self, ConfigError> {
        ConfigError::check_size("number of trusted hops", trusted_hops, MAX_HOPS)?;
        Ok(Self { header: HeaderName::from_static("x-forwarded-for"), trusted_hops })
    }

    /// Reads another header that lists plain addresses, such as `X-Real-IP`.
    ///
    /// The `for=` syntax of the `Forwarded` header is not understood.
    #[must_use]
    pub fn with_header(self, header: HeaderName) -> Self {
        Self { header, ..self }
    }

    /// The client's address; or the [peer's](peer_address), if that entry is absent or no address.
    pub fn client_address(&self, request: &Parts) -> Option<IpAddr> {
        self.listed(request).or_else(|| peer_address(request))
    }

    fn listed(&self, request: &Parts) -> Option<IpAddr> {
        let lines = request.headers.get_all(&self.header).iter().rev();
        // As bytes, so that nothing the client wrote can spoil the entries after it.
        let mut entries = lines.flat_map(|line| line.as_bytes().rsplit(|&byte| byte == b','));
        let entry = str::from_utf8(entries.nth(self.trusted_hops - 1)?.trim_ascii()).ok()?;
        entry.parse().or_else(|_| entry.parse().map(|with_port: SocketAddr| with_port.ip())).ok()
    }
}
