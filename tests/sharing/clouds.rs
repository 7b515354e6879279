//! Bad days with a bucket, and where credentials come from and go. The servers are mocks on loopback.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use engine_workspace::Listing;

use super::*;
use crate::sandbox::wait_until;
use crate::web::{Request, response, serve};

const KEYS: [(&str, &str); 3] = [
    ("AWS_ACCESS_KEY_ID", "sesame-id"),
    ("AWS_SECRET_ACCESS_KEY", "sesame-key"),
    ("AWS_SESSION_TOKEN", "sesame-token"),
];

/// A bucket in memory, and a metadata service.
struct Cloud {
    bucket: String,
    metadata: String,
    objects: Arc<Mutex<BTreeMap<String, Vec<u8>>>>,
    metadata_calls: Arc<AtomicUsize>,
}

impl Cloud {
    /// `interfere` may answer in the bucket's place.
    fn start(interfere: impl Fn(&Request) -> Option<Vec<u8>> + Send + Sync + 'static) -> Self {
        let (objects, metadata_calls) =
            (Arc::<Mutex<BTreeMap<_, Vec<u8>>>>::default(), Arc::<AtomicUsize>::default());
        let (stored, calls) = (objects.clone(), metadata_calls.clone());
        let bucket = serve(move |request| {
            const OK: &str = "200 OK\r\nETag: \"1\"\r\nLast-Modified: Thu, 01 Jan 2026 00:00:00 GMT";
            interfere(&request).unwrap_or_else(|| {
                let mut objects = stored.lock().unwrap();
                if request.method == "PUT" {
                    objects.insert(request.path, request.body);
                    return response(OK, "");
                }
                objects
                    .get(&request.path)
                    .map_or_else(|| response("404 Not Found", ""), |bytes| response(OK, bytes))
            })
        });
        let metadata = serve(move |request| {
            calls.fetch_add(1, Relaxed);
            let credentials = json!({
                "AccessKeyId": "machine", "SecretAccessKey": "s", "Token": "t", "Expiration": "2999-01-01T00:00:00Z",
                "access_token": "machine", "expires_in": 3600,
            });
            let is_name = request.method == "PUT" || request.path.ends_with("security-credentials/");
            response("200 OK", if is_name { "role".to_owned() } else { credentials.to_string() })
        });
        Cloud { bucket, metadata, objects, metadata_calls }
    }

    /// A call in which every address of both clouds is one of these mocks.
    fn command(&self, sandbox: &Sandbox, arguments: &[&str]) -> Command {
        let mut command = sandbox.command(arguments);
        command.envs(
            ["AWS_ENDPOINT_URL", "GOOGLE_BASE_URL"].map(|name| (name, format!("http://{}", self.bucket))),
        );
        command.envs(["GCE_METADATA_HOST", "GCE_METADATA_IP"].map(|name| (name, &self.metadata)));
        command.env("AWS_METADATA_ENDPOINT", format!("http://{}", self.metadata));
        command
    }

    fn run(&self, sandbox: &Sandbox, remote: &str) -> Command {
        self.command(sandbox, &["run", "pipeline.json", "--json", "--remote", remote])
    }
}

/// Refuses what is not authorised by `who`, and quotes the request as S3 does.
fn admitting(who: &'static str) -> Cloud {
    Cloud::start(move |request| {
        let refusal =
            format!("<Error><Code>InvalidAccessKeyId</Code><Request>{:?}</Request></Error>", request.headers);
        (!request.header("authorization").unwrap_or("").contains(who))
            .then(|| response("403 Forbidden", refusal))
    })
}

#[track_caller]
fn assert_no_secret(sandbox: &Sandbox, call: &Call) {
    let files = Listing::of(&sandbox.path(".engine"), None).unwrap_or_default().files;
    let texts =
        files.iter().map(|file| String::from_utf8_lossy(&std::fs::read(&file.path).unwrap()).into_owned());
    texts.chain([format!("{call:?}")]).for_each(|text| assert!(!text.contains("sesame"), "{text}"));
}

#[test]
fn the_metadata_service_is_asked_only_on_request() {
    for remote in ["s3://team/cache", "gs://team/cache"] {
        let (cloud, sandbox) = (admitting("machine"), colleague(&chain()));
        Call::of(&mut cloud.run(&sandbox, remote)).fails(0, &["no credentials", "--instance-credentials"]);
        assert_eq!(cloud.metadata_calls.load(Relaxed), 0);
        Call::of(cloud.run(&sandbox, remote).arg("--instance-credentials")).fails(0, &["uploaded 3 results"]);
    }
}

#[test]
fn google_cloud_storage_serves_a_colleague() {
    let cloud = admitting("Bearer sesame");
    for statuses in ["first:ran second:ran third:ran", "first:cached second:cached third:cached"] {
        let sandbox = colleague(&chain());
        let run =
            Call::of(cloud.run(&sandbox, "gs://team/a b").env("GOOGLE_BEARER_TOKEN", "sesame")).succeeds();
        assert_eq!((run.statuses(), run.text("third", "out")), (statuses.into(), "one\ntwo\n".into()));
        assert_no_secret(&sandbox, &run);
    }
}

