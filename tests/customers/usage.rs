//! Usage for billing: what is counted, what it survives, and `kraal usage`.

use crate::server::upgrade::replace;
use crate::support::api::{API_KEYS, Api};
use crate::support::mocks::{self, Relay};
use crate::support::process::output_of;
use crate::support::{KRAAL, Server, Tenant, eventually, folder_with, kraal_in};
use rustix::process::Signal;
use serde_json::{Value, json};
use std::io::Read;
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

/// The rows of a report. Its period begins long ago, so that a test may run across the end of a month.
fn rows(folder: &Path, arguments: &[&str]) -> Vec<Value> {
    let (is_ok, json) = kraal_in(folder, &[&["usage", "--json", "--from", "2020-01"], arguments].concat());
    assert!(is_ok, "{json}");
    serde_json::from_str::<Value>(&json).unwrap()["usage"].as_array().unwrap().clone()
}

#[track_caller]
fn await_row(server: &Server, tenant: &str, is_ready: impl Fn(&Value) -> bool) -> Value {
    eventually("the usage to be written", || {
        std::thread::sleep(Duration::from_millis(500));
        rows(server.folder.path(), &[tenant]).into_iter().find(&is_ready)
    })
}

fn stop(server: &mut Server) {
    server.process.terminate();
    assert!(server.process.wait().success());
}

fn greet(server: &Server, host: &str, times: usize) {
    for _ in 0..times {
        assert_eq!(server.request_to(host, "/hello.php").send().text(), "hello");
    }
}

#[test]
fn requests_bytes_and_mail_are_billed_to_their_own_tenant() {
    let (relay, echo) = (Relay::start(), mocks::tcp(|stream: TcpStream| mocks::echo(stream)));
    let keys = format!("smtp = 'smtp://{}'\nallow_outbound = ['{echo}']", relay.address);
    let mut server = Server::of(&[Tenant::site("shop").with(&keys), Tenant::site("blog")]);
    let code = format!(
        "$socket = stream_socket_client('{echo}'); fwrite($socket, \"seven!\\n\"); fgets($socket);
        return [mail('ada@a.example', 'Hello', 'text'), mail('', 'Unsent', 'text')];"
    );
    assert_eq!(server.evaluate(&code), json!([true, false]));
    server.write("shop/large.bin", &"x".repeat(3_000_000));
    assert_eq!(server.get("/large.bin").text().len(), 3_000_000);
    // This one is small enough to be kept in memory.
    server.write("shop/medium.bin", &"x".repeat(500_000));
    assert_eq!(server.get("/medium.bin").header("content-length"), Some("500000"));
    assert_eq!(server.request("/large.bin").method("HEAD").send().status, 200);
    greet(&server, "blog", 2);
    stop(&mut server);

    let counts =
        ["site", "requests", "request_bytes", "response_bytes", "socket_bytes_sent", "socket_bytes_received", "mails"];
    let billed = Vec::from_iter(rows(server.folder.path(), &[]).iter().map(|row| json!(counts.map(|key| &row[key]))));
    let shop = json!(["shop", 4, code.len(), 3_500_000 + "[true,false]".len(), 7, 7, 1]);
    assert_eq!(billed, [json!(["blog", 2, 0, 10, 0, 0, 0]), shop]);
}

#[test]
fn a_page_from_the_cache_is_billed() {
    let mut server = Tenant::site("shop").with("page_cache = 'on'").serve();
    server.write("shop/page.php", "<?php header('Cache-Control: s-maxage=300'); echo bin2hex(random_bytes(50));");
    let page = server.get("/page.php").text();
    assert_eq!([server.get("/page.php").text(), server.get("/page.php").text()], [page.as_str(); 2]);
    stop(&mut server);
    let row = rows(server.folder.path(), &[]).remove(0);
    assert_eq!([&row["requests"], &row["response_bytes"]], [3, 300]);
}

