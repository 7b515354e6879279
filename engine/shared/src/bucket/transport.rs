//! Sends `object_store`'s requests through the HTTP client that downloads use, with its proxy and certificates.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use http_body_util::BodyExt;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use ureq::http::{Request, Response};
use ureq::{Agent, AsSendBody};

/// How long a server has for its first answer. The first request is always a small one.
const FIRST_ANSWER: Duration = Duration::from_secs(5);
/// The manifest of a million files has about half of this.
const LARGEST_ANSWER: u64 = 256 << 20;
const CONNECTIONS: usize = 32;

#[derive(Debug)]
pub(super) struct Connector;

impl HttpConnector for Connector {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        // A signature holds for one address, so a redirect is an error to explain.
        let config = engine_core::remote::http_config().max_redirects(0).max_redirects_will_error(false);
        let config = config.max_idle_connections(CONNECTIONS).max_idle_connections_per_host(CONNECTIONS);
        Ok(HttpClient::new(Transport { agent: config.build().into(), has_answered: AtomicBool::new(false) }))
    }
}

#[derive(Debug)]
struct Transport {
    agent: Agent,
    /// A server that never has is probably not there, and gets neither patience nor retries.
    has_answered: AtomicBool,
}

#[async_trait::async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let (head, body) = request.into_parts();
        let (body, is_known) = (body.collect().await?.to_bytes(), self.has_answered.load(Relaxed));
        let server = head.uri.authority().map(ToString::to_string).unwrap_or_default();
        let signature = head.headers.get("authorization").cloned();
        let patience = (!is_known).then_some(FIRST_ANSWER);
        let answer = match head.method.is_safe() {
            true => self.send(Request::from_parts(head, ()), patience),
            false => self.send(Request::from_parts(head, &body[..]), patience),
        };
        let answer = answer.map_err(|error| {
            // Every request that we make can be repeated.
            let kind = if is_known { HttpErrorKind::Request } else { HttpErrorKind::Unknown };
            let why = match error {
                ureq::Error::Timeout(_) => "it does not answer".to_owned(),
                ureq::Error::Io(error) => error.to_string(),
                other => other.to_string(),
            };
            HttpError::new_boxed(kind, format!("cannot reach {server}: {why}").into())
        })?;
        self.has_answered.store(true, Relaxed);
        let status = answer.status();
        if status.is_success() {
            return Ok(answer.map(Into::into));
        }
        let region = answer.headers().get("x-amz-bucket-region").and_then(|region| region.to_str().ok());
        // A signature names its region. If that is the right one, the refusal has another cause.
        let signature = signature.as_ref().and_then(|it| it.to_str().ok()).unwrap_or_default();
        let region = region.filter(|region| !signature.contains(&format!("/{region}/")));
        if let Some(region) = region.filter(|_| matches!(status.as_u16(), 301 | 307 | 400)) {
            let advice = format!(
                "the server answered {status}, and that the bucket's region is {region} (set AWS_REGION)"
            );
            return Err(HttpError::new_boxed(HttpErrorKind::Unknown, advice.into()));
        }
        Ok(answer.map(|body| error_code(&body).into()))
    }
}

impl Transport {
    fn send(
        &self,
        request: Request<impl AsSendBody>,
        patience: Option<Duration>,
    ) -> Result<Response<Vec<u8>>, ureq::Error> {
        let request = self.agent.configure_request(request).timeout_global(patience).build();
        let (head, body) = self.agent.run(request)?.into_parts();
        Ok(Response::from_parts(head, body.into_with_config().limit(LARGEST_ANSWER).read_to_vec()?))
    }
}

/// All that is kept of a refusal, such as `SignatureDoesNotMatch`. The rest quotes the request, with its credentials.
fn error_code(body: &[u8]) -> String {
    let text = String::from_utf8_lossy(body);
    // Buckets answer in XML, and the servers that hand out tokens in JSON.
    let json: serde_json::Value = serde_json::from_str(&text).unwrap_or_default();
    let code = json["error"].as_str().or_else(|| Some(text.split_once("<Code>")?.1)).unwrap_or_default();
    code.chars().take_while(|letter| letter.is_ascii_alphanumeric() || *letter == '_').take(64).collect()
}
