//! A child process whose output is logged, and which ends with everything that it started.

mod python;
#[cfg(unix)]
mod watchdog;

use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::io::{self, BufRead, BufReader, ErrorKind, PipeReader, Read, Write};
use std::path::Path;
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

pub use self::python::Python;
use crate::config::Secrets;
use crate::dependencies::Recorder;
use crate::{Context, Error, Result};

/// Without these variables, few programs start.
pub const INHERITED: [&str; 6] = ["PATH", "HOME", "PATHEXT", "SYSTEMROOT", "USERPROFILE", "COMSPEC"];
/// Which GPUs are this user's or this job's to take.
pub const GPU_LISTS: [&str; 3] = ["CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"];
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
/// The same for one that has saved a checkpoint, and may want to save another.
const GRACE_TO_SAVE: Duration = Duration::from_secs(30);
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
    command: Command,
    program: &str,
    secrets: &[String],
    context: &Context,
    recorder: &mut Recorder,
) -> Result<()> {
    Running::start(command, program)?.wait(secrets, context, recorder, None).map(drop)
}

/// A program that has started. It is killed, with all that it started, when this is dropped.
pub struct Running {
    id: u32,
    program: String,
    input: Option<ChildStdin>,
    events: Receiver<Event>,
    /// Is there once it has ended.
    status: Option<Result<ExitStatus>>,
    last_line: Option<String>,
    #[cfg(unix)]
    _watched: watchdog::Watched,
}

impl Running {
    /// `program` is its name in messages.
    pub fn start(mut command: Command, program: &str) -> Result<Self> {
        let (output, writer) = io::pipe()?;
        command.stdout(writer.try_clone()?).stderr(writer);
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        #[cfg(unix)]
        watchdog::start();
        let is_located = Path::new(command.get_program()).is_absolute();
        let mut child = spawn(command).map_err(|error| {
            // A search that passes a folder it may not read ends in "permission denied".
            if error.kind() == ErrorKind::NotFound
                || error.kind() == ErrorKind::PermissionDenied && !is_located
            {
                return Error::new(format!("cannot find the program `{program}`, or its interpreter"));
            }
            Error::from(error).context(format!("cannot start `{program}`"))
        })?;
        let (id, input, (sender, events)) = (child.id(), child.stdin.take(), mpsc::channel());
        #[cfg(unix)]
        let _watched = watchdog::watch(id);
        let lines = sender.clone();
        thread::spawn(move || forward(output, &lines));
        thread::spawn(move || sender.send(Event::Exited(child.wait())));
        let (program, status, last_line) = (program.to_owned(), None, None);
        Ok(Self {
            id,
            program,
            input,
            events,
            status,
            last_line,
            #[cfg(unix)]
            _watched,
        })
    }

    /// Writes a line to its standard input, if that is a pipe. If it has ended, the next wait tells.
    pub fn send(&mut self, line: impl Display) {
        let _ = self.input.as_mut().map(|input| input.write_all(format!("{line}\n").as_bytes()));
    }

    /// Ends its standard input.
    pub fn close(&mut self) {
        self.input = None;
    }

    /// Ends its input, and kills it unless it ends in time.
    pub fn end_within(mut self, time: Duration) {
        let deadline = Instant::now() + time;
        self.close();
        while matches!(
            self.events.recv_timeout(deadline.saturating_duration_since(Instant::now())),
            Ok(Event::Line(_))
        ) {}
    }

    /// Logs what it has printed so far, and says whether it still runs.
    pub fn catch_up(&mut self, context: &Context) -> bool {
        while let Ok(event) = self.events.try_recv() {
            self.take(event, context, None);
        }
        self.status.is_none()
    }

    /// Returns whether it was the `mark`.
    fn take(&mut self, event: Event, context: &Context, mark: Option<&str>) -> bool {
        let line = match event {
            Event::Line(line) => line,
            Event::Exited(status) => {
                self.status = Some(status.map_err(Error::from));
                return false;
            }
        };
        let before_mark = mark.and_then(|mark| line.strip_suffix(mark));
        if before_mark != Some("") {
            let line = before_mark.unwrap_or(&line);
            context.notice(line);
            self.last_line =
                Some(line.to_owned()).filter(|line| !line.trim().is_empty()).or(self.last_line.take());
        }
        before_mark.is_some()
    }

    /// Logs its output until it ends with success, or ends a line with `mark`. Returns whether it still runs.
    pub fn wait(
        &mut self,
        secrets: &[String],
        context: &Context,
        recorder: &mut Recorder,
        mark: Option<&str>,
    ) -> Result<bool> {
        let (mut asked_to_stop, mut caught_up) = (None::<Instant>, Instant::now());
        let status = loop {
            if let Some(status) = &self.status {
                break status.clone()?;
            } else if self.events.recv_timeout(POLL).is_ok_and(|event| self.take(event, context, mark)) {
                return context.stop_if_interrupted().map(|()| true);
            }
            if caught_up.elapsed() >= POLL {
                recorder.catch_up();
                caught_up = Instant::now();
            }
            let grace = if recorder.has_checkpoints() { GRACE_TO_SAVE } else { GRACE };
            match asked_to_stop {
                None if context.interrupted() => {
                    asked_to_stop = Some(Instant::now());
                    stop_all(self.id, false);
                }
                Some(since) if since.elapsed() > grace => stop_all(self.id, true),
                _ => {}
            }
        };
        // What it left in the background could still write into the result. Windows finds children only
        // through a parent that lives, and may have given this one's number to a stranger by now.
        if cfg!(unix) {
            stop_all(self.id, true);
        }
        while let Ok(event) = self.events.recv_timeout(GRACE) {
            self.take(event, context, mark);
        }
        // A program may exit with 0 on a signal, with half of its output written.
        context.stop_if_interrupted()?;
        if status.success() {
            return Ok(false);
        }
        let secrets = Secrets::new(secrets.iter().map(String::as_str));
        let last_words = self
            .last_line
            .as_ref()
            .map(|line| format!(": {:.300}", secrets.hide_traces(line)))
            .unwrap_or_default();
        let ending = status
            .code()
            .map_or_else(|| format!("was ended by {status}"), |code| format!("exited with status {code}"));
        Err(Error::new(format!("`{}` {ending}{last_words}", self.program)))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if self.status.is_none() {
            stop_all(self.id, true);
        }
    }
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
