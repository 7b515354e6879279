//! Jsonnet to JSON, within limits on time and memory.

use std::collections::BTreeMap;
use std::path::PathBuf;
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

const LEAST_STACK: usize = 64 << 20;

/// A pipeline in Jsonnet.
#[derive(Clone)]
pub(super) struct File {
    pub path: PathBuf,
    pub text: String,
    /// Whether the file holds exactly `text`, so that the library can read it.
    pub is_as_saved: bool,
}

/// The library's parser recurses into nested expressions, at most once for each byte of the file or of one that
/// it imports. A stack that is larger than the limit on memory cannot overflow before that is noticed, and takes
/// only what is used of it.
fn stack_bytes(text: &str, most_memory: u64) -> usize {
    let for_nesting = if text.contains("import") { u64::MAX } else { text.len() as u64 * 4096 };
    LEAST_STACK + for_nesting.min(most_memory + (256 << 20)) as usize
}

/// Evaluates a file to JSON. The library prints its own errors, with their place and stack.
///
/// It limits recursion and nothing else, and cannot be stopped. So it gets a thread of its own, which is left
/// behind if it goes past a limit.
pub(super) fn evaluate(file: File, variables: &[String]) -> Result<String> {
    let split = |text: &'_ String| {
        let pair = text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned()));
        pair.ok_or_else(|| Error::new(format!("`-D {text}` has no value")).hint("write -D NAME=VALUE"))
    };
    let variables: BTreeMap<String, String> = variables.iter().map(split).collect::<Result<_>>()?;
    let refusal = |why: &str| Error::new(format!("cannot evaluate `{}`{why}", file.path.display()));
    // The library asks for the room of a whole range at once, and a request that is refused aborts.
    #[cfg(unix)]
    let _on_abort = super::abort::Explained::new(refusal(": the system refused it the memory").message())?;
    let (before, most_memory) = (Usage::now(), MOST_MEMORY.min(available_memory() / 2));
    let start = |stack: usize| {
        let ((sender, receiver), file, variables) = (mpsc::channel(), file.clone(), variables.clone());
        let thread = std::thread::Builder::new().stack_size(stack);
        thread.spawn(move || sender.send(run(file, variables))).map(|_| receiver)
    };
    // `ulimit` counts a stack whether it is used or not.
    let receiver = start(stack_bytes(&file.text, most_memory)).or_else(|_| start(LEAST_STACK))?;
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

fn run(file: File, variables: BTreeMap<String, String>) -> Option<String> {
    let arena = Arena::new();
    let mut session = Session::new(&arena);
    session.set_max_trace(10);
    for (name, value) in variables {
        let program = session.program_mut();
        let value = program.value_to_thunk(&Value::string(&value));
        program.add_ext_var(program.intern_str(&name), &value);
    }
    let thunk = if file.is_as_saved {
        session.load_real_file(&file.path)?
    } else {
        session.add_search_path(file.path.parent()?.into());
        session.load_virt_file(&file.path.display().to_string(), file.text.into_bytes())?
    };
    let value = session.eval_value(&thunk)?;
    session.manifest_json(&value, true)
}
