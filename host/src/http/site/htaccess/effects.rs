//! What `.htaccess` files do to a request once its target is known: to PHP's variables and settings, and to the response.

use super::budget::Budget;
use super::expires::{self, Expiry};
use super::files::NoFiles;
use super::headers::{self, HeaderRule, header_value};
use super::memo::Observed;
use super::request::{Origin, Request};
use super::visit::Visit;
use crate::http::Response;
use crate::http::request::context::RequestContext;
use crate::http::site::disk::Stop;
use crate::limits::quota::Permit;
use hyper::header::{self, HeaderValue};
use hyper::{HeaderMap, StatusCode};
use std::path::PathBuf;
use std::sync::Arc;

/// What has made a response.
#[derive(Clone, Copy, PartialEq)]
pub enum Maker {
    File,
    Script,
    Server,
}

/// It holds only the directives that it needs, so a slow request does not keep whole files in memory.
pub struct Effects {
    visit: Visit,
    /// What the conditions of `Header` see of the last pass.
    document_root: PathBuf,
    path: Vec<u8>,
    folder_bytes: usize,
    query: Option<Vec<u8>>,
    header_rules: Vec<Arc<HeaderRule>>,
    expiries: Vec<Arc<Expiry>>,
    default_charset: Option<String>,
    /// These three are for a file. Its usual type stands in for that of a 304, which has none.
    media_type: Option<HeaderValue>,
    encoding: Option<HeaderValue>,
    usual_type: &'static str,
    /// `php_value` and `php_flag`, in the order in which they apply.
    directives: Vec<Arc<(String, Vec<u8>)>>,
    /// What the tenant is charged for all this.
    pub charge: Option<Permit>,
}

impl Effects {
    /// `request` is that of the last pass. `None` if the files change nothing for this maker.
    pub fn new(mut visit: Visit, request: &Request, maker: Maker) -> Result<Option<Self>, Stop> {
        for name in request.observed.take_varied() {
            visit.add_header(header::VARY, name.into(), request.budget)?;
        }
        let settings = std::mem::take(&mut visit.settings);
        let lists =
            settings.all().map(|scope| scope.header_rules.len() + scope.expiries.len() + scope.directives.len());
        request.budget.spend(16 * lists.sum::<usize>())?;
        let expires = settings.last(|scope| scope.expires) == Some(true);
        let name = request.file_name();
        let (media_type, encoding) = if maker == Maker::File { settings.representation(name) } else { (None, None) };
        let for_script = settings.all().filter(|_| maker == Maker::Script);
        let extension = name.rsplit(|byte| *byte == b'.').next().unwrap_or_default();
        let effects = Self {
            document_root: request.document_root.to_owned(),
            path: request.path.to_vec(),
            folder_bytes: request.folder_bytes,
            query: request.query.map(Vec::from),
            header_rules: settings.all().flat_map(|scope| &scope.header_rules).cloned().collect(),
            expiries: settings.all().filter(|_| expires).flat_map(|scope| &scope.expiries).cloned().collect(),
            default_charset: settings.last(|scope| scope.media.default_charset.clone()).filter(|name| !name.is_empty()),
            media_type: media_type.map(|text| header_value(text.as_bytes())),
            encoding: encoding.map(|text| header_value(text.as_bytes())),
            usual_type: mime_guess::from_ext(&String::from_utf8_lossy(extension)).first_raw().unwrap_or_default(),
            directives: for_script.flat_map(|scope| &scope.directives).cloned().collect(),
            visit,
            charge: None,
        };
        Ok((maker == Maker::Script || effects.changes_response()).then_some(effects))
    }

    fn changes_response(&self) -> bool {
        let Visit { response_headers, error, user, earlier, .. } = &self.visit;
        !self.header_rules.is_empty()
            || !self.expiries.is_empty()
            || !response_headers.is_empty()
            || !earlier.is_empty()
            || self.default_charset.is_some()
            || self.media_type.is_some()
            || self.encoding.is_some()
            || error.is_some()
            || user.is_some()
    }

    /// Roughly the memory that it keeps in use.
    pub fn bytes(&self) -> usize {
        let Visit { request_headers, response_headers, .. } = &self.visit;
        let headers =
            request_headers.iter().flatten().chain(response_headers.iter().map(|(name, value)| (name, value)));
        let texts = [&self.media_type, &self.encoding].into_iter().flatten().map(HeaderValue::len);
        let sizes = (headers.map(|(name, value)| name.as_str().len() + value.len()))
            .chain(self.variables().map(|(name, value)| name.len() + value.len()))
            .chain(self.directives().map(|(name, value)| name.len() + value.len()))
            .chain(self.header_rules.iter().map(|rule| rule.bytes))
            .chain(self.expiries.iter().map(|expiry| expiry.media_type.len()))
            .chain(self.default_charset.iter().map(String::len).chain(texts))
            .chain([self.path.len(), self.query.as_ref().map_or(0, Vec::len)]);
        size_of::<Self>() + sizes.map(|bytes| 64 + bytes).sum::<usize>()
    }

