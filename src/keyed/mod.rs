//! One circuit for each host, route, tenant or other key.
//!
//! A keyed layer creates its circuits on demand from [the layer's own](crate::CircuitBreakerLayer::circuit).
//! It cannot know the key in `poll_ready`, so it forwards the inner service's readiness and refuses
//! in `call`.
//!
//! # Bounds
//!
//! A layer keeps at most 10,000 circuits, or [`max_keys`](crate::Settings::max_keys). At that limit
//! a new key evicts an idle one. A circuit is kept while it is in use, forced or has settings of its
//! own, and while it is not closed and was accessed in the last five minutes. If none can be evicted,
//! the new key's call passes [untracked](Circuits::count_untracked_calls).
//!
//! The memory of a circuit does not depend on the size of its key, or on a buffer that the key
//! shares, provided that the key's `Hash` covers everything that its `Eq` compares. Derived
//! implementations do.

mod circuits;
mod digest;
mod extract;
mod fingerprint;
mod host;
mod label;
mod map;
mod member;
mod origin;
#[cfg(feature = "axum")]
mod route;
mod select;

pub use self::circuits::Circuits;
pub use self::extract::ByFn;
#[cfg(feature = "tonic")]
pub use self::extract::ByGrpcMethod;
pub use self::host::{ByHost, Host};
pub(crate) use self::label::LabelFormat;
#[cfg(feature = "axum")]
pub use self::route::ByRoute;
pub use self::select::Keyed;
pub use crate::endpoint::PerEndpoint;
