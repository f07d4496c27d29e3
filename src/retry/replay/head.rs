//! The text of a request's head, copied into one buffer.
//!
//! A clone allocates twice and updates a reference count for each header name, header value and
//! part of the URI. This copy allocates once, and only a request that fails decodes it.

use bytes::{Buf, Bytes};
use http::uri::{Authority, Parts, PathAndQuery};
use http::{HeaderMap, HeaderName, HeaderValue, Uri};

/// Enough for most requests, so that the buffer seldom grows.
const EXPECTED_URI_SIZE: usize = 192;
const EXPECTED_HEADER_SIZE: usize = 64;

/// Fields that each begin with their length: the URI's three parts, and then each header's name and
/// value. A byte after the value says whether it is sensitive.
pub(super) struct EncodedHead(Vec<u8>);

impl EncodedHead {
    #[inline]
    pub(super) fn encode_head(uri: &Uri, headers: &HeaderMap) -> Self {
        let capacity = EXPECTED_URI_SIZE + headers.len() * EXPECTED_HEADER_SIZE;
        let mut buffer = Vec::with_capacity(capacity);
        let authority = uri.authority().map(Authority::as_str);
        let path = uri.path_and_query().map(PathAndQuery::as_str);
        for part in [uri.scheme_str(), authority, path] {
            write_field(&mut buffer, part.unwrap_or_default().as_bytes());
        }
        for (name, value) in headers {
            write_field(&mut buffer, name.as_ref());
            write_field(&mut buffer, value.as_bytes());
            buffer.push(value.is_sensitive().into());
        }
        Self(buffer)
    }

    /// Fails only for a value that was created without validation.
    pub(super) fn decode_head(&self) -> http::Result<(Uri, HeaderMap)> {
        let buffer = &mut Bytes::copy_from_slice(&self.0);
        let mut read_part = || Some(read_field(buffer)).filter(|part| !part.is_empty());
        let mut parts = Parts::default();
        parts.scheme = read_part().as_deref().map(TryInto::try_into).transpose()?;
        parts.authority = read_part().map(Authority::from_maybe_shared).transpose()?;
        parts.path_and_query = (read_part().map(PathAndQuery::from_maybe_shared)).transpose()?;
        let mut headers = HeaderMap::new();
        while !buffer.is_empty() {
            let name = HeaderName::from_lowercase(&read_field(buffer))?;
            let mut value = HeaderValue::from_maybe_shared(read_field(buffer))?;
            value.set_sensitive(buffer.get_u8() != 0);
            headers.try_append(name, value)?;
        }
        Ok((Uri::from_parts(parts)?, headers))
    }
}

#[inline]
fn write_field(buffer: &mut Vec<u8>, field: &[u8]) {
    buffer.extend_from_slice(&(field.len() as u64).to_le_bytes());
    buffer.extend_from_slice(field);
}

fn read_field(buffer: &mut Bytes) -> Bytes {
    let length = buffer.get_u64_le();
    buffer.split_to(length as usize)
}
