//! Several replicas of one server, with a real API server. They run the manifest that the Helm chart has rendered, and
//! have only the rights that it grants.

mod credentials;
mod kubernetes;

use super::acme_proxy::{AcmeProxy, NEW_ORDER, response};
use super::upgrade::replace;
use crate::support::process::{copy_folder, free_address};
use crate::support::services::Service;
use crate::support::tls::handshake;
use crate::support::{Request, Server, checkout, current_uid, eventually, folder_with, wait_until, write};
use kubernetes::{APPS, CORE, Kubernetes, LEASES};
use rustix::process::Signal;
use serde_json::{Value, json};
use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::time::Duration;
use tempfile::TempDir;

const LEASE_SECONDS: u64 = 6;

/// A release of the chart, with stand-ins for its volumes.
struct Release {
    kubernetes: Kubernetes,
    /// The volume that all replicas mount.
    sites: TempDir,
    /// Holds the service account's folder, out of the way of all else that the server may open.
    run: TempDir,
    valkey: SocketAddr,
}

impl Release {
    fn new() -> Self {
        let sites = folder_with(&[]);
        for name in ["shop", "blog"] {
            copy_folder(&checkout().join("tests/fixtures/replicas"), &sites.path().join(name));
            write(sites.path(), &format!("{name}/data/"), "");
        }
        Self { kubernetes: Kubernetes::start(), sites, run: folder_with(&[]), valkey: free_address() }
    }

    /// The values for two tenants, of which `shop` has a job with this schedule.
    fn values(&self, schedule: &str) -> Value {
        let tenant = |name, host| json!({ "hosts": [host], "dir": self.sites.path().join(name), "writable": ["data"] });
        let mut values = json!({
            "server": { "roots": [self.sites.path()], "replica_lease_seconds": LEASE_SECONDS, "access_log": "all" },
            "defaults": { "limits": { "memory": "128MiB", "cpu": 1.5, "files": 2_000_000 } },
            "tenants": { "shop": tenant("shop", "known.test"), "blog": tenant("blog", "blog.test") },
        });
        values["tenants"]["shop"]["cron"] = json!([{ "schedule": schedule, "run": "job.php" }]);
        values
    }

    fn account(&self) -> PathBuf {
        self.run.path().join("serviceaccount")
    }

    /// The chart's manifest, with an address in place of the name of Valkey's service, and a folder in place of `/srv`.
    fn manifest(&self) -> String {
        let manifest = self.kubernetes.secret("kraal-manifest", "kraal.toml");
        let manifest = manifest.replace("\"/srv/", &format!("\"{}/", self.sites.path().display()));
        manifest.replace("kraal-valkey.kraal.svc.cluster.local:6379", &self.valkey.to_string())
    }

    /// A tenant's user and password for Valkey, and the prefix of its keys there.
    fn session_credentials(&self, tenant: &str) -> [String; 3] {
        let manifest: toml::Table = self.manifest().parse().unwrap();
        let url = url::Url::parse(manifest["tenants"][tenant]["ini"]["session.save_path"].as_str().unwrap()).unwrap();
        let values = url.query_pairs().filter(|(name, _)| name == "auth[]" || name == "prefix");
        Vec::from_iter(values.map(|(_, value)| value.into_owned())).try_into().unwrap()
    }

    fn start_replica(&self, manifest: &str, variables: &[(&str, &str)]) -> Server {
        let folder = folder_with(&[("kraal.toml", manifest)]);
        self.in_pod(|of_pod| Server::start(folder, &["kraal.toml"], &[of_pod, variables].concat()))
    }

    /// Calls `start` with the variables that tell a process where its pod's API server and service account are.
    fn in_pod(&self, start: impl FnOnce(&[(&str, &str)]) -> Server) -> Server {
        let api = self.kubernetes.address;
        start(&[
            ("KUBERNETES_SERVICE_HOST", &api.ip().to_string()),
            ("KUBERNETES_SERVICE_PORT", &api.port().to_string()),
            ("KUBERNETES_ACCOUNT_DIR", self.account().to_str().unwrap()),
            ("INTERNAL_ADDR", "127.0.0.1:0"),
        ])
    }

    /// Makes the job's runs last, and returns the number of the replica that starts the next one.
    fn hold_next_run(&self, replicas: &[Server]) -> usize {
        let held = |replica: &Server| replica.log_lines("message", "holding run").len();
        let before = Vec::from_iter(replicas.iter().map(held));
        write(self.sites.path(), "shop/data/hold", "");
        eventually("a run", || replicas.iter().zip(&before).position(|(replica, before)| held(replica) > *before))
    }

    fn release_runs(&self) {
        fs::remove_file(self.sites.path().join("shop/data/hold")).unwrap();
    }

