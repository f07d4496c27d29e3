//! Retries and failover during an incident. Each request is a task on a paused runtime.

mod failover;
mod load;
mod overload;
mod scattered;

pub fn print_report() {
    scattered::print_report();
    failover::print_report();
    overload::print_report();
}
