//! The shared cache on a real S3 server: SeaweedFS, which is `$ENGINE_TEST_WEED` or else `weed`.

use std::fs::File;
use std::net::TcpListener;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::time::{Duration, Instant};

use engine_workspace::Digest;
use serde_json::{Value, json};

use crate::sandbox::{Call, Sandbox, wait_until};
use crate::scripts::sh;
use crate::sharing::{Remote, colleague, scenarios};

const PORTS: [&str; 8] = [
    "s3.port",
    "filer.port",
    "master.port",
    "volume.port",
    "s3.port.grpc",
    "filer.port.grpc",
    "master.port.grpc",
    "volume.port.grpc",
];

struct Server {
    process: Child,
    folder: Sandbox,
    s3: String,
    /// The same objects as plain files, without signatures.
    filer: String,
}

impl Server {
    fn start() -> Self {
        let folder = Sandbox::new();
        let credentials = json!([{"accessKey": "tester", "secretKey": "sesame"}]);
        let identity =
            json!({"name": "tester", "credentials": credentials, "actions": ["Read", "Write", "List"]});
        folder.write("s3.json", json!({"identities": [identity]}).to_string());
        let ports = PORTS.map(|_| free_port());
        let mut weed = Command::new(std::env::var_os("ENGINE_TEST_WEED").unwrap_or("weed".into()));
        weed.args(["server", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]);
        weed.args([
            "-dir=.",
            "-s3",
            "-s3.config=s3.json",
            "-s3.port.iceberg=0",
            "-master.electionTimeout=1s",
        ]);
        weed.args(["-master.volumeSizeLimitMB=1024", "-volume.max=32", "-volume.minFreeSpace=100MiB"]);
        weed.args(["-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"]);
        weed.args(PORTS.iter().zip(ports).map(|(name, port)| format!("-{name}={port}")));
        weed.current_dir(folder.path("")).stderr(File::create(folder.path("log")).unwrap());
        let [s3, filer] = [0, 1].map(|index| format!("http://127.0.0.1:{}", ports[index]));
        let mut server = Server { process: weed.spawn().expect("SeaweedFS is installed"), folder, s3, filer };
        wait_until("SeaweedFS takes files", || {
            let has_ended = server.process.try_wait().unwrap().is_some();
            assert!(!has_ended, "{}", std::fs::read_to_string(server.folder.path("log")).unwrap());
            let client = client();
            client.get(format!("{}/status", server.s3)).call().is_ok()
                && client.put(format!("{}/buckets/team/ready", server.filer)).send(&[0; 4096][..]).is_ok()
        });
        server
    }

