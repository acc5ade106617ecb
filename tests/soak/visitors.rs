//! Many visitors use an application that leaves everything open and often fails. Each request carries a unique mark. In
//! no mode may a visitor see another's mark, or an acknowledged write be lost.
//!
//! The page cache is on. Between their own requests, the visitors ask for a few URLs that they all share, and whose page
//! is public for some requests and shows the visitor's mark for others.

use crate::support::process::output_of;
use crate::support::services::Service;
use crate::support::{KRAAL, Server, TEST_TIMEOUT, Tenant, in_parallel, mocks};
use regex_lite::Regex;
use std::collections::HashSet;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

const TENANTS: [(&str, &str); 6] = [
    ("classic", "workers = 2"),
    ("worker", "mode = 'worker'\nworkers = 1"),
    ("overlapping", "mode = 'worker'\nworkers = 1\nruntime_hooks = 'all'"),
    ("loop", "mode = 'worker'\nworkers = 2\nenv.LOOP = 1"),
    ("snapshot", "mode = 'snapshot'\nworkers = 2"),
    ("loop-snapshot", "mode = 'snapshot'\nworkers = 2\nenv.LOOP = 1"),
];
const VISITORS_PER_TENANT: usize = 4;
const REQUESTS_PER_VISITOR: usize = 50;

/// The steps that a request can take, each with the connection that it uses. `fixtures/visitors` implements them.
const STEPS: [&str; 15] = [
    "ask:persistent-socket",
    "ask:kept-socket",
    "query:persistent-mysql",
    "query:kept-mysql",
    "echo:persistent-redis",
    "save:persistent-mysql",
    "save:kept-mysql",
    "save:kept-sqlite",
    "commit:kept-mysql",
    "commit:kept-sqlite",
    "session",
    "input",
    "notice",
    "handler",
    "buffer",
];
const QUICK_ENDS: [&str; 12] = [
    "give-up:persistent-socket",
    "give-up:kept-socket",
    "abandon:persistent-mysql",
    "abandon:kept-mysql",
    "abandon:kept-sqlite",
    "abandon-and-exit:persistent-mysql",
    "abandon-and-exit:kept-sqlite",
    "queue:persistent-redis",
    "fatal:persistent-socket",
    "fatal:kept-socket",
    "throw:persistent-socket",
    "stream:persistent-socket",
];
/// These ends last until `request_time` expires.
const TIMEOUTS: [&str; 6] = [
    "hang:persistent-socket",
    "hang:kept-socket",
    "hang:persistent-mysql",
    "hang:kept-mysql",
    "hang:persistent-redis",
    "loop",
];

/// How a request for a shared URL gets a page with its mark: the header that carries the mark, and what the script does.
/// It claims each time that the page is shareable.
const PERSONAL_PAGES: [(&str, &str); 9] = [
    ("Cookie: mark=", ""),
    ("Cookie: _ga=1; mark=", ""),
    ("Authorization: Bearer ", ""),
    ("X-Forwarded-Host: ", ""),
    ("X-Visitor: ", "vary"),
    ("X-Visitor: ", "set-cookie"),
    ("X-Visitor: ", "private"),
    ("X-Visitor: ", "fail"),
    ("X-Visitor: ", "flush"),
];
const SHARED_URLS: u8 = 3;

/// A server that reads lines of the form `DELAY MARK`, and replies with the mark after that many milliseconds.
fn slow_backend() -> SocketAddr {
    mocks::tcp(|stream| {
        for line in BufReader::new(&stream).lines().map_while(Result::ok) {
            let (delay, mark) = line.split_once(' ').unwrap();
            std::thread::sleep(Duration::from_millis(delay.parse().unwrap()));
            let _ = (&stream).write_all(format!("{mark}\n").as_bytes());
        }
    })
}

/// Runs PHP outside the server, with `$mysql` connected, so that the test can inspect the databases.
fn with_databases(server: &Server, mariadb: &Service, code: &str) -> String {
    let connect = format!("$mysql = new PDO('mysql:host={}', 'app');", mariadb.address);
    let mut command = Command::new(KRAAL);
    command.args(["run", "--allow-outbound", &mariadb.address.to_string(), "-r", &format!("{connect} {code}")]);
    output_of(command.current_dir(&server.folder))
}

