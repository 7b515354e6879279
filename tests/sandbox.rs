//! A temporary folder in which to call `engine`, with a fixed environment.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

/// The root of the repository.
pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap().to_owned()
}

/// The interpreter that has the packages in `.ci/requirements.txt`, with its output captured.
pub fn python() -> Command {
    let mut command = Command::new(std::env::var_os("ENGINE_TEST_PYTHON").unwrap_or("python3".into()));
    command.arg("-B").stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// `FILE.py:NAME` for one of the tests' PyTorch modules or losses.
pub fn in_pytorch(name: &str) -> String {
    format!("{}:{name}", repository().join("tests/torch/modules.py").display())
}

/// The digest of all files of a result. They lie in `results/DIGEST/files`.
pub fn digest_of(folder: &Path) -> String {
    folder.parent().unwrap().file_name().unwrap().to_str().unwrap().to_owned()
}

/// Waits for something that another process does.
#[track_caller]
pub fn wait_until(what: &str, mut is_done: impl FnMut() -> bool) {
    let started = Instant::now();
    while !is_done() {
        assert!(started.elapsed() < Duration::from_secs(120), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// The current folder of each call. The workspace is `.engine` inside it.
pub struct Sandbox(tempfile::TempDir);

impl Sandbox {
    pub fn new() -> Self {
        // Every test also shows that such a path works.
        Sandbox(tempfile::Builder::new().prefix("engine tëst ").tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Writes a file, and the folders around it.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
        self
    }

    /// Writes a file again and again quickly. Emptying it first would make some file systems flush it.
    pub fn overwrite(&self, name: &str, content: &[u8]) -> PathBuf {
        let mut file =
            fs::File::options().write(true).create(true).truncate(false).open(self.path(name)).unwrap();
        std::io::Write::write_all(&mut file, content)
            .and_then(|()| file.set_len(content.len() as u64))
            .unwrap();
        self.path(name)
    }

    /// Writes `pipeline.json` with this object of steps.
    pub fn pipeline(&self, steps: Value) -> &Self {
        self.write("pipeline.json", format!("{:#}", json!({"steps": steps})))
    }

    /// `engine ARGUMENTS`, for a test that adds to the environment or does not wait.
    pub fn command(&self, arguments: &[&str]) -> Command {
        self.program(env!("CARGO_BIN_EXE_engine"), arguments)
    }

    /// Any program, in the sandbox's folder and environment.
    pub fn program(&self, program: &str, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(arguments).current_dir(self.0.path()).env_clear().env("HOME", self.0.path());
        command.envs(["PATH", "SYSTEMROOT"].iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        // So that no test depends on whether the machine's own Python has torch.
        command.env("ENGINE_PYTHON", "no-python");
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// Runs a Python script of the repository here, and returns what it printed.
    #[track_caller]
    pub fn python(&self, script: &str, arguments: &[&str]) -> String {
        let output = python()
            .arg(repository().join(script))
            .args(arguments)
            .current_dir(self.0.path())
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Calls `engine ARGUMENTS`.
    pub fn engine(&self, arguments: &[&str]) -> Call {
        Call::of(&mut self.command(arguments))
    }

    /// Starts `engine run pipeline.json --json ARGUMENTS`. [`Call::wait`] collects it.
    pub fn start(&self, arguments: &[&str]) -> Child {
        self.command(&["run", "pipeline.json", "--json"]).args(arguments).spawn().unwrap()
    }

    /// Calls `engine run pipeline.json --json ARGUMENTS`.
    pub fn run(&self, arguments: &[&str]) -> Call {
        Call::wait(self.start(arguments))
    }
}

/// A call of `engine` that has ended without a panic.
#[derive(Debug)]
pub struct Call {
    /// None if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Call {
    pub fn of(command: &mut Command) -> Self {
        Call::wait(command.spawn().unwrap())
    }

    pub fn wait(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(!stderr.contains("panicked"), "{stderr}");
        Call { code: output.status.code(), stdout, stderr }
    }

    /// Asserts exit status 0.
    #[track_caller]
    pub fn succeeds(self) -> Self {
        self.fails(0, &[])
    }

    /// Asserts the exit status, and that standard error holds each of `words`.
    #[track_caller]
    pub fn fails(self, code: i32, words: &[&str]) -> Self {
        assert_eq!(self.code, Some(code), "{}{}", self.stderr, self.stdout);
        words.iter().for_each(|word| assert!(self.stderr.contains(word), "no {word:?} in:\n{}", self.stderr));
        self
    }

    /// Standard output as JSON.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }

    /// What `--json` says about a step: `id`, `status`, `path` and its counters.
    #[track_caller]
    pub fn step(&self, name: &str) -> Value {
        self.json()["steps"].get(name).unwrap_or_else(|| panic!("no step {name} in {self:?}")).clone()
    }

    /// Each step in order, as in `data:cached model:ran`.
    #[track_caller]
    pub fn statuses(&self) -> String {
        let json = self.json();
        let steps = json["steps"].as_object().unwrap().iter();
        steps
            .map(|(name, step)| format!("{name}:{}", step["status"].as_str().unwrap()))
            .collect::<Vec<_>>()
            .join(" ")
    }

    /// The folder of a step's result.
    #[track_caller]
    pub fn result(&self, step: &str) -> PathBuf {
        self.step(step)["path"].as_str().unwrap_or_else(|| panic!("{step} has no result in {self:?}")).into()
    }

    /// The digest of all files of a step's result.
    #[track_caller]
    pub fn digest(&self, step: &str) -> String {
        digest_of(&self.result(step))
    }

    /// A text file of a step's result.
    #[track_caller]
    pub fn text(&self, step: &str, file: &str) -> String {
        fs::read_to_string(self.result(step).join(file)).unwrap()
    }

    /// A step's `metrics.json`.
    #[track_caller]
    pub fn metrics(&self, step: &str) -> Value {
        serde_json::from_str(&self.text(step, "metrics.json")).unwrap()
    }
}
