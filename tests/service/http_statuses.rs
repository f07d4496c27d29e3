//! The HTTP classifier: statuses, overrides, and `Retry-After`.

use std::convert::Infallible;
use std::future::ready;
use std::time::{Duration, SystemTime};

use http::header::RETRY_AFTER;
use http::{HeaderValue, Request, Response, StatusCode, response};
use tower::{BoxError, Layer, Service, ServiceExt, service_fn};
use tower_breaker::Outcome::{self, Failure, Ignored, Success};
use tower_breaker::classify::Http;
use tower_breaker::{Circuit, CircuitBreakerLayer, State};

use crate::classifiers::get_only_outcome;
use crate::support::secs;
use crate::{OPEN_DURATION, assert_refused, build_single_failure_circuit};

fn build_response(code: u16) -> response::Builder {
    Response::builder().status(code)
}

fn to_statuses<const N: usize>(codes: [u16; N]) -> [StatusCode; N] {
    codes.map(|code| code.try_into().unwrap())
}

/// Requests `path` from a backend that returns `response`.
async fn send_request(
    http: &Http,
    circuit: &Circuit,
    path: &str,
    response: response::Builder,
) -> Result<Response<()>, BoxError> {
    let echo = service_fn(|request: Request<_>| ready(Ok::<_, Infallible>(request.into_body())));
    let request = Request::get(path).body(response.body(())?)?;
    let layer = CircuitBreakerLayer::new(http.clone()).with_circuit(circuit.clone());
    layer.layer(echo).oneshot(request).await
}

async fn classify_response(http: &Http, response: response::Builder) -> Outcome {
    let circuit = Circuit::default();
    send_request(http, &circuit, "/", response).await.unwrap();
    get_only_outcome(&circuit)
}

#[tokio::test]
async fn default_fails_5xx_except_501_and_505_and_ignores_429() {
    for code in 100..1000 {
        let expected = match code {
            429 => Ignored,
            501 | 505 => Success,
            500..600 => Failure,
            _ => Success,
        };
        assert_eq!(
            classify_response(&Http::new(), build_response(code)).await,
            expected,
            "{code}"
        );
    }
}

#[tokio::test]
async fn status_lists_replace_defaults() {
    let new = Http::new;
    for (http, expected) in [
        (
            new().failures(to_statuses([404, 503])),
            [Failure, Ignored, Success, Failure],
        ),
        (
            new().failures(to_statuses([429])),
            [Success, Failure, Success, Success],
        ),
        (new().failures([]), [Success, Ignored, Success, Success]),
        (
            new().ignored(to_statuses([404, 503])),
            [Ignored, Success, Failure, Ignored],
        ),
        (
            new()
                .ignored(to_statuses([500]))
                .failures(to_statuses([500, 503])),
            [Success, Success, Ignored, Failure],
        ),
    ] {
        for (code, expected) in [404, 429, 500, 503].into_iter().zip(expected) {
            assert_eq!(
                classify_response(&http, build_response(code)).await,
                expected,
                "{code}, {http:?}"
            );
        }
    }
}

#[tokio::test]
async fn add_failures_keeps_existing_failure_statuses() {
    let add_429 = |http: Http| http.add_failures(to_statuses([429]));
    for (http, expected) in [
        (add_429(Http::new()), [Success, Failure, Failure, Failure]),
        (
            add_429(Http::new()).add_failures(to_statuses([404])),
            [Failure; 4],
        ),
        (
            add_429(Http::new().failures(to_statuses([503]))),
            [Success, Failure, Success, Failure],
        ),
        (
            add_429(Http::new()).failures(to_statuses([503])),
            [Success, Ignored, Success, Failure],
        ),
    ] {
        for (code, expected) in [404, 429, 500, 503].into_iter().zip(expected) {
            let outcome = classify_response(&http, build_response(code)).await;
            assert_eq!(outcome, expected, "{code}, {http:?}");
        }
    }
}

#[tokio::test]
async fn override_on_clone_leaves_original_unchanged() {
    let original = Http::new().failures(to_statuses([404]));
    let changed = original.clone().failures([]);
    assert_eq!(
        classify_response(&original, build_response(404)).await,
        Failure
    );
    assert_eq!(
        classify_response(&changed, build_response(404)).await,
        Success
    );
}

#[tokio::test]
async fn closure_precedes_status_unless_none() {
    let http = Http::new()
        .ignored(to_statuses([200]))
        .judge(|_, headers| headers.contains_key("x-degraded").then_some(Failure));
    assert_eq!(
        classify_response(&http, build_response(200).header("x-degraded", "1")).await,
        Failure
    );
    assert_eq!(classify_response(&http, build_response(200)).await, Ignored);
    assert_eq!(classify_response(&http, build_response(500)).await, Failure);
}

#[tokio::test(start_paused = true)]
async fn exempt_request_is_uncounted_and_admitted_when_open() {
    let http = Http::new().exempt(|request| request.path == "/health");
    let circuit = build_single_failure_circuit();
    send_request(&http, &circuit, "/health?deep", build_response(503))
        .await
        .unwrap();
    assert_eq!(circuit.state(), State::Closed);

    send_request(&http, &circuit, "/orders", build_response(503))
        .await
        .unwrap();
    assert_refused(send_request(&http, &circuit, "/orders", build_response(200)).await);
    send_request(&http, &circuit, "/health", build_response(200))
        .await
        .unwrap();
    assert_eq!(get_only_outcome(&circuit), Failure);
}

