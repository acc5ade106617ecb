//! Static files: validators, ranges and the cache.

use super::{assert_headers, classic, without_manifest, write_file};
use crate::support::Server;
use crate::support::client::Connection;
use std::fs::File;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

const TAG: &str = "\"10-3b9aca00\"";
const DATE: &str = "Sun, 09 Sep 2001 01:46:40 GMT";

fn set_time(server: &Server, name: &str, time: SystemTime) {
    File::open(server.path(name)).unwrap().set_modified(time).unwrap();
}

/// Waits for the longest time that a file's cached state may be stale after another process has changed it.
pub fn await_revalidation() {
    std::thread::sleep(Duration::from_secs(2));
}

fn with_digits(keys: &str) -> Server {
    let server = classic(keys);
    write_file(&server, "digits.css", "0123456789");
    set_time(&server, "digits.css", UNIX_EPOCH + Duration::from_secs(1_000_000_000));
    server
}

#[test]
fn a_file_has_validators_and_a_lifetime_unless_that_is_off() {
    for (keys, age) in [("", 2_592_000), ("static_max_age = '1Y'", 31_536_000), ("static_max_age = 90", 90)] {
        let control = format!("public, max-age={age}");
        let expected =
            [("cache-control", &*control), ("etag", TAG), ("last-modified", DATE), ("accept-ranges", "bytes")];
        assert_headers(&with_digits(keys).get("/digits.css"), &expected);
    }
    let expected = [("cache-control", ""), ("etag", ""), ("last-modified", ""), ("accept-ranges", "bytes")];
    assert_headers(&with_digits("static_max_age = 'off'").get("/digits.css"), &expected);
}

#[test]
fn popular_files_are_sent_whole_and_in_ranges_from_a_limited_number_of_copies() {
    let server = classic("");
    let contents = |number: u32| String::from_iter((0..10_000).map(|line| format!("{number} {line}\n")));
    (0..130).for_each(|number| write_file(&server, &format!("{number}.jpg"), contents(number)));
    let mut connection = Connection::open(server.address);
    for number in 0..130 {
        let (request, contents) = (server.request(&format!("/{number}.jpg")), contents(number));
        for _ in 0..34 {
            connection.write(&request);
            assert!(connection.response().body == contents.as_bytes());
        }
        connection.write(&request.header("Range", "bytes=1000-50999"));
        assert!(connection.response().body == contents.as_bytes()[1000..51000]);
    }
    assert_eq!(server.process.bodies_in_files(), 128);

    write_file(&server, "0.jpg", contents(0).replace('0', "-"));
    await_revalidation();
    assert!(server.get("/0.jpg").text().starts_with("- -\n"));
    assert_eq!(server.process.bodies_in_files(), 127);
}

#[test]
fn documents_are_revalidated_and_assets_are_cached() {
    let documents = ["index.html", "robots.txt", "feed.xml", "feed.rss", "site.webmanifest", "a.json", "terms.pdf"];
    let parts = ["a.css", "a.js", "a.mjs", "a.png", "a.svg", "a.woff", "a.woff2", "a.ttf", "a.mp4", "a.wasm"];
    let server = classic("");
    for (names, control) in [(&documents[..], "no-cache"), (&parts, "public, max-age=2592000")] {
        for name in names {
            write_file(&server, name, "contents");
            let response = server.get(&format!("/{name}"));
            assert_eq!(response.header("cache-control"), Some(control), "{name}");
            let again = server.request(&format!("/{name}")).header("If-None-Match", response.header("etag").unwrap());
            assert_eq!(again.send().status, 304);
        }
    }
    assert_headers(&server.get("/"), &[("cache-control", "no-cache")]);
}

#[test]
fn if_none_match_overrides_if_modified_since() {
    let server = with_digits("");
    let request = || server.request("/digits.css");
    assert_eq!(request().header("If-None-Match", format!("\"other\", W/{TAG}")).send().outcome(), (304, ""));
    assert_eq!(request().header("If-Modified-Since", DATE).send().status, 304);
    assert_eq!(request().header("If-Modified-Since", DATE.replace(":40", ":39")).send().status, 200);
    assert_eq!(request().header("If-Modified-Since", DATE).header("If-None-Match", "\"other\"").send().status, 200);
    assert_eq!(request().header("If-Match", "\"other\"").send().status, 412);
}

#[test]
fn one_range_gets_a_206_and_several_get_the_whole_file() {
    let server = with_digits("");
    for (range, status, body, part) in [
        ("2-4", 206, "234", "bytes 2-4/10"),
        ("7-", 206, "789", "bytes 7-9/10"),
        ("-2", 206, "89", "bytes 8-9/10"),
        ("8-99", 206, "89", "bytes 8-9/10"),
        ("-99", 206, "0123456789", "bytes 0-9/10"),
        ("10-", 416, "416 Range Not Satisfiable", "bytes */10"),
        ("0-1,4-5", 200, "0123456789", ""),
        ("x", 200, "0123456789", ""),
    ] {
        let request = server.request("/digits.css").header("Range", format!("bytes={range}"));
        assert_eq!(request.send().outcome(), (status, body), "{range}");
        assert_headers(
            &request.method("HEAD").send(),
            &[("content-range", part), ("content-length", &body.len().to_string())],
        );
    }
    write_file(&server, "empty.txt", "");
    assert_eq!(server.request("/empty.txt").header("Range", "bytes=0-").send().status, 416);
}