fn start(mariadb: &Service, redis: &Service) -> Server {
    let backend = slow_backend();
    let mysql = mariadb.address;
    let redis = redis.address;
    let common = format!(
        "entry = 'index.php'\nwritable = ['data']\nlimits.request_time = '1s'\nqueue_wait_timeout_ms = 50000
        page_cache = 'on'\npage_cache_ignore_cookies = ['_ga']
        allow_outbound = ['{backend}', '{mysql}', '{redis}']\nenv.RELEASE = 'r0'\nenv.BACKEND = 'tcp://{backend}'
        env.MYSQL = 'mysql:host={mysql};dbname=app'\nenv.HOST = '{}'\nenv.PORT = {}",
        redis.ip(),
        redis.port()
    );
    let tenants = TENANTS.map(|(name, keys)| Tenant::new(name, "visitors").with(&common).with(keys));
    let server = Server::with_variables(&tenants, &[("RUST_LOG", "kraal=warn,kraal::server::acceptor=info")]);
    let create = "$table = 'CREATE TABLE marks (mark TEXT)'; $mysql->exec(\"CREATE DATABASE app; USE app; $table\");
        foreach (glob('*/data') as $folder) (new PDO(\"sqlite:$folder/marks.sqlite\"))->exec($table);";
    with_databases(&server, mariadb, create);
    server
}

struct Visitor<'a> {
    server: &'a Server,
    tenant: &'static str,
    number: usize,
    random: fastrand::Rng,
    /// How many requests were sent that should succeed, and how many of those got their whole page.
    sent: usize,
    served: usize,
    /// How many shared pages came from the cache, and how many showed the mark of their request.
    hits: usize,
    personal: usize,
    /// The mark of each acknowledged write, with its request and response for the failure message.
    acknowledged: Vec<(String, String)>,
}

impl Visitor<'_> {
    fn visit(&mut self, request: usize, any_mark: &Regex) {
        let own = format!("V{}R", self.number);
        let mark = format!("{own}{request}E");
        let mut steps = STEPS;
        self.random.shuffle(&mut steps);
        let mut steps = steps[..self.random.usize(1..5)].to_vec();
        // A request makes at most one write, so that its mark identifies that write.
        let is_write = |step: &str| step.starts_with("save") || step.starts_with("commit");
        let write = steps.iter().copied().find(|step| is_write(step));
        steps.retain(|step| !is_write(step) || Some(*step) == write);
        let end = match self.random.u8(..100) {
            0..2 => self.random.choice(TIMEOUTS).unwrap(),
            2..30 => self.random.choice(QUICK_ENDS).unwrap(),
            _ => "",
        };

        let target = format!("/?mark={mark}&steps={}&end={end}", steps.join(","));
        let response = self.fetch(&target, &mark, if end.starts_with("stream") { 2000 } else { u64::MAX });
        let context = format!("{} {target}: {}", self.tenant, response.replace("  ", ""));
        assert!(any_mark.find_iter(&response).all(|found| found.as_str().starts_with(&own)), "{context}");

        let is_ok = response.starts_with("HTTP/1.1 200");
        if is_ok && write.is_some() {
            self.acknowledged.push((mark.clone(), context));
        }
        let has_own_mark = |step: &&str| {
            let answer = response.split_once(&format!("[{step} ")).and_then(|(_, rest)| rest.split_once(']'));
            answer.is_some_and(|(answer, _)| answer.contains(&mark))
        };
        if end.is_empty() {
            self.sent += 1;
            self.served += usize::from(is_ok && steps.iter().all(has_own_mark));
        }
    }

    /// Asks for a shared URL. An anonymous request has its mark in a cookie that the cache ignores.
    fn browse(&mut self, request: usize, any_mark: &Regex) {
        let own = format!("V{}R", self.number);
        let mark = format!("{own}{request}E");
        let (header, action) = match self.random.u8(..20) {
            0..8 => self.random.choice(PERSONAL_PAGES).unwrap(),
            8 => ("Cookie: _ga=", "purge"),
            _ => ("Cookie: _ga=", ""),
        };
        let (name, start) = header.split_once(": ").unwrap();
        let target = format!("/?shared={}", self.random.u8(..SHARED_URLS));
        let request = self.server.request_to(self.tenant, &target).header(name, format!("{start}{mark}"));
        let request = request.header("X-Action", action).header("Connection", "close");
        let response = String::from_utf8(request.begin().await_close()).unwrap();
        let context = format!("{} {target} {header} {action}: {response}", self.tenant);
        assert!(any_mark.find_iter(&response).all(|found| found.as_str().starts_with(&own)), "{context}");
        if response.contains("Cache-Status: kraal; hit") {
            assert!(response.contains(&format!("[{} {target}]", self.tenant)), "{context}");
            self.hits += 1;
        }
        self.personal += usize::from(response.contains(&mark));
    }

    /// Sends a request, and disconnects after reading at most `max_bytes` of the response.
    fn fetch(&self, target: &str, mark: &str, max_bytes: u64) -> String {
        let request = self.server.request_to(self.tenant, target).header("Connection", "close");
        let request = request.header("Cookie", format!("PHPSESSID=visitor{}", self.number));
        let mut stream = TcpStream::connect(self.server.address).unwrap();
        stream.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
        stream.write_all(&request.form(&format!("mark={mark}")).bytes()).unwrap();
        let mut response = Vec::new();
        if let Err(error) = stream.take(max_bytes).read_to_end(&mut response) {
            assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset, "{} {target}", self.tenant);
        }
        String::from_utf8(response).unwrap()
    }
}

