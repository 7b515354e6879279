//! The report in Chromium. Each test makes runs, and a function of tests/browser.py looks at their page.

use super::diagnosis::squares;
use super::reports::{Background, endless, report, serve};
use super::*;
use crate::sandbox::wait_until;
use crate::scripts::sh;

/// Would run a script, or break out of an attribute, if it were ever taken for HTML.
const HOSTILE: &str = r#"</script><img src=x onerror="alert(1)">'<script>alert(2)</script>"#;

fn look(sandbox: &Sandbox, check: &str) {
    sandbox.engine(&["report"]).succeeds();
    sandbox.python("tests/browser.py", &[check, HOSTILE]);
}

#[test]
#[ignore = "needs Chromium and Playwright"]
fn a_sweep_can_be_hovered_zoomed_sorted_and_compared() {
    let sandbox = with_table();
    let sweep = json!({"optimizer.learning_rate": [0.0001, 0.02, 0.005]});
    let model = train(json!({"train_steps": 60, "validation_split": "validation", "sweep": sweep}));
    let best =
        json!({"type": "select_best", "from": {"ref": "score"}, "metric": "loss", "keep": {"ref": "model"}});
    let score = eval("model", json!({"split": "validation"}));
    sandbox.pipeline(json!({"data": table("kind"), "model": model, "score": score, "best": best}));
    sandbox.run(&[]).succeeds();
    sandbox.write("run.json", sandbox.run(&[]).succeeds().stdout);
    look(&sandbox, "sweep");
}

