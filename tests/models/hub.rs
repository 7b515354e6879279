//! `hf://` addresses, on a hub of our own on loopback.

use std::collections::BTreeMap;
use std::fs;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::fixtures::{prose, small, steps, with};
use super::pretrained::{checkpoint, pretrained, shard};
use crate::sandbox::{Call, Sandbox};
use crate::web::{response, serve};

const WEIGHTS: &str = "/org/net/resolve/c0ffee/model.safetensors";

/// Serves the checkpoint `org/net`, which it has just trained.
struct Hub {
    sandbox: Sandbox,
    data: Value,
    endpoint: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    pages: BTreeMap<String, Vec<u8>>,
    /// The head of each request.
    requests: Vec<String>,
    /// The `RateLimit` headers with which the next requests are turned away.
    limits: Vec<&'static str>,
}

impl Hub {
    fn start() -> Self {
        let (sandbox, state) = (Sandbox::new(), Arc::<Mutex<State>>::default());
        let served = state.clone();
        let address = serve(move |request| {
            let mut state = served.lock().unwrap();
            state.requests.push(request.headers.join("\n"));
            if request.path.contains("/old-net/") {
                let moved = request.path.replace("/old-net/", "/org/net/");
                return response(&format!("307 Temporary Redirect\r\nLocation: {moved}"), "");
            }
            if let Some(limit) = state.limits.pop() {
                return response(&format!("429 Too Many Requests\r\nRateLimit: {limit}"), "");
            }
            let next = format!("{}?cursor=2", request.path);
            let link = format!("\r\nLink: <https://upstream.invalid{next}>; rel=\"next\"");
            let status = format!("200 OK{}", if state.pages.contains_key(&next) { &link } else { "" });
            state
                .pages
                .get(&request.path)
                .map_or_else(|| response("404 Not Found", ""), |body| response(&status, body))
        });
        let data = prose(&sandbox);
        checkpoint(&sandbox, &data, small("gpt", json!({})));
        let hub = Hub { sandbox, data, endpoint: format!("http://{address}/"), state };
        hub.publish("c0ffee");
        hub
    }

    /// Makes the folder `checkpoint` a commit, which `main` then names.
    fn publish(&self, commit: &str) {
        let pages = &mut self.state.lock().unwrap().pages;
        let mut tree = vec![json!({"type": "file", "path": "pytorch_model.bin"})];
        for entry in fs::read_dir(self.sandbox.path("checkpoint")).unwrap().flatten() {
            let (name, bytes) = (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap());
            let sha256: String = Sha256::digest(&bytes).iter().map(|byte| format!("{byte:02x}")).collect();
            tree.push(json!({"type": "file", "path": name, "lfs": name.ends_with("tensors").then(|| json!({"oid": sha256}))}));
            pages.insert(format!("/org/net/resolve/{commit}/{name}"), bytes);
        }
        for (query, entries) in [("", &tree[..2]), ("?cursor=2", &tree[2..])] {
            pages.insert(
                format!("/api/models/org/net/tree/{commit}{query}"),
                json!(entries).to_string().into(),
            );
        }
        for revision in ["main", commit] {
            pages.insert(
                format!("/api/models/org/net/revision/{revision}"),
                json!({"sha": commit}).to_string().into(),
            );
        }
    }

    fn run(&self, steps: Value) -> Call {
        self.sandbox.pipeline(steps);
        self.engine(&["run", "pipeline.json", "--json"], &[])
    }

    /// Fetches `address` with these variables as well, and runs nothing.
    fn fetch(&self, address: &str, variables: &[(&str, &str)]) -> Call {
        self.sandbox.pipeline(steps(&self.data, pretrained(json!({"path": address})), json!({})));
        self.engine(&["status", "pipeline.json"], variables)
    }

