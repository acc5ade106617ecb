//! Puts load on a server with wrk.

use crate::support::process::output_of;
use crate::support::{Request, checkout};
use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;

pub struct Target {
    pub address: SocketAddr,
    pub host: &'static str,
    pub path: &'static str,
    /// Whether the load asks for compression, as browsers do.
    pub gzip: bool,
}

pub struct Load {
    pub requests: u64,
    pub rate: f64,
    pub p50_ms: f64,
    pub p99_ms: f64,
}

impl Target {
    pub fn fetch(&self) -> String {
        Request::new(self.address, self.host, self.path).send().text()
    }

    /// Runs wrk, and asserts that every request succeeded.
    pub fn load(&self, connections: usize, time: Duration) -> Load {
        let mut wrk = Command::new("wrk");
        wrk.args(["--threads=1", "--timeout=30s", "--header", &format!("Host: {}", self.host)]);
        wrk.args([format!("--connections={connections}"), format!("--duration={}s", time.as_secs())]);
        if self.gzip {
            wrk.args(["--header", "Accept-Encoding: gzip"]);
        }
        wrk.arg("--script")
            .arg(checkout().join("benches/report.lua"))
            .arg(format!("http://{}{}", self.address, self.path));
        let report: serde_json::Value = serde_json::from_str(output_of(&mut wrk).lines().last().unwrap()).unwrap();
        assert_eq!(report["errors"], 0, "requests to {} failed", self.host);
        let figure = |name: &str| report[name].as_f64().unwrap();
        // This waits for the last requests, which would otherwise take CPU time from the next server's run.
        self.fetch();
        Load {
            requests: report["requests"].as_u64().unwrap(),
            rate: figure("requests") / figure("microseconds") * 1e6,
            p50_ms: figure("p50") / 1e3,
            p99_ms: figure("p99") / 1e3,
        }
    }
}

pub fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