/// A server of tokens that checks each request as Google's would, and a file of credentials that names it.
fn external_account(source: impl Fn(&str) -> Value, impersonates: bool) -> (Sandbox, Arc<AtomicUsize>) {
    let exchanges = Arc::new(AtomicUsize::new(0));
    let counted = exchanges.clone();
    let server = serve(move |request| {
        let (body, by) = (String::from_utf8_lossy(&request.body), request.header("authorization"));
        let is_exchange = ["grant-type%3Atoken-exchange", "audience=%2F%2Fpool", "subject_token=sesame-id"];
        let answer = match request.path.as_str() {
            "/id?audience=pool" if by == Some("Bearer sesame-job") => json!({"value": "sesame-id"}),
            "/token" if is_exchange.iter().all(|part| body.contains(part)) => {
                counted.fetch_add(1, Relaxed);
                json!({"access_token": if impersonates { "sesame-pool" } else { "sesame-access" }, "expires_in": 3600})
            }
            "/robot:generateAccessToken" if by == Some("Bearer sesame-pool") => {
                json!({"accessToken": "sesame-access"})
            }
            _ => {
                return response(
                    "400 Bad Request",
                    json!({"error": "invalid_grant", "echo": body}).to_string(),
                );
            }
        };
        response("200 OK", answer.to_string())
    });
    let credentials = json!({
        "type": "external_account",
        "audience": "//pool",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": format!("http://{server}/token"),
        "service_account_impersonation_url": impersonates.then(|| format!("http://{server}/robot:generateAccessToken")),
        "credential_source": source(&server),
    });
    let sandbox = colleague(&chain());
    sandbox.write("credentials.json", credentials.to_string()).write("id", "sesame-id\n");
    (sandbox, exchanges)
}

#[test]
fn an_external_account_signs_in_and_a_bearer_token_comes_before_it() {
    let run = |sandbox: &Sandbox, more: &[&str], token: &str, words: &str| {
        let mut command = admitting("Bearer sesame-access").run(sandbox, "gs://team");
        command
            .args(more)
            .env("GOOGLE_APPLICATION_CREDENTIALS", "credentials.json")
            .env("GOOGLE_BEARER_TOKEN", token);
        assert_no_secret(sandbox, &Call::of(&mut command).fails(0, &[words]));
    };
    let (sandbox, exchanges) = external_account(|_| json!({"file": "id"}), false);
    run(&sandbox, &[], "", "uploaded 3");
    assert_eq!(exchanges.load(Relaxed), 1);
    run(sandbox.write("id", "sesame-old"), &[], "", "400 Bad Request invalid_grant");

    let format = json!({"type": "json", "subject_token_field_name": "value"});
    let from_url = |server: &str| json!({"url": format!("http://{server}/id?audience=pool"), "headers": {"Authorization": "Bearer sesame-job"}, "format": format});
    let (sandbox, _) = external_account(from_url, true);
    run(&sandbox, &[], "", "--instance-credentials");
    run(&sandbox, &["--instance-credentials"], "", "uploaded 3");

    let (sandbox, _) = external_account(|_| json!({"executable": {"command": "false"}}), false);
    run(&sandbox, &[], "", "set GOOGLE_BEARER_TOKEN");
    run(&sandbox, &[], "sesame-access", "uploaded 3");
}

#[test]
fn keys_and_region_come_from_a_profile() {
    let (cloud, sandbox) = (admitting("/eu-north-1/"), colleague(&chain()));
    sandbox.write(".aws/credentials", "[lab]\r\naws_access_key_id = a\r\naws_secret_access_key=b/c+d=\r\n");
    sandbox
        .write(".aws/config", "[default]\nregion = us-west-2\n# ours\n[profile lab]\nregion = eu-north-1\n");
    Call::of(cloud.run(&sandbox, "s3://team").env("AWS_PROFILE", "lab").env("AWS_ACCESS_KEY_ID", ""))
        .fails(0, &["uploaded 3"]);
}

#[test]
fn refusals_are_explained_and_credentials_reach_no_output() {
    let (cloud, sandbox) = (admitting("someone else"), colleague(&chain()));
    let run = Call::of(cloud.run(&sandbox, "s3://team").envs(KEYS))
        .fails(0, &["403 Forbidden: InvalidAccessKeyId", "credentials"]);
    assert_eq!(
        (run.statuses(), run.stderr.matches("warning").count()),
        ("first:ran second:ran third:ran".into(), 1)
    );
    assert_no_secret(&sandbox, &run);
    let push = || {
        let mut command = cloud.command(&sandbox, &["push", "--json", "--remote", "s3://team"]);
        command.envs(KEYS);
        command
    };
    let endpoint = format!("http://me:sesame@{}", cloud.bucket);
    for (name, value, words) in [
        ("AWS_SESSION_TOKEN", "sesame\nx", "unusual character"),
        ("AWS_ENDPOINT_URL", &endpoint, "no password"),
        ("AWS_ENDPOINT_URL", &format!("http://{}000", cloud.bucket), "must be an address"),
        ("AWS_REGION", "\"eu-west-1\"", "not a name such as"),
    ] {
        assert_no_secret(&sandbox, &Call::of(push().env(name, value)).fails(1, &[words]));
    }
    for address in
        ["s3://me:sesame@team", "s3://me:sesame/x@team", "ftp://me:sesame@team", "s3://", "s3://team/a/../b"]
    {
        assert_no_secret(
            &sandbox,
            &Call::of(cloud.run(&sandbox, address).envs(KEYS)).fails(2, &["s3://BUCKET/PREFIX"]),
        );
    }
    let moved = Cloud::start(|_| Some(response("301 Moved\r\nx-amz-bucket-region: eu-west-1", "")));
    Call::of(moved.run(&sandbox, "s3://team").envs(KEYS)).fails(0, &["region is eu-west-1", "AWS_REGION"]);
}

