//! A client for the little of Kubernetes' API that replicas need, over one HTTP/2 connection.

use crate::config;
use crate::network::Network;
use crate::network::dial::Dialer;
use anyhow::{Context, Result, anyhow, bail};
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue, USER_AGENT};
use hyper::{Method, Request, Response, StatusCode, Uri};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use serde_json::{Value as Json, json};
use sha2::{Digest, Sha256};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use tokio::time::timeout;

pub const GROUP_LABEL: &str = "kraal/group";
pub const ROLE_LABEL: &str = "kraal/role";
pub const TENANT_ANNOTATION: &str = "kraal/tenant";

/// It is short, so that a renewal can be tried again before its Lease runs out.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// A watch may be silent for minutes, so only pings show that its connection is dead.
const PING_INTERVAL: Duration = Duration::from_secs(10);

/// The limit on a page of a list, and on an event. Kubernetes limits one object to 1.5 MiB.
pub const MAX_RESPONSE_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Lease,
    Secret,
}

/// The name and the labels of one object.
#[derive(Clone)]
pub struct Identity {
    pub name: String,
    role: &'static str,
    pub tenant: Option<String>,
}

impl Identity {
    /// The key is hashed, since it need not be a valid name, and a job's arguments may be confidential.
    pub fn new(api: &Api, role: &'static str, key: &str, tenant: Option<&str>) -> Self {
        let hash = format!("{:x}", Sha256::digest(key));
        Self { name: format!("{}-{role}-{}", api.group, &hash[..32]), role, tenant: tenant.map(str::to_owned) }
    }

    /// An object with only its metadata. With a `version`, it replaces that version and no other.
    pub fn object(&self, api: &Api, version: Option<&Version>) -> Json {
        let mut metadata = json!({ "name": self.name, "labels": { GROUP_LABEL: api.group, ROLE_LABEL: self.role } });
        if let Some(tenant) = &self.tenant {
            metadata["annotations"][TENANT_ANNOTATION] = json!(tenant);
        }
        if let Some(Version { uid, resource_version }) = version {
            metadata["uid"] = json!(uid);
            metadata["resourceVersion"] = json!(resource_version);
        }
        json!({ "metadata": metadata })
    }
}

/// One state of one object.
#[derive(Clone, PartialEq)]
pub struct Version {
    /// Without it, an update of a Lease that has been deleted would create it again.
    uid: String,
    resource_version: String,
}

impl Version {
    pub fn of(object: &Json) -> Self {
        Self { uid: metadata(object, "uid").into(), resource_version: metadata(object, "resourceVersion").into() }
    }
}

pub fn metadata<'a>(object: &'a Json, field: &str) -> &'a str {
    object["metadata"][field].as_str().unwrap_or_default()
}

pub struct Api {
    pub group: String,
    url: Uri,
    namespace: String,
    account: PathBuf,
    network: Arc<Network>,
    connection: tokio::sync::Mutex<Option<SendRequest<Full<Bytes>>>>,
    is_away: AtomicBool,
}

impl Api {
    pub fn new(server: &config::Server, group: &str, network: Arc<Network>) -> Result<Self> {
        let account = server.kubernetes_account_dir.clone();
        let fix = "`replica_group` needs a pod's service account: mount one, or set `kubernetes_account_dir`";
        let namespace = read_value(&account, "namespace").context(fix)?;
        authorization(&account).context(fix)?;
        read_value(&account, "ca.crt").context(fix)?;
        let url = server.kubernetes_api_url.clone().or_else(url_in_pod);
        let url = url.context("`replica_group` needs the API server's address: set `kubernetes_api_url`")?;
        let connection = tokio::sync::Mutex::default();
        Ok(Self { group: group.to_owned(), url, namespace, account, network, connection, is_away: false.into() })
    }

    /// Whether the last request has failed in a way that any other would too.
    pub fn is_away(&self) -> bool {
        self.is_away.load(Relaxed)
    }

    pub async fn get(&self, kind: Kind, name: &str) -> Result<Option<Json>> {
        self.call(Method::GET, kind, &format!("/{name}"), None, &[StatusCode::NOT_FOUND]).await
    }

    pub async fn list(&self, kind: Kind, query: &str) -> Result<Json> {
        Ok(self.call(Method::GET, kind, &format!("?{query}"), None, &[]).await?.unwrap_or_default())
    }

    /// Creates an object or, if it names a version, replaces that. Returns `None` if another writer was first.
    pub async fn write(&self, kind: Kind, object: &Json) -> Result<Option<Version>> {
        let (method, path) = match metadata(object, "uid") {
            "" => (Method::POST, String::new()),
            _ => (Method::PUT, format!("/{}", metadata(object, "name"))),
        };
        Ok(self.call(method, kind, &path, Some(object), &[StatusCode::CONFLICT]).await?.as_ref().map(Version::of))
    }

