//! Two hundred tenants, of which some fail in every way, on a server that is reloaded and whose database restarts.

use super::{MODES, ask, is_right, table};
use crate::support::services::Service;
use crate::support::{KRAAL, Server, at_once, eventually, metrics, raise_descriptor_limit};
use std::fs;
use std::process::Command;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

const TENANTS: usize = 200;
const CLIENTS: usize = 4;

/// Each with the text of a log line that shows it. The tenant `full` has a file system that is smaller than its limit.
const FAULTS: [(&str, &str, &str); 5] = [
    ("trap", "trap", "PHP crashed"),
    ("memory", "memory", "needs more memory"),
    ("quota", "disk", "No space left"),
    ("full", "disk", "No space left"),
    ("loop", "loop", "Maximum execution time"),
];

const WELL_BEHAVED: usize = TENANTS - FAULTS.len() * MODES.len();

/// These have an instance for the whole soak, in which a leak would add up.
const LASTING: usize = 12;

const TIME_TO_SETTLE: Duration = Duration::from_secs(4);

fn is_reloaded(number: usize) -> bool {
    number % 10 == 9 && number >= LASTING
}

fn start(database: &Service) -> Server {
    let folder = tempfile::tempdir().unwrap();
    let mut manifest = "[server]\ninternal_addr = '0'\n[defaults]\nphp_workers_idle_seconds = 1\n".to_owned();
    for number in 0..WELL_BEHAVED {
        let workers = if number < LASTING { "1:2" } else { "0:2" };
        let release = if is_reloaded(number) { "env.RELEASE = 'r0'" } else { "" };
        let keys =
            format!("workers = '{workers}'\nasync_workers = 1\nruntime_hooks = 'all'\n{release}\n{}", database.keys());
        manifest += &table(&folder, &format!("good-{number}"), MODES[number % 3], &keys);
    }
    for (fault, mode) in FAULTS.iter().flat_map(|(fault, ..)| MODES.map(|mode| (fault, mode))) {
        let disk = if *fault == "quota" { "4MiB" } else { "1GiB" };
        let cpu = if *fault == "loop" { "300ms" } else { "10s" };
        let limits = format!("limits = {{ memory = '96MiB', disk = '{disk}', request_cpu = '{cpu}' }}");
        manifest += &table(&folder, &format!("{fault}-{mode}"), mode, &limits);
    }
    fs::write(folder.path().join("kraal.toml"), manifest).unwrap();
    let script = r#"for each in full-*/data; do mount -t tmpfs -o size=2m none "$each" || exit; done; exec "$0" serve --user 0 kraal.toml"#;
    let mut command = Command::new("/usr/bin/unshare");
    command.args(["--map-root-user", "--mount", "/bin/sh", "-c", script, KRAAL]);
    Server::start_as(&mut command, folder, &[("RUST_LOG", "kraal=info")])
}

fn behave(server: &Server, random: &mut fastrand::Rng) {
    let number = random.usize(..if random.clone().bool() { LASTING } else { WELL_BEHAVED });
    let (name, token) = (format!("good-{number}"), random.u64(..).to_string());
    let action = random.choice(["echo", "fiber", "file", "task", "query", "commit", "stream"]).unwrap();
    if random.u8(..10) == 0 {
        return drop(ask(server.address, &name, "stream", &token, random.u64(..20_000)));
    }
    let response = ask(server.address, &name, action, &token, u64::MAX).unwrap();
    assert!(is_right(&response, &name, &token), "{name} {action} {token}: {}", response.replace("  ", ""));
}

fn misbehave(server: &Server) {
    for ((fault, action, _), mode) in FAULTS.iter().flat_map(|fault| MODES.map(|mode| (fault, mode))) {
        let response = ask(server.address, &format!("{fault}-{mode}"), action, "", u64::MAX).unwrap();
        assert!(response.starts_with("HTTP/1.1 50"), "{fault}-{mode}: {response}");
    }
}

