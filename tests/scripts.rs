//! Steps made of a line of `sh`.

use serde_json::{Value, json};

/// A `shell_step` that runs `script` in its output folder, with these further fields.
pub fn sh(script: &str, fields: Value) -> Value {
    let mut step = json!({"type": "shell_step", "shell_command": ["sh", "-ec", format!("cd \"$ENGINE_OUTPUT\"; {script}")]});
    step.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    step
}

/// A step that copies the file `out` of another to its own.
pub fn copy_of(step: &str) -> Value {
    sh(r#"cat "$ENGINE_INPUT_FROM/out" > out"#, json!({"inputs": {"from": {"ref": step}}}))
}

/// A step whose metrics are its `params`.
pub fn scored(fields: Value) -> Value {
    sh(r#"echo "$ENGINE_PARAMS" > metrics.json"#, fields)
}

/// A step that gives other bytes each time.
pub fn random(fields: Value) -> Value {
    sh("od -An -N16 -tx1 /dev/urandom > out", fields)
}

/// A step that creates the file `started` in `folder`, and goes on once `go` is there too.
pub fn gated(folder: &std::path::Path, then: &str, mut fields: Value) -> Value {
    fields["env"] = json!({"GATE": folder});
    fields["untracked"] = json!([folder.join("go")]);
    sh(&format!(r#"echo x >> "$GATE/started"; until [ -e "$GATE/go" ]; do sleep 0.01; done; {then}"#), fields)
}

/// Overwrites a stored file, as a careless program might.
pub fn overwrite(path: &std::path::Path, bytes: &[u8]) {
    std::fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o644)).unwrap();
    let modified = path.metadata().unwrap().modified().unwrap();
    std::fs::write(path, bytes).unwrap();
    std::fs::File::open(path).unwrap().set_modified(modified).unwrap();
}