#[test]
#[ignore = "needs Chromium and Playwright"]
fn users_text_stays_text_in_the_page_and_in_its_csv() {
    let sandbox = with_table();
    let table_text = std::fs::read_to_string(sandbox.path("table.csv")).unwrap();
    sandbox
        .write("table.csv", table_text.replace("middle", &format!("\"{}\"", HOSTILE.replace('"', "\"\""))));
    sandbox.write("text.txt", HOSTILE.repeat(5));
    let (name, gpt) = (
        r#"<img src=x onerror="alert('3')"><script>"#,
        json!({"type": "gpt", "width": 8, "layers": 1, "heads": 1}),
    );
    let script = json!({
        "type": "shell_step",
        "shell_command": ["sh", "-c", r#"echo '{"-gain": -1.5}' > "$ENGINE_OUTPUT/metrics.json""#],
        "params": {"note": ""},
        "sweep": {"params.note": ["=1+1", "+A1", "-2+3", "@SUM(A1)", -4, HOSTILE]},
    });
    sandbox.pipeline(json!({
        "data": table("kind"),
        name: train(json!({})),
        "score": eval(name, json!({})),
        "text": {"type": "data::text", "path": "text.txt", "context": 8},
        "gpt": train(json!({"dataset": {"ref": "text"}, "model": gpt, "train_steps": 2})),
        "sample": {"type": "generate", "model": {"ref": "gpt"}, "prompt": HOSTILE, "tokens": 5},
        "=script": script,
    }));
    sandbox.run(&[]).succeeds();
    look(&sandbox, "text");
}

#[test]
#[ignore = "needs Chromium and Playwright"]
fn residuals_masks_a_scripts_spike_and_a_failure_are_drawn() {
    let sandbox = with_table();
    let line =
        |step: u32| format!("{{\"step\": {step}, \"loss\": {}}}\n", if step == 54_321 { 9 } else { 1 });
    sandbox.write("history.jsonl", (1..=100_000).map(line).collect::<String>());
    let copy = ["sh", "-c", r#"cp "$ENGINE_INPUT_LINES" "$ENGINE_OUTPUT/history.jsonl""#];
    let pictures = json!({"dataset": {"ref": "pictures"}, "model": {"type": "unet", "channels": [4]}});
    sandbox.pipeline(json!({
        "data": table("price"),
        "prices": train(json!({})),
        "errors": eval("prices", json!({})),
        "pictures": squares(&sandbox),
        "unet": train(pictures),
        "overlap": eval("unet", json!({"dataset": {"ref": "pictures"}, "split": "train"})),
        "script": {"type": "shell_step", "shell_command": copy, "inputs": {"lines": "history.jsonl"}},
        "wild": train(json!({"optimizer": {"type": "sgd", "learning_rate": 1e6}, "train_steps": 50})),
    }));
    sandbox.run(&[]).fails(1, &["diverged"]);
    look(&sandbox, "outputs");
}

#[test]
#[ignore = "needs Chromium and Playwright"]
fn the_winner_and_the_best_five_are_those_of_select_best() {
    let sandbox = Sandbox::new();
    let script = r#"x=$(echo "$ENGINE_PARAMS" | tr -dc 0-9); case $x in 01) cost=0;; 11|?2) cost=50;; *) cost=${x#?};; esac
        echo "{\"accuracy\": $cost, \"cost\": $cost}" > metrics.json"#;
    let sweep = json!({"params.x": [1, 2, 3, 4, 5, 6, 7, 8], "params.fold": [0, 1]});
    sandbox.pipeline(json!({
        "trial": sh(script, json!({"sweep": sweep})),
        "best": {"type": "select_best", "from": {"ref": "trial"}, "metric": "cost", "minimize": true},
    }));
    sandbox.run(&[]).succeeds();
    look(&sandbox, "winner");
}

#[test]
#[ignore = "needs Chromium and Playwright"]
fn a_filter_on_a_setting_matches_its_whole_value() {
    let sandbox = with_table();
    let sweep = json!({"seed": [2, 20, 21], "optimizer": ["adam", "adamw"]});
    let model = json!({"model": {"type": "mlp", "hidden": [6, 4]}, "train_steps": 3, "sweep": sweep});
    sandbox.pipeline(json!({"data": table("kind"), "model": train(model)})).run(&[]).succeeds();
    look(&sandbox, "filters");
}

#[test]
#[ignore = "needs Chromium and Playwright"]
fn a_trial_has_the_status_of_the_step_that_fell_short() {
    let sandbox = with_table();
    let script = r#"echo "$ENGINE_PARAMS" | grep 1 > metrics.json"#;
    sandbox.pipeline(json!({
        "data": table("kind"),
        "unscored": train(json!({"train_steps": 2})),
        "score": sh("exit 1", json!({"inputs": {"model": {"ref": "unscored"}}})),
        "script": sh(script, json!({"sweep": {"params.x": [1, 2]}})),
    }));
    sandbox.run(&["-n", "first"]).fails(1, &["`score` failed"]);
    let mut run = Background(endless(&sandbox).start(&["-n", "second"]));
    let is_training = || report(&sandbox, &[]).1["runs"][0]["steps"].to_string().contains(r#""curves":"#);
    wait_until("the second run trains", is_training);
    sandbox.program("kill", &["-INT", &run.0.id().to_string()]).status().unwrap();
    run.0.wait().unwrap();
    look(&sandbox, "statuses");
}

#[test]
#[ignore = "needs Chromium and Playwright"]
fn spikes_gaps_and_validations_stay_at_their_own_updates() {
    let sandbox = Sandbox::new();
    let script = |name: &str, validate_every: i32, loss: fn(i32, f64) -> f64| {
        let line = |step: i32| {
            let validation = format!(r#", "validation": {{"loss": {step}}}"#);
            let validation = if step % validate_every == 0 { &validation } else { "" };
            format!("{{\"step\": {step}, \"loss\": {}{validation}}}\n", loss(step, f64::from(1 + step % 2)))
        };
        sandbox.write(name, (1..=1000).map(line).collect::<String>());
        sh(r#"cp "$ENGINE_INPUT_LINES" history.jsonl"#, json!({"inputs": {"lines": name}}))
    };
    sandbox.pipeline(json!({
        "spike": script("a.jsonl", 40, |step, loss| if step == 300 { 1e20 } else { loss }),
        "diverging": script("b.jsonl", 500, |step, loss| (800..step).fold(loss, |loss, _| loss * 1.5)),
        "gaps": script("c.jsonl", 2000, |step, loss| match step {
            400..500 => f64::NAN,
            900.. => f64::INFINITY,
            _ => loss,
        }),
    }));
    sandbox.run(&[]).succeeds();
    look(&sandbox, "curves");
    look(&sandbox, "smoothing");
}

#[test]
#[ignore = "needs Chromium and Playwright"]
fn a_served_page_follows_training_without_a_reload() {
    let sandbox = with_table();
    let (_server, address) = serve(&sandbox);
    let _run = Background(endless(&sandbox).start(&[]));
    sandbox.python("tests/browser.py", &["live", &format!("http://{address}/")]);
}