#[test]
fn the_cpu_of_jobs_and_subprocesses_is_billed() {
    // It computes until the kernel has given it 0.3 s, however busy the machine is.
    let work = r#"$used = fn () => getrusage()["ru_utime.tv_sec"] + getrusage()["ru_utime.tv_usec"] / 1e6;
        for ($start = $used(); $used() < $start + 0.3;) md5("x"); echo "computed\n";"#
        .replace('\n', "");
    let daemon = format!("daemons = [{{ run = ['-r', '{work} while (!connection_aborted()) usleep(50000);'] }}]");
    let tenants = [Tenant::site("parent"), Tenant::site("job").with(&daemon), Tenant::site("idle")];
    let mut server = Server::of(&tenants);
    assert_eq!(server.evaluate(&format!("return exec(PHP_BINARY . ' -r ' . escapeshellarg('{work}'));")), "computed");
    server.await_line("message", "computed");
    stop(&mut server);
    let cpu =
        |name| rows(server.folder.path(), &[name]).first().map_or(0.0, |row| row["cpu_seconds"].as_f64().unwrap());
    assert!(cpu("parent") >= 0.3 && cpu("job") >= 0.3 && cpu("idle") < 0.1, "{:?}", rows(server.folder.path(), &[]));
}

#[test]
fn usage_survives_a_restart_a_kill_and_a_torn_write() {
    let mut server = Tenant::site("shop").serve();
    greet(&server, "shop", 1);
    server.restart_process();
    greet(&server, "shop", 2);
    let day = await_row(&server, "shop", |row| row["requests"] == 3)["last_day"].clone();
    server.process.signal(Signal::KILL);
    server.process.wait();
    let file = format!("state/usage/{}.jsonl", day.as_str().unwrap());
    server.write(&file, &(server.read(&file) + r#"["shop",{"requests":10"#));

    let folder = std::mem::replace(&mut server.folder, tempfile::tempdir().unwrap());
    let mut server = Server::start(folder, &["kraal.toml"], &[]);
    greet(&server, "shop", 4);
    stop(&mut server);
    assert_eq!(rows(server.folder.path(), &[])[0]["requests"], 7);
}

#[test]
fn three_servers_that_overlap_in_upgrades_bill_and_log_each_request_once() {
    let logs = tempfile::tempdir().unwrap();
    let mut first = Tenant::site("shop").with(&format!("log_dir = {:?}", logs.path())).serve();
    let hold = |server: &Server| {
        greet(&first, "shop", 10);
        let held = first.request("/faults/hold.php").begin();
        server.await_line("message", "holding");
        held
    };
    let in_first = hold(&first);
    let mut second = replace(&first, &[]);
    let in_second = hold(&second);
    let mut third = replace(&first, &[]);
    let in_third = hold(&third);
    first.release_scripts();
    let held_bytes: usize = [in_first, in_second, in_third].map(|mut held| held.response().body.len()).iter().sum();
    stop(&mut third);
    assert!(first.process.wait().success() && second.process.wait().success());

    let row = rows(first.folder.path(), &[]).remove(0);
    assert_eq!([&row["requests"], &row["response_bytes"]], [33, 30 * "hello".len() + held_bytes]);
    assert_eq!(std::fs::read_to_string(logs.path().join("shop/access.log")).unwrap().lines().count(), 33);
}

#[test]
fn usage_waits_in_memory_while_the_disk_is_full() {
    let manifest = "[tenants.shop]\nhosts = ['shop']\ndir = 'shop'";
    let folder = folder_with(&[("kraal.toml", manifest), ("shop/hello.php", "hello"), ("state/usage/", "")]);
    let mounts = "mount -t tmpfs -o size=4k full state/usage && echo > state/usage/filler";
    let server = Server::start_with_mounts(mounts, folder, &[]);
    greet(&server, "shop", 2);
    server.await_line("event", "usage_not_recorded");
    greet(&server, "shop", 1);

    // The small disk is mounted only in the server's namespace.
    let inside = |command: &[&str]| {
        let server = server.process.0.id().to_string();
        output_of(Command::new("nsenter").args(["--target", &server, "--user", "--mount", "--wd"]).args(command))
    };
    inside(&["rm", "state/usage/filler"]);
    let requests = eventually("the usage to be written", || {
        std::thread::sleep(Duration::from_millis(500));
        let report: Value = serde_json::from_str(&inside(&[KRAAL, "usage", "--json", "--from", "2020-01"])).unwrap();
        report["usage"][0]["requests"].as_u64().filter(|requests| *requests >= 3)
    });
    assert_eq!(requests, 3);
}

#[test]
fn a_removed_tenant_keeps_its_bill_and_a_new_site_with_its_name_has_another() {
    let mut server = Server::of(&[Tenant::site("shop"), Tenant::site("shop2")]);
    greet(&server, "shop", 3);
    greet(&server, "shop2", 1);
    let others = "[tenants.shop2]\nhosts = ['shop2']\ndir = 'shop2'\n";
    server.write("kraal.toml", others);
    assert!(server.kraal(&["reload"]).0);
    server.write("kraal.toml", &format!("{others}[tenants.shop]\nhosts = ['new']\ndir = 'shop'"));
    assert!(server.kraal(&["reload"]).0);
    greet(&server, "new", 2);
    stop(&mut server);

    let billed = |name| {
        let rows = rows(server.folder.path(), &[name]);
        Value::from_iter(rows.iter().map(|row| json!([row["tenant"], row["site"], row["requests"]])))
    };
    assert_eq!(billed("shop"), json!([["shop", "shop", 3], ["shop", "shop~2", 2]]));
    assert_eq!(billed("shop~2"), json!([["shop", "shop~2", 2]]));
}

#[test]
fn replicas_with_one_records_dir_have_one_bill_that_outlives_their_state() {
    let shared = folder_with(&[("shop/hello.php", "hello"), ("shop/peek.php", "<?php echo +is_dir('records');")]);
    let site = shared.path().join("shop");
    let tenant = |host: &str| format!("[tenants.shop]\nhosts = ['{host}']\ndir = {site:?}\n");
    let manifest = format!("[server]\nrecords_dir = {:?}\n{}", site.join("records"), tenant("new"));

    // The name passes to another customer before the server has a `records_dir`.
    let mut first = Server::start(folder_with(&[("kraal.toml", &tenant("old"))]), &["kraal.toml"], &[]);
    for tenants in [tenant("other").replace("tenants.shop", "tenants.other"), tenant("new")] {
        first.write("kraal.toml", &tenants);
        assert!(first.kraal(&["reload"]).0);
    }
    first.write("kraal.toml", &manifest);
    first.restart_process();
    let start = || Server::start(folder_with(&[("kraal.toml", &manifest)]), &["kraal.toml"], &[]);
    let mut second = start();
    greet(&first, "new", 2);
    greet(&second, "new", 3);
    assert_eq!(second.request_to("new", "/peek.php").send().text(), "0");
    stop(&mut first);
    stop(&mut second);
    drop((first, second));

    let billed = rows(start().folder.path(), &["shop~2"]);
    assert_eq!(billed[0]["requests"], 6);
}

#[test]
fn the_api_gives_a_tenant_the_bill_of_its_present_site_only() {
    let server = Server::with_preamble(&format!("[server]\n{API_KEYS}"), &[Tenant::site("other")], &[]);
    let api = Api::of(&server);
    server.write("shop/hello.php", "hello");
    server.write("logs/", "");
    for (host, requests) in [("old", 3), ("new", 2)] {
        api.call("DELETE", "/tenants/shop", None);
        api.expect(201, "PUT", "/tenants/shop", Some(json!({ "hosts": [host], "dir": "shop", "log_dir": "logs" })));
        greet(&server, host, requests);
    }
    await_row(&server, "shop~2", |row| row["requests"] == 2);
    let billed = |path| {
        let report = api.expect(200, "GET", path, None);
        Value::from_iter(report["usage"].as_array().unwrap().iter().map(|row| json!([row["site"], row["requests"]])))
    };
    assert_eq!(billed("/tenants/shop/usage?from=2020-01"), json!([["shop~2", 2]]));
    assert_eq!(billed("/usage?from=2020-01&tenant=shop"), json!([["shop", 3], ["shop~2", 2]]));
    assert_eq!(billed("/usage?to=2020-01"), json!([]));
    api.expect(400, "GET", "/usage?from=yesterday", None);
    api.expect(404, "GET", "/tenants/absent/usage", None);
    // A folder that holds a tenant's logs cannot be given to another.
    api.expect(422, "PUT", "/tenants/reader", Some(json!({ "hosts": ["reader"], "dir": "logs" })));
}

#[test]
fn the_whole_disk_of_an_idle_site_is_measured_as_du_does() {
    let manifest = "[tenants.shop]\nhosts = ['shop']\ndir = 'shop'\nwritable = ['data']\nlog_dir = 'logs'
        mounts = [{ host = 'media', guest = '/media' }, { host = 'shop/lib', guest = '/lib' }]";
    let large = "x".repeat(100_000);
    let files = ["shop/lib/a", "shop/data/b", "media/c", "logs/shop/d", "state/tenants/shop/tmp/e", "elsewhere/f"];
    let folder = folder_with(&[&[("kraal.toml", manifest)], &files.map(|name| (name, &*large))[..]].concat());
    std::fs::hard_link(folder.path().join("shop/lib/a"), folder.path().join("shop/data/again")).unwrap();
    std::os::unix::fs::symlink("../../elsewhere", folder.path().join("shop/data/link")).unwrap();
    let server = Server::start(folder, &["kraal.toml"], &[]);

    let row = await_row(&server, "shop", |row| row["disk_bytes"].is_u64());
    let mut du = Command::new("du");
    du.current_dir(&server.folder).args(["-scB1", "shop", "media", "logs/shop", "state/tenants/shop"]);
    let total = output_of(&mut du).lines().last().unwrap().to_owned();
    assert_eq!((format!("{}\ttotal", row["disk_bytes"]), &row["disk_is_partial"]), (total, &json!(false)));
}

#[test]
fn a_download_that_is_abandoned_is_billed_only_in_part() {
    let mut server = Tenant::site("shop").serve();
    std::fs::File::create(server.path("large.bin")).unwrap().set_len(1 << 30).unwrap();
    let mut download = server.request("/large.bin").begin();
    download.head();
    download.stream.read_exact(&mut [0; 100_000]).unwrap();
    drop(download);
    stop(&mut server);
    let bytes = rows(server.folder.path(), &[])[0]["response_bytes"].as_u64().unwrap();
    assert!((100_000..100 << 20).contains(&bytes), "{bytes}");
}

#[test]
fn a_report_adds_up_the_days_of_its_period() {
    let day = |requests, disk| format!("[\"shop\",{{\"requests\":{requests},\"disk_bytes\":{disk}}}]\n");
    let folder = folder_with(&[
        ("kraal.toml", "[tenants.other]\nhosts = ['*']\ndir = 'other'"),
        ("state/usage/2026-02-28.jsonl", &day(1, 9000)),
        ("state/usage/2026-03-01.jsonl", &(day(10, 1) + &day(20, 4096))),
        ("state/usage/2026-03-31.jsonl", &(day(100, 2048) + "[\"shop\",{\"cpu_ns\":1500000000,\"mails\":2}]\n")),
        ("state/usage/2026-04-01.jsonl", &day(1000, 9000)),
    ]);
    let usage =
        |arguments: &str| kraal_in(folder.path(), &Vec::from_iter(["usage"].into_iter().chain(arguments.split(' '))));
    let table = "Site  From        To          CPU    Requests  In   Out  Mail  Disk\n\
                 shop  2026-03-01  2026-03-31  1.5 s  130       0 B  0 B  2     2.0 KiB\n";
    assert_eq!(usage("--to 2026-03"), (true, table.to_owned()));
    let report = |arguments| serde_json::from_str::<Value>(&usage(arguments).1).unwrap();
    assert_eq!(report("--json --to 2026-03")["usage"][0]["peak_disk_bytes"], 4096);
    let days = report("--json --from 2026-02-28 --to 2026-03-30 --by day")["usage"].take();
    let days = Value::from_iter(days.as_array().unwrap().iter().map(|row| json!([row["first_day"], row["requests"]])));
    assert_eq!(days, json!([["2026-02-28", 1], ["2026-03-01", 30]]));

    assert_eq!(usage("other --to 2026-03"), (true, "no usage from 2026-03-01 to 2026-03-31\n".to_owned()));
    for (arguments, reason) in [
        ("--from 03/01/2026", "like 2026-03-31"),
        ("--from 2026-04 --to 2026-03", "before it begins"),
        ("--by week", "`day`"),
    ] {
        let (is_ok, message) = usage(arguments);
        assert!(!is_ok && message.contains(reason), "{message}");
    }
}
