//! The HTTP server: protocols, TLS, routing, static files, access rules and admission.

mod abuse;
mod admission;
mod clients;
mod compression;
mod deny_rules;
mod disk_stalls;
mod drain;
mod header_rules;
mod headers;
mod htaccess;
mod internal;
mod page_cache;
mod passing_on;
mod private_files;
mod protocol;
mod proxies;
mod routing;
mod rules;
mod spooling;
mod stalling_disk;
mod static_files;
mod tls;
mod variables;

use crate::support::client::Response;
use crate::support::process::copy_folder;
use crate::support::{KRAAL, Server, Tenant, checkout, current_uid, write};
use std::fs;
use std::process::Command;
use tempfile::TempDir;

type Pairs<'a> = &'a [(&'a str, &'a str)];

fn classic(keys: &str) -> Server {
    Tenant::classic().with(keys).serve()
}

fn classic_with(keys: &str, variables: Pairs) -> Server {
    Server::with_variables(&[Tenant::classic().with(keys)], variables)
}

/// Copies the fixture `routing`, and adds these files to its document root.
fn routing_folder(files: Pairs) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    copy_folder(&checkout().join("tests/fixtures/routing/."), folder.path());
    for (name, contents) in files {
        write(&folder.path().join("public"), name, contents);
    }
    folder
}

/// Serves a `routing_folder`, configured by variables alone.
fn without_manifest(files: Pairs, variables: Pairs) -> Server {
    Server::start(routing_folder(files), &[], &[&[("DOCUMENT_ROOT", "public")], variables].concat())
}

/// Like `without_manifest`, but asserts that the server fails to start, and returns its error message.
#[track_caller]
fn startup_error(files: Pairs, variables: Pairs) -> String {
    let folder = routing_folder(files);
    let mut kraal = Command::new("timeout");
    kraal.args(["30", KRAAL, "serve", "--user", &current_uid()]).current_dir(&folder).env_clear();
    kraal.envs([("DOCUMENT_ROOT", "public"), ("LISTEN_ADDR", "127.0.0.1:0")]).envs(variables.iter().copied());
    let output = kraal.output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{files:?} {variables:?}");
    String::from_utf8(output.stderr).unwrap()
}

/// Writes a file in the first tenant's folder.
fn write_file(server: &Server, name: &str, contents: impl AsRef<[u8]>) {
    fs::write(server.path(name), contents).unwrap();
}

/// Asserts the values of these headers. An empty value means that the header must be absent.
#[track_caller]
fn assert_headers(response: &Response, expected: Pairs) {
    for (name, value) in expected {
        assert_eq!(response.header_values(name).join(" | "), *value, "{name}");
    }
}

#[track_caller]
fn assert_statuses(server: &Server, status: u16, paths: &[&str]) {
    for path in paths {
        assert_eq!(server.get(path).status, status, "{path}");
    }
}
