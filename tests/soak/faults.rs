//! Two hundred tenants, some of which fail in every way, on a server that is reloaded while its database restarts.

use super::{MODES, add_tenant, fetch, is_expected_response};
use crate::support::services::Service;
use crate::support::{Server, eventually, in_parallel, metrics, raise_descriptor_limit};
use std::fs;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

const TENANTS: usize = 200;
const CLIENTS: usize = 4;

/// Each fault's name, the action that causes it, and the text of the log line that reports it. The tenant `full` has a
/// file system that is smaller than its quota.
const FAULTS: [(&str, &str, &str); 5] = [
    ("trap", "trap", "PHP crashed"),
    ("memory", "memory", "needs more memory"),
    ("quota", "disk", "No space left"),
    ("full", "disk", "No space left"),
    ("loop", "loop", "Maximum execution time"),
];

const WELL_BEHAVED: usize = TENANTS - FAULTS.len() * MODES.len();

/// This many tenants keep an instance for the whole soak, so that a leak in one would add up.
const LONG_LIVED: usize = 12;

const TIME_TO_SETTLE: Duration = Duration::from_secs(4);

fn is_reloaded(number: usize) -> bool {
    number % 10 == 9 && number >= LONG_LIVED
}

fn start(database: &Service) -> Server {
    let folder = tempfile::tempdir().unwrap();
    let mut manifest = "[server]\ninternal_addr = '0'\n[defaults]\nphp_workers_idle_seconds = 1\n".to_owned();
    for number in 0..WELL_BEHAVED {
        let workers = if number < LONG_LIVED { "1:2" } else { "0:2" };
        let release = if is_reloaded(number) { "env.RELEASE = 'r0'" } else { "" };
        let keys =
            format!("workers = '{workers}'\nasync_workers = 1\nruntime_hooks = 'all'\n{release}\n{}", database.keys());
        manifest += &add_tenant(&folder, &format!("good-{number}"), MODES[number % 3], &keys);
    }
    for (fault, mode) in FAULTS.iter().flat_map(|(fault, ..)| MODES.map(|mode| (fault, mode))) {
        let disk = if *fault == "quota" { "4MiB" } else { "1GiB" };
        let cpu = if *fault == "loop" { "300ms" } else { "10s" };
        let limits = format!("limits = {{ memory = '96MiB', disk = '{disk}', request_cpu = '{cpu}' }}");
        manifest += &add_tenant(&folder, &format!("{fault}-{mode}"), mode, &limits);
    }
    fs::write(folder.path().join("kraal.toml"), manifest).unwrap();
    let mounts = r#"for each in full-*/data; do mount -t tmpfs -o size=2m none "$each" || exit; done"#;
    Server::start_with_mounts(mounts, folder, &[("RUST_LOG", "kraal=info")])
}

fn send_normal_request(server: &Server, random: &mut fastrand::Rng) {
    let number = random.usize(..if random.clone().bool() { LONG_LIVED } else { WELL_BEHAVED });
    let name = format!("good-{number}");
    let token = random.u64(..).to_string();
    let action = random.choice(["echo", "fiber", "file", "task", "query", "commit", "stream"]).unwrap();
    if random.u8(..10) == 0 {
        // This client disconnects in the middle of a stream.
        let _ = fetch(server.address, &name, "stream", &token, random.u64(..20_000));
        return;
    }
    let response = fetch(server.address, &name, action, &token, u64::MAX).unwrap();
    assert!(is_expected_response(&response, &name, &token), "{name} {action} {token}: {}", response.replace("  ", ""));
}

fn trigger_every_fault(server: &Server) {
    for ((fault, action, _), mode) in FAULTS.iter().flat_map(|fault| MODES.map(|mode| (fault, mode))) {
        let response = fetch(server.address, &format!("{fault}-{mode}"), action, "", u64::MAX).unwrap();
        assert!(response.starts_with("HTTP/1.1 50"), "{fault}-{mode}: {response}");
    }
}

