//! nginx + PHP-FPM, tuned as an operator would: opcache, a static pool, a Unix socket, and no access log.

use crate::CHILDREN;
use crate::comparison::Candidate;
use crate::load::Target;
use crate::support::process::{Process, copy_folder, free_address, output_of};
use crate::support::services::Service;
use crate::support::{checkout, eventually};
use std::path::PathBuf;
use std::process::Command;

pub struct Fpm {
    pub name: String,
    fpm: Process,
    nginx: Service,
}

/// Which extensions PHP-FPM loads. Each one slows the start of a request, so it gets only a few unless it needs more.
#[derive(Clone, Copy)]
pub enum Extensions {
    Few,
    All,
}

fn fpm_command(extensions: Extensions) -> Command {
    let lean = PathBuf::from(std::env::var("PHP_FPM").expect("benches/run finds PHP-FPM"));
    Command::new(match extensions {
        Extensions::Few => lean,
        Extensions::All => lean.with_file_name("debian-php-fpm"),
    })
}

impl Fpm {
    pub fn start(children: usize, variables: &[(&str, String)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        copy_folder(&checkout().join("benches/site"), &folder.path().join("site"));
        let variables: String = variables.iter().map(|(name, value)| format!("env[{name}] = {value}\n")).collect();
        Self::with_pools(
            Extensions::Few,
            folder,
            &["site".into()],
            &format!("pm = static\npm.max_children = {children}\n{variables}"),
            ("site", ""),
        )
    }

    /// Serves the application in `folder/site`, with `root` as its document root below that.
    pub fn of_application(
        extensions: Extensions,
        folder: tempfile::TempDir,
        root: &str,
        ini: &[(&str, PathBuf)],
    ) -> Self {
        let ini: String = ini.iter().map(|(name, path)| format!("php_value[{name}] = {}\n", path.display())).collect();
        Self::with_pools(
            extensions,
            folder,
            &["site".into()],
            &format!("pm = static\npm.max_children = {CHILDREN}\n{ini}"),
            ("site", root),
        )
    }

    /// Starts a pool for each name, which serves the subfolder of that name. `choice` is the nginx expression that
    /// picks the pool, and `root` is the document root below its folder.
    pub fn with_pools(
        extensions: Extensions,
        folder: tempfile::TempDir,
        names: &[String],
        settings: &str,
        (choice, root): (&str, &str),
    ) -> Self {
        let at = folder.path().display().to_string();
        let address = free_address();
        let pools: String =
            names.iter().map(|name| format!("[{name}]\nlisten = {at}/{name}.sock\n{settings}\n")).collect();
        let config = format!("[global]\nerror_log = {at}/fpm.log\n{pools}");
        std::fs::write(folder.path().join("fpm.conf"), config).unwrap();
        let mut command = fpm_command(extensions);
        command.args(["--nodaemonize", "--allow-to-run-as-root", "--fpm-config", &format!("{at}/fpm.conf")]);
        for setting in
            ["error_reporting=E_ALL&~E_DEPRECATED", "opcache.file_update_protection=0", &format!("sys_temp_dir={at}")]
        {
            command.args(["-d", setting]);
        }
        let fpm = Process::start(&mut command);
        eventually("PHP-FPM to listen", || {
            std::fs::read_to_string(format!("{at}/fpm.log")).ok()?.find("ready to handle")
        });

        let server = format!(
            "listen {address} backlog=4096; server_name site.example; root {at}/{choice}{root}; location / {{ rewrite ^ /index.php last; }}
            location ~ [.]php$ {{ include /etc/nginx/fastcgi.conf; fastcgi_pass unix:{at}/{choice}.sock; }}"
        );
        let version = output_of(fpm_command(extensions).arg("-v")).split(' ').nth(1).unwrap().to_owned();
        Self { name: format!("nginx + PHP-FPM {version}"), fpm, nginx: Service::nginx(folder, address, "", &server) }
    }

    /// Starts another nginx in front of the same PHP-FPM, with `fastcgi_cache` set up as is usual for WordPress.
    /// PHP compresses a page before nginx stores it, since nginx's own `gzip` would compress it again for each hit.
    pub fn behind_cache(&self) -> Service {
        let (at, address) = (self.nginx.folder.path().display(), free_address());
        let http = "sendfile on; tcp_nopush on; open_file_cache max=100; fastcgi_cache_path cache keys_zone=pages:10m;
            map $http_cookie $is_personal { default 0; ~wordpress_logged_in|comment_author|wp-postpass 1; }
            map $http_accept_encoding $is_gzip { default 0; ~gzip 1; }";
        let server = format!(
            "listen {address} backlog=4096; server_name site.example; root {at}/site;
            location / {{ try_files $uri /index.php$is_args$args; }}
            location ~ [.]php$ {{ include /etc/nginx/fastcgi.conf; fastcgi_pass unix:{at}/site.sock;
                fastcgi_cache pages; fastcgi_cache_key $is_gzip$scheme$host$request_uri; fastcgi_cache_valid 1h;
                fastcgi_param PHP_VALUE zlib.output_compression=1; fastcgi_ignore_headers Vary;
                fastcgi_cache_bypass $is_personal; fastcgi_no_cache $is_personal; add_header Cache-Status $upstream_cache_status; }}"
        );
        Service::nginx(tempfile::tempdir().unwrap(), address, http, &server)
    }

    pub fn processes(&self) -> Vec<u32> {
        vec![self.fpm.0.id(), self.nginx.process.0.id()]
    }

    pub fn candidate(&self, host: &'static str, path: &'static str) -> Candidate {
        Candidate { name: self.name.clone(), target: Target { host, ..self.target(path) }, processes: self.processes() }
    }

    pub fn target(&self, path: &'static str) -> Target {
        Target { address: self.nginx.address, host: "fpm", path, gzip: false }
    }
}
