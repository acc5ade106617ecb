//! A site that exists only in memory, for tests and fuzzing. It has the folder `/sub`, and every name with a dot in it
//! is a file.

use super::chain::Chain;
use super::file_tests::FileTests;
use super::outcome::Outcome;
use super::rules::Rules;
use super::{Budget, Origin, Request};
use crate::http::request::client::Client;
use crate::http::request::url_path::UrlPath;
use crate::http::site::disk::{Kind, Stop};
use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;

struct Files;

impl FileTests for Files {
    fn kind_of(&self, path: &Path) -> Result<Option<Kind>, Stop> {
        Ok(path.extension().map(|_| Kind::File { length: 1 }))
    }

    fn is_link(&self, _: &Path) -> Result<bool, Stop> {
        Ok(false)
    }
}

/// Evaluates a request. `texts` are the `.htaccess` files of the root and of `/sub`.
pub fn evaluate(texts: [&[u8]; 2], request: hyper::Request<()>, address: IpAddr) -> Result<Outcome, Stop> {
    let (head, ()) = request.into_parts();
    let path = UrlPath::parse(head.uri.path())?;
    let budget = &Budget::small();
    let mut chain = Chain::default();
    for (folder, text) in ["/", "/sub/"].into_iter().zip(texts) {
        if folder == "/" || path.segments.starts_with("sub") {
            chain.folder_bytes = folder.len();
            chain.files.push((folder.len(), Rules::read(folder.as_ref(), text, budget)?.into()));
        }
    }
    let url = path.absolute();
    let request = Request {
        head: &head,
        client: &Client { address: (address, 1).into(), is_secure: false, host: None, port: None },
        server_address: Ipv4Addr::LOCALHOST.into(),
        document_root: "/app".as_ref(),
        path: &url,
        folder_bytes: chain.folder_bytes.min(url.len()),
        query: head.uri.query().unwrap_or_default(),
        origin: Origin::Client,
        names_a_file: url.contains(&b'.'),
        runs_script: path.first_script().is_some(),
        budget,
    };
    chain.evaluate(&request, &Files)
}
