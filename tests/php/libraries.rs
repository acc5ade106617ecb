//! The libraries that PHP links are the pinned versions, with Debian's security patches and current data.

use crate::support::{Tenant, checkout};
use serde_json::json;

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