    fn leases(&self, group: &str) -> Vec<Value> {
        let selector = format!("labelSelector=kraal/group={group},kraal/role=cron");
        self.kubernetes.get(&format!("{LEASES}?{selector}"))["items"].as_array().unwrap().clone()
    }
}

/// When the job's runs have started, on any of these replicas, in order.
fn runs(replicas: &[Server]) -> Vec<f64> {
    let lines = replicas.iter().flat_map(|replica| replica.log_lines("message", " run at "));
    let time = |line: Value| line["message"].as_str().unwrap().rsplit(' ').next().unwrap().parse().unwrap();
    let mut runs: Vec<f64> = lines.map(time).collect();
    runs.sort_by(f64::total_cmp);
    runs
}

fn await_more_runs(count: usize, replicas: &[Server]) {
    let before = runs(replicas).len();
    wait_until("more runs", || runs(replicas).len() >= before + count);
}

fn served_certificate(replica: &Server) -> Option<String> {
    let output = handshake(replica.listener("https_address"), "-servername known.test")?;
    assert!(output.contains("Pebble Intermediate CA"), "{output}");
    Some(output.split("-----").nth(2).unwrap().to_owned())
}

/// The namespace enforces the strictest standard for pods, but only when one is created.
fn assert_pods_are_admitted(kubernetes: &Kubernetes) {
    kubernetes.create(&format!("{CORE}/serviceaccounts"), &json!({ "metadata": { "name": "default" } }));
    for workload in ["deployments/kraal", "statefulsets/kraal-valkey"] {
        let mut pod = kubernetes.get(&format!("{APPS}/{workload}"))["spec"]["template"].take();
        pod["metadata"]["name"] = "pod".into();
        pod["spec"]["volumes"].as_array_mut().unwrap().push(json!({ "name": "data", "emptyDir": {} }));
        kubernetes.create(&format!("{CORE}/pods?dryRun=All"), &pod);
    }
}