/// Keeps changing every tenant's settings and reloading, until `is_done` is set.
fn keep_reloading(server: &Server, is_done: &AtomicBool) {
    for release in 0.. {
        std::thread::sleep(Duration::from_millis(1500));
        server.edit_manifest(|manifest| manifest.replace(&format!("'r{release}'"), &format!("'r{}'", release + 1)));
        let (is_reloaded, report) = server.kraal(&["reload"]);
        assert!(is_reloaded, "{report}");
        if is_done.load(Relaxed) {
            return;
        }
    }
}

#[test]
fn no_visitor_sees_anothers_mark_and_no_acknowledged_write_is_lost() {
    let mariadb = Service::mariadb();
    let redis = Service::redis();
    let server = start(&mariadb, &redis);
    let end = Instant::now() + Duration::from_secs(super::minutes().unwrap_or(0).into()) * 60;
    let any_mark = Regex::new("V[0-9]+R[0-9]+E").unwrap();
    let visit = |number: usize| {
        let tenant = TENANTS[number / VISITORS_PER_TENANT].0;
        let random = fastrand::Rng::with_seed(number as u64);
        let mut visitor = Visitor {
            server: &server,
            tenant,
            number,
            random,
            sent: 0,
            served: 0,
            hits: 0,
            personal: 0,
            acknowledged: vec![],
        };
        for request in (0..).take_while(|request| *request < REQUESTS_PER_VISITOR || Instant::now() < end) {
            visitor.visit(request, &any_mark);
            (0..2).for_each(|_| visitor.browse(request, &any_mark));
        }
        visitor
    };
    let is_done = AtomicBool::new(false);
    let visitors = std::thread::scope(|scope| {
        scope.spawn(|| keep_reloading(&server, &is_done));
        let visitors = scope.spawn(|| in_parallel(TENANTS.len() * VISITORS_PER_TENANT, visit)).join();
        is_done.store(true, Relaxed);
        visitors.unwrap()
    });

    let list = "foreach ([$mysql, ...array_map(fn ($file) => new PDO(\"sqlite:$file\"), glob('*/data/*.sqlite'))] as $each)
        foreach ($each->query('SELECT mark FROM ' . ($each === $mysql ? 'app.marks' : 'marks')) as [$mark]) echo $mark, \"\\n\";";
    let stored = with_databases(&server, &mariadb, list);
    let stored: HashSet<_> = stored.lines().collect();
    assert_eq!(stored.iter().find(|mark| mark.starts_with("abandoned")), None);
    for visitors in visitors.chunks(VISITORS_PER_TENANT) {
        let tenant = visitors[0].tenant;
        let acknowledged: Vec<_> = visitors.iter().flat_map(|visitor| &visitor.acknowledged).collect();
        for (mark, context) in &acknowledged {
            assert!(stored.contains(mark.as_str()), "the write is lost: {context}");
        }
        let sent: usize = visitors.iter().map(|visitor| visitor.sent).sum();
        let served: usize = visitors.iter().map(|visitor| visitor.served).sum();
        println!("{tenant}: {served} of {sent} sound requests served, {} writes kept", acknowledged.len());
        // The rest may fail, on a connection that another request has broken or on a busy machine.
        assert!(served * 2 > sent && !acknowledged.is_empty(), "{tenant}");
        let hits: usize = visitors.iter().map(|visitor| visitor.hits).sum();
        let personal: usize = visitors.iter().map(|visitor| visitor.personal).sum();
        println!("{tenant}: {hits} hits, and {personal} personal pages at the same URLs");
        assert!(hits >= REQUESTS_PER_VISITOR && personal >= REQUESTS_PER_VISITOR, "{tenant}");
    }
}
