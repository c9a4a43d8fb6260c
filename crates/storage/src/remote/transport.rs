//! Carries `object_store`'s requests through our client, on the calling thread.

use std::sync::Arc;

use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use parking_lot::Mutex;
use ureq::http::Request;

use super::client::{self, LONGEST_DOCUMENT, Redirects};
use super::failure::Failure;

/// Marks a request that is to be put here, and not sent.
#[derive(Clone, Default)]
pub(super) struct HandBack(pub Arc<Mutex<Option<Request<()>>>>);

/// `object_store`'s way to the network.
#[derive(Debug)]
pub(super) struct Transport;

impl HttpConnector for Transport {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Self))
    }
}

#[async_trait::async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let (mut head, body) = request.into_parts();
        if let Some(HandBack(slot)) = head.extensions.remove() {
            *slot.lock() = Some(Request::from_parts(head, ()));
            return Err(HttpError::new(HttpErrorKind::Unknown, Failure::Broken(String::new())));
        }
        let receive = |reply: &mut ureq::http::Response<ureq::Body>| {
            let document = reply.body_mut().with_config().limit(LONGEST_DOCUMENT).read_to_vec()?;
            let mut response = HttpResponse::new(document.into());
            response.headers_mut().clone_from(reply.headers());
            Ok(response)
        };
        let sent = match head.method.as_str() {
            "GET" => client::send(Request::from_parts(head, ()), Redirects::Refuse, receive),
            _ => {
                let form = body.as_bytes().map_or(&[][..], |bytes| bytes);
                client::send(Request::from_parts(head, form), Redirects::Refuse, receive)
            }
        };
        sent.map_err(|failure| HttpError::new(HttpErrorKind::Unknown, failure))
    }
}

/// The failure of [`Transport`] that led to `error`, if one did.
pub(super) fn failure_behind(error: &object_store::Error) -> Option<Failure> {
    let mut causes = std::iter::successors(Some(error as &dyn std::error::Error), |cause| cause.source());
    causes.find_map(|cause| cause.downcast_ref::<Failure>()).cloned()
}
