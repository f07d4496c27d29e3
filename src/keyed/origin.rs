//! Reads the scheme, host and port of a request.

use http::Uri;

/// The scheme, host and port, as far as a URI gives them.
pub(super) type OriginParts<'a> = (Option<&'a str>, &'a str, Option<u16>);

/// A URI, an `http::Request` or a `reqwest::Request`.
pub trait HasOrigin {
    fn parse_origin(&self) -> Option<OriginParts<'_>>;
}

impl HasOrigin for Uri {
    /// `host` and `port` each parse the whole authority, which costs more than a keyed call.
    #[inline]
    fn parse_origin(&self) -> Option<OriginParts<'_>> {
        let mut address = self.authority()?.as_str();
        if address.as_bytes().contains(&b'@') {
            (_, address) = address.rsplit_once('@')?;
        }
        let digit_count = address.bytes().rev().take_while(u8::is_ascii_digit).count();
        let (prefix, port) = address.split_at(address.len() - digit_count);
        Some(match prefix.strip_suffix(':') {
            Some(host) => (self.scheme_str(), host, port.parse().ok()),
            None => (self.scheme_str(), address, None),
        })
    }
}

impl<B> HasOrigin for http::Request<B> {
    #[inline]
    fn parse_origin(&self) -> Option<OriginParts<'_>> {
        self.uri().parse_origin()
    }
}

#[cfg(feature = "reqwest")]
impl HasOrigin for reqwest::Request {
    #[inline]
    fn parse_origin(&self) -> Option<OriginParts<'_>> {
        let url = self.url();
        Some((Some(url.scheme()), url.host_str()?, url.port()))
    }
}
