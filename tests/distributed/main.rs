//! Fleets of replicas: on the embedded store with paused time, and on real servers.

#![cfg(feature = "distributed")]

#[path = "../support/mod.rs"]
mod support;

mod faulty_store;
mod fleet;
mod format;
mod keys;
mod logs;
mod outages;
mod overrides;
mod probing;
mod properties;
#[cfg(feature = "redis")]
mod redis;
mod registration;
mod store_contract;
mod store_faults;
mod votes;
