//! A backend that fails on request, and the gateway's client for it.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::{get, post};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tokio::net::TcpListener;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceBuilder};

/// Starts a backend on a free loopback port. `POST /fail` makes it fail until `POST /recover`.
pub async fn start_backend(name: &'static str) -> io::Result<SocketAddr> {
    let is_failing = Arc::new(AtomicBool::new(false));
    let build_toggle_route = |should_fail| {
        let is_failing = is_failing.clone();
        post::<_, _, ()>(move || async move { is_failing.store(should_fail, Relaxed) })
    };
    let app = Router::new()
        .route("/fail", build_toggle_route(true))
        .route("/recover", build_toggle_route(false));
    let app = app.fallback(get(move || async move {
        if is_failing.load(Relaxed) {
            let body = format!("{name} is failing\n");
            return (StatusCode::INTERNAL_SERVER_ERROR, body);
        }
        (StatusCode::OK, format!("hello from {name}\n"))
    }));

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(axum::serve(listener, app).into_future());
    Ok(address)
}

/// Sends each request to the backend at `address`, with a timeout of 2 s.
pub fn build_client(address: SocketAddr) -> BoxCloneSyncService<Request, Response, BoxError> {
    let http_client = Client::builder(TokioExecutor::new()).build_http();
    let forward_request = move |mut request: Request| {
        let http_client = http_client.clone();
        async move {
            let path = request.uri().path_and_query().map_or("/", |p| p.as_str());
            *request.uri_mut() = format!("http://{address}{path}").parse()?;
            Ok::<_, BoxError>(http_client.request(request).await?.map(Body::new))
        }
    };
    let timeout = ServiceBuilder::new().timeout(Duration::from_secs(2));
    BoxCloneSyncService::new(timeout.service_fn(forward_request))
}
