//! Which responses are compressed, with which coding, and how that changes their headers.

use super::{assert_headers, classic, classic_with, write_file};
use crate::support::client::Response;
use crate::support::process::output_of;
use crate::support::tls::curl;
use crate::support::{Server, eventually};

const PAGE: &str = "/sapi/headers.php?length=1000";

fn get_accepting(server: &Server, path: &str, accepted: &str) -> Response {
    server.request(path).header("Accept-Encoding", accepted).send()
}

fn coding(server: &Server, path: &str, accepted: &str) -> String {
    get_accepting(server, path, accepted).header_values("content-encoding").concat()
}

fn prose(words: usize) -> String {
    let mut random = fastrand::Rng::with_seed(1);
    (0..words).map(|_| format!("word{} ", random.u32(..40) * random.u32(..40))).collect()
}

#[test]
fn curl_decodes_each_coding_at_each_size() {
    let server = classic("");
    for words in [100, 20_000, 250_000] {
        let name = format!("{words}.txt");
        let text = prose(words);
        write_file(&server, &name, &text);
        for coding in ["br", "zstd", "gzip"] {
            let mut curl = curl(server.address, &format!("http://classic/{name}"));
            curl.args([
                "--compressed",
                "--header",
                &format!("Accept-Encoding: {coding}"),
                "--write-out",
                "%header{content-encoding}",
            ]);
            assert!(output_of(&mut curl) == format!("{text}{coding}"), "{name} in {coding}");
        }
    }
}

#[test]
fn only_a_whole_body_of_a_listed_type_from_256_bytes_to_3_mib_is_compressed() {
    let server = classic("");
    for (query, expected) in [
        ("length=255", ""),
        ("length=256", "gzip"),
        ("length=3145728", "gzip"),
        ("length=3145729", ""),
        ("length=1000&h[]=Content-Type:Application/JSON;charset=utf-8", "gzip"),
        ("length=1000&h[]=Content-Type:image/png", ""),
        ("length=1000&h[]=Content-Encoding:own", "own"),
        ("length=1000&status=206", ""),
        ("length=1000&flush", ""),
    ] {
        assert_eq!(coding(&server, &format!("/sapi/headers.php?{query}"), "gzip"), expected, "{query}");
    }
    for name in ["a.js", "a.mjs", "a.svg", "a.wasm", "a.ttf", "a.otf", "a.eot", "a.xml", "a.webmanifest"] {
        write_file(&server, name, prose(100));
        assert_eq!(coding(&server, &format!("/{name}"), "gzip"), "gzip", "{name}");
    }
}

#[test]
fn a_result_that_is_no_smaller_is_discarded() {
    let server = classic("");
    let mut noise = [0; 1000];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    write_file(&server, "noise.txt", noise);
    assert_eq!(get_accepting(&server, "/noise.txt", "*").body, noise);
}

#[test]
fn the_highest_weight_wins_and_ties_go_to_zstd_then_brotli() {
    let server = classic("");
    for (accepted, expected) in [
        ("gzip, br, zstd", "zstd"),
        ("gzip, BR", "br"),
        ("zstd;q=0.5, gzip;q=0.6", "gzip"),
        ("*, zstd;q=0", "br"),
        ("gzip;q=0.0000, br;q=0.9", "gzip"),
        ("gzip;q=0, gzip", ""),
        ("identity;q=0, deflate", ""),
    ] {
        assert_eq!(coding(&server, PAGE, accepted), expected, "{accepted}");
    }
}

#[test]
fn a_coding_is_disabled_by_the_list_or_by_level_0() {
    for (variable, expected) in [
        (("COMPRESSION_ENCODINGS", "GZIP, Brotli"), "br"),
        (("COMPRESSION_ZSTD_LEVEL", "0"), "br"),
        (("COMPRESSION_ENCODINGS", "none"), ""),
        (("COMPRESSION_LEVEL", "0"), ""),
    ] {
        assert_eq!(coding(&classic_with("", &[variable]), PAGE, "*"), expected, "{variable:?}");
    }
}

#[test]
fn a_cached_file_gets_a_smaller_copy_and_then_brotli_wins_ties() {
    let server = classic("");
    write_file(&server, "page.css", prose(10_000));
    let first = get_accepting(&server, "/page.css", "*");
    assert_headers(&first, &[("content-encoding", "zstd")]);
    let is_copy = |response: &Response| response.header("content-encoding") == Some("br");
    assert!(
        eventually("a copy", || Some(get_accepting(&server, "/page.css", "*")).filter(is_copy)).body.len()
            < first.body.len()
    );
}

#[test]
fn a_compressed_response_has_a_weak_etag_no_ranges_and_one_vary() {
    let server = classic("");
    write_file(&server, "page.css", prose(100));
    let plain = server.get("/page.css");
    assert_headers(&plain, &[("vary", "Accept-Encoding")]);
    let tag = format!("W/{}", plain.header("etag").unwrap());
    assert_headers(
        &get_accepting(&server, "/page.css", "br"),
        &[("etag", &tag), ("accept-ranges", ""), ("vary", "Accept-Encoding")],
    );
    assert_headers(
        &server.request("/page.css").header("If-None-Match", tag).send(),
        &[("vary", ""), ("content-length", "")],
    );

    assert_headers(&server.get(PAGE), &[("vary", "")]);
    assert_headers(
        &get_accepting(&server, &format!("{PAGE}&h[]=Vary:Cookie"), "br"),
        &[("vary", "Cookie | Accept-Encoding")],
    );
    assert_headers(
        &get_accepting(&server, &format!("{PAGE}&h[]=Vary:a,accept-encoding"), "br"),
        &[("vary", "a,accept-encoding")],
    );
}
