//! Jsonnet to JSON, within limits on time and memory.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use bytesize::ByteSize;
use rsjsonnet_front::Session;
use rsjsonnet_lang::arena::Arena;
use rsjsonnet_lang::program::Value;

use crate::machine::{Usage, available_memory};
use crate::{Error, Result};

const MOST_TIME: Duration = Duration::from_secs(20);
const MOST_MEMORY: u64 = 2 << 30;

/// The library's parser recurses into nested expressions, at most once for each byte. A stack that is larger
/// than the limit on memory cannot overflow before that is noticed, and takes only what is used of it.
fn stack_bytes(path: &Path, most_memory: u64) -> usize {
    let for_nesting = path.metadata().map_or(0, |metadata| metadata.len()).saturating_mul(4096);
    ((64 << 20) + for_nesting.min(most_memory + (256 << 20))) as usize
}

/// Evaluates a file to JSON. The library prints its own errors, with their place and stack.
///
/// It limits recursion and nothing else, and cannot be stopped. So it gets a thread of its own, which is left
/// behind if it goes past a limit.
pub(super) fn evaluate(path: &Path, variables: &[String]) -> Result<String> {
    let split = |text: &'_ String| {
        let pair = text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned()));
        pair.ok_or_else(|| Error::new(format!("`-D {text}` has no value")).hint("write -D NAME=VALUE"))
    };
    let variables: BTreeMap<String, String> = variables.iter().map(split).collect::<Result<_>>()?;
    let refusal = |why: &str| Error::new(format!("cannot evaluate `{}`{why}", path.display()));
    let (before, most_memory) = (Usage::now(), MOST_MEMORY.min(available_memory() / 2));
    let ((sender, receiver), file) = (mpsc::channel(), path.to_owned());
    let thread = std::thread::Builder::new().stack_size(stack_bytes(path, most_memory));
    thread.spawn(move || sender.send(run(&file, variables)))?;
    loop {
        match receiver.recv_timeout(Duration::from_millis(10)) {
            Err(RecvTimeoutError::Timeout) => {}
            ended => return ended.ok().flatten().ok_or_else(|| refusal("; the cause is on standard error")),
        }
        let used = Usage::now();
        let limit = if used.processor.saturating_sub(before.processor) > MOST_TIME {
            format!("{} s of processor time", MOST_TIME.as_secs())
        } else if used.memory.saturating_sub(before.memory) > most_memory {
            format!("{} of memory", ByteSize(most_memory))
        } else {
            continue;
        };
        return Err(refusal(&format!(" within {limit}")).hint("look for endless recursion or a huge range"));
    }
}

fn run(path: &Path, variables: BTreeMap<String, String>) -> Option<String> {
    let arena = Arena::new();
    let mut session = Session::new(&arena);
    session.set_max_trace(10);
    for (name, value) in variables {
        let program = session.program_mut();
        let value = program.value_to_thunk(&Value::string(&value));
        program.add_ext_var(program.intern_str(&name), &value);
    }
    let thunk = session.load_real_file(path)?;
    let value = session.eval_value(&thunk)?;
    session.manifest_json(&value, true)
}
