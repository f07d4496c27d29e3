//! The errors of a refused call.

use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::error_chain::walk_error_chain;
use crate::telemetry::{Identity, Reason};

/// Unique among circuits while any handle to this one exists, even a weak one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct CircuitId(pub(crate) usize);

/// The circuit refused this attempt, which was not sent to the backend.
///
/// Under a retry layer, [earlier attempts](Self::earlier_attempts) of the same request may have been.
#[derive(Clone)]
pub struct CircuitOpen {
    pub(crate) circuit_id: CircuitId,
    pub(crate) identity: Option<Arc<Identity>>,
    pub(crate) reason: Reason,
    pub(crate) retry_after: Option<Duration>,
    pub(crate) earlier_attempts: u32,
    /// Lets a protocol's library recognise the refusal as one of its own errors.
    pub(crate) source: Option<&'static (dyn Error + Send + Sync)>,
}

impl CircuitOpen {
    /// Finds a refusal in `error` or among its causes.
    ///
    /// It also looks inside an [`std::io::Error`] and a `reqwest_middleware::Error`, which leave what
    /// they wrap out of [`Error::source`].
    ///
    /// ```
    /// use tower_breaker::{Circuit, CircuitOpen};
    ///
    /// let circuit = Circuit::default();
    /// circuit.force_open();
    /// let error: tower::BoxError = std::io::Error::other(circuit.try_acquire().unwrap_err()).into();
    /// assert!(CircuitOpen::find(&*error).is_some());
    /// ```
    pub fn find<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a Self> {
        walk_error_chain(error).find_map(<dyn Error>::downcast_ref)
    }

    /// The time from the refusal to the next probe.
    ///
    /// `None` when there is no such time: the circuit is forced open, a probe is already under
    /// way, or traffic is returning gradually.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }

    /// How many attempts of the same request were made before this one, as counted by
    /// [`StopWhenOpen`](crate::StopWhenOpen). If it is above 0, the backend may have processed the
    /// request.
    pub fn earlier_attempts(&self) -> u32 {
        self.earlier_attempts
    }

    /// The name of the circuit that refused, if it has one.
    pub fn name(&self) -> Option<&str> {
        self.identity.as_ref()?.name.as_deref()
    }

    /// The [key](crate::Circuit::key) of the circuit that refused, if it has one. It may be a secret,
    /// so `Display` and `Debug` show only the form that logs show.
    pub fn key(&self) -> Option<&str> {
        Some(&self.identity.as_ref()?.key.as_ref()?.text)
    }

    /// Why the circuit opened. A failed probe does not change it.
    pub fn reason(&self) -> Reason {
        self.reason
    }

    fn get_key_label(&self) -> Option<&str> {
        Some(&self.identity.as_ref()?.key.as_ref()?.label)
    }
}

impl fmt::Debug for CircuitOpen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CircuitOpen")
            .field("name", &self.name())
            .field("key", &self.get_key_label())
            .field("reason", &self.reason)
            .field("retry_after", &self.retry_after)
            .field("earlier_attempts", &self.earlier_attempts)
            .finish()
    }
}

impl fmt::Display for CircuitOpen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            Some(name) => write!(f, "circuit {name:?} is open")?,
            None => f.write_str("circuit is open")?,
        }
        if let Some(label) = self.get_key_label() {
            write!(f, " for {label:?}")?;
        }
        match self.earlier_attempts {
            0 => Ok(()),
            1 => f.write_str(", after 1 earlier attempt"),
            count => write!(f, ", after {count} earlier attempts"),
        }
    }
}

impl Error for CircuitOpen {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.source.map(|source| source as _)
    }
}

/// The error of [`Circuit::run_future`](crate::Circuit::run_future) and
/// [`run_closure`](crate::Circuit::run_closure). [`CircuitOpen::find`] sees through it.
#[derive(Clone, Debug)]
pub enum RunError<E> {
    /// The circuit refused the call, which did not run.
    Refused(CircuitOpen),
    /// The call ran and gave this error.
    Inner(E),
}

impl<E: From<CircuitOpen>> RunError<E> {
    /// Converts either variant to an error type that can hold a refusal, such as `BoxError` or
    /// `anyhow::Error`: `result.map_err(RunError::flatten)?`.
    pub fn flatten(self) -> E {
        match self {
            Self::Refused(refusal) => refusal.into(),
            Self::Inner(error) => error,
        }
    }
}

impl<E: fmt::Display> fmt::Display for RunError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(refusal) => refusal.fmt(f),
            Self::Inner(error) => error.fmt(f),
        }
    }
}

impl<E: Error + 'static> Error for RunError<E> {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(match self {
            Self::Refused(refusal) => refusal,
            Self::Inner(error) => error,
        })
    }
}
