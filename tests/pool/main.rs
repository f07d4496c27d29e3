//! Outlier detection under `per_endpoint()`, and the `Pool` service.

#[path = "../support/mod.rs"]
mod support;

mod cluster;
mod comparison;
#[cfg(feature = "pool")]
mod discovery;
mod ejection;
#[cfg(feature = "pool")]
mod endpoints;
#[cfg(all(feature = "pool", feature = "tonic"))]
mod grpc;
mod limit;
mod properties;
mod readmission;
#[cfg(feature = "pool")]
mod service;
