//! Retries and failover that stop at an open circuit.
//!
//! [`StopWhenOpen`] adapts a retry policy of your own. With the `retry` feature, `RetryLayer` retries
//! HTTP and gRPC requests on one service, and `Failover` tries several services in order.

mod stop_when_open;

pub use self::stop_when_open::StopWhenOpen;

#[cfg(feature = "retry")]
mod attempt;
#[cfg(feature = "retry")]
mod budget;
#[cfg(all(feature = "retry", feature = "serde"))]
mod deserialize;
#[cfg(feature = "retry")]
mod failover;
#[cfg(feature = "retry")]
mod future;
#[cfg(feature = "retry")]
mod layer;
#[cfg(feature = "retry")]
mod policy;
#[cfg(feature = "retry")]
mod protocol;
#[cfg(feature = "retry")]
mod replay;
#[cfg(feature = "retry")]
mod safety;
#[cfg(feature = "retry")]
mod service;
#[cfg(feature = "retry")]
mod settings;
#[cfg(feature = "retry")]
mod strategy;
#[cfg(feature = "retry")]
mod telemetry;

#[cfg(feature = "retry")]
pub use self::{
    failover::Failover, future::ResponseFuture, layer::RetryLayer, replay::ReplayBody,
    service::Retry, settings::RetrySettings,
};
