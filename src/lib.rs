//! A circuit breaker for [Tower](tower). It stops calls to a failing or hung backend, gives callers an
//! immediate error, and lets traffic back when the backend has recovered.
//!
//! ```
//! use std::time::Duration;
//! use tower::{ServiceBuilder, ServiceExt};
//! use tower_breaker::{CircuitBreakerLayer, CircuitOpen};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() {
//! # let hyper_client = tower::service_fn(async |_| Ok::<_, std::io::Error>(http::Response::new(())));
//! # let request = http::Request::new(());
//! let client = ServiceBuilder::new()
//!     .layer(CircuitBreakerLayer::http())
//!     .timeout(Duration::from_secs(1))
//!     .service(hyper_client);
//!
//! match client.oneshot(request).await {
//!     Ok(response) => println!("{}", response.status()),
//!     Err(error) if CircuitOpen::find(&*error).is_some() => println!("refused, and never sent"),
//!     Err(error) => println!("failed: {error}"),
//! }
//! # }
//! ```
//!
//! The service's error is [`BoxError`](tower::BoxError), and the inner service's errors pass through
//! unchanged. The [guide to stacks](stacks) covers axum, tonic, hyper, reqwest and layer order.
//!
//! # States
//!
//! | [`State`] | Calls | Ends |
//! |---|---|---|
//! | Closed | pass | when nearly all calls fail or [stall](Settings::stall_detection) |
//! | Open | are refused | after a wait of 250 ms to 10 s |
//! | Half-open | pass a few at a time, as probes | when the probes succeed or fail |
//!
//! A circuit has no background task, and time is tokio's, so a test can pause it.
//!
//! # Where to look
//!
//! | To | See |
//! |---|---|
//! | Guard a client, a server or a balancer | [`CircuitBreakerLayer`] |
//! | Guard a call without Tower | [`Circuit::run_future`] |
//! | Choose which results are failures | [`classify`] |
//! | Keep a circuit for each host, route or tenant | [`keyed`] |
//! | Wait, respond with 503 or fall back in place of an error | [`when_open`] |
//! | Retry or fail over | [`retry`] |
//! | Choose your own rule, wait or probes | [`Settings`], [`TripRule`] |
//! | Observe or control a circuit | [`Circuit`] |
//!
//! # Features
//!
//! Only `http2` is on by default.
//!
//! | Feature | Adds |
//! |---|---|
//! | `http2` | an upload that its sender interrupts does not count against an HTTP/2 backend |
//! | `axum` | `per_route()` |
//! | `tonic` | `grpc()` and `per_grpc_method()` |
//! | `reqwest` | `http()` over `reqwest::Client` as a service |
//! | `reqwest-middleware` | the layer as `reqwest_middleware::Middleware` |
//! | `retry` | `retry::RetryLayer` and `retry::Failover` |
//! | `pool` | `pool::Pool`, a load balancer that ejects bad endpoints |
//! | `distributed` | `distributed::Coordinator`, which shares a circuit among replicas |
//! | `redis` | `distributed::RedisStore`, for Redis and Valkey |
//! | `metrics` | `Circuit::export_metrics` |
//! | `serde` | [`Settings`] to and from files, and a serializable [`Snapshot`] |

#![forbid(unsafe_code)]
#![warn(missing_docs, missing_debug_implementations)]
#![cfg_attr(docsrs, feature(doc_cfg))]

mod circuit;
pub mod classify;
#[cfg(feature = "distributed")]
pub mod distributed;
mod endpoint;
mod error;
mod error_chain;
pub mod keyed;
mod latency;
mod layer;
mod machine;
mod outcome;
#[cfg(feature = "pool")]
pub mod pool;
#[cfg(feature = "reqwest-middleware")]
mod reqwest_adapter;
pub mod retry;
mod rule;
mod selection;
mod service;
mod settings;
mod shards;
mod sync;
mod telemetry;
mod time;

pub use crate::circuit::{Circuit, Outcome, Permit};
pub use crate::error::{CircuitOpen, RunError};
pub use crate::layer::CircuitBreakerLayer;
pub use crate::outcome::FailureKind;
pub use crate::retry::StopWhenOpen;
pub use crate::rule::{Call, TripRule, Window};
pub use crate::service::{CircuitBreaker, ResponseFuture, when_open};
pub use crate::settings::{DroppedCalls, InvalidSetting, Settings};
pub use crate::telemetry::{Evidence, Reason, Snapshot, State, Totals, Transition};

/// [classification]: crate::classify
/// [keys]: crate::keyed
/// [retries]: crate::retry
/// [pools]: crate#features
/// [fleets]: crate#features
///
#[doc = include_str!("../docs/stacks.md")]
#[cfg(all(doc, not(doctest)))]
pub mod stacks {}

#[cfg(all(test, loom))]
#[path = "../tests/loom/mod.rs"]
mod loom_tests;

/// Compiles and runs the snippets of the manual.
#[cfg(all(
    doctest,
    feature = "axum",
    feature = "metrics",
    feature = "pool",
    feature = "redis",
    feature = "reqwest-middleware",
    feature = "retry",
    feature = "serde",
    feature = "tonic"
))]
mod markdown_doctests {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/stacks.md")]
    struct Stacks;
    #[doc = include_str!("../docs/settings.md")]
    struct Settings;
    #[doc = include_str!("../docs/operating.md")]
    struct Operating;
    #[doc = include_str!("../docs/classification.md")]
    struct Classification;
    #[doc = include_str!("../docs/keys.md")]
    struct Keys;
    #[doc = include_str!("../docs/retries.md")]
    struct Retries;
    #[doc = include_str!("../docs/pools.md")]
    struct Pools;
    #[doc = include_str!("../docs/fleets.md")]
    struct Fleets;
}
