//! WordPress, MediaWiki, Laravel and Symfony, from Debian's packages.

use crate::comparison::{Candidate, compare, compare_without, serve_copy};
use crate::load::{Target, median};
use crate::peer::{Extensions, Fpm};
use crate::support::process::{copy_folder, output_of};
use crate::support::services::Service;
use crate::support::{KRAAL, Request, Server, checkout, debian_path, kraal_in, write};
use crate::{CHILDREN, chart, footprint};
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};
use tempfile::TempDir;

const HOST: &str = "site.example";

/// Copies an application into a temporary folder, as `site`.
fn unpacked(name: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let packaged = debian_path("usr/share").join(name);
    let ours = checkout().join("tests/fixtures").join(name);
    for source in [packaged, ours].iter().filter(|source| source.exists()) {
        output_of(Command::new("cp").arg("-RL").arg(source).arg(folder.path()));
    }
    std::fs::rename(folder.path().join(name), folder.path().join("site")).unwrap();
    folder
}

fn kraal(name: &str, workers: usize, keys: &str) -> Server {
    build_of_kraal(KRAAL, unpacked(name), workers, keys)
}

fn build_of_kraal(program: &str, folder: TempDir, workers: usize, keys: &str) -> Server {
    let libraries = debian_path("usr/share/php");
    let manifest = format!(
        "[tenants.site]\nhosts = ['{HOST}']\ndir = 'site'\nworkers = '0:{workers}'\nlimits.cpu = 64\n{keys}
        mounts = [{{ host = '{}', guest = '/usr/share/php' }}]\nini.'opcache.file_update_protection' = 0",
        libraries.display()
    );
    let server = serve_copy(program, folder, &manifest);
    server.await_line("event", "image_made");
    server
}

/// Starts the build that `BASELINE` names, if any, to show what this build has gained on it.
fn baseline(folder: impl Fn() -> TempDir, keys: &str) -> Option<Server> {
    std::env::var("BASELINE").ok().map(|program| build_of_kraal(&program, folder(), CHILDREN, keys))
}

fn candidates(fpm: &Fpm, server: &Server, baseline: Option<&Server>, path: &'static str) -> Vec<Candidate> {
    let baseline =
        baseline.map(|server| Candidate { name: "Baseline".into(), ..Candidate::kraal("", server, HOST, path) });
    [fpm.candidate(HOST, path), Candidate::kraal("classic", server, HOST, path)].into_iter().chain(baseline).collect()
}

/// Copies Debian's libraries, and rewrites the absolute paths by which they load each other. A tenant can mount them at
/// those paths, but PHP-FPM cannot.
fn relocated_libraries() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    copy_folder(&debian_path("usr/share/php/."), folder.path());
    let edit = format!("s|/usr/share/php|{}|g", folder.path().display());
    output_of(Command::new("find").arg(folder.path()).args([
        "-name",
        "*autoload*.php",
        "-exec",
        "sed",
        "-i",
        &edit,
        "{}",
        "+",
    ]));
    folder
}

pub fn frameworks() {
    const PATH: &str = "/shop";
    let libraries = relocated_libraries();
    for (title, name, writable) in
        [("Laravel", "laravel", "['storage', 'bootstrap/cache']"), ("Symfony", "symfony", "['var']")]
    {
        let folder = unpacked(name);
        for needed in ["storage/", "bootstrap/cache/"] {
            write(&folder.path().join("site"), needed, "");
        }
        let fpm = Fpm::of_application(Extensions::Few, folder, "/public", &[("include_path", libraries.path().into())]);
        let keys = format!("document_root = 'public'\nentry = 'index.php'\nwritable = {writable}\nwarmup = ['{PATH}']");
        let modes = ["classic", "worker", "snapshot"];
        let servers = modes.map(|mode| kraal(name, CHILDREN, &format!("{keys}\nmode = '{mode}'")));
        let ours = modes.iter().zip(&servers).map(|(mode, server)| Candidate::kraal(mode, server, HOST, PATH));
        compare(title, &Vec::from_iter([fpm.candidate(HOST, PATH)].into_iter().chain(ours)), 16);
    }
}