    fn engine(&self, arguments: &[&str], variables: &[(&str, &str)]) -> Call {
        let mut command = self.sandbox.command(arguments);
        Call::of(
            command
                .env("HF_ENDPOINT", &self.endpoint)
                .env("HF_TOKEN", "sesame")
                .env("HF_HOME", "~/home")
                .envs(variables.iter().copied()),
        )
    }

    fn tune(&self, address: &str) -> Call {
        self.run(steps(&self.data, pretrained(json!({"path": address})), json!({})))
    }

    /// The requests since the last call.
    fn requests(&self) -> String {
        std::mem::take(&mut self.state.lock().unwrap().requests).join("\n")
    }
}

#[test]
fn a_checkpoint_is_fetched_once_pinned_and_counts_by_content() {
    let hub = Hub::start();
    let first = hub.tune("hf://org/net").fails(0, &["downloading", "model.safetensors"]);
    let requests = hub.requests();
    assert!(requests.contains("Bearer sesame") && !requests.contains("pytorch_model.bin"), "{requests}");
    let lock = fs::read_to_string(hub.sandbox.path("pipeline.lock")).unwrap();
    assert!(lock.contains("c0ffee") && !lock.contains("sesame") && !lock.contains("null"), "{lock}");

    let config = fs::read_to_string(hub.sandbox.path("checkpoint/config.json")).unwrap();
    hub.sandbox.write("checkpoint/config.json", config.replace("gelu_new", "relu"));
    hub.publish("decade");
    assert_eq!(hub.tune("hf://org/net").succeeds().statuses(), "data:cached model:cached");
    assert_eq!(hub.requests(), "");
    assert_eq!(hub.tune("hf://org/net@c0ffee").succeeds().step("model")["id"], first.step("model")["id"]);
    assert_eq!(hub.tune("hf://org/net@main").succeeds().statuses(), "data:cached model:ran");
    assert!(!hub.requests().contains("model.safetensors"));
}

#[test]
fn predict_asks_the_hub_once() {
    let hub = Hub::start();
    hub.sandbox.write("lines.txt", "a\n");
    let first = hub.engine(&["predict", "hf://org/net", "lines.txt"], &[]);
    assert!(hub.requests().contains("revision/main"));
    let second = hub.engine(&["predict", "hf://org/net", "lines.txt"], &[]);
    assert_eq!(hub.requests(), "");
    assert!(second.code == first.code && first.stderr.ends_with(&second.stderr), "{first:?} {second:?}");
}

#[test]
fn one_file_can_be_named_and_the_usual_cache_saves_a_download() {
    let hub = Hub::start();
    hub.run(json!({"data": with(hub.data.clone(), json!({"tokenizer": "hf://org/net/tokenizer.json"}))}))
        .succeeds();
    let weights = fs::read(hub.sandbox.path("checkpoint/model.safetensors")).unwrap();
    hub.sandbox.write("home/hub/models--org--net/snapshots/c0ffee/model.safetensors", weights);
    let call = hub
        .run(json!({"text": {"type": "generate", "model": "hf://org/net", "prompt": "a", "tokens": 3}}))
        .succeeds();
    assert_eq!(call.text("text", "generated.txt").split(' ').count(), 4);
    assert!(!hub.requests().contains("model.safetensors"));
}

