//! `engine report`: the data in the page, and the server. `browser` looks at the page itself.

#[cfg(unix)]
mod secrets;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Child;

use super::*;
use crate::sandbox::wait_until;

/// A process that would not end by itself. It is killed when this is dropped.
pub(super) struct Background(pub Child);

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Starts `engine report --serve`, and returns it with its host and port.
pub(super) fn serve(sandbox: &Sandbox) -> (Background, String) {
    let mut server =
        Background(sandbox.command(&["report", "--serve", "--port", "0", "--json"]).spawn().unwrap());
    let line = BufReader::new(server.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let url = serde_json::from_str::<Value>(&line).unwrap()["url"].as_str().unwrap().to_owned();
    (server, url.strip_prefix("http://").unwrap().trim_end_matches('/').to_owned())
}

/// Writes a pipeline that trains until it is stopped.
pub(super) fn endless(sandbox: &Sandbox) -> &Sandbox {
    let model = json!({"model": {"type": "mlp", "hidden": [256, 256]}, "train_steps": 100_000_000, "device_count": 1});
    sandbox.pipeline(json!({"data": table("kind"), "model": train(model)}))
}

/// The status and the body of the answer to `request`, which is a method and a path.
fn ask(address: &str, request: &str, host: &str) -> (u16, String) {
    let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    write!(stream, "{request} HTTP/1.0\r\nHost: {host}\r\n\r\n").unwrap();
    stream.read_to_string(&mut answer).unwrap();
    (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.to_owned())
}

/// The page that `engine report ARGUMENTS` writes, and the data in it.
pub(super) fn report(sandbox: &Sandbox, arguments: &[&str]) -> (String, Value) {
    sandbox.engine(&[&["report"], arguments].concat()).succeeds();
    let page = std::fs::read_to_string(sandbox.path("report.html")).unwrap();
    let data = page.split_once(r#"type="application/json">"#).unwrap().1.split_once("</script>").unwrap().0;
    (page.clone(), serde_json::from_str(data).unwrap())
}

/// The last update in the first curve of the first run's `model`, or 0.
fn last_update(data: &Value) -> u64 {
    let steps = data["runs"][0]["steps"].as_array().into_iter().flatten();
    let curves =
        steps.filter_map(|step| step["curves"].as_str()).map(|name| &data["pieces"][name]["curves"][0]);
    let strides = curves.flat_map(|curve| curve["strides"].as_array()).flatten();
    strides.map(|run| run[0].as_u64().unwrap() * run[1].as_u64().unwrap()).sum()
}

#[test]
fn the_default_is_the_latest_pipeline_and_a_cached_or_continued_run_has_its_whole_curve() {
    let sandbox = with_table();
    sandbox.engine(&["report"]).fails(2, &["there are no runs"]);
    sandbox.write("other.json", json!({"steps": {"data": table("kind")}}).to_string());
    sandbox.engine(&["run", "other.json", "-n", "other"]).succeeds();
    sandbox.pipeline(json!({"data": table("kind"), "model": train(json!({"train_steps": 20}))}));
    sandbox.run(&["-n", "short"]).succeeds();
    for name in ["continued", "cached"] {
        sandbox.run(&["-n", name, "-o", "steps.model.train_steps=30"]).succeeds();
        assert_eq!(last_update(&report(&sandbox, &[name]).1), 30);
    }
    let runs = |arguments: &[&str]| {
        sandbox.engine(&[&["report", "--json"], arguments].concat()).json()["runs"].clone()
    };
    assert_eq!(runs(&[]), json!(["cached", "continued", "short"]));
    assert_eq!(runs(&["--all"]), json!(["cached", "continued", "short", "other"]));
    assert_eq!(runs(&["short", "other", "short"]), json!(["short", "other"]));
    sandbox.engine(&["report", "shirt"]).fails(2, &["`short`"]);
    sandbox.write("mine.html", "mine").engine(&["report", "-o", "mine.html"]).fails(2, &["not a report"]);
}

#[test]
fn users_text_cannot_leave_the_data_and_a_damaged_result_is_marked() {
    let (sandbox, label) = (with_table(), "</script><!--\"");
    let table_text = std::fs::read_to_string(sandbox.path("table.csv")).unwrap();
    sandbox.write("table.csv", table_text.replace("middle", "\"</script><!--\"\"\""));
    let steps = json!({"data": table("kind"), "model": train(json!({})), "score": eval("model", json!({}))});
    let model = sandbox.pipeline(steps).run(&[]).succeeds().result("model");
    std::fs::remove_file(model.join("history.jsonl")).unwrap();

    let (page, data) = report(&sandbox, &[]);
    let steps = &data["runs"][0]["steps"];
    let diagnosis = &data["pieces"][steps[2]["files"]["diagnosis.json"].as_str().unwrap()];
    assert!(diagnosis["confusion_matrix"]["labels"].as_array().unwrap().contains(&json!(label)));
    assert!(!page.contains(label) && !page.contains(sandbox.path("").to_str().unwrap()));
    assert!(steps[1]["error"].as_str().unwrap().contains("`history.jsonl` is missing"));
}

#[test]
fn the_ranking_of_select_best_names_the_steps_of_each_candidate() {
    let sandbox = with_table();
    let optimizers = json!([{"learning_rate": 0, "type": "sgd"}, {"learning_rate": 0.05, "type": "adamw"}]);
    let model = train(json!({"train_steps": 30, "sweep": {"optimizer": optimizers, "seed": [1, 2]}}));
    let best =
        json!({"type": "select_best", "from": {"ref": "trial"}, "metric": "loss", "average_over": ["seed"]});
    let trial = eval("model", json!({"split": "validation"}));
    let steps = json!({"data": table("kind"), "model": model, "trial": trial, "best": best});
    let run = sandbox.pipeline(steps).run(&[]).succeeds();

    let (_, data) = report(&sandbox, &[]);
    let best = data["runs"][0]["steps"].as_array().unwrap().last().unwrap();
    let candidates = &data["pieces"][best["ranking"].as_str().unwrap()]["candidates"];
    let ids = |optimizer: &Value| {
        json!([1, 2].map(|seed| run.step(&format!("trial[optimizer={optimizer},seed={seed}]"))["id"].clone()))
    };
    assert_eq!(
        [&candidates[0]["steps"], &candidates[1]["steps"]],
        [&ids(&optimizers[1]), &ids(&optimizers[0])]
    );
    assert_eq!(candidates[0]["value"], run.metrics("best")["loss"]);
}

#[test]
fn the_server_answers_only_its_own_names_and_only_with_the_report() {
    let sandbox = with_table();
    let (_server, address) = serve(&sandbox);
    assert!(address.starts_with("127.0.0.1:"));
    let status = |request, host| ask(&address, request, host).0;
    assert_eq!(
        [&address, "localhost:9000", "LOCALHOST", "[::1]"].map(|host| status("GET /", host)),
        [200; 4]
    );
    let foreign = [
        "example.org",
        "localhost.example.org",
        "127.0.0.1:1.example.org",
        "",
        "localhost\r\nHost: example.org",
    ];
    assert_eq!(foreign.map(|host| status("GET /", host)), [403; 5]);
    let others = ["GET /table.csv", "GET /../table.csv", "GET /.engine/format", "GET /changes?since=x"];
    assert_eq!(others.map(|request| status(request, "localhost")), [404; 4]);
    assert_eq!(status("POST /", "localhost"), 405);
    let port = address.split_once(':').unwrap().1;
    sandbox.engine(&["report", "--serve", "--port", port]).fails(1, &["cannot listen on port", "--port"]);
}

#[test]
fn a_run_is_served_while_it_trains_and_keeps_its_curve_when_killed() {
    let sandbox = with_table();
    let (_server, address) = serve(&sandbox);
    let changes = |since: &Value| -> Value {
        serde_json::from_str(&ask(&address, &format!("GET /changes?since={since}"), "localhost").1).unwrap()
    };
    let run = Background(endless(&sandbox).start(&["-n", "long"]));
    wait_until("a curve is served", || last_update(&changes(&json!(0))) > 0);
    let live = &changes(&json!(0))["runs"][0];
    assert_eq!([&live["name"], &live["state"]], ["long", "running"]);
    drop(run);

    let served = changes(&json!(0));
    assert_eq!(served["runs"][0]["state"], "killed");
    assert_eq!(last_update(&report(&sandbox, &[]).1), last_update(&served));
    let later = changes(&served["version"]);
    assert_eq!((&later["runs"], &later["pieces"]), (&Value::Null, &json!({})));
}

#[cfg(unix)]
#[test]
fn results_that_stay_in_a_shared_cache_are_shown_without_being_fetched() {
    let lines = r#"echo '{"step": 7, "loss": 1}' > history.jsonl; echo hello > generated.txt"#;
    let steps = json!({
        "script": crate::scripts::sh(lines, json!({})),
        "last": crate::scripts::sh("true", json!({"inputs": {"from": {"ref": "script"}}})),
    });
    let (first, second) = (Sandbox::new(), Sandbox::new());
    let cache = first.write("cache/.keep", "").path("cache");
    let remote = ["--remote", cache.to_str().unwrap()];
    first.pipeline(steps.clone()).run(&remote).succeeds();
    second.pipeline(steps).run(&remote).succeeds();

    let (_, data) = report(&second, &remote);
    let script = &data["runs"][0]["steps"][0];
    assert_eq!(last_update(&data), 7);
    assert_eq!(data["pieces"][script["files"]["generated.txt"].as_str().unwrap()], "hello\n");
    let events = second.engine(&[&["tensorboard", "--json"][..], &remote].concat()).succeeds();
    assert_eq!(events.json()["files"].as_array().unwrap().len(), 1);
    assert!(!second.path(".engine/results").join(script["result"].as_str().unwrap()).exists());
}
