use std::collections::BTreeMap;
use std::path::Path;

use rsjsonnet_front::Session;
use rsjsonnet_lang::arena::Arena;
use rsjsonnet_lang::program::Value;

use crate::{Error, Result};

/// Evaluates a file to JSON. The library prints its own errors, with their place and stack.
pub(super) fn evaluate(path: &Path, variables: &[String]) -> Result<String> {
    let split = |text: &'_ String| {
        let pair = text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned()));
        pair.ok_or_else(|| Error::new(format!("`-D {text}` has no value")).hint("write -D NAME=VALUE"))
    };
    let variables: BTreeMap<String, String> = variables.iter().map(split).collect::<Result<_>>()?;
    let arena = Arena::new();
    let mut session = Session::new(&arena);
    session.set_max_trace(10);
    for (name, value) in variables {
        let program = session.program_mut();
        let value = program.value_to_thunk(&Value::string(&value));
        program.add_ext_var(program.intern_str(&name), &value);
    }
    let value = session.load_real_file(path).and_then(|thunk| session.eval_value(&thunk));
    let json = value.and_then(|value| session.manifest_json(&value, true));
    json.ok_or_else(|| {
        Error::new(format!("cannot evaluate `{}`; the cause is on standard error", path.display()))
    })
}
