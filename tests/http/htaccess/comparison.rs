//! Sends the same requests to Kraal and to Apache, and compares the statuses, the headers and PHP's variables.
//!
//! In the files of cases, `== NAME` starts a case, which has a folder or a site of that name with `FILES` in it.
//!
//! - `-- PATH` adds a file, whose text follows. With none, a script prints its variables and another file its name.
//!   `@ROOT@` stands for the document root, which has a `.htpasswd` with a user for each of `HASHES`.
//! - `-- PATH < SOURCE` takes the text from Debian's package of an application.
//! - `> STATUS METHOD TARGET` is a request from 127.0.0.1. A header or `as USER:PASSWORD` may follow.

use super::{apache, basic};
use crate::support::client::Response;
use crate::support::process::output_of;
use crate::support::{Request, Server, checkout, debian_path, write};
use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

const FILES: [&str; 4] = ["a.txt", "b.php", "c.css", "index.php"];

/// Each user's name, and the option for its hash.
const HASHES: [(&str, &str); 5] =
    [("bcrypt", "-B"), ("apr1", "-m"), ("sha1", "-s"), ("sha256", "-2"), ("sha512", "-5")];

const HEADERS: [&str; 8] =
    ["location", "www-authenticate", "set-cookie", "content-encoding", "x-robots-tag", "x-a", "x-b", "x-c"];

/// Kraal has defaults for these, so they are compared only if Apache sends them.
const HEADERS_WITH_DEFAULTS: [&str; 4] = ["content-type", "cache-control", "content-security-policy", "vary"];

fn fixture(name: &str) -> String {
    fs::read_to_string(checkout().join("tests/fixtures/htaccess").join(name)).unwrap()
}

fn shipped(source: &str) -> String {
    match source.split_once(' ') {
        Some(("wordpress", kind)) => super::wordpress_rules(kind),
        // DokuWiki's rules are for its users to switch on, all but the example of a base.
        Some((path, "uncommented")) => shipped(path).replace("#Rewrite", "Rewrite").replace("RewriteBase", "#"),
        _ => fs::read_to_string(debian_path(source)).unwrap(),
    }
}

#[derive(Default)]
struct Site {
    files: BTreeMap<String, String>,
    /// Each request's line, and the folder of its case.
    requests: Vec<(String, String)>,
}

impl Site {
    fn add_case(&mut self, case: &str, folder: &str) {
        let (setup, requests) = case.split_once("\n> ").unwrap();
        let mut add = |name: &str, text: &str| {
            let text = match text {
                "" if name.ends_with(".php") => "<?php require '@ROOT@/probe.php';",
                "" => name,
                text => text,
            };
            self.files.insert(format!("{folder}/{name}"), text.to_owned());
        };
        for above in ["", "sub/", "sub/deep/"] {
            FILES.iter().for_each(|name| add(&format!("{above}{name}"), ""));
        }
        for file in setup.split("\n-- ").skip(1) {
            match (file.split_once('\n'), file.split_once(" < ")) {
                (Some((name, text)), _) => add(name, text),
                (None, Some((name, source))) => add(name, &shipped(source)),
                (None, None) => add(file, ""),
            }
        }
        self.requests.extend(requests.trim_end().split("\n> ").map(|line| (line.to_owned(), folder.to_owned())));
    }
}

/// The parts of a response that must be the same, one to a line.
fn summary(response: &Response, apaches: &Response) -> Vec<String> {
    let is_servers_page = apaches.body.starts_with(b"<!DOCTYPE") || apaches.status >= 300 && apaches.status != 404;
    let with_defaults = HEADERS_WITH_DEFAULTS.iter().filter(|name| !is_servers_page && apaches.header(name).is_some());
    let mut lines = vec![response.status.to_string()];
    for name in HEADERS.iter().chain(with_defaults) {
        let mut values = Vec::from_iter(response.header_values(name).into_iter().map(str::to_owned));
        if *name == "vary" {
            values = values.join(",").to_lowercase().split(',').map(|name| name.trim().to_owned()).collect();
        }
        values.sort_unstable();
        lines.push(format!("{name}: {}", values.join(" | ")));
    }
    if !apaches.body.starts_with(b"<!DOCTYPE") {
        lines.extend(String::from_utf8_lossy(&response.body).lines().map(str::to_owned));
    }
    lines
}