#[test]
fn a_failed_download_names_the_file_and_the_cause_and_pins_nothing() {
    let hub = Hub::start();
    hub.tune("hf://org/../net").fails(2, &["hf://ORG/NAME"]);
    hub.tune("hf://org/other").fails(2, &["`hf://org/other`", "404", "HF_TOKEN"]);
    hub.tune("hf://org/net/tokeniser.json").fails(2, &["did you mean `tokenizer.json`"]);
    let serve = |path: &str, page: &str| hub.state.lock().unwrap().pages.insert(path.into(), page.into());
    serve(WEIGHTS, "cut short");
    hub.tune("hf://org/net").fails(2, &["model.safetensors", "SHA-256"]);
    hub.state.lock().unwrap().pages.remove(WEIGHTS);
    hub.tune("hf://org/net").fails(2, &["model.safetensors", "404"]);
    serve("/api/models/org/net/revision/main", "<html>Sign in to the network</html>");
    hub.tune("hf://org/net").fails(2, &["makes no sense"]);
    serve("/api/models/org/net/revision/main", r#"{"sha": "../.."}"#);
    hub.tune("hf://org/net").fails(2, &["is no commit"]);
    assert!(!hub.sandbox.path("pipeline.lock").exists());

    hub.publish("c0ffee");
    hub.tune("hf://org/net").succeeds();
}

#[test]
fn the_token_is_the_one_that_hugging_faces_client_would_send() {
    let hub = Hub::start();
    hub.sandbox.write("home/token", "saved\n");
    hub.sandbox
        .write("home/stored_tokens", "[oauth-none]\n\n[oauth-work]\nhf_token = worker\nexpires_at = 1\n");
    for (variables, token) in [
        (&[("HUGGING_FACE_HUB_TOKEN", "older")][..], Some("sesame")),
        (&[("HF_TOKEN", ""), ("HUGGING_FACE_HUB_TOKEN", "older")], Some("older")),
        (&[("HF_TOKEN", "")], Some("saved")),
        (&[("HF_PROFILE", "work")], Some("worker")),
        (&[("HF_PROFILE", "none")], None),
        (&[("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")], None),
    ] {
        hub.fetch("hf://org/other", variables).fails(2, &["404"]);
        let requests = hub.requests();
        assert_eq!(requests.lines().find_map(|line| line.split("Bearer ").nth(1)), token, "{variables:?}");
    }
}

#[test]
fn offline_it_asks_nobody_and_takes_what_is_in_the_usual_cache() {
    const OFFLINE: &[(&str, &str)] = &[("HF_HUB_OFFLINE", "1")];
    let (hub, cache) = (Hub::start(), "home/hub/models--org--net");
    hub.fetch("hf://org/net", OFFLINE).fails(2, &["Hugging Face's cache", "HF_HUB_OFFLINE"]);
    hub.sandbox.write(&format!("{cache}/refs/main"), "c0ffee").write(&format!("{cache}/snapshots/note"), "");
    fs::rename(hub.sandbox.path("checkpoint"), hub.sandbox.path(&format!("{cache}/snapshots/c0ffee")))
        .unwrap();
    for address in ["hf://org/net", "hf://org/net@c0ffee", "hf://org/net/tokenizer.json"] {
        hub.fetch(address, OFFLINE).succeeds();
    }
    let pins = || fs::read_to_string(hub.sandbox.path("pipeline.lock")).unwrap();
    let offline: Value = serde_json::from_str(&pins()).unwrap();
    fs::remove_dir_all(hub.sandbox.path("home")).unwrap();
    hub.fetch("hf://org/net", OFFLINE).succeeds();
    fs::remove_dir_all(hub.sandbox.path(".engine")).unwrap();
    hub.fetch("hf://org/net", OFFLINE).fails(2, &["`config.json` is neither"]);
    assert_eq!(hub.requests(), "");

    hub.fetch("hf://org/net@main", &[]).succeeds();
    assert_eq!(serde_json::from_str::<Value>(&pins()).unwrap()["hf://org/net@main"], offline["hf://org/net"]);
}

#[test]
fn only_the_shards_that_the_index_lists_are_fetched() {
    let hub = Hub::start();
    shard(&hub.sandbox, ["first.safetensors", "second.safetensors"]);
    hub.sandbox.write("checkpoint/model-00001-of-00003.safetensors", "of an earlier save");
    hub.publish("decade");
    hub.tune("hf://org/net").succeeds();
    assert!(!hub.requests().contains("00003"));
}

#[test]
fn a_name_needs_no_organisation() {
    let hub = Hub::start();
    let id = |address| hub.tune(address).succeeds().step("model")["id"].clone();
    assert_eq!([id("hf://old-net"), id("hf://old-net@c0ffee")], [id("hf://org/net"), id("hf://org/net")]);
    hub.run(json!({"data": with(hub.data.clone(), json!({"tokenizer": "hf://old-net/tokenizer.json"}))}))
        .succeeds();
}

#[test]
fn an_unsupported_checkpoint_is_refused_before_its_weights_are_fetched() {
    let hub = Hub::start();
    hub.sandbox.write("checkpoint/config.json", r#"{"model_type": "distilbert"}"#).write("lines.txt", "a\n");
    hub.publish("decade");
    for call in [
        hub.run(json!({"text": {"type": "generate", "model": "hf://org/net"}})),
        hub.run(json!({"rows": {"type": "predict", "model": "hf://org/net", "input": "lines.txt"}})),
        hub.engine(&["predict", "hf://org/net", "lines.txt"], &[]),
    ] {
        call.fails(2, &["\"distilbert\" is not supported", "whose `train_steps` may be 0"]);
    }
    hub.sandbox.write("checkpoint/config.json", r#"{"model_type": "distilbert", "quantization_config": {}}"#);
    hub.publish("facade");
    hub.tune("hf://org/net").fails(2, &["quantised"]);
    assert!(!hub.requests().contains("model.safetensors") && !hub.sandbox.path("pipeline.lock").exists());
    // What reads it in another way still gets it.
    hub.run(json!({"data": with(hub.data.clone(), json!({"tokenizer": "hf://org/net"}))})).succeeds();
    assert!(hub.requests().contains("model.safetensors"));
}

#[test]
fn a_pin_without_the_tokenizers_settings_gains_those_of_its_commit() {
    let hub = Hub::start();
    let id = hub.tune("hf://org/net").succeeds().step("model")["id"].clone();
    let path = hub.sandbox.path("pipeline.lock");
    let mut pins: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    pins["hf://org/net"].as_object_mut().unwrap().remove("all_settings").unwrap();
    pins["hf://org/net"]["sha256"].as_object_mut().unwrap().remove("tokenizer_config.json").unwrap();
    hub.sandbox.write("checkpoint/tokenizer_config.json", "{}");
    hub.publish("decade");
    // Once there is a spare lock file, the one beside the pipeline counts as one that cannot be written.
    let digest = engine_core::Digest::of(path.canonicalize().unwrap().as_os_str().as_encoded_bytes());
    for is_writable in [true, false] {
        hub.sandbox.write("pipeline.lock", pins.to_string());
        hub.fetch("hf://org/net", &[("HF_HUB_OFFLINE", "1")]).fails(2, &["lacks the settings"]);
        if !is_writable {
            hub.sandbox.write(&format!(".engine/pins/{digest}.lock"), "{}");
        }
        assert_eq!(hub.tune("hf://org/net").succeeds().step("model")["id"], id);
        assert_eq!(fs::read_to_string(&path).unwrap().contains("tokenizer_config.json"), is_writable);
        hub.requests();
        assert_eq!(hub.tune("hf://org/net").succeeds().step("model")["id"], id);
        assert_eq!(hub.requests(), "");
    }
}

#[test]
fn a_spent_rate_limit_is_waited_out_unless_that_takes_too_long() {
    let hub = Hub::start();
    hub.state.lock().unwrap().limits.push(r#""api";r=0;t=86400"#);
    hub.fetch("hf://org/net", &[("HF_TOKEN", "")]).fails(2, &["429", "86400 s", "HF_TOKEN"]);
    hub.state.lock().unwrap().limits.push(r#""pages";r=9;t=86400, "api"; r=0; t=1"#);
    let started = std::time::Instant::now();
    hub.fetch("hf://org/net", &[]).fails(0, &["asking again in 1 s"]);
    assert!(started.elapsed().as_secs() >= 1);
}
