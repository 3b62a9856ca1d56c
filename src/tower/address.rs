//! The other end of a request's connection.

use core::net::{IpAddr, SocketAddr};

#[cfg(feature = "axum")]
use axum::extract::connect_info::{ConnectInfo, MockConnectInfo};
use http::Extensions;
use http::request::Parts;
#[cfg(feature = "tonic-tls")]
use tonic::transport::server::Connected;
#[cfg(feature = "tonic")]
use tonic::transport::server::TcpConnectInfo;

/// `TlsConnectInfo<TcpConnectInfo>`, which tonic exports by name only together with a crypto provider.
#[cfg(feature = "tonic-tls")]
type TlsConnectInfo =
    <tokio_rustls::server::TlsStream<tokio::net::TcpStream> as Connected>::ConnectInfo;

/// The address at the other end of the request's connection. No header is read.
///
/// | Server | Feature | The request extension that is read |
/// | --- | --- | --- |
/// | axum | `axum` | `ConnectInfo<SocketAddr>`, or else `MockConnectInfo<SocketAddr>` |
/// | tonic | `tonic` | `TcpConnectInfo`, which is there under tonic's own TLS too |
/// | tonic, given streams that you have wrapped in TLS | `tonic-tls` | `TlsConnectInfo<TcpConnectInfo>` |
/// | any other | `tower` | a `SocketAddr` that you insert |
#[inline]
pub fn peer_address(request: &Parts) -> Option<IpAddr> {
    peer_in(&request.extensions)
}

#[inline]
pub(super) fn peer_in(extensions: &Extensions) -> Option<IpAddr> {
    let peer = extensions.get::<SocketAddr>().copied();
    #[cfg(feature = "tonic")]
    let peer = peer.or_else(|| extensions.get::<TcpConnectInfo>()?.remote_addr());
    #[cfg(feature = "tonic-tls")]
    let peer = peer.or_else(|| extensions.get::<TlsConnectInfo>()?.get_ref().remote_addr());
    #[cfg(feature = "axum")]
    let peer = peer
        .or_else(|| Some(extensions.get::<ConnectInfo<SocketAddr>>()?.0))
        .or_else(|| Some(extensions.get::<MockConnectInfo<SocketAddr>>()?.0));
    peer.map(|peer| peer.ip())
}
