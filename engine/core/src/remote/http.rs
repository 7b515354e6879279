//! Asking web servers, with patience for those that are busy or drop a connection.

use std::io::{self, Read};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use engine_workspace::Digest;
use ureq::config::ConfigBuilder;
use ureq::http::{Response, StatusCode};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::typestate::AgentScope;
use ureq::{Agent, Body, BodyReader};
use url::Url;

use crate::config::names_secret;
use crate::{Console, Error, Result, ResultExt};

const PATIENCE: Duration = Duration::from_secs(30);
/// The Hugging Face hub counts requests in windows of five minutes.
const LONGEST_PAUSE: Duration = Duration::from_secs(305);
const RETRIES: u32 = 4;
const LARGEST_ANSWER: u64 = 64 << 20;
const MOST_PAGES: usize = 1000;
const MOST_REDIRECTS: usize = 10;

/// It follows no redirect itself, as it would send a token either nowhere, or to any port of the host.
static AGENT: LazyLock<Agent> =
    LazyLock::new(|| http_config().max_redirects(0).max_redirects_will_error(false).build().into());

/// HTTP with the system's certificates and proxy. It gives up on a silent server, but not on a long transfer.
pub fn http_config() -> ConfigBuilder<AgentScope> {
    #[expect(
        deprecated,
        reason = "the other provider needs minutes to build; all that is fetched is checked by digest"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(provider);
    let config = Agent::config_builder().tls_config(tls.build()).http_status_as_error(false);
    config.timeout_connect(Some(PATIENCE)).timeout_per_read(Some(PATIENCE)).timeout_per_write(Some(PATIENCE))
}

/// What to ask a server for.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// The address. Its last part names the file.
    pub url: &'a str,
    /// Extra headers. They do not follow a redirect to another scheme, host or port.
    pub headers: &'a [(&'a str, &'a str)],
}

impl<'a> Request<'a> {
    /// A short answer, and the address of its next page if it has one on the same server.
    pub(super) fn page(&self, console: &Console) -> Result<(Vec<u8>, Option<String>)> {
        let response = self.call(&[], console)?;
        let links = header(&response, "link").unwrap_or_default().split(',');
        let next =
            links.filter(|link| link.contains("rel=\"next\"")).find_map(|link| link.split(['<', '>']).nth(1));
        // A mirror repeats the links of what it mirrors, and our headers are not for that host.
        let next =
            next.and_then(|url| Some(format!("{}?{}", self.url.split('?').next()?, url.split_once('?')?.1)));
        let body = response.into_body().into_with_config().limit(LARGEST_ANSWER).read_to_vec();
        Ok((body.context(self.failure())?, next))
    }

    pub(super) fn pages(&self, console: &Console) -> Result<Vec<Vec<u8>>> {
        let (mut pages, mut next) = (Vec::new(), Some(self.url.to_owned()));
        while let Some(url) = next {
            if pages.len() == MOST_PAGES {
                return Err(Error::new(format!("it has over {MOST_PAGES} pages")).context(self.failure()));
            }
            let page;
            (page, next) = Request { url: &url, ..*self }.page(console)?;
            pages.push(page);
        }
        Ok(pages)
    }

    /// The body, and its length if the server tells it.
    pub(super) fn open(self, console: &'a Console) -> Result<(impl Read + 'a, Option<u64>)> {
        let response = self.call(&[], console)?;
        let strong = header(&response, "etag").filter(|tag| !tag.starts_with("W/"));
        let version = strong.or(header(&response, "last-modified")).map(str::to_owned);
        let (length, body) = (response.body().content_length(), response.into_body().into_reader());
        Ok((Resuming { request: self, console, version, body, position: 0, broke_at: None }, length))
    }

    pub(super) fn failure(&self) -> String {
        format!("cannot download `{}`", shown(self.url))
    }

