//! Version 1 of the names of sets and of the records in them. `docs/fleets.md` specifies both.

use std::fmt;
use std::sync::Arc;

const VERSION: &str = "v1";

/// An operator's command for a whole fleet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize),
    serde(rename_all = "snake_case")
)]
pub enum Override {
    /// Every call is refused.
    ForcedOpen,
    /// Every call is admitted.
    ForcedClosed,
}

/// Identifies a circuit among those that have one name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Key {
    /// The registered circuit. An override on it applies to its members too.
    Root,
    /// The member of a keyed or per-endpoint layer that has this key label.
    Member(Arc<str>),
}

impl Key {
    fn parse_field(field: &str) -> Option<Self> {
        match field.strip_prefix('=') {
            Some(label) => Some(Self::Member(label.into())),
            None => (field == "*").then_some(Self::Root),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Root => f.write_str("*"),
            Self::Member(label) => write!(f, "={label}"),
        }
    }
}

/// A member of a set that replicas list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RecordKind {
    /// The key has votes or a success in the store.
    Active,
    Outage,
    Override(Override),
}

const RECORD_TAGS: [(RecordKind, &str); 4] = [
    (RecordKind::Active, "active"),
    (RecordKind::Outage, "outage"),
    (RecordKind::Override(Override::ForcedOpen), "open"),
    (RecordKind::Override(Override::ForcedClosed), "closed"),
];

pub(super) fn encode_record(kind: RecordKind, key: &Key) -> String {
    let entry = RECORD_TAGS.iter().find(|entry| entry.0 == kind);
    let (_, tag) = entry.expect("`RECORD_TAGS` lists every kind");
    format!("{VERSION} {tag} {key}")
}

/// Returns `None` if `record` is malformed or has another version.
pub(super) fn parse_record(record: &str) -> Option<(RecordKind, Key)> {
    let fields = record.strip_prefix(VERSION)?.strip_prefix(' ')?;
    let (tag, key) = fields.split_once(' ')?;
    let &(kind, _) = RECORD_TAGS.iter().find(|entry| entry.1 == tag)?;
    Some((kind, Key::parse_field(key)?))
}

/// The sets of one circuit name.
#[derive(Clone, Copy)]
pub(super) enum Set<'a> {
    Replicas,
    ActiveKeys,
    Outages,
    Overrides,
    Votes(&'a Key),
    Success(&'a Key),
    Lease(&'a Key),
}

impl Set<'_> {
    /// The name contains the version, because a store counts members without parsing them.
    pub(super) fn format_name(self, circuit_name: &str) -> String {
        // With `:` escaped and the key last, no name or key can address the set of another.
        let name = circuit_name.replace('%', "%25").replace(':', "%3A");
        match self {
            Self::Replicas => format!("{VERSION}:{name}:replicas"),
            Self::ActiveKeys => format!("{VERSION}:{name}:keys"),
            Self::Outages => format!("{VERSION}:{name}:outages"),
            Self::Overrides => format!("{VERSION}:{name}:overrides"),
            Self::Votes(key) => format!("{VERSION}:{name}:votes:{key}"),
            Self::Success(key) => format!("{VERSION}:{name}:success:{key}"),
            Self::Lease(key) => format!("{VERSION}:{name}:lease:{key}"),
        }
    }
}
