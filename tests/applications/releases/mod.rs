//! Applications as their makers ship them, each served from the manifest that `kraal init` writes for it.

mod adminer;
mod dokuwiki;
mod phpmyadmin;
mod phppgadmin;
mod postfixadmin;
mod roundcube;
mod shaarli;
mod spip;
mod wordpress;
mod wordpress_cache;

use super::browser::Browser;
use super::{html, run_as};
use crate::support::mocks::Resolver;
use crate::support::process::copy_folder;
use crate::support::services::Service;
use crate::support::{Server, debian_path, kraal_in};
use std::path::PathBuf;

const HOST: &str = "site.example";
const PASSWORD: &str = "Veld-and-kraal-42";

struct Site {
    server: Server,
    /// The name of its folder, and of its tenant.
    name: &'static str,
}

impl Site {
    /// Copies a release, and serves it. `kraal init` gets `flags`, and must take it for `kind`.
    fn start(name: &'static str, kind: &str, flags: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        copy_folder(&debian_path("releases").join(name), folder.path());
        let (succeeded, output) = kraal_in(folder.path(), &[&["init", name, "--host", HOST], flags].concat());
        assert!(succeeded && output.contains(&format!(" for {kind}.")), "{output}");
        // This resolver knows none of the makers' hosts, so that no check for updates leaves the machine.
        let resolver = Resolver::start(1).address.to_string();
        Self { server: Server::start(folder, &["kraal.toml"], &[("RESOLVERS", &resolver)]), name }
    }

    fn browser(&self) -> Browser<'_> {
        Browser::new(&self.server, HOST)
    }

    fn path(&self, file: &str) -> PathBuf {
        self.server.folder.path().join(self.name).join(file)
    }

    fn read(&self, file: &str) -> String {
        self.server.read(&format!("{}/{file}", self.name))
    }

    fn write(&self, file: &str, contents: &str) {
        self.server.write(&format!("{}/{file}", self.name), contents);
    }

    /// Runs PHP's command line as the tenant.
    #[track_caller]
    fn run(&self, command: &[&str]) -> String {
        run_as(&self.server, self.name, command)
    }

    /// Runs a statement on MariaDB, and returns the first value of its result.
    #[track_caller]
    fn sql(&self, mariadb: &Service, statement: &str) -> String {
        let code =
            "$result = (new mysqli($argv[1]))->query($argv[2]); echo $result === true ? '' : $result->fetch_column();";
        let address = mariadb.address.to_string();
        let (succeeded, output) =
            self.server.kraal(&["run", "--allow-outbound", &address, "-r", code, &address, statement]);
        assert!(succeeded, "{statement}: {output}");
        output
    }

    /// Asserts that these files exist, and that a visitor gets none of them.
    #[track_caller]
    fn assert_private(&self, files: &[&str]) {
        for file in files {
            assert!(self.path(file).is_file(), "there is no {file}");
            let status = self.server.request_to(HOST, &format!("/{file}")).send().status;
            assert!([403, 404].contains(&status), "{file} gives {status}");
        }
    }

    /// Asserts that a script which has found its way into each of these folders cannot be requested.
    #[track_caller]
    fn assert_runs_no_upload_in(&self, folders: &[&str]) {
        for folder in folders {
            let script = format!("{folder}/upload.php");
            self.write(&script, "<?php echo 'it ', 'ran';");
            for target in [format!("/{script}"), format!("/{script}/a.jpg")] {
                let body = self.server.request_to(HOST, &target).send().body;
                let body = String::from_utf8_lossy(&body);
                assert!(!body.contains("it ran") && !body.contains("'ran'"), "{target} gives {body}");
            }
        }
    }

    /// Asserts that the rules for private files withhold none of the files that the last page embeds.
    #[track_caller]
    fn assert_serves_assets(&self, browser: &Browser, document_root: &str) {
        let tags = html::tags(&browser.page);
        let source = |tag: &html::Tag| tag.attribute(if tag.name == "link" { "href" } else { "src" });
        let urls = tags.iter().filter_map(source).filter_map(|url| browser.url.join(&url).ok());
        let files: Vec<_> = urls.filter(|url| self.path(&format!("{document_root}{}", url.path())).is_file()).collect();
        assert!(!files.is_empty(), "{} embeds nothing", browser.url);
        for url in files.iter().filter(|url| !url.path().ends_with(".php")) {
            assert_eq!(self.server.request_to(HOST, url.path()).send().status, 200, "{url}");
        }
    }
}
