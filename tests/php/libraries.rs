//! The libraries that PHP links are the pinned versions, with Debian's security patches and current data, and give the
//! same results as under Debian's PHP.

use crate::support::process::{copy_folder, free_address, output_of};
use crate::support::server::in_every_mode;
use crate::support::services::Service;
use crate::support::{KRAAL, Tenant, checkout, folder_with, in_parallel, tls};
use serde_json::json;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Runs a script of `fixtures/extensions` with Debian's PHP, and then with Kraal in the same folder. Both must print
/// the same lines, which are returned.
fn as_in_debian(folder: &Path, arguments: &[&str], reachable: &[SocketAddr]) -> String {
    copy_folder(&checkout().join("tests/fixtures/extensions/."), folder);
    let native = PathBuf::from(std::env::var_os("NATIVE_PHP").expect("tests/run unpacks native PHP"));
    let native = output_of(Command::new(native.with_file_name("debian-php")).args(arguments).current_dir(folder));
    let rules = reachable.iter().map(|address| format!("--allow-outbound={address}"));
    let ours = output_of(Command::new(KRAAL).arg("run").args(rules).args(arguments).current_dir(folder));
    let differences = native.lines().zip(ours.lines()).filter(|(native, ours)| native != ours);
    let differences = Vec::from_iter(differences.take(20).map(|(native, ours)| format!("{native}\n{ours}")));
    assert!(native == ours, "{}", differences.join("\n"));
    ours
}

#[track_caller]
fn assert_has(output: &str, lines: &[&str]) {
    for line in lines {
        assert!(output.lines().any(|printed| printed == *line), "{line} is not in:\n{output}");
    }
}

#[test]
fn gmp_is_right_for_integers_of_every_width() {
    let output = as_in_debian(folder_with(&[]).path(), &["gmp.php"], &[]);
    assert_has(&output, &["gmp_intval -9223372036854775808: -9223372036854775808", "gmp_popcount -1: -1"]);
}

#[test]
fn a_gmp_number_that_memory_cannot_hold_is_a_fatal_error_and_not_a_wrong_result() {
    let server = Tenant::classic().serve();
    let cases =
        ["gmp_init(1) << 2 ** 32", "gmp_pow(3, 2 ** 32 + 1)", "gmp_fact(2 ** 32)", "gmp_setbit(gmp_init(0), 2 ** 32)"];
    for code in cases {
        server.request("/evaluate.php").post("text/plain", format!("return {code};")).send();
    }
    server.await_lines(cases.len(), "message", "A GMP number cannot have more than");
}

#[test]
fn a_seed_of_gmp_does_not_reach_the_next_request() {
    in_every_mode("", |server| {
        let draw = "return (string) gmp_random_bits(99);";
        let second = server.evaluate(&format!("gmp_random_seed(1); gmp_random_bits(99); {draw}"));
        server.evaluate(&format!("gmp_random_seed(1); {draw}"));
        assert_ne!(server.evaluate(draw), second);
    });
}

