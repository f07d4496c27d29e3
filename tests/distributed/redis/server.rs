//! A Redis or Valkey server as a child process.

use std::ffi::OsString;
use std::io::{self, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use redis::FromRedisValue;
use tempfile::TempDir;

fn get_server_binary() -> OsString {
    env::var_os("TOWER_BREAKER_REDIS_SERVER").unwrap_or_else(|| "redis-server".into())
}

/// Whether the server's binary exists. If not, it reports that the current test is skipped.
pub fn is_server_installed() -> bool {
    let binary = get_server_binary();
    let Err(error) = Command::new(&binary).arg("--version").output() else {
        return true;
    };
    let message = format!("cannot run {}: {error}", binary.display());
    let is_required = env::var_os("TOWER_BREAKER_REQUIRE_REDIS").is_some();
    assert!(!is_required, "{message}");
    let thread = thread::current();
    let test_name = thread.name().unwrap_or_default();
    // The test harness captures `eprintln!`, but not a direct write.
    let line = format!("skipped {test_name}: {message}\n");
    io::stderr().write_all(line.as_bytes()).unwrap();
    false
}

pub fn find_free_port() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.local_addr().unwrap().port()
}

/// It is killed when dropped.
pub struct Server {
    pub port: u16,
    process: Child,
    directory: TempDir,
}

impl Server {
    /// `config` has lines of the server's configuration file, in which `PORT` stands for its port.
    pub fn start_with_config(config: &str) -> Self {
        Self::start_on_port(find_free_port(), config)
    }

    pub fn start_on_port(port: u16, config: &str) -> Self {
        let directory = TempDir::new().unwrap();
        let is_sentinel = config.contains("sentinel monitor");
        let persistence = if is_sentinel { "" } else { "save ''" };
        let config = format!("bind 127.0.0.1\nport PORT\nlogfile log\n{persistence}\n{config}\n");
        let config_path = directory.path().join("server.conf");
        fs::write(&config_path, config.replace("PORT", &port.to_string())).unwrap();
        let process = Command::new(get_server_binary())
            .arg(config_path)
            .args(is_sentinel.then_some("--sentinel"))
            .current_dir(&directory)
            .stdin(Stdio::null())
            .spawn()
            .unwrap();
        let mut server = Self {
            port,
            process,
            directory,
        };
        server.wait_until_listening();
        server
    }

    fn wait_until_listening(&mut self) {
        let deadline = Instant::now() + Duration::from_secs(30);
        while TcpStream::connect(("127.0.0.1", self.port)).is_err() {
            if self.process.try_wait().unwrap().is_some() || Instant::now() > deadline {
                let log = fs::read_to_string(self.directory.path().join("log"));
                panic!("the server did not start: {}", log.unwrap_or_default());
            }
            thread::sleep(Duration::from_millis(10));
        }
    }

    pub fn get_url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn get_process_id(&self) -> u32 {
        self.process.id()
    }

    /// Runs one command, without TLS or a password.
    pub fn run_command<T: FromRedisValue>(&self, arguments: &[&str]) -> T {
        let client = redis::Client::open(self.get_url()).unwrap();
        let mut connection = client.get_connection().unwrap();
        let result = redis::Cmd::new().arg(arguments).query(&mut connection);
        result.unwrap_or_else(|error| panic!("{arguments:?}: {error}"))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
