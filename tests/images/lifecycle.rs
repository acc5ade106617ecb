//! Tenants' images: when they are built, what they contain, and that a stale or damaged one never runs.

use crate::support::{Server, Tenant, in_parallel, wait_until};
use serde_json::json;
use std::fs;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::PathBuf;

const PARTS: usize = 20;

/// With these settings, a changed script takes effect only through a new image.
const NO_REVALIDATION: &str = "ini = { opcache.validate_timestamps = 0, opcache.file_update_protection = 0 }";

/// Starts tenants whose `/parts.php` returns how many of its parts were already compiled, and the first part's result.
fn serve(preamble: &str, tenants: &[Tenant], keys: &str) -> Server {
    let tenants: Vec<_> =
        tenants.iter().map(|tenant| tenant.clone().with(NO_REVALIDATION).with("enabled = false")).collect();
    let server = Server::with_preamble(preamble, &tenants, &[]);
    for name in tenants.iter().map(Tenant::name) {
        // Each part declares the same function, and takes about 100 KB in opcache.
        let filler: String = (0..2000).map(|number| format!("$a[{number}] = $b . 'x';")).collect();
        for part in 0..PARTS {
            let code = format!(
                "<?php if (isset($never)) {{ function twice() {{}} }} fn () => function () {{ {filler} }}; return 'old';"
            );
            server.write(&format!("{name}/parts/{part}.php"), &code);
        }
        let page = "<?php $parts = glob('/app/parts/*'); $found = count(array_filter($parts, 'opcache_is_script_cached'));
            usleep($_GET['sleep'] ?? 0); echo json_encode([$found, array_map(fn ($part) => require $part, $parts)[0]]);";
        server.write(&format!("{name}/parts.php"), page);
    }
    server.edit_manifest(|text| text.replace("enabled = false", keys));
    assert!(server.kraal(&["reload"]).0);
    server
}

const WARMUP: &str = "warmup = ['/parts.php']";

fn warmed(tenant: Tenant) -> Server {
    let server = serve("", &[tenant], WARMUP);
    server.await_line("event", "image_made");
    server
}

fn image_file(server: &Server, tenant: &str) -> PathBuf {
    server.folder.path().join("state/images").join(tenant)
}

#[test]
fn in_every_mode_the_first_request_finds_its_scripts_compiled_also_after_a_restart() {
    for tenant in [Tenant::classic(), Tenant::worker(), Tenant::frankenphp(), Tenant::snapshot()] {
        let mut server = warmed(tenant);
        for _ in ["made", "stored"] {
            assert_eq!(server.get("/parts.php").json(), json!([PARTS, "old"]));
            assert_eq!(server.await_line("event", "instance_started")["image"], "own");
            server.restart_process();
        }
        assert!(server.get("/parts.php").status == 200 && server.log_lines("event", "image_made").is_empty());
    }
}

#[test]
fn each_worker_runs_its_own_bootstrap_on_top_of_the_image() {
    let server = warmed(Tenant::worker());
    let counts = [(); 2].map(|()| server.evaluate("return OxPHP\\Server\\Worker::current()->requestCount();"));
    assert_eq!(counts, [1, 2]);
}

#[test]
fn a_busy_tenants_instances_come_to_share_one_opcache_that_holds_no_request_data() {
    let server = serve("", &[Tenant::classic().with("env.KEY = 'the-tenants-secret'")], "");
    let visit = || server.request("/parts.php?sleep=50000").header("Cookie", "a=a-visitors-secret").send().json();
    assert_eq!(visit(), json!([0, "old"]));
    server.await_line("event", "image_made");
    in_parallel(4, |_| assert_eq!(visit(), json!([PARTS, "old"])));

    let path = image_file(&server, "classic");
    let contains = |image: &[u8], text: &[u8]| image.windows(text.len()).any(|part| part == text);
    let image = fs::read(&path).unwrap();
    assert!(contains(&image, b"the-tenants-secret") && !contains(&image, b"a-visitors-secret"));
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    // The image must leave out the shared read-only data, of which ICU's alone is 30 MB.
    assert!(image.len() < 28 << 20, "{} bytes", image.len());

    let used = "foreach (glob('/app/parts/*') as $part) require $part;
        return [getrusage()['ru_maxrss'] << 10, array_sum(array_column(opcache_get_status()['scripts'], 'memory_consumption'))];";
    let [own, shared]: [u64; 2] = serde_json::from_value(server.evaluate(used)).unwrap();
    assert!(own < shared, "the instance has {own} bytes of its own, and its scripts take {shared}");
}

