//! Real servers from Debian's packages, each in its own temporary folder.

use super::process::{Process, free_address, output_of};
use super::tls;
use std::fs;
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use tempfile::TempDir;

pub struct Service {
    #[allow(dead_code, reason = "the tests only keep it; the benchmarks measure it")]
    pub process: Process,
    pub address: SocketAddr,
    pub folder: TempDir,
}

impl Service {
    fn start(command: &mut Command, address: SocketAddr, folder: TempDir) -> Self {
        Self { process: Process::start_listening(command.current_dir(&folder), address), address, folder }
    }

    /// Starts MariaDB with no authentication. `USER()` returns the name that the client gave.
    pub fn mariadb() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let address = free_address();
        Self::start(&mut Self::mariadb_command(&folder, address), address, folder)
    }

    pub fn restart_mariadb(&mut self) {
        self.process.terminate();
        self.process.wait();
        self.process = Process::start_listening(&mut Self::mariadb_command(&self.folder, self.address), self.address);
    }

    fn mariadb_command(folder: &TempDir, address: SocketAddr) -> Command {
        let user = output_of(Command::new("id").arg("-un"));
        let mut command = Command::new("/usr/sbin/mariadbd");
        command.args([
            "--no-defaults",
            "--skip-grant-tables",
            "--skip-name-resolve",
            "--max-connections=1000",
            "--back-log=1000",
        ]);
        command.arg(format!("--user={}", user.trim())).arg(format!("--datadir={}", folder.path().display()));
        command.arg(format!("--socket={}/socket", folder.path().display())).arg("--innodb-log-file-size=4M");
        command.arg(format!("--bind-address={}", address.ip())).arg(format!("--port={}", address.port()));
        command.stderr(Stdio::null());
        command
    }

    /// Starts PostgreSQL. The user `app` may connect to the database `postgres`.
    pub fn postgres() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let address = free_address();
        // PostgreSQL refuses to run as root.
        let nobody = rustix::process::geteuid().is_root().then_some(65534);
        std::os::unix::fs::chown(folder.path(), nobody, None).unwrap();
        let program = |name: &str| {
            let mut command = Command::new(format!("/usr/lib/postgresql/15/bin/{name}"));
            if let Some(user) = nobody {
                command.uid(user);
            }
            command.current_dir(&folder).arg("-D").arg(folder.path().join("data"));
            command
        };
        output_of(program("initdb").args([
            "--username=app",
            "--auth=trust",
            "--no-sync",
            "--no-locale",
            "--encoding=UTF8",
        ]));
        let mut command = program("postgres");
        command.args(["-F", "-k", "", "-h", &address.ip().to_string(), "-p", &address.port().to_string()]);
        let service = Self::start(command.stderr(Stdio::null()), address, folder);
        super::eventually("PostgreSQL", || fs::read_to_string(service.file("data/postmaster.pid")).ok()?.find("ready"));
        service
    }

    pub fn redis() -> Self {
        let address = free_address();
        let mut command = Command::new("redis-server");
        command.args(["--save", "", "--bind", &address.ip().to_string(), "--port", &address.port().to_string()]);
        Self::start(command.args(["--protected-mode", "no"]), address, tempfile::tempdir().unwrap())
    }

    /// Starts OpenLDAP with an empty `o=test`, whose `cn=admin` has the password `secret`. It offers STARTTLS, and TLS on
    /// `secure`, with the folder's `own.crt`.
    pub fn slapd(secure: SocketAddr) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let address = SocketAddr::new(secure.ip(), free_address().port());
        tls::certificate(folder.path(), "own", &address.ip().to_string(), tls::ECDSA);
        let config = [
            "include /etc/ldap/schema/core.schema",
            "moduleload /usr/lib/ldap/back_mdb",
            "TLSCertificateFile own.crt",
            "TLSCertificateKeyFile own.key",
            "database mdb\ndirectory .\ndbnosync\nsuffix o=test\nrootdn cn=admin,o=test\nrootpw secret\n",
        ];
        fs::write(folder.path().join("slapd.conf"), config.join("\n")).unwrap();
        let mut command = Command::new("/usr/sbin/slapd");
        command.args(["-d0", "-f", "slapd.conf", "-h", &format!("ldaps://{secure} ldap://{address}")]);
        Self::start(&mut command, address, folder)
    }

    /// Starts nginx. `server` is the body of its only `server` block, and `http_directives` go in the enclosing block.
    pub fn nginx(folder: TempDir, address: SocketAddr, http_directives: &str, server: &str) -> Self {
        let user = output_of(Command::new("id").arg("-un"));
        let temporary = ["client_body", "fastcgi", "proxy", "scgi", "uwsgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"))
            .concat();
        // Kraal has as many HTTP threads by default.
        let workers = (std::thread::available_parallelism().unwrap().get() / 2).max(1);
        let config = format!(
            "daemon off; user {user}; worker_processes {workers}; pid nginx.pid; error_log stderr crit; worker_rlimit_nofile 8192;
             events {{ worker_connections 4096; }}
             http {{ access_log off; keepalive_requests 1000000; {temporary} {http_directives} server {{ {server} }} }}"
        );
        fs::write(folder.path().join("nginx.conf"), config).unwrap();
        let mut command = Command::new("/usr/sbin/nginx");
        command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder.path());
        Self::start(&mut command, address, folder)
    }

    /// Starts nginx with a self-signed certificate, as a TLS proxy for `backend`.
    pub fn tls_proxy(backend: SocketAddr) -> Self {
        Self::tls_front("", &format!("proxy_pass http://{backend}"))
    }

    /// Like `tls_proxy`, but for gRPC, which needs HTTP/2.
    pub fn tls_proxy_for_grpc(backend: SocketAddr) -> Self {
        Self::tls_front("http2", &format!("grpc_pass {backend}"))
    }

    fn tls_front(options: &str, pass: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let address = free_address();
        tls::certificate(folder.path(), "own", &address.ip().to_string(), tls::ECDSA);
        let server = format!(
            "listen {address} ssl {options} backlog=1024; ssl_certificate own.crt; ssl_certificate_key own.key;
             ssl_protocols TLSv1.2 TLSv1.3; location / {{ {pass}; }}"
        );
        Self::nginx(folder, address, "", &server)
    }

    /// Starts Pebble, an ACME server, with the folder's `own.crt` for its own HTTPS. It validates challenges on
    /// `http_port` of the address that `resolver` returns, and issues certificates that are valid for `seconds`.
    pub fn pebble(folder: TempDir, address: SocketAddr, resolver: SocketAddr, http_port: u16, seconds: u32) -> Self {
        let config = serde_json::json!({ "pebble": {
            "listenAddress": address, "certificate": "own.crt", "privateKey": "own.key",
            "httpPort": http_port, "certificateValidityPeriod": seconds,
        }});
        fs::write(folder.path().join("pebble.json"), config.to_string()).unwrap();
        let mut command = Command::new("pebble");
        command.args(["-config", "pebble.json", "-dnsserver", &resolver.to_string()]).env("PEBBLE_VA_NOSLEEP", "1");
        Self::start(command.env("PEBBLE_WFE_NONCEREJECT", "0").stderr(Stdio::null()), address, folder)
    }

    /// Starts Prometheus, which scrapes `target` and evaluates `rules` five times a second.
    pub fn prometheus(target: SocketAddr, rules: &Path) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let address = free_address();
        let config = serde_json::json!({
            "global": { "scrape_interval": "200ms", "evaluation_interval": "200ms" },
            "rule_files": [rules],
            "scrape_configs": [{ "job_name": "kraal", "static_configs": [{ "targets": [target] }] }],
        });
        fs::write(folder.path().join("prometheus.yml"), config.to_string()).unwrap();
        let mut command = Command::new("prometheus");
        command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address"]);
        let service = Self::start(command.arg(address.to_string()).stderr(Stdio::null()), address, folder);
        let ready = super::Request::new(address, "localhost", "/-/ready");
        super::wait_until("Prometheus", || ready.send().status == 200);
        service
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// `keys_for` this service's address.
    pub fn keys(&self) -> String {
        keys_for(self.address)
    }
}

/// The manifest keys that let a tenant connect to `address`, and pass it to PHP as `HOST` and `PORT`.
pub fn keys_for(address: SocketAddr) -> String {
    format!("allow_outbound = ['{address}']\nenv.HOST = '{}'\nenv.PORT = {}", address.ip(), address.port())
}
