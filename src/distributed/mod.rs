//! Shares circuits among the replicas of a service, so that they detect an outage together, take
//! turns to probe, and obey one operator command.
//!
//! ```
//! use tower_breaker::distributed::{Coordinator, MemoryStore};
//! use tower_breaker::{Circuit, CircuitBreakerLayer, State};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), tower::BoxError> {
//! let circuit = Circuit::builder().name("billing").build()?;
//! let layer = CircuitBreakerLayer::http().with_circuit(circuit);
//!
//! // In production: `RedisStore::new("redis://cache:6379")?`, with the feature `redis`.
//! let coordinator = Coordinator::new(MemoryStore::default());
//! coordinator.register_circuit(layer.circuit())?;
//!
//! coordinator.force_open("billing").await?;
//! tokio::time::sleep(std::time::Duration::from_secs(2)).await;
//! assert_eq!(layer.circuit().state(), State::Open);
//! # Ok(())
//! # }
//! ```
//!
//! Each circuit still decides locally, and no call waits for the store. The [`Coordinator`]'s task
//! reads the circuits' totals and makes one round trip for all of them, about once a second.
//!
//! - When a majority of the replicas report failures and none reports a success, the others open
//!   with [`Reason::Remote`](crate::Reason::Remote). A circuit with a recent success stays closed.
//! - One replica at a time gets a lease to probe. Its success makes the others half-open.
//! - While the store is unavailable, each circuit behaves as it does alone.
//!
//! `docs/fleets.md` gives the guarantees, the limits and the record format.

mod client;
mod commands;
mod coordinator;
mod evidence;
mod format;
mod member;
mod memory;
mod operator;
mod protocol;
#[cfg(feature = "redis")]
mod redis;
mod registration;
mod schedule;
pub mod store;
mod task;
mod telemetry;

pub use self::coordinator::Coordinator;
pub use self::format::Override;
pub use self::memory::MemoryStore;
pub use self::operator::{CircuitView, FleetView, Scope};
#[cfg(feature = "redis")]
pub use self::redis::RedisStore;
