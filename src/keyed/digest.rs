//! A digest of a key that is the same in every process.

#![expect(deprecated, reason = "`SipHasher` is std's only specified algorithm")]

use std::hash::{Hash, Hasher, SipHasher};

/// Returns 16 hexadecimal digits of SipHash-2-4 over `debug_text` and the `Hash` input of `key`.
///
/// Neither identifies every key alone: all sensitive header values have the same `Debug` text, and
/// `Hash` may omit a field.
pub(super) fn compute_digest(key: &impl Hash, debug_text: &str) -> String {
    let mut hasher = PortableHasher(SipHasher::new());
    debug_text.hash(&mut hasher);
    key.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

/// Encodes integers identically for every byte order and pointer width.
struct PortableHasher(SipHasher);

/// The other signed methods default to their unsigned counterparts.
macro_rules! write_little_endian {
    ($($method:ident: $integer:ty as $encoding:ty),*) => {$(
        fn $method(&mut self, value: $integer) {
            self.write(&(value as $encoding).to_le_bytes());
        }
    )*};
}

impl Hasher for PortableHasher {
    fn finish(&self) -> u64 {
        self.0.finish()
    }

    fn write(&mut self, bytes: &[u8]) {
        self.0.write(bytes);
    }

    write_little_endian!(
        write_u16: u16 as u16,
        write_u32: u32 as u32,
        write_u64: u64 as u64,
        write_u128: u128 as u128,
        write_usize: usize as u64,
        write_isize: isize as i64
    );
}