#[test]
fn igbinary_serializes_values_sessions_and_what_phpredis_compresses() {
    let output = as_in_debian(folder_with(&[]).path(), &["igbinary.php"], &[]);
    assert!(output.contains(r#"session: [{"id":-9223372036854775808}"#), "{output}");
    assert_eq!(output.lines().filter(|line| line.starts_with("redis") && line.ends_with("true]")).count(), 4);
}

#[test]
fn bzip2_streams_and_each_compression_of_zip_can_be_read_and_written() {
    let output = as_in_debian(folder_with(&[]).path(), &["archives.php"], &[]);
    assert_has(&output, &["zip BZIP2: [12,true]", "zip LZMA: [14,true]", "zip XZ: [95,true]", "zip ZSTD: [93,true]"]);
}

#[test]
fn xsl_transforms_with_exslt_and_callbacks() {
    let output = as_in_debian(folder_with(&[]).path(), &["xsl.php"], &[]);
    assert_has(&output, &[r#"php:function("strrev", "abc"): "cba""#, r#"count(sets:distinct(//b)): "2""#]);
}

#[test]
fn certificates_get_the_defaults_of_debians_openssl_cnf() {
    let output = as_in_debian(folder_with(&[]).path(), &["certificates.php"], &[]);
    assert!(output.lines().any(|line| line.contains("v3_ca") && line.contains("CA:TRUE")), "{output}");
}

#[test]
fn curl_has_http_2_brotli_zstd_and_international_names() {
    let (folder, address) = (folder_with(&[("text", &"packed ".repeat(9))]), free_address());
    tls::certificate(folder.path(), "own", &address.ip().to_string(), tls::ECDSA);
    for (program, file) in [("brotli", "br"), ("zstd", "zstd")] {
        output_of(Command::new(program).args(["text", "-o", file]).current_dir(&folder));
    }
    let server = format!(
        "listen {address} ssl http2; ssl_certificate own.crt; ssl_certificate_key own.key; root .;
         location = / {{ return 200 '$request_method $server_protocol'; }}
         location = /host {{ return 200 $host; }}
         location ~ /(br|zstd) {{ add_header Content-Encoding $1; }}"
    );
    let nginx = Service::nginx(folder, address, "", &server);
    let output = as_in_debian(nginx.folder.path(), &["curl.php", &address.to_string(), "own.crt"], &[address]);
    assert_has(&output, &[r#"version 2_0: "POST HTTP/2.0""#, r#"bücher.test: "xn--bcher-kva.test""#]);
    assert_eq!(output.matches(&"packed ".repeat(9)).count(), 2, "{output}");
}

#[test]
fn ldap_binds_searches_and_writes_with_and_without_tls() {
    let secure = free_address();
    let slapd = Service::slapd(secure);
    let arguments = ["ldap.php", &slapd.address.to_string(), &secure.to_string(), "own.crt"];
    let output = as_in_debian(slapd.folder.path(), &arguments, &[slapd.address, secure]);
    assert_has(&output, &["unknown certificate: [false,false]", "ldaps: true", "STARTTLS: [true,3]", "pages: [2,1]"]);
}

const CONNECT_TO_LDAP: &str = "$connect = function () {
    ldap_set_option($link = ldap_connect('ldap://' . getenv('HOST') . ':' . getenv('PORT')), LDAP_OPT_PROTOCOL_VERSION, 3);
    return $link;
};";

#[test]
fn ldap_reaches_only_what_the_tenant_is_allowed() {
    let slapd = Service::slapd(free_address());
    let bind = format!("{CONNECT_TO_LDAP} return @ldap_bind($connect());");
    let without_rule = slapd.keys().split_once('\n').unwrap().1.to_owned();
    assert_eq!(Tenant::classic().with(&slapd.keys()).serve().evaluate(&bind), true);
    assert_eq!(Tenant::classic().with(&without_rule).serve().evaluate(&bind), false);
}

#[test]
fn a_request_that_stops_ldap_checking_certificates_does_not_stop_the_next() {
    let slapd = Service::slapd(free_address());
    for tenant in [Tenant::classic(), Tenant::snapshot()] {
        let server = tenant.with("workers = 1").with(&slapd.keys()).serve();
        let starts_tls =
            |first| server.evaluate(&format!("{CONNECT_TO_LDAP} {first} return @ldap_start_tls($connect());"));
        for first in ["ldap_set_option(null, LDAP_OPT_X_TLS_REQUIRE_CERT, 0);", "putenv('LDAPTLS_REQCERT=never');"] {
            assert_eq!([starts_tls(first), starts_tls("")], [true, false], "{first}");
        }
    }
}

#[test]
fn requests_that_share_an_ldap_connection_each_keep_their_own_bind() {
    let slapd = Service::slapd(free_address());
    let server = Tenant::worker().with("workers = 1\nruntime_hooks = 'all'").with(&slapd.keys()).serve();
    in_parallel(6, |number| {
        let (bind, name) = [("", ""), ("'cn=admin,o=test', 'secret'", "dn:cn=admin,o=test")][number % 2];
        let code = format!(
            "{CONNECT_TO_LDAP} ldap_bind($link = $GLOBALS['link'] ??= $connect(), {bind}); usleep(50000);
            return ldap_exop_whoami($link);"
        );
        assert_eq!(server.evaluate(&code), name);
    });
}

#[test]
fn libxml2_has_debians_security_patches() {
    let answer = Tenant::classic().serve().get("/libraries/nested-schemas.php").text();
    assert!(answer.contains("inclusion recursion limit reached"), "{answer}");
}

#[test]
fn intl_has_the_same_time_zones_as_php() {
    assert_eq!(Tenant::classic().serve().get("/libraries/zones.php").json(), json!([]));
}

#[test]
fn the_libraries_are_the_pinned_ones_and_not_those_that_php_bundles() {
    let pins = std::fs::read_to_string(checkout().join("php-wasm-build/sources.txt")).unwrap();
    let versions = Tenant::classic().serve().evaluate(
        "return ['php8.4' => PHP_VERSION, 'pcre2' => strtok(PCRE_VERSION, ' '), 'curl' => curl_version()['version'],
        'openssl' => explode(' ', OPENSSL_VERSION_TEXT)[1], 'tzdata' => IntlTimeZone::getTZDataVersion()];",
    );
    for (package, version) in versions.as_object().unwrap() {
        let file = format!("/{package}_{}.orig.", version.as_str().unwrap());
        assert!(pins.contains(&file), "{file}");
    }
}
