//! HTTPS to the certificate authority.

use crate::http::dial::Dialler;
use bytes::Bytes;
use futures_util::future::{BoxFuture, FutureExt};
use http_body_util::Limited;
use hyper::Request;
use instant_acme::{BodyWrapper, BytesResponse, Error, HttpClient};

const MAX_ANSWER_BYTES: usize = 1 << 20;

impl HttpClient for Dialler {
    fn request(&self, request: Request<BodyWrapper<Bytes>>) -> BoxFuture<'static, Result<BytesResponse, Error>> {
        let dialler = self.clone();
        let send = async move {
            let answer = dialler.send(request).await.map_err(|fault| Error::Other(format!("{fault:#}").into()))?;
            Ok(answer.map(|body| Limited::new(body, MAX_ANSWER_BYTES)).into())
        };
        send.boxed()
    }
}
