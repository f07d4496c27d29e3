//! The real exporter on loopback, and a strict parser of its output.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::{LazyLock, mpsc};
use std::thread;

use axum::Router;
use metrics_exporter_prometheus::PrometheusBuilder;
use tower_breaker::{Circuit, Settings};

use crate::support::bind_loopback;

/// A process has one recorder, so each test gives its circuit a name of its own. The server has its
/// own thread, which lets a test scrape it on paused time.
static EXPORTER: LazyLock<SocketAddr> = LazyLock::new(|| {
    let exporter = PrometheusBuilder::new().install_recorder().unwrap();
    let app = Router::new().fallback(|| async move { exporter.render() });
    let (sender, address) = mpsc::channel();
    thread::spawn(move || {
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let (listener, address) = bind_loopback().await;
            sender.send(address).unwrap();
            axum::serve(listener, app).await
        })
    });
    address.recv().unwrap()
});

pub fn export_circuit(circuit: &Circuit) {
    LazyLock::force(&EXPORTER);
    circuit.export_metrics();
}

pub fn build_exported_circuit(settings: Settings) -> Circuit {
    let circuit = settings.build().unwrap();
    export_circuit(&circuit);
    circuit
}

pub fn fetch_metrics_text() -> String {
    let mut stream = TcpStream::connect(*EXPORTER).unwrap();
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response.split_once("\r\n\r\n").unwrap().1.to_owned()
}

#[derive(Debug)]
pub struct Sample {
    pub metric: String,
    pub labels: BTreeMap<String, String>,
    pub value: f64,
}

/// The samples of the circuits called `name`. Panics at any line that is not well formed.
pub fn scrape_samples(name: &str) -> Vec<Sample> {
    parse_samples(&fetch_metrics_text(), name)
}

pub fn parse_samples(text: &str, name: &str) -> Vec<Sample> {
    let lines = text.lines();
    let samples = lines.filter(|line| !line.is_empty() && !line.starts_with("# "));
    let samples = samples
        .map(|line| parse_sample(line).unwrap_or_else(|| panic!("malformed sample line: {line}")));
    samples
        .filter(|sample| sample.labels["circuit"] == name)
        .collect()
}

/// The sum of the series of `tower_breaker_{metric}` that have `labels`. There must be one.
#[track_caller]
pub fn sum_samples(samples: &[Sample], metric: &str, labels: &[(&str, &str)]) -> f64 {
    let is_match = |sample: &&Sample| {
        sample.metric == format!("tower_breaker_{metric}")
            && labels
                .iter()
                .all(|&(name, value)| sample.labels[name] == value)
    };
    let values = samples.iter().filter(is_match).map(|sample| sample.value);
    values
        .reduce(|sum, value| sum + value)
        .expect("no series matches `metric` and `labels`")
}

fn parse_sample(line: &str) -> Option<Sample> {
    let (metric, mut rest) = line.split_once('{')?;
    let mut labels = BTreeMap::new();
    while !rest.starts_with('}') {
        let (label, quoted) = rest.split_once("=\"")?;
        let (mut text, mut chars) = (String::new(), quoted.chars());
        loop {
            text.push(match chars.next()? {
                '"' => break,
                '\\' => match chars.next()? {
                    'n' => '\n',
                    escaped @ ('\\' | '"') => escaped,
                    _ => return None,
                },
                plain => plain,
            });
        }
        labels.insert(label.to_owned(), text);
        rest = chars.as_str().trim_start_matches(',');
    }
    Some(Sample {
        metric: metric.to_owned(),
        labels,
        value: rest.strip_prefix("} ")?.parse().ok()?,
    })
}