fn reload_and_restart_database(server: &Server, database: &mut Service, round: u32) {
    server.edit_manifest(|manifest| manifest.replace(&format!("'r{round}'"), &format!("'r{}'", round + 1)));
    let changed = (0..WELL_BEHAVED).filter(|number| is_reloaded(*number)).count();
    assert!(server.kraal(&["reload"]).1.contains(&format!("{changed} changed")));
    assert!(server.kraal(&["restart", &format!("good-{}", LONG_LIVED + round as usize % 100)]).0);
    database.restart_mariadb();
}

#[derive(Debug)]
struct Footprint {
    /// Anonymous resident memory.
    kibibytes: usize,
    descriptors: usize,
    mappings: usize,
}

impl Footprint {
    /// Measures once every idle instance has been retired, and the server has had time to release its memory.
    fn when_idle(server: &Server) -> Self {
        let is_idle = || metrics::current(server, "kraal_instances") == Some(LONG_LIVED as f64);
        let proc_path = |name| format!("/proc/{}/{name}", server.process.0.id());
        eventually("idle instances to be retired", || {
            std::thread::sleep(Duration::from_secs(1));
            is_idle().then_some(())?;
            // The test does not scrape during this pause, because a scrape takes megabytes of heap itself.
            std::thread::sleep(TIME_TO_SETTLE);
            let footprint = Self {
                kibibytes: server.process.status_kib("RssAnon") as usize,
                descriptors: fs::read_dir(proc_path("fd")).unwrap().count(),
                mappings: fs::read_to_string(proc_path("maps")).unwrap().lines().count(),
            };
            is_idle().then_some(footprint)
        })
    }
}

/// Asserts that the maximum of the later rounds exceeds the maximum of the earlier rounds by no more than `slack`.
fn assert_flat(footprints: &[Footprint], measure: fn(&Footprint) -> usize, slack: usize) {
    let (early, late) = footprints.split_at(footprints.len().div_ceil(2));
    let max = |footprints: &[Footprint]| footprints.iter().map(measure).max().unwrap();
    assert!(max(late) <= max(early) + slack, "{footprints:?}");
}

#[test]
fn well_behaved_tenants_notice_no_fault_and_nothing_grows() {
    raise_descriptor_limit();
    let (rounds, length) =
        super::minutes().map_or((3, Duration::from_secs(8)), |minutes| (minutes, Duration::from_secs(60)));
    let mut database = Service::mariadb();
    let server = start(&database);
    let requests = AtomicU64::new(0);
    let mut footprints = Vec::new();
    // Each tenant gets a first request, so that the server has allocated all its per-tenant state before any
    // measurement.
    for name in (0..WELL_BEHAVED).map(|number| format!("good-{number}")) {
        assert!(is_expected_response(
            &fetch(server.address, &name, "echo", "first", u64::MAX).unwrap(),
            &name,
            "first"
        ));
    }
    for round in 0..rounds {
        let end = Instant::now() + length;
        std::thread::scope(|scope| {
            scope.spawn(|| reload_and_restart_database(&server, &mut database, round));
            in_parallel(CLIENTS + 1, |client| {
                let mut random = fastrand::Rng::with_seed(u64::from(round) << 8 | client as u64);
                while Instant::now() < end {
                    if client == CLIENTS {
                        trigger_every_fault(&server)
                    } else {
                        send_normal_request(&server, &mut random)
                    }
                    requests.fetch_add((client < CLIENTS).into(), Relaxed);
                }
            });
        });
        let footprint = Footprint::when_idle(&server);
        println!("round {round}: {} requests, {footprint:?}", requests.load(Relaxed));
        footprints.push(footprint);
    }

    for (fault, _, log_text) in FAULTS {
        let lines = server.log_lines("message", log_text);
        let count = lines.iter().filter(|line| line["tenant"].as_str().unwrap().starts_with(fault)).count();
        println!("{fault}: {count} times");
        assert!(count >= MODES.len() * rounds as usize);
    }
    assert_eq!(server.log_lines("tenant", "good-").iter().find(|line| line["level"] == "ERROR"), None);
    assert_flat(&footprints, |footprint| footprint.kibibytes, 16 << 10);
    assert_flat(&footprints, |footprint| footprint.descriptors, 32);
    // The pool of native stacks may still be filling.
    assert_flat(&footprints, |footprint| footprint.mappings, 200);
}
