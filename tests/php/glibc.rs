//! Encodings, locales, local time, patterns and gettext give the answers of Debian's PHP, whose C library is glibc.
//!
//! `GLIBC_EFFORT=10 tests/run php::glibc` tries every alias with all of Unicode, every locale, and more random inputs.

use crate::support::{KRAAL, checkout, in_parallel};
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

fn effort() -> String {
    env::var("GLIBC_EFFORT").unwrap_or_else(|_| "1".to_owned())
}

fn in_debian(path: &str) -> PathBuf {
    PathBuf::from(env::var_os("NATIVE_PHP").expect("tests/run unpacks native PHP")).with_file_name(path)
}

/// Runs a script of `fixtures/glibc` in both, and compares at least `least` lines.
#[track_caller]
fn assert_as_native(script: &str, names: &[String], least: usize) {
    let outputs = in_parallel(2, |side| {
        let mut php = Command::new(if side == 0 { in_debian("debian-php") } else { KRAAL.into() });
        php.env_clear().current_dir(checkout().join("tests/fixtures/glibc")).args((side == 1).then_some("run"));
        let run = php.args([script, &effort()]).args(names).output().unwrap();
        assert!(run.status.success(), "{}: {}", run.status, String::from_utf8_lossy(&run.stderr));
        String::from_utf8(run.stdout).unwrap()
    });
    let [native, ours] = [0, 1].map(|side| outputs[side].lines().collect::<Vec<_>>());
    let pairs = native.iter().zip(&ours).filter(|(native, ours)| native != ours);
    let differences: Vec<_> = pairs.map(|(native, ours)| format!("{native}\n{ours}")).collect();
    let shown = differences[..differences.len().min(20)].join("\n");
    assert!(differences.is_empty(), "{} of {} cases differ:\n{shown}", differences.len(), native.len());
    assert!(native.len() >= least && native.len() == ours.len(), "{} and {} cases", native.len(), ours.len());
}

#[test]
fn iconv_has_every_encoding_of_glibc() {
    let gconv = in_debian(&format!("usr/lib/{}-linux-gnu/gconv", env::consts::ARCH));
    let lists = ["gconv-modules", "gconv-modules.d/gconv-modules-extra.conf"];
    let lists = lists.map(|list| fs::read_to_string(gconv.join(list)).unwrap()).concat();
    let listed = lists.lines().filter(|line| line.starts_with("alias") || line.starts_with("module"));
    let listed = listed.filter_map(|line| line.split_whitespace().nth(1)).map(|name| name.trim_end_matches('/'));
    let built_in = "UTF-8 UTF8 ASCII US-ASCII UCS-2 UCS-2LE UCS-2BE UCS-4 UCS-4LE UCS-4BE UNICODEBIG WCHAR_T";
    let names: BTreeSet<_> = listed.chain(built_in.split(' ')).map(str::to_owned).collect();
    assert!(names.len() > 1100);
    assert_as_native("encodings.php", &Vec::from_iter(names), 2500);
}

#[test]
fn locales_format_classify_and_sort_as_in_glibc() {
    let folders = fs::read_dir(in_debian("usr/lib/locale")).unwrap();
    let all: BTreeSet<_> = folders.map(|folder| folder.unwrap().file_name().into_string().unwrap()).collect();
    assert!(all.len() > 500);
    let unusual = "C C.utf8 de_DE de_DE.utf8 en_US.utf8 fr_CA.utf8 cs_CZ.utf8 sv_SE.utf8 tr_TR tr_TR.utf8 ru_RU.koi8r
        fa_IR th_TH.utf8 ja_JP.eucjp ja_JP.utf8 zh_CN.gb18030 zh_TW";
    let sample = all.into_iter().step_by(if effort() == "1" { 7 } else { 1 });
    let names: Vec<_> = sample.chain(unusual.split_whitespace().map(str::to_owned)).collect();
    assert_as_native("locales.php", &names, 1000);
}

#[test]
fn local_time_follows_tz() {
    assert_as_native("time-zones.php", &[], 200);
}

#[test]
fn glob_and_fnmatch_match_as_in_glibc() {
    assert_as_native("patterns.php", &[], 2000);
}

#[test]
fn gettext_finds_and_converts_translations_as_in_glibc() {
    assert_as_native("gettext.php", &[], 150);
}