#[test]
fn two_replicas_behind_a_proxy_share_a_certificate_a_login_and_a_job_that_survives_a_kill() {
    const PERIOD: f64 = 5.0;
    let release = Release::new();
    let kubernetes = &release.kubernetes;
    let addresses = [(); 2].map(|()| free_address());
    let front = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let upstream =
        format!("upstream replicas {{ server {} max_fails=0; server {} max_fails=0; }}", addresses[0], addresses[1]);
    let site = format!("listen {front}; location / {{ proxy_pass http://replicas; proxy_set_header Host $host; }}");
    let _proxy = Service::nginx(folder_with(&[]), front, &upstream, &site);

    // The authority holds back the first order until both replicas listen, so that both want the certificate. It
    // refuses any later one.
    let both_listen = move || addresses.iter().all(|address| std::net::TcpStream::connect(address).is_ok());
    let mut values = release.values("*/5 * * * * *");
    let mut trusted = String::new();
    let hold_back = move |path: &str, before| {
        wait_until("both replicas", || path != NEW_ORDER || before > 0 || both_listen());
        let refusal = json!({ "type": "urn:ietf:params:acme:error:rateLimited" });
        (path == NEW_ORDER && before > 0).then(|| response(429, "Retry-After: 3600\r\n", &refusal))
    };
    let authority = AcmeProxy::start(hold_back, |directory, file| {
        values["server"]["acme_directory"] = directory.into();
        trusted = file.to_owned();
        front.port()
    });
    values["tenants"]["blog"]["daemons"] = json!([{ "run": ["-r", "echo 'a daemon', PHP_EOL; sleep(999);"] }]);
    values["acme"]["enabled"] = true.into();
    values["autoscaling"]["enabled"] = true.into();
    values["tenants"]["shop"]["tls"] = "acme".into();
    kubernetes.install(&values);
    assert_pods_are_admitted(kubernetes);
    kubernetes.mount_account(&release.account(), &kubernetes.token(&json!({})));
    let _valkey = kubernetes.start_valkey(release.valkey);
    let start = |address: SocketAddr| {
        let address = address.to_string();
        let variables = [("LISTEN_ADDR", &*address), ("HTTPS_ADDR", "127.0.0.1:0"), ("SSL_CERT_FILE", &*trusted)];
        release.start_replica(&release.manifest(), &variables)
    };
    let replicas = addresses.map(start);
    replicas[0].write("rendered.toml", &kubernetes.secret("kraal-manifest", "kraal.toml"));
    let check = replicas[0].kraal(&["config", "--check", "--user", &current_uid(), "rendered.toml"]);
    assert_eq!(check, (true, "config: OK\n".into()));

    // Pebble validates three times, so each replica is asked, and it takes one wrong answer to fail the order.
    let certificates = replicas.each_ref().map(|replica| {
        replica.await_line("event", "certificate_");
        assert_eq!(replica.await_line("path", "/.well-known/acme-challenge/")["status"], 200);
        served_certificate(replica).unwrap()
    });
    assert_eq!(certificates[0], certificates[1]);

    for replica in &replicas {
        replica.await_line("message", "a daemon");
    }

    let login = Request::new(front, "known.test", "/login.php").form("user=ada").send();
    let cookie = login.header_values("set-cookie").pop().unwrap().split(';').next().unwrap();
    let visit = || Request::new(front, "known.test", "/login.php").header("Cookie", cookie).send().text();
    for replica in &replicas {
        assert_eq!(replica.request_to("known.test", "/login.php").header("Cookie", cookie).send().text(), "ada");
    }
    let [_, _, prefix] = release.session_credentials("shop");
    let read_key = format!("/read-key.php?key={}", cookie.replace("PHPSESSID=", &prefix));
    assert_eq!(Request::new(front, "known.test", &read_key).send().text(), r#"user|s:3:"ada";"#);
    assert!(Request::new(front, "blog.test", &read_key).send().text().starts_with("NOPERM"));

    // The first run may have waited for a cold start, so the periods are counted from a later one.
    await_more_runs(1, &replicas);
    let first = runs(&replicas).len();
    await_more_runs(1, &replicas);
    let holder = release.hold_next_run(&replicas);
    replicas[holder].process.signal(Signal::KILL);
    release.release_runs();
    let killed = runs(&replicas).len() - 1;
    await_more_runs(2, &replicas);
    let times = runs(&replicas);
    let periods = Vec::from_iter(times.iter().map(|time| (time / PERIOD).floor()));
    assert!(periods[first..].windows(2).all(|pair| pair[1] - pair[0] == 1.0), "{times:?}");
    // The next period fell due while the dead replica held the Lease, and its run waited.
    assert!(times[killed + 1] >= periods[killed] * PERIOD + LEASE_SECONDS as f64, "{times:?}");
    assert_eq!([visit(), visit()], ["ada", "ada"]);

    // The dead replica's successor has the certificate from its first handshake on.
    let successor = start(free_address());
    assert_eq!(served_certificate(&successor).as_ref(), Some(&certificates[0]));
    assert_eq!([NEW_ORDER, "/sign-me-up"].map(|path| authority.requests(path).len()), [1, 1]);

    // What the authority asks of one replica holds for the other too.
    for replica in [&successor, &replicas[1 - holder]] {
        replica.edit_manifest(|manifest| manifest.replace("[\"blog.test\"]", "['blog.test']\ntls = 'acme'"));
        assert!(replica.kraal(&["reload"]).0);
        assert_eq!(successor.await_line("event", "certificate_failed")["retry_in"], "3600s");
    }
    std::thread::sleep(Duration::from_secs(2));
    assert_eq!(authority.requests(NEW_ORDER).len(), 2);

    // A new pod reports what the others have recorded, which includes the login and the three requests after it.
    let (is_ok, report) = successor.kraal(&["usage", "shop", "--json", "--from", "2020-01"]);
    assert!(is_ok, "{report}");
    let billed = serde_json::from_str::<Value>(&report).unwrap()["usage"][0]["requests"].as_u64().unwrap();
    assert!(billed >= 4, "{report}");

    // An upgrade that adds a tenant keeps the others' passwords.
    let manifest = release.manifest();
    values["tenants"]["zoo"] = json!({ "hosts": ["zoo.test"], "dir": "/srv/zoo" });
    kubernetes.install(&values);
    assert!(release.manifest().strip_prefix(&manifest).is_some_and(|added| added.contains("zoo.test")));

    // Another site under the same name gets neither the user, nor the password, nor the sessions.
    let before = ["shop", "zoo"].map(|tenant| release.session_credentials(tenant));
    values["tenants"]["shop"]["hosts"] = json!(["sold.test"]);
    let zoo = values["tenants"].as_object_mut().unwrap().remove("zoo").unwrap();
    kubernetes.install(&values);
    values["tenants"]["zoo"] = zoo;
    kubernetes.install(&values);
    let after = ["shop", "zoo"].map(|tenant| release.session_credentials(tenant));
    assert!(before.as_flattened().iter().zip(after.as_flattened()).all(|(old, new)| old != new), "{after:?}");
}

#[test]
fn a_job_never_runs_on_two_replicas_whether_it_is_long_the_api_server_is_away_or_they_stop() {
    let mut release = Release::new();
    release.kubernetes.install(&release.values("* * * * * *"));
    // This token ends with the Secret that it is bound to.
    release.kubernetes.create(&format!("{CORE}/secrets"), &json!({ "metadata": { "name": "bound" } }));
    let token = release
        .kubernetes
        .token(&json!({ "boundObjectRef": { "kind": "Secret", "apiVersion": "v1", "name": "bound" } }));
    assert_eq!(release.kubernetes.call(&token, "GET", &format!("{CORE}/secrets/bound"), None).0, 403);
    release.kubernetes.mount_account(&release.account(), &token);
    let manifest = release.manifest();
    let unused = start_group_with_a_removed_tenant(&release);
    let mut replicas = vec![release.start_replica(&manifest, &[]), release.start_replica(&manifest, &[])];

    let holder = release.hold_next_run(&replicas);
    let before = runs(&replicas).len();
    // The process that an upgrade replaces keeps the Lease for the run that it is finishing.
    replicas.push(release.in_pod(|variables| replace(&replicas[holder], variables)));
    std::thread::sleep(Duration::from_secs(LEASE_SECONDS + 1));
    assert_eq!(runs(&replicas).len(), before);
    assert!(replicas.iter().all(|replica| replica.log_lines("level", "ERROR").is_empty()));

    release.kubernetes.mount_account(&release.account(), &release.kubernetes.token(&json!({})));
    assert_eq!(release.kubernetes.call("admin", "DELETE", &format!("{CORE}/secrets/bound"), None).0, 200);
    release.kubernetes.kill_api_server();
    assert_eq!(replicas[holder].await_line("event", "lease_lost")["job"], "job.php");
    assert!(replicas[holder].process.wait().success());
    assert_eq!(runs(&replicas).len(), before);
    let _replaced = replicas.remove(holder);
    let before = runs(&replicas).len();
    release.release_runs();
    for replica in &replicas {
        replica.await_line("event", "kubernetes_unavailable");
        assert!(replica.request_to("blog.test", "/job.php").send().text().starts_with("passing"));
    }
    assert_eq!(runs(&replicas).len(), before);
    release.kubernetes.start_api_server();
    assert_eq!(release.kubernetes.call(&token, "GET", LEASES, None).0, 401);
    for replica in &replicas {
        replica.await_line("event", "kubernetes_available");
    }
    await_more_runs(2, &replicas);

    // A replica that stops finishes its run, and hands the Lease back.
    let holder = release.hold_next_run(&replicas);
    for replica in &replicas {
        replica.process.terminate();
    }
    assert!(replicas[1 - holder].process.wait().success());
    replicas[holder].await_line("message", "All connections drained");
    assert!(release.leases("kraal")[0]["spec"]["holderIdentity"].is_string());
    release.release_runs();
    assert!(replicas[holder].process.wait().success());
    assert!(release.leases("kraal")[0]["spec"]["holderIdentity"].is_null());

    // A new replica makes up for a run that fell due when there was none.
    let missed = chrono::Utc::now() + Duration::from_secs(1);
    wait_until("the run to be missed", || chrono::Utc::now() > missed);
    let schedule = missed.format("%-S %-M %-H * * *").to_string();
    release.start_replica(&manifest.replace("* * * * * *", &schedule), &[]).await_line("message", "passing run");

    let leases = eventually("a Lease to be deleted", || {
        std::thread::sleep(Duration::from_millis(250));
        Some(release.leases("other")).filter(|leases| leases.len() < 2)
    });
    assert_eq!(leases[0]["metadata"]["annotations"]["kraal/tenant"], "kept");
    drop(unused);
}

/// Starts a server in the group `other`, and leaves it with two idle Leases, of which the newer has no tenant.
fn start_group_with_a_removed_tenant(release: &Release) -> Server {
    let dir = release.sites.path().join("blog");
    let tenant = |name: &str, schedule: &str| {
        format!(
            "[tenants.{name}]\nhosts = ['{name}']\ndir = {dir:?}\ncron = [{{ schedule = '{schedule}', run = 'job.php' }}]\n"
        )
    };
    let server = "[server]\nreplica_group = 'other'\nreplica_lease_seconds = 2\n";
    let replica = release.start_replica(&(server.to_owned() + &tenant("kept", "* * * * * *")), &[]);
    let reload = |tenants: &str| {
        replica.write("kraal.toml", &format!("{server}{}{tenants}", tenant("kept", "0 0 29 2 *")));
        assert!(replica.kraal(&["reload"]).0);
    };
    replica.await_line("message", "passing run");
    reload(&tenant("removed", "* * * * * *"));
    wait_until("a run", || replica.log_lines("message", "passing run").iter().any(|line| line["tenant"] == "removed"));
    reload("");
    replica
}
