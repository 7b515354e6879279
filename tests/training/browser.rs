//! The report in Chromium. Each test makes runs, and a function of tests/browser.py looks at their page.

use super::diagnosis::squares;
use super::reports::{Background, endless, serve};
use super::*;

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
    sandbox.pipeline(
        json!({"data": table("kind"), "model": model, "score": eval("model", json!({})), "best": best}),
    );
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
fn a_served_page_follows_training_without_a_reload() {
    let sandbox = with_table();
    let (_server, address) = serve(&sandbox);
    let _run = Background(endless(&sandbox).start(&[]));
    sandbox.python("tests/browser.py", &["live", &format!("http://{address}/")]);
}
