//! A gateway that fails over from one backend to another, with settings from a file, metrics, a
//! JSON view of its circuits and manual overrides.
//!
//! ```sh
//! cargo run --example gateway --all-features [-- SETTINGS.toml]
//! ```

mod backend;

use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;
use std::{env, fs};

use axum::error_handling::HandleErrorLayer;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use metrics_exporter_prometheus::PrometheusBuilder;
use serde::Deserialize;
use tokio::net::TcpListener;
use tower::{BoxError, ServiceBuilder};
use tower_breaker::retry::Failover;
use tower_breaker::{Circuit, CircuitBreakerLayer, CircuitOpen, Settings, Snapshot};

use crate::backend::{build_client, start_backend};

const SAMPLE_SETTINGS_PATH: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/examples/gateway/gateway.toml");

type Rejection = (StatusCode, String);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Config {
    primary: Settings,
    standby: Settings,
}

impl Config {
    fn from_file(path: &str) -> Result<Self, BoxError> {
        let text = fs::read_to_string(path).map_err(|error| format!("{path}: {error}"))?;
        let Self { primary, standby } =
            toml::from_str(&text).map_err(|error| format!("{path}: {error}"))?;
        Ok(Self {
            primary: primary.name("primary"),
            standby: standby.name("standby"),
        })
    }
}

struct Gateway {
    settings_path: String,
    primary: Circuit,
    standby: Circuit,
}

impl Gateway {
    fn get_circuits(&self) -> [&Circuit; 2] {
        [&self.primary, &self.standby]
    }

    fn reload_settings(&self) -> Result<(), BoxError> {
        let config = Config::from_file(&self.settings_path)?;
        self.primary.reconfigure(config.primary)?;
        self.standby.reconfigure(config.standby)?;
        Ok(())
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    // Each state transition is logged through `tracing`.
    tracing_subscriber::fmt().init();
    if let Err(error) = run_gateway().await {
        eprintln!("{error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

async fn run_gateway() -> Result<(), BoxError> {
    let settings_path = env::args().nth(1).unwrap_or(SAMPLE_SETTINGS_PATH.into());
    let config = Config::from_file(&settings_path)?;
    let gateway = Gateway {
        settings_path,
        primary: config.primary.build()?,
        standby: config.standby.build()?,
    };
    let prometheus = PrometheusBuilder::new().install_recorder()?;
    for circuit in gateway.get_circuits() {
        circuit.export_metrics();
    }

    let primary_address = start_backend("primary").await?;
    let standby_address = start_backend("standby").await?;
    let build_service = |circuit: &Circuit, address| {
        ServiceBuilder::new()
            .layer(CircuitBreakerLayer::http().with_circuit(circuit.clone()))
            .service(build_client(address))
    };
    let failover = Failover::http([
        build_service(&gateway.primary, primary_address),
        build_service(&gateway.standby, standby_address),
    ]);
    let proxy = ServiceBuilder::new()
        .layer(HandleErrorLayer::new(map_error_to_response))
        .service(failover.with_name("gateway"));

    // In production, serve all but the proxy on a port that only operators can reach.
    let app = Router::new()
        .route("/metrics", get(|| async move { prometheus.render() }))
        .route("/circuits", get(list_circuits))
        .route("/circuits/{name}/{command}", post(apply_command))
        .route("/reload", post(handle_reload))
        .fallback_service(proxy)
        .with_state(Arc::new(gateway));
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    print_usage(listener.local_addr()?, primary_address);
    Ok(axum::serve(listener, app).await?)
}

async fn map_error_to_response(error: BoxError) -> Rejection {
    let status = match CircuitOpen::find(&*error) {
        Some(_) => StatusCode::SERVICE_UNAVAILABLE,
        None => StatusCode::BAD_GATEWAY,
    };
    (status, format!("{error}\n"))
}

async fn list_circuits(State(gateway): State<Arc<Gateway>>) -> Json<[Snapshot; 2]> {
    Json(gateway.get_circuits().map(Circuit::snapshot))
}

async fn apply_command(
    State(gateway): State<Arc<Gateway>>,
    Path((name, command)): Path<(String, String)>,
) -> Result<Json<Snapshot>, Rejection> {
    let build_rejection = |choices| (StatusCode::NOT_FOUND, format!("expected {choices}\n"));
    let mut circuits = gateway.get_circuits().into_iter();
    let circuit = circuits
        .find(|circuit| circuit.name() == Some(&name))
        .ok_or_else(|| build_rejection("primary or standby"))?;
    match command.as_str() {
        "force-open" => circuit.force_open(),
        "force-closed" => circuit.force_closed(),
        "release" => circuit.release(),
        "reset" => circuit.reset(),
        "trip" => circuit.trip(),
        _ => {
            return Err(build_rejection(
                "force-open, force-closed, release, reset or trip",
            ));
        }
    }
    Ok(Json(circuit.snapshot()))
}

async fn handle_reload(State(gateway): State<Arc<Gateway>>) -> Result<String, Rejection> {
    match gateway.reload_settings() {
        Ok(()) => Ok(format!("reloaded {}\n", gateway.settings_path)),
        Err(error) => Err((StatusCode::UNPROCESSABLE_ENTITY, error.to_string())),
    }
}

fn print_usage(gateway: SocketAddr, primary: SocketAddr) {
    println!(
        r#"The gateway is at http://{gateway}. Try these in another terminal:

# The primary responds.
curl http://{gateway}/hello

# Make the primary fail. Each request fails over to the standby, and the circuit opens.
curl -X POST http://{primary}/fail
curl 'http://{gateway}/hello?n=[1-5]'

# Inspect the circuits and the failover counters.
curl -w '\n' http://{gateway}/circuits
curl http://{gateway}/metrics

# Let the primary recover. After the open duration, probes close its circuit.
curl -X POST http://{primary}/recover
sleep 5; curl 'http://{gateway}/hello?n=[1-3]'

# Force its circuit open for maintenance, and release it.
curl -w '\n' -X POST http://{gateway}/circuits/primary/force-open
curl http://{gateway}/hello
curl -w '\n' -X POST http://{gateway}/circuits/primary/release

# Edit the settings file, and apply it without a restart.
curl -X POST http://{gateway}/reload
"#
    );
}