/// Starts MariaDB, and installs WordPress in it with the default post.
fn database() -> Service {
    let mariadb = Service::mariadb();
    let folder = unpacked("wordpress");
    let install = format!(
        "(new mysqli('localhost'))->query('CREATE DATABASE wordpress'); define('WP_INSTALLING', true);
        define('WP_SITEURL', 'http://{HOST}'); function wp_new_blog_notification() {{}} require 'wp-load.php';
        require 'wp-admin/includes/upgrade.php'; wp_install('Kraal', 'ada', 'ada@{HOST}', true);"
    );
    let rule = format!("unix:{}", mariadb.file("socket").display());
    let (is_installed, output) =
        kraal_in(&folder.path().join("site"), &["run", "--allow-outbound", &rule, "-r", &install]);
    assert!(is_installed, "{output}");
    mariadb
}

pub fn wordpress() {
    let mariadb = database();
    let socket = mariadb.file("socket");
    let peer = || {
        Fpm::of_application(Extensions::Few, unpacked("wordpress"), "", &[("mysqli.default_socket", socket.clone())])
    };
    let keys = format!("writable = ['wp-content']\nwarmup = ['/']\nallow_outbound = ['unix:{}']", socket.display());
    // WordPress's first page fills caches in the database.
    peer().candidate(HOST, "/").target.fetch();
    let fpm = peer();
    let server = kraal("wordpress", CHILDREN, &keys);
    let baseline = baseline(|| unpacked("wordpress"), &keys);
    compare("WordPress", &candidates(&fpm, &server, baseline.as_ref(), "/"), 16);
    drop((fpm, baseline));
    first_pages(server, peer);

    let [one, eight] = [1, 8].map(|workers| {
        let mut server = kraal("wordpress", workers, &keys);
        // Building the image has paged in code that serving does not need, so the measurement starts from a new
        // process.
        server.restart_process();
        sleep(Duration::from_secs(1));
        let idle = footprint::mebibytes(&[server.process.0.id()]);
        Target { address: server.address, host: HOST, path: "/", gzip: false }.load(16, Duration::from_secs(3));
        assert_eq!(server.log_lines("event", "instance_started").len(), workers);
        footprint::mebibytes(&[server.process.0.id()]) - idle
    });
    println!(
        "\nOne instance of WordPress adds {one:.0} MiB to a server, and eight {eight:.0}: {:.2} times",
        eight / one
    );
}

/// Kraal applies WordPress's `.htaccess` to each hit. nginx has no such file to read.
pub fn cached_wordpress() {
    let mariadb = database();
    let socket = mariadb.file("socket");
    let fpm =
        Fpm::of_application(Extensions::Few, unpacked("wordpress"), "", &[("mysqli.default_socket", socket.clone())]);
    fpm.candidate(HOST, "/").target.fetch();
    let nginx = fpm.behind_cache();

    let folder = unpacked("wordpress");
    let script = checkout().join("tests/fixtures/htaccess/wordpress.php");
    let rules = output_of(Command::new("php").arg(script).arg(debian_path("usr/share/wordpress")).arg("single"));
    write(folder.path(), "site/.htaccess", &rules);
    let keys = format!(
        "writable = ['wp-content']\nwarmup = ['/']\npage_cache = 'wordpress'\nallow_outbound = ['unix:{}']",
        socket.display()
    );
    let server = build_of_kraal(KRAAL, folder, CHILDREN, &keys);

    for (title, path, gzip) in [
        ("WordPress from a page cache, with gzip", "/", true),
        ("The same page, uncompressed", "/", false),
        ("Its feed, uncompressed", "/?feed=rss2", false),
    ] {
        let theirs = Candidate {
            name: "nginx, fastcgi_cache".into(),
            target: Target { address: nginx.address, host: HOST, path, gzip },
            processes: vec![nginx.process.0.id()],
        };
        let mut ours = Candidate::kraal("cached", &server, HOST, path);
        ours.target.gzip = gzip;
        let candidates = [theirs, ours];
        compare(title, &candidates, 64);
        for (Candidate { name, target, .. }, hit) in candidates.iter().zip(["HIT", "kraal; hit"]) {
            let coding = if gzip { "gzip" } else { "identity" };
            let page = Request::new(target.address, HOST, path).header("Accept-Encoding", coding).send();
            assert_eq!(page.header("cache-status"), Some(hit));
            assert_eq!(page.header("content-encoding").unwrap_or("identity"), coding);
            println!("{name} sends {} bytes", page.body.len());
        }
    }
}

