//! Ends the programs of an engine that was killed, and so could not end them itself.

use std::collections::BTreeSet;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex};

/// Each line lists all process groups. The input ends when the engine does, however that happens.
const SCRIPT: &str = "trap '' HUP INT TERM; while read -r line; do live=$line; done; for id in $live; do kill -s KILL -- -$id; done";

struct Watchdog {
    /// Without one, as where there is no shell, programs merely run on after a kill.
    process: Option<Child>,
    groups: BTreeSet<u32>,
}

static WATCHDOG: LazyLock<Mutex<Watchdog>> = LazyLock::new(|| {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", SCRIPT]).env_clear().process_group(0);
    let process = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok();
    Mutex::new(Watchdog { process, groups: BTreeSet::new() })
});

/// A process group that is killed if the engine ends before this is dropped.
pub(super) struct Watched(u32);

/// Starts the watchdog, so that it is there before the first program is.
pub(super) fn start() {
    LazyLock::force(&WATCHDOG);
}

pub(super) fn watch(group: u32) -> Watched {
    update(|groups| groups.insert(group));
    Watched(group)
}

impl Drop for Watched {
    fn drop(&mut self) {
        update(|groups| groups.remove(&self.0));
    }
}

fn update(change: impl FnOnce(&mut BTreeSet<u32>) -> bool) {
    let Watchdog { process, groups } = &mut *WATCHDOG.lock().unwrap();
    change(groups);
    let line = groups.iter().map(|group| format!("{group} ")).collect::<String>() + "\n";
    let _ = process
        .as_mut()
        .and_then(|process| process.stdin.as_mut())
        .map(|input| input.write_all(line.as_bytes()));
}
