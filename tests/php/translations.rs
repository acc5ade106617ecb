//! A request's locale and gettext domains are its own, and it sees the catalogues as they are on disk.

use crate::support::{Server, Tenant, checkout};
use serde_json::{Value, json};

fn write_catalogue(server: &Server, language: &str, hello: &str) {
    let writer = std::fs::read_to_string(checkout().join("tests/fixtures/glibc/catalogue.php")).unwrap();
    let path = format!("/app/data/{language}/LC_MESSAGES/site.mo");
    let writer = writer.replace("<?php", "if (!function_exists('write_catalogue')) {");
    server.evaluate(&format!("{writer} }} write_catalogue('{path}', ['Hello' => '{hello}']); return true;"));
}

fn state(server: &Server, query: &str) -> Value {
    server.get(&format!("/cleanup/translate.php?{query}")).json()[0].clone()
}

fn german(hello: &str) -> Value {
    json!([hello, "März", "site", "/app/data", "UTF-8", "en_US_POSIX"])
}

#[test]
fn no_locale_or_domain_outlives_its_request() {
    for tenant in [Tenant::classic(), Tenant::worker(), Tenant::snapshot()] {
        let server = tenant.with("workers = 1").serve();
        write_catalogue(&server, "de", "Hallo");
        assert_eq!(state(&server, "locale=de_DE.UTF-8"), german("Hallo"));
        let plain = json!(["Hello", "March", "messages", "/usr/share/locale", false, "en_US_POSIX"]);
        assert_eq!(state(&server, ""), plain);
    }
}

#[test]
fn a_catalogue_is_read_again_when_it_appears_changes_or_goes() {
    for tenant in [Tenant::classic(), Tenant::worker()] {
        let server = tenant.with("workers = 1").serve();
        assert_eq!(state(&server, "locale=de_DE.UTF-8"), german("Hello"));
        for hello in ["Hallo", "Servus"] {
            write_catalogue(&server, "de", hello);
            assert_eq!(state(&server, "locale=de_DE.UTF-8"), german(hello));
        }
        let path = "'/app/data/de/LC_MESSAGES/site.mo'";
        server.evaluate(&format!("return ftruncate(fopen({path}, 'r+'), filesize({path}) - 3);"));
        assert_eq!(state(&server, "locale=de_DE.UTF-8"), german("Hello"));
        write_catalogue(&server, "de", "Moin");
        assert_eq!(state(&server, "locale=de_DE.UTF-8"), german("Moin"));
        server.evaluate(&format!("return unlink({path});"));
        assert_eq!(state(&server, "locale=de_DE.UTF-8"), german("Hello"));
    }
}

#[test]
fn a_workers_requests_start_from_the_boot_and_keep_their_own_while_suspended() {
    let server = Tenant::worker().with("workers = 1\nenv.BOOT = 'cleanup/boot-translations.php'").serve();
    write_catalogue(&server, "de", "Hallo");
    write_catalogue(&server, "fr", "Salut");
    let french = json!(["Salut", "mars", "site", "/app/data", false, "en_US_POSIX"]);
    let mut parked = server.request("/cleanup/translate.php?locale=de_DE.UTF-8&park").begin();
    server.await_line("message", "parked");
    assert_eq!(state(&server, ""), french);
    server.release_scripts();
    assert_eq!(parked.response().json(), json!([german("Hallo"), german("Hallo")]));
    assert_eq!(state(&server, ""), french);
}

#[test]
fn intl_takes_its_default_locale_from_the_tenants_environment() {
    let server = Tenant::classic().with("env.LANG = 'pt_BR.UTF-8'").serve();
    assert_eq!(state(&server, "locale=de_DE.UTF-8")[5], "pt_BR");
}

#[test]
fn intl_parses_times_after_2038_as_integers() {
    let code = "$parser = new IntlDateFormatter('en', timezone: 'UTC', pattern: 'yyyy-MM-dd');
        return array_map(fn ($date) => var_export($parser->parse($date), true), ['2039-01-01', '1900-01-01']);";
    assert_eq!(Tenant::classic().serve().evaluate(code), json!(["2177452800", "-2208988800"]));
}
