//! A site that exists only in memory, for tests and fuzzing. It has the folder `/sub`, and every name with a dot in it
//! is a file. Its password and group files have the same text as its last `.htaccess` file.

use super::cache::Contents;
use super::chain::Chain;
use super::files::Files;
use super::rules::{Php, Rules};
use super::{Budget, Effects, Maker, Observed, Origin, Outcome, Request, Visit, url};
use crate::http::Response;
use crate::http::request::client::Client;
use crate::http::request::context::RequestContext;
use crate::http::request::url_path::UrlPath;
use crate::http::site::access::passwords::Attempt;
use crate::http::site::disk::{Kind, Stop};
use crate::http::transport::connection::ConnectionInfo;
use hyper::StatusCode;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;

struct Example<'a>(&'a [u8]);

impl Files for Example<'_> {
    fn kind_of(&self, path: &Path) -> Result<Option<Kind>, Stop> {
        Ok(path.extension().map(|_| Kind::File { length: 1 }))
    }

    fn is_link(&self, _: &Path) -> Result<bool, Stop> {
        Ok(false)
    }

    fn read(&self, _: &Path, _: &Budget) -> Result<Arc<Contents>, Stop> {
        let mut contents = Contents::default();
        contents.text = Some(self.0.to_vec());
        Ok(contents.into())
    }

    fn is_verified(&self, _: &Attempt) -> bool {
        true
    }
}

/// What one pass has made of a request.
pub struct Evaluation {
    pub outcome: Outcome,
    pub response: Response,
    #[cfg(test)]
    pub observed: Observed,
}

/// A request as it arrives from 192.0.2.1.
pub fn context(request: hyper::Request<()>) -> RequestContext {
    let [address, here] = [Ipv4Addr::new(192, 0, 2, 1), Ipv4Addr::LOCALHOST].map(|ip| SocketAddr::from((ip, 1)));
    RequestContext {
        head: request.into_parts().0,
        id: String::new(),
        authority: None,
        client: Client { address, is_secure: false, host: None, port: None },
        connection: ConnectionInfo::new(here, here, None).into(),
        https_port: None,
        trace: None,
        wants_profile: None,
    }
}

/// Makes a pass, and applies its effects to an empty response. `texts` are the `.htaccess` files of the root and of
/// `/sub`.
pub fn evaluate(texts: [&[u8]; 2], context: &RequestContext) -> Result<Evaluation, Stop> {
    let path = UrlPath::parse(context.head.uri.path())?;
    let budget = &Budget::small();
    let mut chain = Chain::default();
    for (folder, text) in ["/", "/sub/"].into_iter().zip(texts) {
        if folder == "/" || path.segments.starts_with("sub") {
            chain.folder_bytes = folder.len();
            chain.files.push((folder.len(), Rules::read(folder.as_ref(), text, Php::PerRequest(&[]), budget)?.into()));
        }
    }
    let url = path.absolute();
    let observed = Observed::default();
    let request = &Request {
        context,
        document_root: "/app".as_ref(),
        path: &url,
        folder_bytes: chain.folder_bytes.min(url.len()),
        query: None,
        substituted: None,
        origin: Origin::Client,
        names_a_file: url.contains(&b'.'),
        response: None,
        files: &Example(texts[1]),
        observed: &observed,
        budget,
    };
    let mut visit = Visit::default();
    let outcome = chain.pass(request, &mut visit)?;
    visit.settings.handler(request.file_name(), budget)?;
    visit.settings.candidates(request)?;
    visit.settings.error_page(StatusCode::NOT_FOUND, request, &visit)?;
    if let Outcome::Passed { path: Some(path), .. } = &outcome {
        url::resolve(path).ok_or(StatusCode::BAD_REQUEST)?;
        visit.redirect(request, None)?;
    }
    let mut response = Response::default();
    if let Some(effects) = Effects::new(visit, request, Maker::File)? {
        effects.apply(&mut response, Maker::File, context)?;
    }
    Ok(Evaluation {
        outcome,
        response,
        #[cfg(test)]
        observed,
    })
}