/// Returns how many requests it has compared.
fn compare(sites: &[(&str, Site)]) -> usize {
    let user =
        |(name, option): &(&str, &str)| output_of(Command::new("htpasswd").args(["-nb", option, name, "sécret"]));
    let common =
        [("/probe.php".to_owned(), fixture("probe.php")), ("/.htpasswd".into(), HASHES.iter().map(user).collect())];
    let [ours, theirs] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let mut manifest = String::new();
    for (host, site) in sites {
        manifest += &format!("[tenants.{host}]\nhosts = ['{host}']\ndir = '{host}'\nworkers = '0:1'\n");
        for (name, text) in site.files.iter().chain(common.iter().map(|(name, text)| (name, text))) {
            let name = format!("{host}{name}");
            write(ours.path(), &name, &text.replace("@ROOT@", "/app"));
            write(theirs.path(), &name, &text.replace("@ROOT@", &format!("{}/{host}", theirs.path().display())));
        }
    }
    write(ours.path(), "kraal.toml", &manifest);
    let (_apache, address) = apache::start(theirs.path(), &Vec::from_iter(sites.iter().map(|(host, _)| *host)));
    let kraal = Server::start(ours, &["kraal.toml"], &[]);

    let mut mismatches = Vec::new();
    for (host, site) in sites {
        for (line, folder) in &site.requests {
            let words: Vec<_> = line.splitn(4, ' ').collect();
            let [ours, theirs] = [kraal.address, address].map(|address| {
                let request = Request::new(address, host, &format!("{folder}{}", words[2]));
                let request = if words[1] == "POST" { request.form("field=value") } else { request.method(words[1]) };
                match words.get(3).map(|last| (last.strip_prefix("as "), last.split_once(": "))) {
                    Some((Some(login), _)) => request.header("Authorization", basic(login)),
                    Some((_, Some((name, value)))) => request.header(name, value),
                    _ => request,
                }
                .send()
            });
            let [ours, theirs] = [&ours, &theirs].map(|response| summary(response, &theirs));
            if ours != theirs || theirs[0] != words[0] {
                let only = |one: &[String], other: &[String]| {
                    Vec::from_iter(one.iter().filter(|line| !other.contains(line)).cloned())
                };
                let (status, ours, theirs) = (theirs[0].clone(), only(&ours, &theirs), only(&theirs, &ours));
                mismatches.push(format!("{host}{folder}: {line}\n  Kraal: {ours:?}\n  Apache ({status}): {theirs:?}"));
            }
        }
    }
    assert!(mismatches.is_empty(), "{}", mismatches.join("\n"));
    sites.iter().map(|(_, site)| site.requests.len()).sum()
}

/// Each case, with its name.
fn cases(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split("\n== ").skip(1).map(|case| (case.lines().next().unwrap(), case))
}

#[test]
fn the_files_of_real_applications_give_what_they_give_on_apache() {
    let text = fixture("applications.txt");
    let site_for = |(name, case)| {
        let mut site = Site::default();
        site.add_case(case, "");
        (name, site)
    };
    assert!(compare(&Vec::from_iter(cases(&text).map(site_for))) >= 100);
}

#[test]
fn each_directive_does_what_it_does_on_apache() {
    let sites = ["access", "rewriting", "content"].map(|host| {
        let mut site = Site::default();
        for (name, case) in cases(&fixture(&format!("{host}.txt"))) {
            site.add_case(case, &format!("/{name}"));
        }
        (host, site)
    });
    assert!(compare(&sites) >= 200);
}
