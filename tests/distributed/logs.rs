//! Captures the log of each test's thread.

use std::cell::RefCell;
use std::io;
use std::sync::Once;

thread_local! {
    static LOG: RefCell<Vec<u8>> = RefCell::default();
}

struct ThreadWriter;

impl io::Write for ThreadWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.with_borrow_mut(|log| log.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The subscriber is global, because `tracing` caches for all threads whether an event is enabled.
pub fn install_subscriber() {
    static INSTALLATION: Once = Once::new();
    INSTALLATION.call_once(|| {
        let subscriber = tracing_subscriber::fmt().with_ansi(false).without_time();
        subscriber.with_writer(|| ThreadWriter).init();
    });
}

pub fn find_log_lines(pattern: &str) -> Vec<String> {
    LOG.with_borrow(|log| {
        let log = String::from_utf8_lossy(log);
        let lines = log.lines().filter(|line| line.contains(pattern));
        lines.map(str::to_owned).collect()
    })
}