    fn cache(&self, prefix: &'static str) -> Prefix<'_> {
        Prefix(self, prefix)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// The server binds some ports only after seconds, so they lie below those that the system hands out meanwhile.
fn free_port() -> u16 {
    static TRIED: AtomicU16 = AtomicU16::new(0);
    let first = 20_000 + (std::process::id() % 100) as u16 * 100;
    let mut ports = std::iter::repeat_with(|| first + TRIED.fetch_add(1, Relaxed));
    ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

fn client() -> ureq::Agent {
    ureq::Agent::config_builder().proxy(None).build().into()
}

struct Prefix<'a>(&'a Server, &'static str);

impl Prefix<'_> {
    fn url(&self, name: &str) -> String {
        format!("{}/buckets/team/{}/v1/{name}", self.0.filer, self.1)
    }
}

impl Remote for Prefix<'_> {
    fn environment(&self) -> Vec<(&'static str, String)> {
        vec![
            ("ENGINE_REMOTE", format!("s3://team/{}", self.1)),
            ("AWS_ENDPOINT_URL", self.0.s3.clone()),
            ("AWS_METADATA_ENDPOINT", self.0.s3.clone()),
            ("AWS_ACCESS_KEY_ID", "tester".into()),
            ("AWS_SECRET_ACCESS_KEY", "sesame".into()),
        ]
    }

    fn list(&self, folder: &str) -> Vec<String> {
        let answer =
            client().get(self.url(folder) + "/?limit=1000").header("Accept", "application/json").call();
        let listing: Value = match answer {
            Err(ureq::Error::StatusCode(404)) => Value::Null,
            answer => serde_json::from_reader(answer.unwrap().into_body().into_reader()).unwrap(),
        };
        let paths = listing["Entries"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|entry| entry["FullPath"].as_str().unwrap());
        paths.map(|path| path.rsplit('/').next().unwrap().to_owned()).collect()
    }

    fn get(&self, name: &str) -> Vec<u8> {
        client().get(self.url(name)).call().unwrap().into_body().read_to_vec().unwrap()
    }

    fn set(&self, name: &str, bytes: Option<&[u8]>) {
        let url = self.url(name);
        bytes.map_or_else(|| client().delete(&url).call(), |bytes| client().put(&url).send(bytes)).unwrap();
    }
}

/// One test, because the server takes seconds to start.
#[test]
#[ignore = "needs SeaweedFS"]
fn a_real_bucket_survives_rivals_damage_and_wrong_keys() {
    let server = Server::start();
    scenarios::an_empty_workspace_computes_nothing_and_fetches_only_what_it_needs(&server.cache("lazy"));
    scenarios::a_longer_run_continues_from_a_state_that_another_machine_kept(&server.cache("a/b"));
    scenarios::writers_at_once_leave_a_cache_that_agrees_with_itself(&server.cache("rivals"));
    scenarios::push_and_pull_move_results_and_read_only_writes_nothing(&server.cache("push"));
    assert_eq!(scenarios::damage_is_noticed_and_repaired(&server.cache("damage")), 21);

    let (remote, sandbox) =
        (server.cache("keys"), colleague(&json!({"only": sh("echo one > out", json!({}))})));
    let call = |arguments: &[&str], name, value: &str| {
        Call::of(remote.command(&sandbox, arguments).env(name, value))
    };
    call(&["run", "pipeline.json"], "AWS_SECRET_ACCESS_KEY", "wrong").fails(0, &["SignatureDoesNotMatch"]);
    call(&["push"], "AWS_ACCESS_KEY_ID", "stranger").fails(1, &["InvalidAccessKeyId"]);
    call(&["push"], "ENGINE_REMOTE", "s3://misspelt").fails(1, &["NoSuchBucket"]);
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    call(&["push"], "AWS_ENDPOINT_URL", &format!("http://{}", silent.local_addr().unwrap()))
        .fails(1, &["does not answer"]);
    call(&["push"], "ENGINE_REMOTE", "s3://team/with spaces é").fails(0, &["uploaded 1 result"]);
}

#[test]
#[ignore = "needs SeaweedFS and 4 GB of disk"]
fn a_gigabyte_arrives_whole_after_its_upload_was_cut() {
    let server = Server::start();
    let (remote, steps) =
        (server.cache("large"), json!({"large": sh("head -c 1000000000 /dev/urandom > out", json!({}))}));
    let writer = colleague(&steps);
    writer.run(&[]).succeeds();
    let mut run = remote.start(&writer, &[]);
    for parts in (1..=60).step_by(10).chain([60]) {
        wait_until("more of the 120 parts are there", || {
            // Listing without a pause would take the cores that the upload needs.
            std::thread::sleep(Duration::from_millis(50));
            remote.list("objects").len() >= parts
        });
    }
    run.kill().and_then(|()| run.wait()).unwrap();
    let reader = colleague(&steps);
    assert_eq!(
        remote.engine(&reader, &["pull", "pipeline.json", "--json"]).succeeds().statuses(),
        "large:pending"
    );

    let timed = |sandbox: &Sandbox| {
        let (started, run) = (Instant::now(), remote.run(sandbox, &[]).succeeds());
        println!("{} in {:.1?}", run.stderr.lines().last().unwrap(), started.elapsed());
        assert_eq!(run.statuses(), "large:cached");
        Digest::of_file(&run.result("large").join("out")).unwrap()
    };
    let sent = timed(&writer);
    drop(writer);
    assert_eq!((timed(&reader), remote.list("objects").len()), (sent, 120));
}