#[test]
fn a_stale_if_range_gets_the_whole_file_and_a_date_is_valid_once_its_second_is_over() {
    let server = with_digits("");
    let status =
        |path, known: &str| server.request(path).header("Range", "bytes=0-0").header("If-Range", known).send().status;
    let known = [TAG, DATE, "\"other\"", &format!("W/{TAG}"), &DATE.replace(":40", ":41")];
    assert_eq!(known.map(|known| status("/digits.css", known)), [206, 206, 200, 200, 200]);
    write_file(&server, "new.txt", "new");
    set_time(&server, "new.txt", SystemTime::now() + Duration::from_secs(600));
    assert_eq!(status("/new.txt", server.get("/new.txt").header("last-modified").unwrap()), 200);
}

#[test]
fn a_range_is_ignored_for_php_and_for_what_is_compressed() {
    let server = classic("");
    write_file(&server, "page.css", "a".repeat(1000));
    assert_eq!(server.request("/hello.php").header("Range", "bytes=0-0").send().outcome(), (200, "hello"));
    let request = server.request("/page.css").header("Range", "bytes=0-0");
    assert_eq!([request.send().status, request.header("Accept-Encoding", "gzip").send().status], [206, 200]);
}

#[test]
fn a_large_file_is_streamed_with_its_length_and_in_ranges() {
    let server = classic("");
    let large = (0..=250).cycle().take(3 << 20).collect::<Vec<u8>>();
    write_file(&server, "large.bin", &large);
    assert_headers(&server.get("/large.bin"), &[("content-length", "3145728"), ("transfer-encoding", "")]);
    assert!(
        server.request("/large.bin").header("Range", "bytes=70000-2000000").send().body == large[70_000..=2_000_000]
    );
    write_file(&server, "large.bin", "changed");
    assert_eq!(server.get("/large.bin").text(), "changed");
}

#[test]
fn a_changed_or_deleted_file_shows_within_two_seconds_unless_that_is_off() {
    let files = [("changed.txt", "old"), ("deleted.txt", "old")];
    let servers = [without_manifest(&files, &[]), without_manifest(&files, &[("STATIC_REVALIDATE", "Off")])];
    let texts = |server: &Server| ["/changed.txt", "/deleted.txt"].map(|path| server.get(path).text());
    for server in &servers {
        assert_eq!(texts(server), ["old", "old"]);
        server.write("public/changed.txt", "new");
        std::fs::remove_file(server.folder.path().join("public/deleted.txt")).unwrap();
    }
    await_revalidation();
    assert_eq!(servers.each_ref().map(texts), [["new", "ran /index.php"], ["old", "old"]]);
}

#[test]
fn a_file_that_php_writes_is_served_at_once_with_a_new_etag() {
    for keys in ["", "static_revalidate = false"] {
        let server = classic(keys);
        let mut tag = "\"none\"".to_owned();
        for version in 0..10 {
            server.evaluate(&format!("usleep(20_000); file_put_contents('/app/data/s.css', 'version {version}');"));
            let response = server.request(&format!("/data/s.css?v={version}")).header("If-None-Match", &tag).send();
            assert_eq!(response.text(), format!("version {version}"));
            tag = response.header("etag").unwrap().to_owned();
        }
        server.evaluate("unlink('/app/data/s.css');");
        assert_eq!(server.get("/data/s.css").status, 404);
    }
}

#[test]
fn a_link_in_the_path_of_the_document_root_is_followed_when_it_changes() {
    let mut server = classic("document_root = 'current'");
    let deploy = |server: &Server, release: &str| {
        server.write(&format!("classic/{release}/a.txt"), release);
        std::os::unix::fs::symlink(release, server.path("next")).unwrap();
        std::fs::rename(server.path("next"), server.path("current")).unwrap();
    };
    deploy(&server, "one");
    server.restart_process();
    assert_eq!(server.get("/a.txt").text(), "one");
    deploy(&server, "two");
    await_revalidation();
    assert_eq!(server.get("/a.txt").text(), "two");
}

#[test]
fn the_cache_evicts_the_least_recently_used_file() {
    // The cache may use an eighth of the tenant's memory.
    let server = classic("static_revalidate = false\nlimits.memory = '32MiB'");
    let first_byte = |name: &str| server.get(&format!("/{name}.bin")).body[0];
    for name in ["old", "used", "a", "b", "c", "d"] {
        write_file(&server, &format!("{name}.bin"), vec![1; 1_000_000]);
        assert_eq!(first_byte(name), 1);
        write_file(&server, &format!("{name}.bin"), vec![2; 1_000_000]);
        assert!(name == "old" || first_byte("used") == 1);
    }
    assert_eq!(first_byte("old"), 2);
}
