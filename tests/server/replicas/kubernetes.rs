//! A real API server with its etcd, and Helm. There is no node, so the tests start what the pods would run.

use crate::support::process::{Process, free_address, output_of};
use crate::support::tls::{ECDSA, certificate, curl};
use crate::support::{checkout, folder_with, wait_until, write};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use tempfile::TempDir;

/// The name of the namespace, of the release, and therefore of most of its objects.
const NAME: &str = "kraal";

pub const CORE: &str = "api/v1/namespaces/kraal";
pub const APPS: &str = "apis/apps/v1/namespaces/kraal";
pub const LEASES: &str = "apis/coordination.k8s.io/v1/namespaces/kraal/leases";

pub struct Kubernetes {
    pub address: SocketAddr,
    api_server: Option<Process>,
    etcd: (Process, SocketAddr),
    folder: TempDir,
}

/// The environment is empty, so that no kubeconfig or proxy of the developer's is used.
fn program(name: &str, folder: &Path) -> Command {
    let bin = PathBuf::from(std::env::var_os("KUBERNETES_BIN").expect("`run` installs Kubernetes"));
    let mut command = Command::new(bin.join(name));
    command.env_clear().env("HOME", folder).current_dir(folder);
    command
}

impl Kubernetes {
    pub fn start() -> Self {
        let folder = folder_with(&[("tokens.csv", "admin,admin,admin,system:masters")]);
        let [address, clients, peers] = [(); 3].map(|()| free_address());
        certificate(folder.path(), "own", &address.ip().to_string(), ECDSA);
        let arguments = format!(
            "--data-dir etcd --unsafe-no-fsync \
             --listen-client-urls http://{clients} --advertise-client-urls http://{clients} \
             --listen-peer-urls http://{peers} --initial-advertise-peer-urls http://{peers} \
             --initial-cluster default=http://{peers}"
        );
        let mut etcd = program("etcd", folder.path());
        let etcd = Process::start_listening(etcd.args(arguments.split(' ')).stderr(Stdio::null()), clients);
        let mut kubernetes = Self { address, api_server: None, etcd: (etcd, clients), folder };
        kubernetes.start_api_server();
        let labels = json!({ "pod-security.kubernetes.io/enforce": "restricted" });
        kubernetes.create("api/v1/namespaces", &json!({ "metadata": { "name": NAME, "labels": labels } }));
        kubernetes
    }

    /// Every address in its arguments is on loopback, including those that it would give to services.
    pub fn start_api_server(&mut self) {
        let (ip, port, etcd) = (self.address.ip(), self.address.port(), self.etcd.1);
        let arguments = format!(
            "--etcd-servers http://{etcd} --bind-address {ip} --advertise-address {ip} --secure-port {port} \
             --endpoint-reconciler-type none --service-cluster-ip-range 127.0.1.0/24 --cert-dir . \
             --tls-cert-file own.crt --tls-private-key-file own.key --token-auth-file tokens.csv \
             --authorization-mode RBAC --service-account-issuer https://{ip} --service-account-key-file own.crt \
             --service-account-signing-key-file own.key"
        );
        let mut command = program("kube-apiserver", self.folder.path());
        command.args(arguments.split(' ')).stderr(Stdio::null());
        self.api_server = Some(Process::start_listening(&mut command, self.address));
        wait_until("the API server", || {
            std::thread::sleep(std::time::Duration::from_millis(200));
            self.call("admin", "GET", "readyz", None).0 == 200
        });
    }

    pub fn kill_api_server(&mut self) {
        self.api_server.take().unwrap().0.kill().unwrap();
    }

