use core::fmt;
use core::hash::{Hash, Hasher};
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use crate::config_error::{ConfigError, or_panic};

/// A visitor's address as a key: an IPv4 address, or an IPv6 network.
///
/// One subscriber holds a whole /64 or more, so IPv6 addresses are grouped by prefix. An IPv4-mapped
/// address, as a dual-stack socket reports it, counts as IPv4. Ports are ignored.
///
/// ```
/// use std::net::IpAddr;
/// use penstock::IpKey;
///
/// let key = |text: &str| IpKey::new(text.parse::<IpAddr>().unwrap());
/// assert_eq!(key("::ffff:192.0.2.1"), key("192.0.2.1"));
/// assert_eq!(key("2001:db8::1"), key("2001:db8::2"));
/// assert_ne!(key("2001:db8::1"), key("2001:db8:0:1::1"));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct IpKey(IpAddr);

impl IpKey {
    /// Groups IPv6 addresses by /64.
    #[inline]
    pub fn new(address: IpAddr) -> Self {
        Self::masked(address, 64)
    }

    /// Groups IPv6 addresses by their first `prefix` bits. IPv4 addresses stay whole.
    ///
    /// # Panics
    /// If `prefix` is zero or above 128.
    #[inline]
    #[track_caller]
    pub fn with_prefix(address: IpAddr, prefix: u8) -> Self {
        or_panic(Self::try_with_prefix(address, prefix))
    }

    /// [`IpKey::with_prefix`] for a length from configuration.
    ///
    /// # Errors
    /// If `prefix` is zero or above 128.
    #[inline]
    pub fn try_with_prefix(address: IpAddr, prefix: u8) -> Result<Self, ConfigError> {
        ConfigError::check_count("IPv6 prefix", prefix.into(), 1, 128)?;
        Ok(Self::masked(address, prefix))
    }

    /// The IPv4 address, or the first address of the IPv6 network.
    pub const fn address(&self) -> IpAddr {
        self.0
    }

    #[inline]
    fn masked(address: IpAddr, prefix: u8) -> Self {
        Self(match address.to_canonical() {
            IpAddr::V6(v6) => {
                Ipv6Addr::from_bits(v6.to_bits() & u128::MAX << (128 - prefix)).into()
            }
            v4 => v4,
        })
    }
}

impl Hash for IpKey {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        // One write, and no IPv6 network that is kept lies in the mapped range.
        state.write_u128(match self.0 {
            IpAddr::V4(v4) => v4.to_ipv6_mapped().to_bits(),
            IpAddr::V6(v6) => v6.to_bits(),
        });
    }
}

impl From<IpAddr> for IpKey {
    #[inline]
    fn from(address: IpAddr) -> Self {
        Self::new(address)
    }
}

impl From<Ipv4Addr> for IpKey {
    #[inline]
    fn from(address: Ipv4Addr) -> Self {
        Self::new(address.into())
    }
}

impl From<Ipv6Addr> for IpKey {
    #[inline]
    fn from(address: Ipv6Addr) -> Self {
        Self::new(address.into())
    }
}

impl From<SocketAddr> for IpKey {
    #[inline]
    fn from(address: SocketAddr) -> Self {
        Self::new(address.ip())
    }
}

impl fmt::Display for IpKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