    fn call(&self, more: &[(&str, &str)], console: &Console) -> Result<Response<Body>> {
        let mut retries = 0;
        loop {
            let response = self.follow(more).context(self.failure())?;
            let status = response.status();
            if status.is_success() {
                return Ok(response);
            }
            let spent = header(&response, "ratelimit").filter(|_| status == StatusCode::TOO_MANY_REQUESTS);
            let asked = spent.and_then(renewal).or_else(|| header(&response, "retry-after")?.parse().ok());
            // Seconds are rounded, so a little is added to them.
            let pause =
                Duration::from_secs(asked.unwrap_or(0)).saturating_add(Duration::from_millis(250 << retries));
            if !matches!(status.as_u16(), 408 | 429 | 500 | 502..=504)
                || retries == RETRIES
                || pause > LONGEST_PAUSE
            {
                let wait = asked.map(|seconds| format!(", and asks to wait {seconds} s")).unwrap_or_default();
                let why = header(&response, "x-error-message")
                    .map(|why| format!(": {why:.300}"))
                    .unwrap_or_default();
                return Err(
                    Error::new(format!("the server answered {status}{wait}{why}")).context(self.failure())
                );
            }
            if let Some(seconds @ 1..) = asked {
                console
                    .line(format_args!("{} answered {status}; asking again in {seconds} s", shown(self.url)));
            }
            std::thread::sleep(pause);
            retries += 1;
        }
    }

    /// The first answer that is no redirect. The `more` headers go to every server.
    fn follow(&self, more: &[(&str, &str)]) -> Result<Response<Body>> {
        let (mut url, mut own) = (self.url.to_owned(), self.headers);
        for _ in 0..=MOST_REDIRECTS {
            let headers = own.iter().chain(more);
            let call = headers.fold(AGENT.get(&url), |call, (name, value)| call.header(*name, *value));
            let response = call.call()?;
            let location = response.headers().get("location").filter(|_| response.status().is_redirection());
            let Some(location) = location else { return Ok(response) };
            let here = Url::parse(&url)?;
            let next =
                here.join(str::from_utf8(location.as_bytes())?).context("its redirect is no address")?;
            if next.origin() != here.origin() {
                own = &[];
            }
            url = next.into();
            // Only a connection that is read to its end serves again.
            let _ = response.into_body().with_config().limit(1 << 16).read_to_vec();
        }
        Err(Error::new(format!("it is redirected more than {MOST_REDIRECTS} times")))
    }
}

/// A body that goes on where its connection broke, if the server still has the same version.
struct Resuming<'a> {
    request: Request<'a>,
    console: &'a Console,
    version: Option<String>,
    body: BodyReader<'static>,
    position: u64,
    broke_at: Option<u64>,
}

impl Resuming<'_> {
    fn rest(&mut self) -> Option<BodyReader<'static>> {
        let has_advanced = self.broke_at.replace(self.position) != Some(self.position);
        let (version, range) =
            (self.version.as_deref().filter(|_| has_advanced)?, format!("bytes={}-", self.position));
        let response = self.request.call(&[("Range", &range), ("If-Range", version)], self.console).ok()?;
        let fits = header(&response, "content-range")?.starts_with(&range.replace('=', " "));
        (fits && response.status() == StatusCode::PARTIAL_CONTENT).then(|| response.into_body().into_reader())
    }
}

impl Read for Resuming<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.body.read(buffer) {
                Ok(length) => {
                    self.position += length as u64;
                    return Ok(length);
                }
                Err(error) => self.body = self.rest().ok_or(error)?,
            }
        }
    }
}

/// The seconds until a spent quota is renewed, from a header such as `RateLimit: "api";r=0;t=55`.
fn renewal(limits: &str) -> Option<u64> {
    let parameter = |limit: &str, name: &str| -> Option<u64> {
        let mut pairs = limit.split(';').filter_map(|pair| pair.split_once('='));
        pairs.find(|(key, _)| key.trim() == name)?.1.trim().parse().ok()
    };
    limits
        .split(',')
        .filter(|limit| parameter(limit, "r") == Some(0))
        .filter_map(|it| parameter(it, "t"))
        .max()
}

fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// A URL without the password or tokens that it may hold, for messages and the lock file.
pub(crate) fn shown(url: &str) -> String {
    let Some((place, query)) = url.split_once('?') else { return without_user(url) };
    // A digest stands for the value, as it may be what tells two files apart.
    let hide = |pair: &str| match pair.split_once('=') {
        Some((name, value)) if names_secret(name) => {
            format!("{name}=hidden-{:.16}", Digest::of(value.as_bytes()))
        }
        _ => pair.to_owned(),
    };
    format!("{}?{}", without_user(place), query.split('&').map(hide).collect::<Vec<_>>().join("&"))
}

fn without_user(url: &str) -> String {
    let (scheme, rest) = url.split_once("://").unwrap_or(("", url));
    let host_end = rest.find('/').unwrap_or(rest.len());
    match rest[..host_end].rfind('@').filter(|_| scheme.starts_with("http")) {
        Some(at) => format!("{scheme}://{}", &rest[at + 1..]),
        None => url.to_owned(),
    }
}
