//! Loopback servers, a client and result counts for the examples.

#![allow(dead_code, reason = "each example uses its own part")]

use std::fmt::Display;
use std::io;

use axum::Router;
use axum::body::Body;
use http::{Request, Response, StatusCode, Uri};
use hyper::body::Incoming;
use hyper_util::client::legacy::{Client, Error};
use hyper_util::rt::TokioExecutor;
use tokio::net::TcpListener;
use tower::ServiceExt;
use tower::util::BoxCloneSyncService;

/// A client for one server.
pub type Backend = BoxCloneSyncService<Request<()>, Response<Incoming>, Error>;

/// Listens on a free loopback port, and returns its URL.
pub async fn bind_loopback() -> io::Result<(TcpListener, String)> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    Ok((listener, url))
}

/// Serves `app` until the example ends, and returns its URL.
pub async fn serve_router(app: Router) -> io::Result<String> {
    let (listener, url) = bind_loopback().await?;
    tokio::spawn(axum::serve(listener, app).into_future());
    Ok(url)
}

/// An app that responds to every request with `status`.
pub fn build_fixed_status_router(status: StatusCode) -> Router {
    Router::new().fallback(async move || status)
}

/// Serves `app`, and returns a hyper client that sends every request there.
pub async fn start_backend(app: Router) -> io::Result<Backend> {
    let url = serve_router(app).await?;
    let set_uri = move |mut request: Request<()>| {
        let uri = format!("{url}{}", request.uri().path());
        *request.uri_mut() = Uri::try_from(uri).expect("a URL and a path make a URI");
        request.map(|()| Body::empty())
    };
    let client = Client::builder(TokioExecutor::new()).build_http();
    Ok(Backend::new(client.map_request(set_uri)))
}

/// Formats a response's status, or the error.
pub fn format_status<B>(result: Result<Response<B>, impl Display>) -> String {
    result.map_or_else(
        |error| error.to_string(),
        |response| response.status().to_string(),
    )
}

/// Makes `call_count` calls, and prints how often each result occurred, in order of first appearance.
pub async fn print_result_counts<T: Display>(
    title: &str,
    call_count: usize,
    mut call: impl AsyncFnMut() -> T,
) {
    let mut counts: Vec<(String, usize)> = Vec::new();
    for _ in 0..call_count {
        let result = call().await.to_string();
        match counts.iter_mut().find(|(seen, _)| *seen == result) {
            Some((_, count)) => *count += 1,
            None => counts.push((result, 1)),
        }
    }
    println!("{title}");
    for (result, count) in counts {
        println!("{count:>6} x {result}");
    }
}