fn disturb(server: &Server, database: &mut Service, round: u32) {
    server.edit_manifest(|manifest| manifest.replace(&format!("'r{round}'"), &format!("'r{}'", round + 1)));
    let changed = (0..WELL_BEHAVED).filter(|number| is_reloaded(*number)).count();
    assert!(server.kraal(&["reload"]).1.contains(&format!("{changed} changed")));
    assert!(server.kraal(&["restart", &format!("good-{}", LASTING + round as usize % 100)]).0);
    database.restart_mariadb();
}

#[derive(Debug)]
struct Footprint {
    /// Of memory that is in no file.
    kibibytes: usize,
    descriptors: usize,
    mappings: usize,
}

impl Footprint {
    /// Once all that is idle has gone, and the server has had time to give back what that held.
    fn at_rest(server: &Server) -> Self {
        let is_at_rest = || metrics::now(server, "kraal_instances") == Some(LASTING as f64);
        let own = |name| format!("/proc/{}/{name}", server.process.0.id());
        eventually("idle instances to go", || {
            std::thread::sleep(Duration::from_secs(1));
            is_at_rest().then_some(())?;
            // There is no scrape in this time, for one takes megabytes of heap itself.
            std::thread::sleep(TIME_TO_SETTLE);
            let footprint = Self {
                kibibytes: server.process.kibibytes("RssAnon") as usize,
                descriptors: fs::read_dir(own("fd")).unwrap().count(),
                mappings: fs::read_to_string(own("maps")).unwrap().lines().count(),
            };
            is_at_rest().then_some(footprint)
        })
    }
}

/// The most in the later half of the rounds is no more than the most in the earlier half, but for the slack.
fn assert_flat(footprints: &[Footprint], figure: fn(&Footprint) -> usize, slack: usize) {
    let (early, late) = footprints.split_at(footprints.len().div_ceil(2));
    let most = |footprints: &[Footprint]| footprints.iter().map(figure).max().unwrap();
    assert!(most(late) <= most(early) + slack, "{footprints:?}");
}

#[test]
fn well_behaved_tenants_notice_no_fault_and_nothing_grows() {
    raise_descriptor_limit();
    let (rounds, length) =
        super::minutes().map_or((3, Duration::from_secs(8)), |minutes| (minutes, Duration::from_secs(60)));
    let mut database = Service::mariadb();
    let (server, requests, mut footprints) = (start(&database), AtomicU64::new(0), Vec::new());
    // Each has its first request, and so all that the server keeps for a tenant.
    for name in (0..WELL_BEHAVED).map(|number| format!("good-{number}")) {
        assert!(is_right(&ask(server.address, &name, "echo", "first", u64::MAX).unwrap(), &name, "first"));
    }
    for round in 0..rounds {
        let end = Instant::now() + length;
        std::thread::scope(|scope| {
            scope.spawn(|| disturb(&server, &mut database, round));
            at_once(CLIENTS + 1, |client| {
                let mut random = fastrand::Rng::with_seed(u64::from(round) << 8 | client as u64);
                while Instant::now() < end {
                    if client == CLIENTS {
                        misbehave(&server)
                    } else {
                        behave(&server, &mut random)
                    }
                    requests.fetch_add((client < CLIENTS).into(), Relaxed);
                }
            });
        });
        let footprint = Footprint::at_rest(&server);
        println!("round {round}: {} requests, {footprint:?}", requests.load(Relaxed));
        footprints.push(footprint);
    }

    for (fault, _, sign) in FAULTS {
        let lines = server.lines("message", sign);
        let count = lines.iter().filter(|line| line["tenant"].as_str().unwrap().starts_with(fault)).count();
        println!("{fault}: {count} times");
        assert!(count >= MODES.len() * rounds as usize);
    }
    assert_eq!(server.lines("tenant", "good-").iter().find(|line| line["level"] == "ERROR"), None);
    assert_flat(&footprints, |footprint| footprint.kibibytes, 16 << 10);
    assert_flat(&footprints, |footprint| footprint.descriptors, 32);
    // The pool of native stacks may still be filling.
    assert_flat(&footprints, |footprint| footprint.mappings, 200);
}
