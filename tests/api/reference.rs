//! Checks that the scripts in `fixtures/site/api`, the stub file and the manual all agree with the real functions and
//! classes.

use crate::support::process::output_of;
use crate::support::server::in_every_mode;
use crate::support::{KRAAL, Tenant, checkout};
use regex_lite::Regex;
use std::fs;
use std::process::Command;

const SCRIPTS: [&str; 14] = [
    "Async",
    "Atomic",
    "Channel",
    "Counter",
    "Flag",
    "Map",
    "Mutex",
    "Once",
    "Pool",
    "closures",
    "values",
    "Registry",
    "Server",
    "Decorator",
];

fn read(path: &str) -> String {
    fs::read_to_string(checkout().join(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
}

#[test]
fn each_class_behaves_in_every_mode() {
    in_every_mode("async_workers = 2\nini.display_errors = true", |server| {
        for script in SCRIPTS {
            assert_eq!(server.get(&format!("/api/{script}.php")).outcome(), (200, "done"), "{script}");
        }
    });
}

#[test]
fn each_class_behaves_on_the_command_line() {
    for script in SCRIPTS {
        let mut kraal = Command::new(KRAAL);
        kraal.current_dir(checkout().join("tests/fixtures/site/api")).env("ASYNC_WORKERS", "2");
        assert_eq!(
            output_of(kraal.args(["run", "-d", "display_errors=1", &format!("{script}.php")])),
            "done",
            "{script}"
        );
    }
}

/// Returns a line for each function, class and method. `of` is `stub` or `real`.
fn signatures(of: &str) -> Vec<String> {
    let server = Tenant::classic().serve();
    let answer = server.request("/api/signatures.php").post("text/plain", read("stubs/oxphp.stub.php"));
    serde_json::from_value(answer.send().json()[of].take()).unwrap()
}

#[test]
fn the_stub_file_matches_reflection() {
    let stub = signatures("stub");
    let real = signatures("real");
    assert!(real.contains(&"oxphp_async_await(int promise_id required, ?float timeout 0.0): mixed".to_owned()));
    let mismatches =
        stub.iter().filter(|line| !real.contains(line)).chain(real.iter().filter(|line| !stub.contains(line)));
    assert_eq!(Vec::from_iter(mismatches), [""; 0]);
}

#[test]
fn each_method_is_called_by_the_tests_of_its_class() {
    let method = Regex::new(r"OxPHP\\(?:Shared\\)?(\w+)[\w\\]*::(\w+)\(").unwrap();
    let lines = signatures("real");
    let methods = Vec::from_iter(lines.iter().filter_map(|line| Some((line, method.captures(line)?.extract().1))));
    assert!(methods.len() > 200);
    for (line, [part, name]) in methods {
        let own = format!("tests/fixtures/site/api/{part}.php");
        let is_called_implicitly =
            ["__construct", "cases", "from", "tryFrom"].contains(&name) || line.contains("AttributeInterface::");
        assert!(
            is_called_implicitly || {
                let tests = read(if part == "Http" { "tests/api/request_object.rs" } else { &own });
                tests.contains(&format!("->{name}(")) || tests.contains(&format!("::{name}("))
            },
            "{line}"
        );
    }
}

#[test]
fn the_examples_in_the_manual_print_what_it_says() {
    let manual = read("docs/reference/php-api.md");
    let server = Tenant::classic().with("async_workers = 2").serve();
    let examples = Vec::from_iter(manual.split("```php\n").skip(1).map(|rest| rest.split("```").next().unwrap()));
    assert!(examples.len() > 4);
    for (number, code) in examples.iter().enumerate() {
        let printed: String = code.lines().filter_map(|line| Some(line.split_once("// Prints: ")?.1)).collect();
        server.write(&format!("classic/example-{number}.php"), &format!("<?php {code}"));
        let request = server.request(&format!("/example-{number}.php?page=2"));
        assert_eq!(request.post("application/json", r#"{"name": "Ada"}"#).send().text(), printed, "{code}");
    }
}