#[test]
fn credentials_that_have_expired_are_named_as_the_cause() {
    for refusal in
        ["<Error><Code>ExpiredToken</Code></Error>", r#"{"error": "invalid_grant", "token": "sesame"}"#]
    {
        let cloud = Cloud::start(move |_| {
            Some(response("400 Bad Request\r\nx-amz-bucket-region: us-east-1", refusal))
        });
        let sandbox = colleague(&chain());
        let run = Call::of(cloud.run(&sandbox, "s3://team").envs(KEYS)).fails(0, &["log in again"]);
        assert_no_secret(&sandbox, &run);
    }
}

#[test]
fn credentials_that_only_read_still_fetch() {
    let is_locked = Arc::new(AtomicBool::new(false));
    let locked = is_locked.clone();
    let cloud = Cloud::start(move |request| {
        (locked.load(Relaxed) && request.method == "PUT").then(|| response("403 Forbidden", ""))
    });
    Call::of(cloud.run(&colleague(&chain()), "s3://team").envs(KEYS)).succeeds();
    is_locked.store(true, Relaxed);
    let mut steps = chain();
    steps["first"] = sh("echo  one > out", json!({}));
    let run = Call::of(cloud.run(&colleague(&steps), "s3://team").envs(KEYS)).fails(0, &["cannot write to"]);
    assert_eq!(run.statuses(), "first:ran second:cached third:cached");
}

#[test]
fn a_server_that_hangs_up_is_named_and_not_asked_for_each_step() {
    let calls = Arc::new(AtomicUsize::new(0));
    let counted = calls.clone();
    let cloud = Cloud::start(move |_| Some(counted.fetch_add(1, Relaxed)).map(|_| Vec::new()));
    let run = Call::of(cloud.run(&colleague(&chain()), "s3://team").envs(KEYS))
        .fails(0, &["cannot reach", &cloud.bucket]);
    assert_eq!((run.statuses(), calls.load(Relaxed)), ("first:ran second:ran third:ran".into(), 1));
}

#[test]
fn overload_and_lost_connections_are_retried() {
    let tries = Mutex::new(BTreeMap::<_, usize>::new());
    let cloud = Cloud::start(move |request| {
        let mut tries = tries.lock().unwrap();
        let count = tries.entry((request.method.clone(), request.path.clone())).or_default();
        *count += 1;
        let cut = b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nfew".to_vec();
        (request.path.contains("objects") && *count == 1)
            .then(|| if request.method == "PUT" { response("503 Slow Down", "") } else { cut })
    });
    for statuses in ["only:ran", "only:cached"] {
        let sandbox = colleague(&json!({"only": sh("echo one > out", json!({}))}));
        let run = Call::of(cloud.run(&sandbox, "s3://team").envs(KEYS)).succeeds();
        assert_eq!((run.statuses(), run.stderr.contains("warning")), (statuses.into(), false));
    }
}

#[test]
fn an_upload_that_was_cut_shows_nothing_and_the_next_run_sends_the_rest() {
    let is_cut = Arc::new(AtomicBool::new(true));
    let cut = is_cut.clone();
    let cloud = Cloud::start(move |request| {
        let is_held = request.method == "PUT" && request.path.ends_with(".1") && cut.load(Relaxed);
        is_held.then(|| wait_until("the engine is killed", || !cut.load(Relaxed))).map(|()| Vec::new())
    });
    let steps = json!({"large": sh("yes | head -c 9000000 > out", json!({}))});
    let writer = colleague(&steps);
    let mut run = cloud.run(&writer, "s3://team").envs(KEYS).spawn().unwrap();
    wait_until("the first part is there", || !cloud.objects.lock().unwrap().is_empty());
    run.kill().and_then(|()| run.wait()).unwrap();
    is_cut.store(false, Relaxed);
    assert_eq!(cloud.objects.lock().unwrap().len(), 1);
    let rerun =
        Call::of(cloud.run(&writer, "s3://team").envs(KEYS)).fails(0, &["uploaded 1 result (597.1 KiB)"]);
    let reader = colleague(&steps);
    let fetched = Call::of(cloud.run(&reader, "s3://team").envs(KEYS)).succeeds();
    assert_eq!([rerun.statuses(), fetched.statuses()], ["large:cached"; 2]);
    assert!(fetched.text("large", "out") == rerun.text("large", "out"));
}
