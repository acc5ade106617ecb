//! Compares all that Debian's PHP offers to a script with what Kraal offers. The table in the manual must list exactly
//! the differences.

use crate::support::process::{Process, copy_folder, free_address, output_of};
use crate::support::services::Service;
use crate::support::{KRAAL, Request, Server, checkout};
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

const MANUAL: &str = "docs/reference/compatibility.md";
const HEADINGS: &str = "| In Kraal | What | Reason |";

/// For each extension, the description of each item by its kind and name, such as `function strlen`.
type Inventory = BTreeMap<String, BTreeMap<String, String>>;

fn native(name: &str) -> PathBuf {
    Path::new(&std::env::var_os("NATIVE_PHP").expect("tests/run unpacks native PHP")).with_file_name(name)
}

/// The names and aliases in glibc's configuration of iconv.
fn glibc_encodings() -> BTreeSet<String> {
    let script = r#"cat "$0"/lib/*/gconv/gconv-modules "$0"/lib/*/gconv/gconv-modules.d/*"#;
    let modules = output_of(Command::new("sh").args(["-c", script]).arg(native("usr")));
    let entries = modules.lines().filter(|line| line.starts_with("alias") || line.starts_with("module"));
    entries.map(|line| line.split_whitespace().nth(1).unwrap().trim_end_matches('/').to_owned()).collect()
}

/// A folder whose subfolder `site` has the script that prints an inventory.
fn folder_with_script() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    copy_folder(&checkout().join("tests/fixtures/inventory"), &folder.path().join("site"));
    fs::write(folder.path().join("site/encodings.txt"), Vec::from_iter(glibc_encodings()).join("\n")).unwrap();
    folder
}

fn parse(json: &str) -> Inventory {
    let inventory: Inventory = serde_json::from_str(json).unwrap_or_else(|error| panic!("{error}: {json:.500}"));
    assert!(inventory.values().map(BTreeMap::len).sum::<usize>() > 10_000, "the inventory is incomplete");
    inventory
}

fn on_command_line(php: &mut Command) -> Inventory {
    let folder = folder_with_script();
    parse(&output_of(php.current_dir(folder.path().join("site")).arg("index.php")))
}

fn under_fpm() -> Inventory {
    let (folder, fastcgi, address) = (folder_with_script(), free_address(), free_address());
    let at = folder.path().display().to_string();
    let pool = format!(
        "[global]\nerror_log = {at}/fpm.log\n[www]\nlisten = {fastcgi}\npm = static\npm.max_children = 1\nclear_env = no"
    );
    fs::write(folder.path().join("fpm.conf"), pool).unwrap();
    let mut fpm = Command::new(native("debian-php-fpm"));
    fpm.args(["--nodaemonize", "--allow-to-run-as-root", "--fpm-config", &format!("{at}/fpm.conf")]);
    let _fpm = Process::start_listening(&mut fpm, fastcgi);
    let location = format!("location / {{ include /etc/nginx/fastcgi.conf; fastcgi_pass {fastcgi}; }}");
    let _nginx = Service::nginx(folder, address, "", &format!("listen {address}; root {at}/site; {location}"));
    let mut connection = Request::new(address, "site", "/index.php").begin();
    parse(&connection.response().text())
}

fn under_kraal() -> Inventory {
    let folder = folder_with_script();
    fs::write(folder.path().join("kraal.toml"), "[tenants.site]\nhosts = ['site']\ndir = 'site'").unwrap();
    parse(&Server::start(folder, &["kraal.toml"], &[]).request_to("site", "/index.php").send().text())
}