    /// The status for which the target is an error document.
    pub fn error(&self) -> Option<StatusCode> {
        self.visit.error
    }

    pub fn user(&self) -> Option<&[u8]> {
        self.visit.user.as_deref()
    }

    /// Whether any pass has taken a password.
    pub fn is_authenticated(&self) -> bool {
        self.user().is_some() || self.visit.earlier.iter().any(|(name, _)| *name == "REDIRECT_REMOTE_USER")
    }

    pub fn request_headers(&self) -> Option<&HeaderMap> {
        self.visit.request_headers.as_ref()
    }

    /// The variables that PHP gets beside CGI's.
    pub fn variables(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let earlier = self.visit.earlier.iter().map(|(name, value)| (name.as_bytes(), &value[..]));
        self.visit.environment.iter().chain(earlier)
    }

    pub fn directives(&self) -> impl Iterator<Item = &(String, Vec<u8>)> {
        self.directives.iter().map(Arc::as_ref)
    }

    /// Whether the files may say how the body is encoded, so that it must not be compressed before they have.
    pub fn may_set_encoding(&self) -> bool {
        self.encoding.is_some() || self.header_rules.iter().any(|rule| rule.name == header::CONTENT_ENCODING)
    }

    /// Fails if the rules take more than an HTTP thread can give.
    pub fn apply(&self, response: &mut Response, maker: Maker, context: &RequestContext) -> Result<(), Stop> {
        let status = response.status();
        let headers = response.headers_mut();
        // Kraal's own rule for caching a file is only a default.
        let usual_control = (maker == Maker::File).then(|| headers.remove(header::CACHE_CONTROL)).flatten();
        if maker != Maker::Server {
            self.label(headers, status);
        }
        for (name, value) in &self.visit.response_headers {
            headers::append(headers, name, value.clone());
        }
        if !self.expiries.is_empty() && status.as_u16() < 400 {
            let own = headers.get(header::CONTENT_TYPE).or(self.media_type.as_ref()).cloned();
            let media_type = own.as_ref().map_or(self.usual_type.as_bytes(), HeaderValue::as_bytes);
            expires::apply(&self.expiries, media_type, maker == Maker::File, headers);
        }
        let has_unset_control = self.apply_header_rules(headers, status, maker, context)?;
        if let Some(control) = usual_control.filter(|_| !has_unset_control && !headers.contains_key(header::EXPIRES)) {
            headers.entry(header::CACHE_CONTROL).or_insert(control);
        }
        Ok(())
    }

    fn label(&self, headers: &mut HeaderMap, status: StatusCode) {
        if status.is_success() || Some(status) == self.visit.error {
            for (name, value) in [(header::CONTENT_TYPE, &self.media_type), (header::CONTENT_ENCODING, &self.encoding)]
            {
                if let Some(value) = value {
                    headers.insert(name, value.clone());
                }
            }
        }
        if let Some(charset) = &self.default_charset
            && let Some(media_type) = headers.get_mut(header::CONTENT_TYPE)
            && (media_type == "text/html" || media_type == "text/plain")
        {
            *media_type = header_value(&[media_type.as_bytes(), b"; charset=", charset.as_bytes()].concat());
        }
    }

    /// Returns whether a rule has removed `Cache-Control`.
    ///
    /// Apache keeps what `Header always` sets in a table of its own, which the other rules do not see. Files rely on
    /// that: they unset a header in one table, and set it in the other.
    fn apply_header_rules(
        &self,
        headers: &mut HeaderMap,
        status: StatusCode,
        maker: Maker,
        context: &RequestContext,
    ) -> Result<bool, Stop> {
        let request = Request {
            context,
            document_root: &self.document_root,
            path: &self.path,
            folder_bytes: self.folder_bytes,
            query: self.query.as_deref(),
            substituted: None,
            origin: Origin::Client,
            names_a_file: maker != Maker::Server,
            response: None,
            files: &NoFiles,
            observed: &Observed::default(),
            budget: &Budget::small(),
        };
        let mut has_unset_control = false;
        let mut kept = Vec::new();
        for is_always in [true, false].into_iter().filter(|is_always| *is_always || maker != Maker::Server) {
            let mut set_always = Vec::new();
            for rule in self.header_rules.iter().filter(|rule| rule.is_always == is_always) {
                let request = Request { response: Some((status, headers)), ..request };
                let Some(lines) = rule.lines(headers, &request, &self.visit)? else { continue };
                has_unset_control |= rule.name == header::CACHE_CONTROL && lines.is_empty();
                headers::replace(headers, &rule.name, lines);
                set_always.extend((is_always && rule.adds_value()).then_some(&rule.name));
            }
            for name in set_always.into_iter().filter(|name| *name != header::CONTENT_TYPE) {
                kept.extend(headers.get_all(name).iter().map(|line| (name, line.clone())));
                headers.remove(name);
            }
        }
        for (name, line) in kept {
            request.budget.spend(8 * headers.get_all(name).iter().count())?;
            if !headers.get_all(name).iter().any(|other| *other == line) {
                headers::append(headers, name, line);
            }
        }
        Ok(has_unset_control)
    }
}
