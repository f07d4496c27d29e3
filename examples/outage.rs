//! A loopback server fails in four ways, behind a breaker with default settings and no timeout.
//!
//! `cargo run --example outage`

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use http::{Request, Response, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::interval;
use tower::{BoxError, Layer, ServiceExt};
use tower_breaker::{Circuit, CircuitBreakerLayer, Snapshot, Totals};

const CALLS_PER_SECOND: u32 = 100;

/// Each mode of the server, and its duration in seconds.
const PHASES: [(ServerMode, u32); 9] = [
    (ServerMode::Healthy, 3),
    (ServerMode::Hanging, 7),
    (ServerMode::Healthy, 2),
    (ServerMode::HalfFailing, 4),
    (ServerMode::Healthy, 2),
    (ServerMode::Failing, 3),
    (ServerMode::Healthy, 2),
    (ServerMode::Stopped, 3),
    (ServerMode::Healthy, 3),
];

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let breaker = CircuitBreakerLayer::http();
    let client = breaker.layer(Client::builder(TokioExecutor::new()).build_http());

    let mut server = Server::new()?;
    let request = Request::get(format!("http://{}", server.address)).body(String::new())?;
    let mut report = Report::new(breaker.circuit());
    let mut call_interval = interval(Duration::from_secs(1) / CALLS_PER_SECOND);
    print_header();
    for (mode, duration_secs) in PHASES {
        server.set_mode(mode).await?;
        for _ in 0..duration_secs {
            for _ in 0..CALLS_PER_SECOND {
                tokio::spawn(client.clone().oneshot(request.clone()));
                call_interval.tick().await;
            }
            report.print_row(mode);
        }
        report.record_phase(mode, duration_secs * CALLS_PER_SECOND);
    }
    report.print_summary();
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum ServerMode {
    Healthy,
    /// Responses are delayed until the mode changes.
    Hanging,
    HalfFailing,
    Failing,
    Stopped,
}

impl ServerMode {
    fn get_label(self) -> &'static str {
        match self {
            Self::Healthy => "is healthy",
            Self::Hanging => "hangs",
            Self::HalfFailing => "returns 503 to 50%",
            Self::Failing => "returns 503 to all",
            Self::Stopped => "refuses connections",
        }
    }
}

/// A hyper server on loopback.
struct Server {
    address: SocketAddr,
    /// Bound but never listening, which reserves the port while the server is stopped.
    _reservation: TcpSocket,
    mode: watch::Sender<ServerMode>,
    accept_task: JoinSet<()>,
}

impl Server {
    fn new() -> io::Result<Self> {
        let reservation = bind_socket(([127, 0, 0, 1], 0).into())?;
        Ok(Self {
            address: reservation.local_addr()?,
            _reservation: reservation,
            mode: watch::Sender::new(ServerMode::Stopped),
            accept_task: JoinSet::new(),
        })
    }

    async fn set_mode(&mut self, mode: ServerMode) -> io::Result<()> {
        let previous_mode = self.mode.send_replace(mode);
        if mode == ServerMode::Stopped {
            self.accept_task.shutdown().await;
        } else if previous_mode == ServerMode::Stopped {
            let listener = bind_socket(self.address)?.listen(1024)?;
            let task = accept_connections(listener, self.mode.subscribe());
            self.accept_task.spawn(task);
        }
        Ok(())
    }
}

fn bind_socket(address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket)
}

/// Aborting this task closes `listener` and every connection.
async fn accept_connections(listener: TcpListener, mode: watch::Receiver<ServerMode>) {
    let service = service_fn(move |_| build_response(mode.clone()));
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        connections
            .spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service.clone()));
    }
}

async fn build_response(
    mut mode: watch::Receiver<ServerMode>,
) -> Result<Response<String>, Infallible> {
    static REQUEST_COUNT: AtomicU64 = AtomicU64::new(0);
    let mode = mode.wait_for(|&mode| mode != ServerMode::Hanging).await;
    let is_success = match mode.as_deref() {
        Ok(ServerMode::Healthy) => true,
        // As behind a round-robin balancer with one dead host of two.
        Ok(ServerMode::HalfFailing) => REQUEST_COUNT.fetch_add(1, Relaxed).is_multiple_of(2),
        _ => false,
    };
    let mut response = Response::default();
    if !is_success {
        *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
    }
    Ok(response)
}

fn print_header() {
    println!("{CALLS_PER_SECOND} calls per second pass through a breaker, with no timeout.");
    println!("Each call succeeds (#), fails (x), or is refused without being sent (.).\n");
    println!("time  server               circuit    in flight  succeeded  failed  refused");
}

/// Prints the circuit's counters for each second, and a summary of each fault.
struct Report<'a> {
    circuit: &'a Circuit,
    elapsed_secs: u32,
    row_start_totals: Totals,
    phase_start_totals: Totals,
    summary_lines: Vec<String>,
}

impl<'a> Report<'a> {
    fn new(circuit: &'a Circuit) -> Self {
        Self {
            circuit,
            elapsed_secs: 0,
            row_start_totals: Totals::default(),
            phase_start_totals: Totals::default(),
            summary_lines: Vec::new(),
        }
    }

    fn print_row(&mut self, mode: ServerMode) {
        let Snapshot {
            state,
            totals,
            in_flight,
            ..
        } = self.circuit.snapshot();
        let succeeded = totals.succeeded - self.row_start_totals.succeeded;
        let failed = totals.failed - self.row_start_totals.failed;
        let refused = totals.refused - self.row_start_totals.refused;
        self.row_start_totals = totals;
        self.elapsed_secs += 1;

        let bar = [("x", failed), (".", refused), ("#", succeeded)]
            .map(|(symbol, count)| symbol.repeat(count.div_ceil(10) as usize))
            .concat();
        println!(
            "{:>3}s  {:<19}  {state:<9}  {in_flight:>9}  {succeeded:>9}  {failed:>6}  {refused:>7}  {bar}",
            self.elapsed_secs,
            mode.get_label(),
        );
    }

    fn record_phase(&mut self, mode: ServerMode, call_count: u32) {
        let Snapshot {
            totals, in_flight, ..
        } = self.circuit.snapshot();
        let succeeded = totals.succeeded - self.phase_start_totals.succeeded;
        let refused = totals.refused - self.phase_start_totals.refused;
        self.phase_start_totals = totals;
        if mode != ServerMode::Healthy {
            self.summary_lines.push(format!(
                "While the server {}: of {call_count} calls, {refused} were refused, \
                 {succeeded} succeeded and {in_flight} remained in flight.",
                mode.get_label(),
            ));
        }
    }

    fn print_summary(&self) {
        println!("\n{}", self.summary_lines.join("\n"));
        println!("The circuit is now {}.", self.circuit.state());
    }
}