    /// Returns the status and the body.
    pub fn call(&self, token: &str, method: &str, path: &str, body: Option<&Value>) -> (u16, Value) {
        let mut curl = curl(self.address, &format!("https://{}/{path}", self.address));
        curl.arg("--cacert").arg(self.folder.path().join("own.crt"));
        curl.args(["--request", method, "--oauth2-bearer", token, "--write-out", "%{http_code}"]);
        curl.args(body.into_iter().flat_map(|body| ["--json".into(), body.to_string()]));
        let output = output_of(&mut curl);
        let (body, status) = output.split_at(output.len() - 3);
        (status.parse().unwrap(), serde_json::from_str(body).unwrap_or_default())
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        let (status, body) = self.call("admin", "GET", path, None);
        assert_eq!(status, 200, "{body}");
        body
    }

    #[track_caller]
    pub fn create(&self, path: &str, object: &Value) -> Value {
        let (status, body) = self.call("admin", "POST", path, Some(object));
        assert_eq!(status, 201, "{body}");
        body
    }

    pub fn secret(&self, name: &str, key: &str) -> String {
        let secret = self.get(&format!("{CORE}/secrets/{name}"));
        String::from_utf8(BASE64_STANDARD.decode(secret["data"][key].as_str().unwrap()).unwrap()).unwrap()
    }

    /// Installs the chart, or upgrades it.
    pub fn install(&self, values: &Value) {
        write(self.folder.path(), "values.json", &values.to_string());
        let mut helm = program("helm", self.folder.path());
        helm.args(["upgrade", "--install", NAME]).arg(checkout().join("deploy/helm/kraal"));
        helm.args(["--namespace", NAME, "--values", "values.json", "--kube-token", "admin"]);
        output_of(helm.args(["--kube-ca-file", "own.crt", "--kube-apiserver", &format!("https://{}", self.address)]));
    }

    /// Issues a token for the service account that the chart's pods have.
    pub fn token(&self, request: &Value) -> String {
        let pod = &self.get(&format!("{APPS}/deployments/{NAME}"))["spec"]["template"]["spec"];
        let path = format!("{CORE}/serviceaccounts/{}/token", pod["serviceAccountName"].as_str().unwrap());
        self.create(&path, &json!({ "spec": request }))["status"]["token"].as_str().unwrap().to_owned()
    }

    pub fn mount_account(&self, folder: &Path, token: &str) {
        mount_account(folder, token, &fs::read_to_string(self.folder.path().join("own.crt")).unwrap());
    }

    /// Starts Valkey with the arguments and the users that the chart gives it.
    pub fn start_valkey(&self, address: SocketAddr) -> Process {
        write(self.folder.path(), "etc/valkey/users.acl", &self.secret("kraal-valkey", "users.acl"));
        write(self.folder.path(), "data/", "");
        let pod = &self.get(&format!("{APPS}/statefulsets/kraal-valkey"))["spec"]["template"]["spec"];
        let mut valkey = program(pod["containers"][0]["command"][0].as_str().unwrap(), self.folder.path());
        for argument in pod["containers"][0]["args"].as_array().unwrap().iter().map(|it| it.as_str().unwrap()) {
            valkey.arg(argument.strip_prefix('/').map_or(argument.into(), |path| self.folder.path().join(path)));
        }
        valkey.args(["--bind", &address.ip().to_string(), "--port", &address.port().to_string()]);
        Process::start_listening(&mut valkey, address)
    }
}

impl Drop for Kubernetes {
    /// A graceful shutdown would take a second or more.
    fn drop(&mut self) {
        if let Some(api_server) = &mut self.api_server {
            let _ = api_server.0.kill();
        }
    }
}

/// Writes a service account's files as the kubelet does: each version in a new folder, behind the link `..data`.
pub fn mount_account(folder: &Path, token: &str, authority: &str) {
    let version = format!("..{}", fastrand::u64(..));
    for (name, contents) in [("token", token), ("ca.crt", authority), ("namespace", NAME)] {
        write(folder, &format!("{version}/{name}"), contents);
        if !folder.join(name).exists() {
            symlink(format!("..data/{name}"), folder.join(name)).unwrap();
        }
    }
    symlink(version, folder.join("..next")).unwrap();
    fs::rename(folder.join("..next"), folder.join("..data")).unwrap();
}
