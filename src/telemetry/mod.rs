//! What a circuit reports about itself.

mod counter_cache;
mod event;
mod identity;
mod log;
#[cfg(feature = "metrics")]
mod metrics;
mod observer;
mod sink;
mod snapshot;
mod token_bucket;

pub(crate) use self::counter_cache::CounterCache;
pub use self::event::{Evidence, Reason, State, Transition};
pub(crate) use self::identity::{Identity, KeyKind, MemberKey, OVERFLOW_LABEL};
pub(crate) use self::observer::Observer;
pub(crate) use self::snapshot::TotalKind;
pub use self::snapshot::{Snapshot, Totals};
