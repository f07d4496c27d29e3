//! The name and key by which a circuit is reported.

use std::sync::Arc;

/// The metric label of the members that have no series of their own.
pub(crate) const OVERFLOW_LABEL: &str = "(other)";

pub(crate) struct Identity {
    pub(crate) name: Option<Arc<str>>,
    pub(crate) key: Option<MemberKey>,
}

/// The key of a member of a keyed or per-endpoint layer.
#[derive(Clone)]
pub(crate) struct MemberKey {
    /// May be a secret, so only the application sees it.
    pub(crate) text: Arc<str>,
    /// The form for logs, metrics and stores.
    pub(crate) label: Arc<str>,
    pub(crate) kind: KeyKind,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum KeyKind {
    /// An endpoint's index, which means something else in another process.
    Index,
    /// The scheme, host and port of the circuit's requests.
    Host,
    Other,
}

impl MemberKey {
    pub(crate) fn from_index(index: u64) -> Self {
        let text: Arc<str> = index.to_string().into();
        Self {
            label: text.clone(),
            text,
            kind: KeyKind::Index,
        }
    }
}
