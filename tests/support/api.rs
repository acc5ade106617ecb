//! A client of the API, which holds the server to the OpenAPI description that it serves.

use super::{Request, Server, checkout};
use serde_json::{Value, json};
use std::io::Write;
use std::net::SocketAddr;
use std::process::{Command, Stdio};
use std::sync::Mutex;

pub const TOKEN: &str = "a-token-for-the-tests";

/// The keys of `[server]` that open the API.
pub const API_KEYS: &str =
    "internal_addr = '127.0.0.1:0'\napi_token = 'a-token-for-the-tests'\ntenants_dir = 'tenants.d'";

/// When it is dropped, it checks all its calls against the description.
pub struct Api {
    address: SocketAddr,
    description: Value,
    calls: Mutex<Vec<Value>>,
}

/// A request with the token. `path` is below `/api/v1`.
pub fn request(address: SocketAddr, method: &str, path: &str, body: Option<&Value>) -> Request {
    let request = Request::new(address, "localhost", &format!("/api/v1{path}"));
    let request = request.header("Authorization", format!("Bearer {TOKEN}"));
    body.iter().fold(request, |request, body| request.post("application/json", body.to_string())).method(method)
}

impl Api {
    pub fn of(server: &Server) -> Self {
        let address = server.listener("internal_address");
        let description = request(address, "GET", "/openapi.json", None).send().json();
        Self { address, description, calls: Mutex::default() }
    }

    pub fn call(&self, method: &str, path: &str, body: Option<Value>) -> (u16, Value) {
        let response = request(self.address, method, path, body.as_ref()).send();
        assert_eq!(response.header("content-type"), Some("application/json"));
        let answer: Value = serde_json::from_slice(&response.body).unwrap();
        self.calls.lock().unwrap().push(json!([method, path, body, response.status, answer]));
        (response.status, answer)
    }

    /// Asserts the status, and returns the answer.
    #[track_caller]
    pub fn expect(&self, status: u16, method: &str, path: &str, body: Option<Value>) -> Value {
        let (found, answer) = self.call(method, path, body);
        assert_eq!(found, status, "{method} {path}: {answer}");
        answer
    }
}

impl Drop for Api {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return;
        }
        let mut python = Command::new("/usr/bin/python3");
        let mut python =
            python.arg(checkout().join("tests/support/check-api.py")).stdin(Stdio::piped()).spawn().unwrap();
        let input = json!([self.description, *self.calls.lock().unwrap()]).to_string();
        python.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        assert!(python.wait().unwrap().success(), "the API differs from its description");
    }
}