    /// Deletes an object, unless it has changed since `version`.
    pub async fn delete(&self, kind: Kind, name: &str, version: &Version) -> Result<()> {
        let options = json!({ "preconditions": { "uid": version.uid, "resourceVersion": version.resource_version } });
        let too_late = [StatusCode::CONFLICT, StatusCode::NOT_FOUND];
        self.call(Method::DELETE, kind, &format!("/{name}"), Some(&options), &too_late).await.map(drop)
    }

    /// Returns a stream with one event on each line.
    pub async fn watch(&self, kind: Kind, query: &str) -> Result<Incoming> {
        let path = format!("?watch=true&{query}");
        self.in_time(async { Ok(ensure_success(self.send(Method::GET, kind, &path, None).await?).await?.into_body()) })
            .await
    }

    /// Returns `None` if the status is one of the `expected` refusals.
    async fn call(
        &self,
        method: Method,
        kind: Kind,
        path: &str,
        body: Option<&Json>,
        expected: &[StatusCode],
    ) -> Result<Option<Json>> {
        self.in_time(async {
            let response = self.send(method, kind, path, body).await?;
            if expected.contains(&response.status()) {
                // Dropping an unread body would reset its stream, and servers limit how often a client may do that.
                return read_json(response).await.map(|_| None);
            }
            read_json(ensure_success(response).await?).await.map(Some)
        })
        .await
    }

    async fn in_time<T>(&self, exchange: impl Future<Output = Result<T>>) -> Result<T> {
        timeout(REQUEST_TIMEOUT, exchange).await.unwrap_or_else(|_| {
            self.is_away.store(true, Relaxed);
            // A new connection may reach another API server behind the same address.
            if let Ok(mut connection) = self.connection.try_lock() {
                *connection = None;
            }
            Err(anyhow!("the API server does not answer"))
        })
    }

    async fn send(&self, method: Method, kind: Kind, path: &str, body: Option<&Json>) -> Result<Response<Incoming>> {
        let (version, plural) = match kind {
            Kind::Lease => ("apis/coordination.k8s.io/v1", "leases"),
            Kind::Secret => ("api/v1", "secrets"),
        };
        let base = self.url.to_string();
        let url = format!("{}/{version}/namespaces/{}/{plural}{path}", base.trim_end_matches('/'), self.namespace);
        let exchange = async {
            let request = Request::builder()
                .method(method)
                .uri(url)
                .header(AUTHORIZATION, authorization(&self.account)?)
                .header(CONTENT_TYPE, "application/json")
                .header(USER_AGENT, concat!("kraal/", env!("CARGO_PKG_VERSION")))
                .body(Full::from(body.map(Json::to_string).unwrap_or_default()))?;
            anyhow::Ok(self.connect().await?.send_request(request).await?)
        };
        let response = exchange.await;
        let concerns_all = |status: StatusCode| {
            status.is_server_error() || [StatusCode::UNAUTHORIZED, StatusCode::TOO_MANY_REQUESTS].contains(&status)
        };
        self.is_away.store(response.as_ref().map_or(true, |response| concerns_all(response.status())), Relaxed);
        response
    }

    async fn connect(&self) -> Result<SendRequest<Full<Bytes>>> {
        let mut cached = self.connection.lock().await;
        if let Some(sender) = cached.as_ref().filter(|sender| !sender.is_closed()) {
            return Ok(sender.clone());
        }
        let dialer = Dialer::trusting(&self.account.join("ca.crt"), self.network.clone(), "h2")?;
        let (sender, connection) = Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(REQUEST_TIMEOUT)
            .keep_alive_while_idle(true)
            .handshake(dialer.connect(&self.url).await?)
            .await?;
        tokio::spawn(connection);
        Ok(cached.insert(sender).clone())
    }
}

/// The address that the kubelet gives to every container.
fn url_in_pod() -> Option<Uri> {
    let host = std::env::var("KUBERNETES_SERVICE_HOST").ok()?;
    let port = std::env::var("KUBERNETES_SERVICE_PORT").ok()?;
    let host = if host.contains(':') { format!("[{host}]") } else { host };
    format!("https://{host}:{port}").parse().ok()
}

/// The token is read for each request, because the kubelet replaces it. It keeps the file in memory, so that is quick.
fn authorization(account: &Path) -> Result<HeaderValue> {
    let value = HeaderValue::try_from(format!("Bearer {}", read_value(account, "token")?));
    let mut value = value.context("the token is not one line of text")?;
    value.set_sensitive(true);
    Ok(value)
}

fn read_value(account: &Path, name: &str) -> Result<String> {
    let path = account.join(name);
    let text = std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').trim().to_owned())
}

async fn ensure_success(response: Response<Incoming>) -> Result<Response<Incoming>> {
    let status = response.status();
    if !status.is_success() {
        let reason = read_json(response).await.unwrap_or_default();
        bail!("the API server has answered {status}: {}", reason["message"].as_str().unwrap_or("no reason is given"));
    }
    Ok(response)
}

async fn read_json(response: Response<Incoming>) -> Result<Json> {
    let body =
        Limited::new(response.into_body(), MAX_RESPONSE_BYTES).collect().await.map_err(|error| anyhow!(error))?;
    Ok(serde_json::from_slice(&body.to_bytes())?)
}