/// Describes each difference by a key such as `Missing function dl`. An extension that only one side has stands for all
/// of its items. The others are compared regardless of which extension declares them.
fn differences(native: &Inventory, ours: &Inventory) -> BTreeMap<String, String> {
    let items = |own: &Inventory, other: &Inventory| -> (BTreeMap<String, String>, BTreeMap<String, String>) {
        let extensions = own.keys().map(|name| (format!("extension {name}"), String::new()));
        let shared = own.iter().filter(|(name, _)| other.contains_key(*name)).flat_map(|(_, items)| items.clone());
        (extensions.chain(shared).collect(), own.values().flat_map(Clone::clone).collect())
    };
    let ((native, all_native), (ours, all_ours)) = (items(native, ours), items(ours, native));
    let mut found = BTreeMap::new();
    for item in native.keys().chain(ours.keys()) {
        let in_native = native.get(item).or_else(|| all_native.get(item));
        let (how, detail) = match (in_native, ours.get(item).or_else(|| all_ours.get(item))) {
            (Some(native), None) => ("Missing", native.clone()),
            (None, Some(ours)) => ("Added", ours.clone()),
            (Some(native), Some(ours)) if native != ours => ("Different", format!("{native} is {ours} in Kraal")),
            _ => continue,
        };
        found.insert(format!("{how} {item}"), detail);
    }
    found
}

/// An entry of the manual's table, which stands for some keys of [`differences`].
struct Entry {
    pattern: String,
    exceptions: Vec<String>,
}

impl Entry {
    fn covers(&self, key: &str) -> bool {
        matches(&self.pattern, key) && !self.exceptions.iter().any(|exception| matches(exception, key))
    }
}

/// In the table's second column, each group of names follows its kind, as in "functions `dl`, `chroot`; constant
/// `SKF_*`; imagick formats other than `PNG`".
fn listed() -> Vec<Entry> {
    let page = fs::read_to_string(checkout().join(MANUAL)).unwrap();
    let rows = page.lines().skip_while(|line| *line != HEADINGS).skip(2).take_while(|line| line.starts_with('|'));
    let mut entries = Vec::new();
    for row in rows {
        let [_, how, what, reason, _] = row.split('|').map(str::trim).collect::<Vec<_>>()[..] else { panic!("{row}") };
        assert!(!reason.is_empty(), "{row}");
        for group in what.split("; ") {
            let words = group.split('`').next().unwrap().trim();
            let plural = words.trim_end_matches(" other than");
            let kind = if plural.starts_with("class") { "class" } else { plural.trim_end_matches('s') };
            let names = group.split('`').skip(1).step_by(2).map(|name| format!("{how} {kind} {name}"));
            if plural == words {
                entries.extend(names.map(|pattern| Entry { pattern, exceptions: Vec::new() }));
            } else {
                entries.push(Entry { pattern: format!("{how} {kind} *"), exceptions: names.collect() });
            }
        }
    }
    entries
}

/// A `*` in the pattern stands for any text.
fn matches(pattern: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == text };
    text.strip_prefix(start)
        .is_some_and(|text| (0..=text.len()).filter_map(|at| text.get(at..)).any(|end| matches(rest, end)))
}

#[test]
fn the_manual_lists_exactly_the_differences_from_debians_php() {
    let debian = on_command_line(&mut Command::new(native("debian-php")));
    let commands = differences(&debian, &on_command_line(Command::new(KRAAL).arg("run")));
    let serving = differences(&under_fpm(), &under_kraal());
    let listed = listed();

    let mut problems = Vec::new();
    for (key, detail) in serving.iter().chain(commands.iter().filter(|(key, _)| !serving.contains_key(*key))) {
        if !listed.iter().any(|entry| entry.covers(key)) {
            let place = match (commands.contains_key(key), serving.contains_key(key)) {
                (true, true) => "",
                (true, false) => " (on the command line)",
                (false, _) => " (when serving)",
            };
            problems.push(format!("{key}{place}: {detail:.200}"));
        }
    }
    for entry in &listed {
        if !commands.keys().chain(serving.keys()).any(|key| entry.covers(key)) {
            problems.push(format!("No longer so: {}", entry.pattern));
        }
    }
    assert!(problems.is_empty(), "close these differences, or correct {MANUAL}:\n{}", problems.join("\n"));
}