/// Measures the first page of servers that have just started, so that no PHP has compiled WordPress yet. The files are
/// in the page cache.
fn first_pages(mut server: Server, peer: impl Fn() -> Fpm) {
    let time = |target: Target| {
        sleep(Duration::from_secs(1));
        let start = Instant::now();
        assert!(target.fetch().contains("Hello world!"));
        start.elapsed().as_secs_f64() * 1e3
    };
    let round = |_| {
        server.restart_process();
        let ours = time(Target { address: server.address, host: HOST, path: "/", gzip: false });
        (time(peer().candidate(HOST, "/").target), ours)
    };
    let rounds: Vec<_> = (0..5).map(round).collect();
    let theirs = median(rounds.iter().map(|round| round.0));
    let ours = median(rounds.iter().map(|round| round.1));
    println!(
        "\nA cold WordPress answers in {ours:.0} ms, and in {theirs:.0} under PHP-FPM: {:.1} times sooner",
        theirs / ours
    );
    chart::add("WordPress, first page", theirs / ours);
}

/// Installs MediaWiki on SQLite, with settings that hold wherever the folder is copied to.
fn installed_mediawiki() -> TempDir {
    let folder = unpacked("mediawiki");
    let site = folder.path().join("site");
    let install = format!(
        "run maintenance/run.php install --dbtype sqlite --dbpath data --server http://{HOST} --scriptpath= --skins Vector
        --pass a-long-password Wiki Ada"
    );
    let (is_installed, output) = kraal_in(&site, &Vec::from_iter(install.split_whitespace()));
    assert!(is_installed, "{output}");
    let settings = std::fs::read_to_string(site.join("LocalSettings.php")).unwrap();
    let more =
        "$wgSQLiteDataDir = __DIR__ . '/data'; $wgCacheDirectory = __DIR__ . '/cache'; $wgMainCacheType = CACHE_NONE;
        $wgUsePathInfo = false;";
    write(&site, "LocalSettings.php", &(settings + more));
    write(&site, "cache/", "");
    folder
}

/// Nothing in Kraal is tuned on MediaWiki, so it shows whether a gain holds for other applications.
pub fn mediawiki() {
    const PATH: &str = "/index.php?title=Main_Page";
    let installed = installed_mediawiki();
    let copy = || {
        let folder = tempfile::tempdir().unwrap();
        copy_folder(&installed.path().join("site"), folder.path());
        folder
    };
    let keys = format!("writable = ['cache', 'data']\nwarmup = ['{PATH}']");
    let fpm = Fpm::of_application(Extensions::All, copy(), "", &[]);
    let server = build_of_kraal(KRAAL, copy(), CHILDREN, &keys);
    let baseline = baseline(copy, &keys);
    // The scripts and comments have timings and a request's ID.
    let varying = "(?s)<script.*?</script>|<!--.*?-->";
    compare_without(varying, "MediaWiki", &candidates(&fpm, &server, baseline.as_ref(), PATH), 16);
}
