//! Sends the file that a script names in `X-Sendfile` or `X-Accel-Redirect`, in place of the script's output.
//!
//! The script has authorized the download, so the site's access rules do not apply. But a script that relays another
//! server's headers may name a file without meaning to, so PHP source and hidden files are never sent.

use super::compression::Accepted;
use super::disk::{Kind, Stop};
use super::state::Site;
use super::static_file::{Content, FileRequest};
use crate::config::is_php;
use crate::http::Response;
use crate::http::request::context::RequestContext;
use crate::telemetry::{in_request, tenant_log, text};
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{HeaderMap, Method, StatusCode};
use percent_encoding::percent_decode;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

const SENDFILE: HeaderName = HeaderName::from_static("x-sendfile");
const ACCEL_REDIRECT: HeaderName = HeaderName::from_static("x-accel-redirect");

/// These describe the script's output, or a version that conditional requests are not compared with.
const REPLACED: [HeaderName; 6] = [
    header::CONTENT_LENGTH,
    header::CONTENT_ENCODING,
    header::CONTENT_RANGE,
    header::ACCEPT_RANGES,
    header::ETAG,
    header::LAST_MODIFIED,
];

/// The file that a script has named.
enum Named {
    /// As PHP would open it, or relative to the document root.
    Path(HeaderValue),
    /// Below the document root.
    Url(HeaderValue),
}

impl Named {
    fn take_from(headers: &mut HeaderMap) -> Option<Self> {
        let [path, url] = [SENDFILE, ACCEL_REDIRECT].map(|name| headers.remove(name).filter(|value| !value.is_empty()));
        path.map(Self::Path).or(url.map(Self::Url))
    }

    fn as_written(&self) -> &[u8] {
        let (Self::Path(value) | Self::Url(value)) = self;
        value.as_bytes()
    }

    /// `None` for a URL with `..`. Applications append a visitor's input to a prefix, and rely on nginx to refuse that.
    fn path(&self) -> Option<PathBuf> {
        let Self::Url(url) = self else { return Some(OsString::from_vec(self.as_written().to_vec()).into()) };
        let path = url.as_bytes().split(|byte| *byte == b'?').next()?;
        let path = PathBuf::from(OsString::from_vec(percent_decode(path).collect()));
        let segments = path.components().filter(|part| *part != Component::RootDir);
        segments.map(|part| (part != Component::ParentDir).then_some(part)).collect()
    }
}

/// For headers that no script has set. A proxy in front would act on them, with files that are not the tenant's.
pub fn remove_headers(headers: &mut HeaderMap) {
    Named::take_from(headers);
}

/// The folders that the file has in common with the document root may have any name.
fn is_source_or_hidden(file: &Path, root: &Path) -> bool {
    let common = file.iter().zip(root).take_while(|(own, roots)| own == roots).count();
    is_php(file) || file.iter().skip(common).any(|name| name.as_bytes().starts_with(b".") && name != ".well-known")
}

/// Gives a file's response the headers of the script's.
fn adopt_headers(file: &mut Response, mut scripts: HeaderMap) {
    for name in REPLACED {
        scripts.remove(name);
    }
    // An empty type asks for the file's own.
    if !file.status().is_success() || scripts.get(header::CONTENT_TYPE).is_some_and(HeaderValue::is_empty) {
        scripts.remove(header::CONTENT_TYPE);
    }
    let headers = file.headers_mut();
    // A static file may be cached for everyone, but this one was granted to one visitor.
    headers.remove(header::CACHE_CONTROL);
    if !scripts.contains_key(header::CACHE_CONTROL) && !scripts.contains_key(header::EXPIRES) {
        headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("private, no-cache"));
    }
    if let Some(vary) = headers.remove(header::VARY) {
        scripts.append(header::VARY, vary);
    }
    headers.extend(scripts);
}

impl Site {
    /// Returns the script's response without those headers, or the file if the script has succeeded and named one.
    pub(super) async fn send_named_file(
        self: &Arc<Self>,
        mut response: Response,
        request: &RequestContext,
        accepted: Accepted,
    ) -> Result<Response, StatusCode> {
        let has_succeeded = matches!(response.status(), StatusCode::OK | StatusCode::PARTIAL_CONTENT);
        let Some(named) = Named::take_from(response.headers_mut()).filter(|_| has_succeeded) else {
            return Ok(response);
        };
        let headers = response.into_parts().0.headers;
        // Boxed, so that this rare path does not enlarge the future of every request.
        let mut file = Box::pin(self.send_file(named, request, accepted)).await?;
        adopt_headers(&mut file, headers);
        Ok(file)
    }

    async fn send_file(
        self: &Arc<Self>,
        named: Named,
        request: &RequestContext,
        accepted: Accepted,
    ) -> Result<Response, StatusCode> {
        let (site, id) = (self.clone(), request.id.clone());
        let content = match self.disk_threads.run(move || in_request(&id, || site.load_named(&named))).await {
            Ok(Ok(content)) => content,
            Ok(Err(Stop::Refused(status))) => return Err(status),
            _ => return Err(StatusCode::INTERNAL_SERVER_ERROR),
        };
        let mut head = request.head.clone();
        // With any other method, ranges and preconditions are about what the script has done.
        if head.method != Method::GET && head.method != Method::HEAD {
            head.headers.clear();
        }
        FileRequest { head: &head, ..self.file_request(request, accepted) }.answer(content).await
    }

    /// It blocks.
    fn load_named(&self, named: &Named) -> Result<Content, Stop> {
        let context = &*self.tenant.context;
        let refuse = |reason: &str| {
            let path = text(named.as_written());
            tenant_log!(context.log, WARN, event = "sendfile_refused", path, "a script's file is not sent: {reason}");
            Stop::Refused(StatusCode::NOT_FOUND)
        };
        let changes = context.disk.changes();
        let folders = self.folders(changes, true)?;
        let view = folders.layout.view(&folders.files, changes, true);
        let path = named.path().ok_or_else(|| refuse("its URL has a `..`"))?;
        let found = view.find(&path)?.map_err(|error| refuse(&error.to_string()))?;
        if !matches!(found.kind, Kind::File { .. }) {
            return Err(refuse("it is not a regular file"));
        } else if is_source_or_hidden(&found.resolved, view.root) {
            return Err(refuse("it is PHP source, or hidden"));
        }
        // It is cached under its absolute path, which no URL can name.
        self.static_files.load(&view, &found.resolved, &found.resolved, context)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::property;
    use proptest::prelude::*;

    #[test]
    fn a_url_stays_below_the_document_root() {
        property::check("(/|a|\\.|%2e|%2F|%252e|\\?){1,10}", |url| {
            let path = Named::Url(url.parse().expect("a header value")).path().unwrap_or_default();
            prop_assert!(path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)));
            Ok(())
        });
    }
}