async fn measure_open_duration(retry_after: &[u8]) -> Duration {
    let circuit = build_single_failure_circuit();
    let response =
        build_response(503).header(RETRY_AFTER, HeaderValue::from_bytes(retry_after).unwrap());
    send_request(&Http::new(), &circuit, "/", response)
        .await
        .unwrap();
    circuit.snapshot().next_probe_in.unwrap()
}

#[tokio::test(start_paused = true)]
async fn retry_after_seconds_set_open_duration_up_to_maximum() {
    for (text, seconds) in [
        ("30", 30),
        (" 030 ", 30),
        ("61", 60),
        (&"9".repeat(100), 60),
    ] {
        assert_eq!(
            measure_open_duration(text.as_bytes()).await,
            secs(seconds),
            "{text}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn retry_after_date_sets_open_duration_in_each_format() {
    let date = SystemTime::now() + secs(50);
    let fixdate = httpdate::fmt_http_date(date);
    let parts: Vec<_> = fixdate.split([' ', ',']).collect();
    let [weekday, _, day, month, year, time, _] = parts[..] else {
        panic!("not an HTTP date: {fixdate}");
    };
    let weekdays = [
        "Monday",
        "Tuesday",
        "Wednesday",
        "Thursday",
        "Friday",
        "Saturday",
        "Sunday",
    ];
    let long_weekday = weekdays
        .iter()
        .find(|name| name.starts_with(weekday))
        .unwrap();
    let rfc_850 = format!("{long_weekday}, {day}-{month}-{} {time} GMT", &year[2..]);
    let asctime = format!(
        "{weekday} {month} {:>2} {time} {year}",
        day.trim_start_matches('0')
    );

    for text in [&fixdate, &rfc_850, &asctime] {
        let wait = measure_open_duration(text.as_bytes()).await;
        // The date drops the fraction of a second, and the wall clock advances.
        let min_duration = date.duration_since(SystemTime::now()).unwrap() - secs(1);
        assert!(
            (min_duration..=secs(50)).contains(&wait),
            "{wait:?} for {text}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn past_negative_or_malformed_retry_after_is_ignored() {
    let past = "Sun, 06 Nov 1994 08:49:37 GMT";
    let impossible = "Tue, 31 Feb 2099 25:61:61 GMT";
    for text in [
        past, impossible, "", "0", "-30", "+30", "30.5", "30s", "30, 40", "soon", "３０",
    ] {
        assert_eq!(
            measure_open_duration(text.as_bytes()).await,
            OPEN_DURATION,
            "{text}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn retry_after_on_non_failure_leaves_circuit_closed() {
    for code in [200, 301, 429] {
        let circuit = build_single_failure_circuit();
        send_request(
            &Http::new(),
            &circuit,
            "/",
            build_response(code).header(RETRY_AFTER, 30),
        )
        .await
        .unwrap();
        assert_eq!(circuit.state(), State::Closed);
    }
}

#[tokio::test(start_paused = true)]
async fn trip_on_retry_after_opens_circuit_at_one_429_or_503() {
    let http = Http::new().trip_on_retry_after();
    for (http, code, retry_after, expected_secs) in [
        (&http, 429, "30", Some(30)),
        (&http, 503, "1", Some(1)),
        (&http, 429, "86400", Some(60)),
        (&http.clone().failures([]), 503, "30", Some(30)),
        (&http.clone().ignored([]), 429, "30", Some(30)),
        (&http, 429, "0", None),
        (&http, 503, "soon", None),
        (&http, 500, "30", None),
        (&http.clone().ignored(to_statuses([429])), 429, "30", None),
        (&http.clone().judge(|_, _| Some(Success)), 503, "30", None),
        (&Http::new(), 503, "30", None),
    ] {
        let circuit = Circuit::default();
        let response = build_response(code).header(RETRY_AFTER, retry_after);
        send_request(http, &circuit, "/", response).await.unwrap();
        let probe_delay = circuit.snapshot().next_probe_in;
        assert_eq!(
            probe_delay,
            expected_secs.map(secs),
            "{code}, {retry_after}, {http:?}"
        );
    }
    assert_eq!(classify_response(&http, build_response(429)).await, Ignored);
}

#[tokio::test(start_paused = true)]
async fn retry_after_in_flight_at_trip_only_extends_open_duration() {
    for http in [Http::new(), Http::new().trip_on_retry_after()] {
        let circuit = build_single_failure_circuit();
        let layer = CircuitBreakerLayer::new(http).with_circuit(circuit.clone());
        let mut service = layer.layer(service_fn(|request: Request<u64>| {
            ready(
                build_response(503)
                    .header(RETRY_AFTER, *request.body())
                    .body(()),
            )
        }));
        let mut calls = Vec::new();
        for retry_after in [10, 40, 20, 999] {
            calls.push(
                service
                    .ready()
                    .await
                    .unwrap()
                    .call(Request::new(retry_after)),
            );
        }
        for (call, expected_secs) in calls.into_iter().zip([10, 40, 40, 60]) {
            call.await.unwrap();
            assert_eq!(circuit.snapshot().next_probe_in, Some(secs(expected_secs)));
        }
    }
}
