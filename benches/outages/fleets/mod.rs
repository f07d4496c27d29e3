//! Wrong decisions of replicas that share circuit state, beside separate circuits and beside one
//! circuit that receives all the traffic.

mod run;

use self::run::{FleetShape, Incident, Sharing, count_wrong_decisions};
use crate::call::{CallProfile, Fault, Timeout};
use crate::statistics::compute_mean;

const OUTAGE: Incident = Incident::new("120 s outage", 120.0, CallProfile::DEFAULT);

const OUTAGE_FLEETS: [FleetShape; 9] = [
    FleetShape::new(2, 2.0, 200),
    FleetShape::new(3, 3.0, 200),
    FleetShape::new(5, 5.0, 200),
    FleetShape::new(10, 5.0, 200),
    FleetShape::new(50, 10.0, 100),
    FleetShape::new(200, 40.0, 30),
    FleetShape::new(3, 400.0, 10),
    FleetShape::new(10, 400.0, 10),
    FleetShape::new(200, 400.0, 5),
];

const INCIDENT_FLEETS: [FleetShape; 4] = [
    FleetShape::new(2, 40.0, 20),
    FleetShape::new(3, 3.0, 40),
    FleetShape::new(10, 5.0, 20),
    FleetShape::new(50, 100.0, 5),
];

const INCIDENTS: [Incident; 8] = [
    Incident::new("2 s outage", 2.0, CallProfile::DEFAULT),
    Incident::new("10 s outage", 10.0, CallProfile::DEFAULT),
    Incident {
        episode_count: 6,
        ..Incident::new("6 outages of 10 s", 10.0, CallProfile::DEFAULT)
    },
    Incident::new(
        "30 s outage, 10% fail otherwise",
        30.0,
        CallProfile {
            failure_ratio: 0.1,
            ..CallProfile::DEFAULT
        },
    ),
    build_fault_incident("90% fail for 60 s", Fault::Errors(0.9), Timeout::None),
    build_fault_incident("40% fail for 60 s", Fault::Errors(0.4), Timeout::None),
    build_fault_incident(
        "60 s hang, 1 s inner timeout",
        Fault::Hangs(1.0),
        Timeout::Inner(1.0),
    ),
    build_fault_incident(
        "60 s hang, 10 s outer timeout",
        Fault::Hangs(1.0),
        Timeout::Outer(10.0),
    ),
];

const fn build_fault_incident(label: &'static str, fault: Fault, timeout: Timeout) -> Incident {
    let profile = CallProfile {
        fault,
        timeout,
        ..CallProfile::DEFAULT
    };
    Incident::new(label, 60.0, profile)
}

pub fn print_report() {
    println!("\n## Fleets: wrong decisions in a {}\n", OUTAGE.label);
    println!("| Replicas | Calls a second | Separate | Shared | One circuit | Shared / separate |");
    println!("|--:|--:|--:|--:|--:|--:|");
    for fleet in OUTAGE_FLEETS {
        let [separate, shared, single] =
            Sharing::ALL.map(|sharing| compute_mean_count(fleet, OUTAGE, sharing));
        let (replica_count, call_rate) = (fleet.replica_count, fleet.call_rate);
        let counts = format!("{separate:.0} | {shared:.0} | {single:.0}");
        println!(
            "| {replica_count} | {call_rate} | {counts} | {:.2} |",
            shared / separate
        );
    }

    println!("\n## Fleets: wrong decisions in other incidents, shared / separate\n");
    let headers = INCIDENT_FLEETS
        .map(|fleet| format!("{} replicas, {}/s", fleet.replica_count, fleet.call_rate));
    println!("| Incident | {} |", headers.join(" | "));
    println!("|---|{}", "--:|".repeat(headers.len()));
    for incident in INCIDENTS {
        let ratios = INCIDENT_FLEETS.map(|fleet| {
            let shared = compute_mean_count(fleet, incident, Sharing::Coordinated);
            let separate = compute_mean_count(fleet, incident, Sharing::Separate);
            format!("{:.2}", shared / separate)
        });
        println!("| {} | {} |", incident.label, ratios.join(" | "));
    }
}

fn compute_mean_count(fleet: FleetShape, incident: Incident, sharing: Sharing) -> f64 {
    let count_for_seed = |seed| count_wrong_decisions(fleet, incident, sharing, seed).into();
    compute_mean((0..fleet.seed_count).map(count_for_seed))
}
