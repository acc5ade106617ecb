//! Settings that are easy to misread: ini values, file encodings and cgroup limits. Also the cost of loading many
//! tenants.

use crate::support::{Server, Tenant, checkout, current_uid, folder_with, kraal_in, metrics, write};
use serde_json::json;
use std::collections::HashMap;
use std::fs;

#[test]
fn ini_sizes_and_times_may_be_written_as_limits_are() {
    let ini = "ini = { upload_max_filesize = '1GiB', post_max_size = '1.5G', memory_limit = '200M', \
               session.gc_maxlifetime = '2h', session.cache_expire = '1day', realpath_cache_size = 'plenty' }";
    let server = Tenant::classic().with(ini).serve();
    let sizes = "['upload_max_filesize', 'post_max_size', 'memory_limit', 'realpath_cache_size']";
    let read =
        server.evaluate(&format!("return array_map(fn ($name) => @ini_parse_quantity(ini_get($name)), {sizes});"));
    assert_eq!(read, json!([1 << 30, 3 << 29, 200 << 20, 4 << 20]));
    let times = ["session.gc_maxlifetime", "session.cache_expire"].map(|name| server.call("ini_get", &[name]));
    assert_eq!(times, ["7200", "1440"]);
    server.await_line("message", "cannot use `plenty`, so `realpath_cache_size` keeps its default");
}

#[test]
fn an_unknown_ini_name_or_extension_is_reported_with_the_nearest_and_stops_nothing() {
    let misspelt = Tenant::classic().with("ini = { upload_max_filesise = '8M', extension = 'xdebug.so' }");
    let server = Server::of(&[misspelt, Tenant::worker().with("ini = { extension = 'redis.so', SMTP = 'relay' }")]);
    let (succeeded, report) = server.kraal(&["config", "--check", "--user", &current_uid(), "kraal.toml"]);
    assert!(succeeded && !report.contains("redis.so") && !report.contains("SMTP"), "{report}");
    for warning in ["`upload_max_filesise`; the nearest known one is `upload_max_filesize`", "no extension `xdebug`"] {
        assert!(report.contains(warning), "{report}");
        server.await_line("message", warning);
    }
    assert_eq!(server.get("/hello.php").text(), "hello");
}

/// `BLESS=1` updates the lists.
#[test]
fn the_lists_of_ini_names_and_extensions_are_those_of_the_real_php() {
    let server = Tenant::classic().serve();
    for (file, names) in [
        ("directives.txt", "array_keys(ini_get_all())"),
        ("extensions.txt", "str_replace('zend ', '', array_map('strtolower', get_loaded_extensions()))"),
    ] {
        let list = format!("implode(PHP_EOL, {names})");
        let (_, on_the_command_line) = server.kraal(&["run", "-r", &format!("echo {list};")]);
        let when_serving = server.evaluate(&format!("return {list};"));
        let mut all: Vec<_> = on_the_command_line.lines().chain(when_serving.as_str().unwrap().lines()).collect();
        all.sort_unstable();
        all.dedup();
        let path = checkout().join("host/src/config/manifest/ini").join(file);
        if std::env::var_os("BLESS").is_some() {
            fs::write(&path, all.join("\n") + "\n").unwrap();
        }
        assert_eq!(Vec::from_iter(fs::read_to_string(path).unwrap().lines()), all);
    }
}

#[test]
fn a_manifest_in_another_encoding_is_refused_with_the_cause() {
    let text = "[tenants.site]\nhosts = ['*']\ndir = '.'\n";
    let utf_16 = |text: &str, order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect::<Vec<_>>();
    let folder = folder_with(&[("including.toml", "include = ['kraal.toml']")]);
    for (bytes, cause) in [
        (utf_16(&format!("\u{feff}{text}"), u16::to_le_bytes), "saved as UTF-16"),
        (utf_16(text, u16::to_be_bytes), "saved as UTF-16"),
        ([text.as_bytes(), b"# caf\xe9"].concat(), "line 4 is in another encoding"),
    ] {
        fs::write(folder.path().join("kraal.toml"), bytes).unwrap();
        for manifest in ["kraal.toml", "including.toml"] {
            let (succeeded, report) =
                kraal_in(folder.path(), &["config", "--check", "--user", &current_uid(), manifest]);
            assert!(!succeeded && report.contains(cause) && report.contains("save it as UTF-8"), "{report}");
        }
    }
}

