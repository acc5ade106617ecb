//! The worker scripts that frameworks ship for FrankenPHP.

use super::frameworks::assert_note_is_saved;
use super::run_as;
use crate::support::{Server, Tenant, debian_path};
use std::path::PathBuf;

/// A worker script exits after this many requests.
const REQUESTS_PER_BOOT: usize = 4;

fn serve(fixture: &'static str, mode: &str, keys: &str, mounts: &str) -> Server {
    let libraries = format!("{{ host = '{}', guest = '/usr/share/php' }}", debian_path("usr/share/php").display());
    let common =
        format!("document_root = 'public'\nmode = '{mode}'\nworkers = '0:1'\nmounts = [{libraries}, {mounts}]");
    Tenant::new(fixture, fixture).with(&common).with(keys).serve()
}

fn boots(server: &Server) -> usize {
    server.log_lines("message", "the application boots").len()
}

#[test]
fn symfony_runtimes_own_runner_serves_as_a_worker_and_from_a_snapshot() {
    let runtime = PathBuf::from(std::env::var_os("SYMFONY_RUNTIME").expect("`run` unpacks it"));
    // Composer would write this file from the component's template.
    let template = std::fs::read_to_string(runtime.join("Internal/autoload_runtime.template")).unwrap();
    let front = template.replace("%runtime_class%", r"Symfony\Component\Runtime\SymfonyRuntime::class");
    let front = front.replace("%runtime_options%", "['project_dir' => dirname(__DIR__), 'disable_dotenv' => true]");
    let keys = format!(
        "entry = 'runtime.php'\nwritable = ['var']\nenv.APP_ENV = 'prod'\nenv.FRANKENPHP_LOOP_MAX = {REQUESTS_PER_BOOT}
        env.DATABASE_URL = 'pdo-sqlite:////app/var/notes.sqlite'"
    );
    for mode in ["worker", "snapshot"] {
        let server =
            serve("symfony", mode, &keys, &format!("{{ host = '{}', guest = '/runtime' }}", runtime.display()));
        server.write("symfony/vendor/autoload_runtime.php", &front);
        server.write("symfony/vendor/autoload.php", "<?php require '/runtime/autoload.php'; require '/app/app.php';");
        assert_note_is_saved(&server, "symfony", "note[_token]", 422, mode);
        for _ in 0..2 * REQUESTS_PER_BOOT {
            assert!(server.get("/shop").text().contains("The shop"));
        }
        // The test has sent fifteen requests. A snapshot may be rebuilt once Symfony has compiled its container.
        server.await_lines(if mode == "worker" { 4 } else { 1 }, "message", "the application boots");
        assert!(boots(&server) <= 4, "{} boots as {mode}", boots(&server));
    }
}

/// Debian has no Octane, so `lazy.php` stands in for its script.
#[test]
fn a_laravel_that_boots_in_its_first_request_keeps_its_handlers_and_its_connection() {
    let keys = format!(
        "entry = 'lazy.php'\nwritable = ['storage', 'bootstrap/cache']\nenv.APP_KEY = '{}'
        env.MAX_REQUESTS = {REQUESTS_PER_BOOT}",
        "k".repeat(32)
    );
    let server = serve("laravel", "worker", &keys, "");
    server.write("laravel/storage/database.sqlite", "");
    run_as(&server, "laravel", &["artisan", "migrate", "--force"]);
    assert_note_is_saved(&server, "laravel", "_token", 419, "worker");
    // Laravel's error handler turns a warning into an exception.
    assert_eq!([(); REQUESTS_PER_BOOT].map(|()| server.get("/warning").status), [500; REQUESTS_PER_BOOT]);
    server.await_lines(3, "message", "the application boots");
    assert_eq!(boots(&server), 3);
}
