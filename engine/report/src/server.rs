//! Serving a report to browsers on this machine.

use std::net::{Ipv4Addr, TcpListener};

use engine_core::{Error, Result};
use tiny_http::{Header, Method, Request, Response};

use crate::{Report, Run, page};

/// Any other name may belong to a web site that has pointed it here to read the report.
const OWN_NAMES: [&str; 3] = ["127.0.0.1", "localhost", "[::1]"];
const TEXT: &str = "text/plain; charset=utf-8";

/// Answers with a report and its changes, and nothing else. No request names a file.
pub struct Server {
    http: tiny_http::Server,
}

impl Server {
    /// Listens on the loopback address, at the first of `ports` that is free. Port 0 is any.
    pub fn bind(ports: &[u16]) -> Result<Self> {
        let addresses = Vec::from_iter(ports.iter().map(|port| (Ipv4Addr::LOCALHOST, *port).into()));
        let listener = TcpListener::bind(&addresses[..]).map_err(|error| {
            Error::new(format!("cannot listen on port {}: {error}", ports[0]))
                .hint("name another with --port")
        })?;
        Ok(Self { http: tiny_http::Server::from_listener(listener, None).map_err(Error::new)? })
    }

    /// The address of the page.
    pub fn url(&self) -> String {
        format!("http://{}/", self.http.server_addr())
    }

    /// Answers requests for as long as the process lives, each time with what `runs` gives then.
    pub fn serve(self, mut report: Report, runs: impl Fn() -> Result<Vec<Run>>) {
        for request in self.http.incoming_requests() {
            let mut changes = |since| {
                report.update(&runs()?);
                Ok(report.json(since, true))
            };
            let (status, kind, body) = answer(&request, &mut changes);
            let headers = [
                ("Content-Type", kind),
                ("Cache-Control", "no-store"),
                ("X-Content-Type-Options", "nosniff"),
                ("Cross-Origin-Resource-Policy", "same-origin"),
            ];
            let mut response = Response::from_data(body).with_status_code(status);
            for (name, value) in headers {
                response.add_header(Header::from_bytes(name, value).expect("the header is ASCII"));
            }
            // A browser that has gone, or stopped reading, must not hold up the others.
            std::thread::spawn(move || request.respond(response));
        }
    }
}

fn answer(request: &Request, changes: &mut dyn FnMut(u64) -> Result<String>) -> (u16, &'static str, String) {
    let hosts = Vec::from_iter(request.headers().iter().filter(|header| header.field.equiv("Host")));
    if !matches!(hosts[..], [host] if is_own(host.value.as_str())) {
        return (403, TEXT, "This report is served only as localhost or 127.0.0.1.\n".into());
    }
    if !matches!(request.method(), Method::Get | Method::Head) {
        return (405, TEXT, "This report can only be read.\n".into());
    }
    let answer = match (request.url(), request.url().strip_prefix("/changes?since=").map(str::parse)) {
        ("/", _) => changes(0).map(|data| ("text/html; charset=utf-8", page::html(&data))),
        (_, Some(Ok(since))) => changes(since).map(|data| ("application/json", data)),
        _ => return (404, TEXT, "The report is at /.\n".into()),
    };
    answer.map_or_else(|error| (500, TEXT, format!("{error}\n")), |(kind, body)| (200, kind, body))
}

/// Any port will do, as an SSH tunnel may change it.
fn is_own(host: &str) -> bool {
    let name =
        host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(name, _)| name);
    OWN_NAMES.iter().any(|own| own.eq_ignore_ascii_case(name))
}
