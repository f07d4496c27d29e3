//! Scheme, host and port as a key.

use std::fmt;
use std::hash::{Hash, Hasher};

use http::Uri;

use super::circuits::Circuits;
use super::extract::KeyExtractor;
use super::origin::{HasOrigin, OriginParts};
use crate::circuit::Permit;
use crate::error::CircuitOpen;

/// No DNS name is longer, and the sender of a request may choose its host.
const MAX_HOST_BYTES: usize = 255;
const DEFAULT_PORTS: [(&str, u16); 4] = [("https", 443), ("http", 80), ("wss", 443), ("ws", 80)];

/// The key of [`per_host`](crate::CircuitBreakerLayer::per_host): the request's [`Host`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ByHost;

/// A scheme, host and port. Letter case does not matter, nor whether a default port is written.
///
/// ```
/// use tower_breaker::keyed::Host;
///
/// let host = Host::of(&"https://API.example.com:443/orders".parse()?).unwrap();
/// assert_eq!(host.to_string(), "https://api.example.com:443");
/// assert_eq!(Some(host), Host::of(&"https://api.example.com".parse()?));
/// # Ok::<(), http::uri::InvalidUri>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Host {
    /// In lower case.
    scheme_and_host: Box<str>,
    scheme_len: usize,
    port: Option<u16>,
}

/// A [`Host`] that borrows from a request, so that it can be looked up without allocating.
struct HostRef<'a> {
    scheme: &'a str,
    host: &'a str,
    port: Option<u16>,
}

impl Host {
    /// The host of `uri`. `None` if it has none, or one of more than 255 bytes.
    pub fn of(uri: &Uri) -> Option<Self> {
        Some(HostRef::new(uri.parse_origin()?)?.to_host())
    }

    fn as_host_ref(&self) -> HostRef<'_> {
        let (scheme, host) = self.scheme_and_host.split_at(self.scheme_len);
        HostRef {
            scheme,
            host,
            port: self.port,
        }
    }
}

impl<'a> HostRef<'a> {
    #[inline]
    fn new((scheme, host, port): OriginParts<'a>) -> Option<Self> {
        let scheme = scheme.unwrap_or_default();
        let port = port.or_else(|| {
            let is_scheme = |(name, _): &&(&str, u16)| scheme.eq_ignore_ascii_case(name);
            DEFAULT_PORTS.iter().find(is_scheme).map(|&(_, port)| port)
        });
        (host.len() <= MAX_HOST_BYTES).then_some(Self { scheme, host, port })
    }

    fn to_host(&self) -> Host {
        let scheme_and_host = [self.scheme, self.host]
            .concat()
            .to_ascii_lowercase()
            .into();
        Host {
            scheme_and_host,
            scheme_len: self.scheme.len(),
            port: self.port,
        }
    }
}

impl Hash for HostRef<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        /// The bit of each byte in which upper and lower case differ. No other two characters that
        /// are valid in a host differ only in it.
        const ASCII_CASE_MASK: u64 = u64::from_ne_bytes([0x20; 8]);
        for part in [self.scheme, self.host] {
            let (words, remainder) = part.as_bytes().as_chunks();
            for &word in words {
                hasher.write_u64(u64::from_le_bytes(word) | ASCII_CASE_MASK);
            }
            let last_word = remainder
                .iter()
                .fold(0, |word, &byte| word << 8 | u64::from(byte));
            hasher.write_u64(last_word | ASCII_CASE_MASK);
        }
        self.port.hash(hasher);
    }
}

impl Hash for Host {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.as_host_ref().hash(hasher);
    }
}

#[diagnostic::do_not_recommend]
impl<Req: HasOrigin> KeyExtractor<Req, Host> for ByHost {
    #[inline(always)]
    fn admit_request(
        &self,
        request: &Req,
        circuits: &Circuits<Host>,
    ) -> Result<Permit, CircuitOpen> {
        match request.parse_origin().and_then(HostRef::new) {
            Some(host) => circuits.map.admit_by_hash(&host, HostRef::to_host),
            None => circuits.map.admit_without_key(),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let HostRef { scheme, host, port } = self.as_host_ref();
        if !scheme.is_empty() {
            write!(f, "{scheme}://")?;
        }
        f.write_str(host)?;
        port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.to_string(), f)
    }
}
