use crate::sandbox::Sandbox;
use serde_json::json;

#[test]
fn a_second_run_is_cached() {
    let sandbox = Sandbox::new();
    sandbox.pipeline(json!({"a": {"type": "shell_step", "shell_command": ["sh", "-c", r#"echo '{"x": 1}' > "$ENGINE_OUTPUT/metrics.json""#]}}));
    assert_eq!(sandbox.run(&[]).succeeds().statuses(), "a:ran");
    assert_eq!(sandbox.run(&[]).succeeds().metrics("a")["x"], 1);
    assert!(sandbox.engine(&["run", "pipeline.json"]).succeeds().stdout.contains("1 cached"));
}