#[test]
fn an_image_whose_code_has_changed_is_not_run_and_is_rebuilt() {
    let mut server = warmed(Tenant::classic());
    server.write("classic/parts/0.php", "<?php return 'new';");
    assert_eq!(server.get("/parts.php").json()[1], "new");
    server.await_lines(2, "event", "image_made");
    server.restart_process();
    assert_eq!(server.get("/parts.php").json(), json!([PARTS, "new"]));
}

#[test]
fn an_invalidated_script_is_not_brought_back_by_an_instance_that_starts_later() {
    let server = warmed(Tenant::new("classic", "site").with("writable = ['.']"));
    server.evaluate(
        "file_put_contents('/app/parts/0.php', '<?php return \"new\";'); opcache_invalidate('/app/parts/0.php', true);",
    );
    in_parallel(4, |_| assert_eq!(server.get("/parts.php?sleep=100000").json()[1], "new"));
}

#[test]
fn an_image_is_rebuilt_when_the_settings_change_and_on_a_restart() {
    let server = warmed(Tenant::classic().with("env.KEY = 'first'"));
    server.edit_manifest(|text| text.replace("first", "second"));
    assert!(server.kraal(&["reload"]).0);
    assert_eq!(server.evaluate("return getenv('KEY');"), "second");
    server.await_lines(2, "event", "image_made");
    assert!(server.kraal(&["restart", "classic"]).0);
    server.await_lines(3, "event", "image_made");
}

#[test]
fn a_damaged_image_is_not_run_and_is_rebuilt() {
    let mut server = warmed(Tenant::snapshot());
    let damages: [fn(fs::File); 3] = [
        |file| file.write_all_at(b"damage", 1 << 20).unwrap(),
        |file| file.set_len(1 << 20).unwrap(),
        |file| file.set_len(0).unwrap(),
    ];
    for damage in damages {
        damage(fs::File::options().write(true).open(image_file(&server, "snapshot")).unwrap());
        server.restart_process();
        assert_eq!(server.get("/parts.php").json(), json!([PARTS, "old"]));
        server.await_line("event", "image_damaged");
        server.await_line("event", "image_made");
    }
}

#[test]
fn images_keep_within_their_budget_and_a_snapshot_works_with_none() {
    let tenants = ["one", "two", "three"].map(|name| Tenant::snapshot().named(name));
    for (budget_mib, fewest) in [(0, 0), (48, 1)] {
        let server = serve(&format!("server.image_budget = '{budget_mib}MiB'"), &tenants, "");
        for tenant in &tenants {
            assert_eq!(server.request_to(tenant.name(), "/hello.php").send().text(), "hello");
        }
        wait_until("the images to fit", || {
            let images = fs::read_dir(server.folder.path().join("state/images")).unwrap();
            let sizes: Vec<_> = images
                .flatten()
                .flat_map(|image| image.metadata())
                .filter(|image| image.is_file())
                .map(|image| image.len())
                .collect();
            sizes.len() >= fewest && sizes.iter().sum::<u64>() <= budget_mib << 20
        });
    }
}

#[test]
fn a_script_of_an_image_can_use_a_class_above_its_declaration() {
    let server = serve("", &[Tenant::classic()], "");
    server.write("classic/early.php", "<?php new Plain(); class Plain {}");
    server.edit_manifest(|text| format!("{text}warmup = ['/early.php']"));
    assert!(server.kraal(&["reload"]).0);
    server.await_line("event", "image_made");
    assert!(server.get("/early.php").status == 200 && server.log_lines("event", "warmup_failed").is_empty());
}

#[test]
fn a_lower_budget_removes_stored_images_at_the_start() {
    let mut server = warmed(Tenant::classic());
    server.edit_manifest(|text| format!("server.image_budget = 0\n{text}"));
    server.restart_process();
    assert!(!image_file(&server, "classic").exists());
}

#[test]
fn scripts_that_a_snapshot_cannot_hold_do_not_cause_endless_rebuilds() {
    let server =
        serve("", &[Tenant::new("app", "site").with("writable = ['.']\nmode = 'snapshot'\nentry = 'worker.php'")], "");
    // A third build would start after 3 s of settling, a backoff of 4 s, and 3 s of settling again.
    for _ in 0..28 {
        server.get("/parts.php").json();
        std::thread::sleep(std::time::Duration::from_millis(500));
    }
    assert!(server.log_lines("event", "image_made").len() <= 2);
}