/// Measures the CPU time of a start and of a reload. Unlike wall time, it does not depend on how busy the machine is.
fn cost_of_loading(count: usize) -> [u64; 2] {
    let folder = folder_with(&[("kraal.toml", "include = ['tenants.d/*.toml']"), ("key", "secret")]);
    for number in 0..count {
        let table = format!("[tenants.t{number}]\nhosts = ['t{number}']\ndir = '.'\nenv.KEY.file = 'key'");
        write(folder.path(), &format!("tenants.d/{number}.toml"), &table);
    }
    let server = Server::start(folder, &["kraal.toml"], &[]);
    let process = server.process.0.id();
    let times_by_thread = || {
        let time_of = |thread: fs::DirEntry| {
            let schedstat = fs::read_to_string(thread.path().join("schedstat")).ok()?;
            Some((thread.file_name().into_string().ok()?, schedstat.split(' ').next()?.parse::<u64>().ok()?))
        };
        let threads = fs::read_dir(format!("/proc/{process}/task")).unwrap();
        threads.flatten().filter_map(time_of).collect::<HashMap<_, _>>()
    };
    let before = times_by_thread();
    let start = before[&process.to_string()];
    assert!(server.kraal(&["reload"]).0);
    // The reload runs on one thread, which is the busiest during that time.
    let spent = times_by_thread().into_iter().map(|(thread, time)| time - before.get(&thread).unwrap_or(&0));
    let reload = spent.max().unwrap();
    assert_eq!(["/tenants.d/0.toml", "/key"].map(|path| server.request_to("t1", path).send().status), [404; 2]);
    [start, reload]
}

#[test]
fn loading_time_is_linear_in_the_tenants_even_if_they_share_a_folder_with_their_settings() {
    let few = cost_of_loading(150);
    let many = cost_of_loading(1500);
    // Quadratic growth would make these 100 times as large.
    assert!(many[0] < few[0] * 25 && many[1] < few[1] * 25, "{few:?} {many:?}");
}

#[test]
fn the_default_memory_follows_the_tightest_cgroup_on_the_path() {
    const LIMIT: u32 = 500 << 20;
    let versions = [
        ("0::/outer/slice/service/leaf", "cgroup2 cgroup2 rw", "memory.max", "max"),
        (
            "2:cpu:/\n1:memory:/outer/slice/service/leaf",
            "cgroup cgroup rw,memory",
            "memory.limit_in_bytes",
            "9223372036854771712",
        ),
    ];
    for (membership, file_system, file, unlimited) in versions {
        let folder = folder_with(&[
            ("kraal.toml", "server.internal_addr = 0\n[tenants.site]\nhosts = ['*']\ndir = 'site'"),
            ("site/", ""),
            ("cgroup", membership),
            (&format!("tree/{file}"), unlimited),
            (&format!("tree/slice/{file}"), &format!("{LIMIT}\n")),
            (&format!("tree/slice/service/{file}"), &format!("{}\n", LIMIT * 2)),
            ("tree/slice/service/leaf/", ""),
            (&format!("tree/sibling/{file}"), "1000\n"),
        ]);
        let mount = format!("40 30 0:36 /outer {}/tree rw - {file_system}\n", folder.path().display());
        fs::write(folder.path().join("mountinfo"), mount).unwrap();
        let mounts = "for name in cgroup mountinfo; do mount --bind $name /proc/$$/$name || exit; done";
        let server = Server::start_with_mounts(mounts, folder, &[]);
        assert_eq!(metrics::current(&server, r#"kraal_server_limit resource="memory""#), Some((LIMIT / 5 * 4).into()));
    }
}
