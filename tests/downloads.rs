//! Inputs by URL, from a server on loopback.

use std::collections::BTreeMap;
use std::io::{Cursor, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use engine_core::Console;
use engine_core::remote::{Downloader, Request};
use engine_workspace::Workspace;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use crate::sandbox::{Call, Sandbox};
use crate::scripts::sh;
use crate::web::{response, serve};

/// `printf hello | sha256sum`
const HELLO: &str = "2cf24dba5fb0a30e26e83b2ac5b9e29e1b161e5c1fa7425e73043362938b9824";

struct Server {
    address: String,
    files: Arc<Mutex<BTreeMap<String, Vec<u8>>>>,
}

impl Server {
    fn start() -> Self {
        let files = Arc::<Mutex<BTreeMap<String, Vec<u8>>>>::default();
        let served = files.clone();
        let address = serve(move |request| match served.lock().unwrap().get(&request.path) {
            Some(body) if request.path.contains("cut") => {
                response("200 OK", body).split_last().unwrap().1.to_vec()
            }
            Some(body) => response("200 OK", body),
            None => response("404 Not Found", ""),
        });
        Server { address, files }
    }

    fn serve(&self, name: &str, body: impl Into<Vec<u8>>) -> String {
        self.files.lock().unwrap().insert(format!("/{name}"), body.into());
        format!("http://{}/{name}", self.address)
    }
}

fn fetch(sandbox: &Sandbox, input: Value, arguments: &[&str]) -> Call {
    sandbox
        .pipeline(json!({"get": sh(r#"cp -R "$ENGINE_INPUT_X" out"#, json!({"inputs": {"x": input}}))}))
        .run(arguments)
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn tar(name: &str, kind: tar::EntryType, size: u64) -> Vec<u8> {
    let mut header = tar::Header::new_gnu();
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_cksum();
    let mut builder = tar::Builder::new(Vec::new());
    builder.append(&header, &b"hello"[..]).unwrap();
    builder.into_inner().unwrap()
}

fn zip(name: &str) -> Vec<u8> {
    let mut writer = zip::ZipWriter::new(Cursor::new(Vec::new()));
    writer.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
    writer.write_all(b"hello").unwrap();
    writer.finish().unwrap().into_inner()
}

#[test]
fn a_download_is_checked_counts_by_content_and_is_fetched_once() {
    let (server, sandbox) = (Server::start(), Sandbox::new());
    let input = json!({"url": server.serve("a.txt", "wrong"), "sha256": HELLO});
    fetch(&sandbox, input.clone(), &[]).fails(2, &["but 2cf24dba", "pipeline.json:"]);
    assert_eq!(std::fs::read_dir(sandbox.path(".engine/downloads")).unwrap().count(), 0);
    server.serve("a.txt", "hello");
    assert_eq!(fetch(&sandbox, input.clone(), &[]).succeeds().text("get", "out"), "hello");
    server.files.lock().unwrap().clear();
    assert_eq!(fetch(&sandbox, input, &[]).statuses(), "get:cached");
    assert_eq!(fetch(sandbox.write("local.txt", "hello"), json!("local.txt"), &[]).statuses(), "get:cached");
}

#[test]
fn a_bare_url_is_pinned_in_the_lock_file_without_its_password() {
    let (server, sandbox) = (Server::start(), Sandbox::new());
    let url = server.serve("a.txt", "hello");
    let input = json!(url.replace("://", "://user:secret@"));
    assert!(!fetch(&sandbox, input.clone(), &[]).succeeds().stderr.contains("secret"));
    let lock: Value = serde_json::from_slice(&std::fs::read(sandbox.path("pipeline.lock")).unwrap()).unwrap();
    assert_eq!(lock, json!({&url: {"sha256": HELLO}}));
    server.serve("a.txt", "changed");
    assert_eq!(fetch(&sandbox, input.clone(), &[]).statuses(), "get:cached");
    fetch(&sandbox, input, &["-w", "fresh"])
        .fails(2, &["was expected", "remove its entry from `pipeline.lock`"]);
}

#[test]
fn a_token_in_a_query_reaches_neither_a_message_nor_the_lock_file() {
    let (server, sandbox) = (Server::start(), Sandbox::new());
    let url = server.serve("a.txt?v=2&X-Amz-Signature=s3cr3t", "hello");
    let call = fetch(&sandbox, json!(url), &[]).succeeds();
    let lock = std::fs::read_to_string(sandbox.path("pipeline.lock")).unwrap();
    assert!(lock.contains("a.txt?v=2&X-Amz-Signature=hidden-") && !(lock + &call.stderr).contains("s3cr3t"));
}

#[test]
fn a_failed_download_names_the_address_and_the_cause() {
    let (server, sandbox) = (Server::start(), Sandbox::new());
    fetch(&sandbox, json!(format!("http://{}/absent", server.address)), &[]).fails(2, &["/absent`", "404"]);
    fetch(&sandbox, json!(server.serve("cut.txt", "hel")), &[]).fails(2, &["cannot download", "/cut.txt`"]);
    assert!(!sandbox.path("pipeline.lock").exists());
}

#[test]
fn archives_unpack() {
    let (server, sandbox) = (Server::start(), Sandbox::new());
    let tarred = tar("./in/a.txt", tar::EntryType::Regular, 5);
    for (name, bytes) in [("a.zip", zip("in/a.txt")), ("a.tgz", gzip(&tarred)), ("a.tar", tarred)] {
        let url = server.serve(name, bytes);
        assert_eq!(
            fetch(&sandbox, json!({"url": url, "unpack": true}), &[]).succeeds().text("get", "out/in/a.txt"),
            "hello"
        );
        assert_eq!(
            fetch(&sandbox, json!({"url": url, "unpack": true, "key": "in/a.txt"}), &[]).text("get", "out"),
            "hello"
        );
    }
    let lone = json!({"url": server.serve("b.txt.gz", gzip(b"hello")), "unpack": true});
    assert_eq!(fetch(&sandbox, lone, &[]).statuses(), "get:cached");
}

#[test]
fn an_archive_cannot_leave_its_folder_or_fill_the_disk() {
    let (server, sandbox) = (Server::start(), Sandbox::new());
    let outside = sandbox.path("escaped");
    for (index, (bytes, words)) in [
        (zip("../../../../../escaped"), "points outside its folder"),
        (zip(outside.to_str().unwrap()), "points outside its folder"),
        (tar("../../../../../escaped", tar::EntryType::Regular, 5), "points outside its folder"),
        (tar("link", tar::EntryType::Symlink, 5), "is a link or a device"),
        (tar("huge", tar::EntryType::Regular, 1 << 40), "unpacks to more than"),
        (b"just text".to_vec(), "is not a zip, tar or gzip file"),
    ]
    .into_iter()
    .enumerate()
    {
        fetch(&sandbox, json!({"url": server.serve(&index.to_string(), bytes), "unpack": true}), &[])
            .fails(2, &[words]);
        assert!(!outside.exists());
    }
}

#[cfg(unix)]
#[test]
fn a_read_only_folder_has_its_pins_kept_in_the_workspace() {
    use std::os::unix::fs::PermissionsExt;
    let (sandbox, server) = (Sandbox::new(), Server::start());
    let steps =
        json!({"steps": {"job": sh(":", json!({"inputs": {"data": server.serve("hello.txt", "hello")}}))}});
    let mode =
        |mode| std::fs::set_permissions(sandbox.path("fixed"), PermissionsExt::from_mode(mode)).unwrap();
    sandbox.write("fixed/pipeline.json", steps.to_string());
    mode(0o555);
    let run = || sandbox.engine(&["run", "fixed/pipeline.json", "--json"]).statuses();
    let first = run();
    server.files.lock().unwrap().clear();
    let second = run();
    mode(0o755);
    assert_eq!([first, second], ["job:ran", "job:cached"]);
    assert!(!sandbox.path("fixed/pipeline.lock").exists());
}

#[test]
fn a_busy_server_is_asked_again_and_a_broken_download_goes_on_where_it_stopped() {
    let is_busy = AtomicBool::new(true);
    let address = serve(move |request| match (request.header("range"), request.header("if-range")) {
        _ if is_busy.swap(false, Relaxed) => response("429 Too Many Requests\r\nRetry-After: 0", ""),
        (Some("bytes=4-"), Some("\"v1\"")) => {
            response("206 Partial Content\r\nContent-Range: bytes 4-4/5", "o")
        }
        _ => response("200 OK\r\nETag: \"v1\"", "hello").split_last().unwrap().1.to_vec(),
    });
    let sandbox = Sandbox::new();
    let run =
        fetch(&sandbox, json!({"url": format!("http://{address}/a.txt"), "sha256": HELLO}), &[]).succeeds();
    assert_eq!(run.text("get", "out"), "hello");
}

#[test]
fn an_input_is_shown_without_its_secrets() {
    let input: engine_core::Input =
        serde_json::from_value(json!("https://me:s3cr3t@host/a?token=s3cr3t")).unwrap();
    assert!(input.to_string().starts_with("https://host/a?token=hidden-"), "{input}");
}

#[test]
fn a_token_follows_redirects_only_within_its_scheme_host_and_port() {
    let redirect = |to: &str| response(&format!("302 Found\r\nLocation: {to}"), "moved");
    let answer = move |request: crate::web::Request| match request.path.split_once("?to=") {
        Some((_, to)) => redirect(to),
        None if request.path == "/loop" => redirect("loop"),
        None => {
            let seen = ["authorization", "private-token"].map(|name| request.header(name).unwrap_or("-"));
            response("200 OK", format!("{} {}", request.path, seen.join(" ")))
        }
    };
    let (home, other, sandbox) = (serve(answer), serve(answer), Sandbox::new());
    let downloader = Downloader::new(Workspace::open(&sandbox.path(".engine")).unwrap(), Console::default());
    let get = |to: &str| {
        let headers = &[("Authorization", "one"), ("Private-Token", "two")];
        let body = downloader.get(&Request { url: &format!("http://{home}/a/b?to={to}"), headers });
        body.map_or_else(|error| error.to_string(), |body| String::from_utf8(body).unwrap())
    };
    assert_eq!(get("c"), "/a/c one two");
    assert_eq!(get(&format!("http://{home}/c")), "/c one two");
    assert_eq!(get(&format!("http://{other}/c")), "/c - -");
    assert_eq!(get(&format!("//{other}/c?to=d")), "/d - -");
    assert_eq!(get(&format!("http://{other}/c?to=http://{home}/d")), "/d - -");
    assert!(get("/loop").ends_with("redirected more than 10 times"));
}
