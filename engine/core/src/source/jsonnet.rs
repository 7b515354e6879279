//! Jsonnet to JSON, within limits on time and memory.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use bytesize::ByteSize;
use rsjsonnet_front::Session;
use rsjsonnet_lang::arena::Arena;
use rsjsonnet_lang::program::{Program, Value};

use super::imports::Imports;
use crate::machine::{Usage, available_memory};
use crate::{Error, Result};

const MOST_TIME: Duration = Duration::from_secs(20);
const MOST_MEMORY: u64 = 2 << 30;

const LEAST_STACK: usize = 64 << 20;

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
pub(super) fn evaluate(path: &Path, text: &str, variables: &[String]) -> Result<String> {
    let split = |text: &'_ String| {
        let pair = text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned()));
        pair.ok_or_else(|| Error::new(format!("`-D {text}` has no value")).hint("write -D NAME=VALUE"))
    };
    let variables: BTreeMap<String, String> = variables.iter().map(split).collect::<Result<_>>()?;
    let refusal = |why: &str| Error::new(format!("cannot evaluate `{}`{why}", path.display()));
    // The library asks for the room of a whole range at once, and a request that is refused aborts.
    #[cfg(unix)]
    let _on_abort =
        crate::machine::AbortAsError::of_pipeline(refusal(": the system refused it the memory").message())?;
    let (before, most_memory) = (Usage::now(), MOST_MEMORY.min(available_memory() / 2));
    let start = |stack: usize| {
        let (path, text, variables) = (path.to_owned(), text.to_owned(), variables.clone());
        let (sender, receiver) = mpsc::channel();
        let thread = std::thread::Builder::new().stack_size(stack);
        thread
            .spawn(move || {
                sender.send(run(&path, &text, &variables).or_else(|| explain(&path, &text, &variables)))
            })
            .map(|_| receiver)
    };
    // `ulimit` counts a stack whether it is used or not.
    let receiver = start(stack_bytes(text, most_memory)).or_else(|_| start(LEAST_STACK))?;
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

fn run(path: &Path, text: &str, variables: &BTreeMap<String, String>) -> Option<String> {
    let arena = Arena::new();
    let (mut program, mut imports) = (Program::new(&arena), Imports::default());
    define(&mut program, variables);
    let thunk = imports.load(&mut program, path, text)?;
    let value = program.eval_value(&thunk, &mut imports).ok()?;
    let json = program.manifest_json(&value, true).ok()?;
    imports.traces.iter().for_each(|message| _ = writeln!(std::io::stderr(), "TRACE: {message}"));
    Some(json)
}

/// The same through the library's front end, which alone can print an error, and which lets nobody else read imports.
fn explain(path: &Path, text: &str, variables: &BTreeMap<String, String>) -> Option<String> {
    let arena = Arena::new();
    let mut session = Session::new(&arena);
    session.set_max_trace(10);
    define(session.program_mut(), variables);
    let thunk = if std::fs::read(path).is_ok_and(|saved| saved == text.as_bytes()) {
        session.load_real_file(path)?
    } else {
        session.add_search_path(path.parent()?.into());
        session.load_virt_file(&path.to_string_lossy(), text.into())?
    };
    let value = session.eval_value(&thunk)?;
    session.manifest_json(&value, true)
}

fn define(program: &mut Program, variables: &BTreeMap<String, String>) {
    for (name, value) in variables {
        let value = program.value_to_thunk(&Value::string(value));
        program.add_ext_var(program.intern_str(name), &value);
    }
}
