//! The part of the readiness contract that holds in both modes.

use tokio::time::advance;
use tokio_test::{assert_pending, assert_ready_err, assert_ready_ok};
use tower_breaker::State;

use crate::backend::{MockRequest, Readiness};
use crate::fixture::{Fixture, MODES, Mode};
use crate::support::secs;
use crate::{OPEN_DURATION, assert_refused};

#[tokio::test(start_paused = true)]
async fn closed_circuit_forwards_inner_readiness_and_wake_up() {
    for mode in MODES {
        let fixture = Fixture::new_closed();
        fixture.backend.set_readiness(Readiness::Pending);
        let mut client = fixture.create_pending_client(mode);

        fixture.backend.set_readiness(Readiness::Ready);
        client.assert_wakes_ready();
        client.call(MockRequest::Succeed).unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn open_circuit_neither_polls_nor_calls_inner_service() {
    for mode in MODES {
        let fixture = Fixture::new_open();
        let mut client = fixture.create_client(mode);
        for poll_count in 0..4 {
            for _ in 0..poll_count {
                let _ = client.poll_ready();
            }
            let refusal = assert_refused(client.call(MockRequest::Succeed));
            assert_eq!(refusal.retry_after(), Some(OPEN_DURATION));
        }
        assert_eq!(
            (
                fixture.backend.get_poll_count(),
                fixture.backend.get_call_count()
            ),
            (0, 0)
        );
        assert_eq!(fixture.circuit.snapshot().totals.refused, 4);
    }
}

#[tokio::test(start_paused = true)]
async fn client_ready_before_trip_is_refused() {
    for mode in MODES {
        let fixture = Fixture::new_closed();
        let mut client = fixture.create_ready_client(mode);
        fixture.circuit.trip();
        assert_refused(client.call(MockRequest::Succeed));
        assert_eq!(fixture.backend.get_call_count(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn call_without_poll_ready_reaches_only_ready_inner_service() {
    for mode in MODES {
        let fixture = Fixture::new_closed();
        let mut client = fixture.create_ready_client(mode);
        client.call(MockRequest::Succeed).unwrap();
        client.call(MockRequest::Succeed).unwrap();

        fixture.backend.set_readiness(Readiness::Pending);
        assert_refused(client.call(MockRequest::Succeed));
        assert_eq!(fixture.backend.get_call_count(), 2);
        assert_eq!(fixture.circuit.state(), State::Closed);
    }
}

#[tokio::test(start_paused = true)]
async fn client_pending_on_inner_service_wakes_when_circuit_opens() {
    for mode in MODES {
        for fixture in [Fixture::new_closed(), Fixture::new_half_open().await] {
            let mut failing_client = fixture.create_ready_client(Mode::Refusing);
            fixture.backend.set_readiness(Readiness::Pending);
            let mut pending_client = fixture.create_pending_client(mode);

            failing_client.call(MockRequest::Fail).unwrap_err();
            assert!(pending_client.is_woken());
            let poll_count = fixture.backend.get_poll_count();
            match mode {
                Mode::Refusing => pending_client.assert_yields_once(),
                Mode::Waiting => pending_client.assert_pending(),
            }
            assert_eq!(fixture.backend.get_poll_count(), poll_count);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn client_pending_on_inner_service_holds_no_probe_slot() {
    for mode in MODES {
        let fixture = Fixture::new_half_open().await;
        fixture.backend.set_readiness(Readiness::Pending);
        let _pending_client = fixture.create_pending_client(mode);
        assert!(fixture.circuit.try_acquire().is_ok());
    }
}

#[tokio::test(start_paused = true)]
async fn readiness_error_propagates_unwrapped_and_counts_as_failure() {
    for mode in MODES {
        for fixture in [Fixture::new_closed(), Fixture::new_half_open().await] {
            fixture.backend.set_readiness(Readiness::Error);
            let error = assert_ready_err!(fixture.create_client(mode).poll_ready());
            assert!(error.is::<std::io::Error>());
            assert_eq!(fixture.circuit.state(), State::Open);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn readiness_error_after_lease_fails_probe() {
    let fixture = Fixture::new_half_open().await;
    let mut client = fixture.create_ready_client(Mode::Waiting);
    fixture.backend.set_readiness(Readiness::Error);
    assert_ready_err!(client.poll_ready());
    assert_eq!(fixture.circuit.state(), State::Open);
}

#[tokio::test(start_paused = true)]
async fn dropped_probe_frees_slot_whether_polled_or_not() {
    for mode in MODES {
        for is_polled in [false, true] {
            let fixture = Fixture::new_half_open().await;
            let mut probe = tokio_test::task::spawn(
                fixture
                    .create_ready_client(mode)
                    .start_call(MockRequest::Hang),
            );
            if is_polled {
                assert_pending!(probe.poll());
            }
            let mut next = fixture.create_pending_client(Mode::Waiting);

            drop(probe);
            assert_eq!(fixture.circuit.state(), State::HalfOpen);
            next.assert_wakes_ready();
            next.call(MockRequest::Succeed).unwrap();
            assert_eq!(fixture.circuit.state(), State::Closed);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn poll_ready_does_not_count_as_call() {
    for mode in MODES {
        let fixture = Fixture::new_half_open().await;
        let mut client = fixture.create_ready_client(mode);
        advance(secs(60)).await;
        assert_ready_ok!(client.poll_ready());
        let before = fixture.circuit.snapshot();
        drop(client);
        assert_eq!(fixture.circuit.snapshot(), before);
        assert_eq!((before.in_flight, before.totals.dropped), (0, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn client_pending_on_inner_service_wakes_at_each_opening() {
    for mode in MODES {
        let fixture = Fixture::new_closed();
        fixture.backend.set_readiness(Readiness::Pending);
        let mut client = fixture.create_client(mode);
        for _ in 0..3 {
            client.assert_pending();
            fixture.circuit.trip();
            assert!(client.is_woken(), "{mode:?}");
            fixture.circuit.reset();
        }
    }
}
