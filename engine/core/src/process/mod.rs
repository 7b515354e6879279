//! A child process whose output is logged, and which ends with everything that it started.

#[cfg(unix)]
mod watchdog;

use std::ffi::{OsStr, OsString};
use std::io::{self, BufRead, BufReader, ErrorKind, PipeReader, Read};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::{Duration, Instant};

use crate::config::Secrets;
use crate::dependencies::Recorder;
use crate::{Context, Error, Result};

/// Without these variables, few programs start.
pub const INHERITED: [&str; 6] = ["PATH", "HOME", "PATHEXT", "SYSTEMROOT", "USERPROFILE", "COMSPEC"];
/// What every program is given. Without a fixed seed for its hashes, Python orders a set otherwise each time.
pub const FIXED: [(&str, &str); 4] = [
    ("LANG", "C.UTF-8"),
    ("PYTHONHASHSEED", "0"),
    ("PYTHONUNBUFFERED", "1"),
    ("PYTHONDONTWRITEBYTECODE", "1"),
];

const POLL: Duration = Duration::from_millis(25);
/// How long a program has to end after it is asked to, and its output to arrive after it has ended.
const GRACE: Duration = Duration::from_secs(2);
const LONGEST_LINE: u64 = 1 << 16;

enum Event {
    Line(String),
    Exited(io::Result<ExitStatus>),
}

/// A command for `program`, which is looked for in the folders of `path`.
///
/// Left to look for it under a cleared environment, the standard library forks, and that takes longer the
/// larger the pipeline is.
pub fn command(program: &OsStr, path: Option<OsString>) -> Command {
    let is_bare = Path::new(program).file_name() == Some(program);
    let folders = path.filter(|_| is_bare);
    let found = folders.and_then(|folders| which::which_in_global(program, Some(folders)).ok()?.next());
    let mut command =
        Command::new(found.filter(|found| found.is_absolute()).as_deref().map_or(program, Path::as_os_str));
    #[cfg(unix)]
    std::os::unix::process::CommandExt::arg0(&mut command, program);
    command.stdin(Stdio::null());
    command
}

/// Runs `command` to its end. It is an error unless the program succeeds. That error holds none of the `secrets`.
pub fn run(
    mut command: Command,
    program: &str,
    secrets: &[String],
    context: &Context,
    recorder: &mut Recorder,
) -> Result<()> {
    let (output, writer) = io::pipe()?;
    command.stdout(writer.try_clone()?).stderr(writer);
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(&mut command, 0);
    #[cfg(unix)]
    watchdog::start();
    let is_located = Path::new(command.get_program()).is_absolute();
    let mut child = spawn(command).map_err(|error| {
        // A search that passes a folder it may not read ends in "permission denied".
        if error.kind() == ErrorKind::NotFound || error.kind() == ErrorKind::PermissionDenied && !is_located {
            return Error::new(format!("cannot find the program `{program}`, or its interpreter"));
        }
        Error::from(error).context(format!("cannot start `{program}`"))
    })?;
    let (id, (sender, events)) = (child.id(), mpsc::channel());
    #[cfg(unix)]
    let _watched = watchdog::watch(id);
    let lines = sender.clone();
    thread::spawn(move || forward(output, &lines));
    thread::spawn(move || sender.send(Event::Exited(child.wait())));

    let mut last_line = None;
    let mut show = |line: String| {
        context.notice(&line);
        last_line = Some(line).filter(|line| !line.trim().is_empty()).or(last_line.take());
    };
    let mut asked_to_stop: Option<Instant> = None;
    let mut caught_up = Instant::now();
    let status = loop {
        match events.recv_timeout(POLL) {
            Ok(Event::Exited(status)) => break status?,
            Ok(Event::Line(line)) => show(line),
            Err(_) => {}
        }
        if caught_up.elapsed() >= POLL {
            recorder.catch_up();
            caught_up = Instant::now();
        }
        match asked_to_stop {
            None if context.interrupted() => {
                asked_to_stop = Some(Instant::now());
                stop_all(id, false);
            }
            Some(since) if since.elapsed() > GRACE => stop_all(id, true),
            _ => {}
        }
    };
    // What it left in the background could still write into the result. Windows finds children only
    // through a parent that lives, and may have given this one's number to a stranger by now.
    if cfg!(unix) {
        stop_all(id, true);
    }
    while let Ok(Event::Line(line)) = events.recv_timeout(GRACE) {
        show(line);
    }
    // A program may exit with 0 on a signal, with half of its output written.
    context.stop_if_interrupted()?;
    if status.success() {
        return Ok(());
    }
    let last_words = last_line
        .map(|line| format!(": {:.300}", Secrets::new(secrets.iter().map(String::as_str)).hide_traces(&line)))
        .unwrap_or_default();
    let ending = status
        .code()
        .map_or_else(|| format!("was ended by {status}"), |code| format!("exited with status {code}"));
    Err(Error::new(format!("`{program}` {ending}{last_words}")))
}

/// Takes the command, because the pipe stays open for as long as that holds its end.
fn spawn(mut command: Command) -> io::Result<Child> {
    // A child that another thread is starting holds a freshly copied script open for a moment.
    for _ in 0..100 {
        match command.spawn() {
            Err(error) if error.kind() == ErrorKind::ExecutableFileBusy => {
                thread::sleep(Duration::from_millis(5))
            }
            spawned => return spawned,
        }
    }
    command.spawn()
}

fn forward(output: PipeReader, events: &Sender<Event>) {
    let (mut output, mut line) = (BufReader::new(output), Vec::new());
    while output.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line).is_ok_and(|length| length > 0) {
        let text = String::from_utf8_lossy(&line);
        // A progress bar redraws its line after each carriage return; the last state is enough.
        let shown = text.trim_end_matches(['\r', '\n']).rsplit('\r').next().unwrap_or_default();
        if events.send(Event::Line(shown.to_owned())).is_err() {
            return;
        }
        line.clear();
    }
}

/// Signals the process group. It may be gone already.
#[cfg(unix)]
fn stop_all(id: u32, by_force: bool) {
    use rustix::process::{Pid, Signal, kill_process_group};
    if let Some(group) = Pid::from_raw(id as i32) {
        let _ = kill_process_group(group, if by_force { Signal::KILL } else { Signal::TERM });
    }
}

#[cfg(not(unix))]
fn stop_all(id: u32, by_force: bool) {
    let _ = Command::new("taskkill")
        .args(["/T", "/PID", &id.to_string()])
        .args(by_force.then_some("/F"))
        .output();
}
