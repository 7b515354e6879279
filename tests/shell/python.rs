//! What the Python in a `shell_step` depends on. Each result is compared with that of an empty workspace.

use std::fs;

use engine_random::Key;
use serde_json::{Value, json};

use super::dependencies::{call, script, set_mode};
use crate::sandbox::{Call, Sandbox, python, wait_until};

const REPORT: &str = "import os\ndef report(*all): open(os.environ['ENGINE_OUTPUT'] + '/out', 'a').write(' '.join(map(str, all)))\n";

/// A project with the environment `v`, in which the folder `lab` is installed as editable.
struct Project {
    sandbox: Sandbox,
    site: String,
}

impl Project {
    fn new(code: &str) -> Self {
        let sandbox = Sandbox::new();
        assert!(
            python().args(["-m", "venv", "--without-pip"]).arg(sandbox.path("v")).status().unwrap().success()
        );
        let version = fs::read_dir(sandbox.path("v/lib")).unwrap().next().unwrap().unwrap().file_name();
        let site = format!("v/lib/{}/site-packages", version.display());
        sandbox
            .write(&format!("{site}/lab.pth"), sandbox.path("lab").to_str().unwrap())
            .write("lab/mine.py", "K = 1");
        sandbox.write("s.py", format!("{REPORT}{code}"));
        let project = Project { sandbox, site };
        project.command(json!("python s.py"));
        project
    }

    fn command(&self, command: Value) {
        self.sandbox.pipeline(
            json!({"a": {"type": "shell_step", "shell_command": command, "inputs": {"s": "s.py"}}}),
        );
    }

    /// Installs a package of one module, whose `V` is its version.
    fn install(&self, name: &str, module: &str, version: u64) {
        let is_old =
            |entry: &fs::DirEntry| entry.file_name().to_str().unwrap().starts_with(&format!("{name}-"));
        let entries = fs::read_dir(self.sandbox.path(&self.site)).unwrap().flatten();
        entries.filter(is_old).for_each(|old| fs::remove_dir_all(old.path()).unwrap());
        self.sandbox.write(&format!("{}/{module}/__init__.py", self.site), format!("V = {version}")).write(
            &format!("{}/{name}-{version}.dist-info/RECORD", self.site),
            format!("{module}/__init__.py,,\n"),
        );
    }

    fn engine(&self, arguments: &[&str]) -> Call {
        call(&self.sandbox, "v/bin", arguments).succeeds()
    }

    /// The step's status and output, which must be what running it now gives.
    #[track_caller]
    fn run(&self) -> String {
        let (call, fresh) = (self.engine(&["run"]), Sandbox::new());
        let now = self.engine(&["run", "-w", fresh.path("").to_str().unwrap()]);
        assert_eq!(call.text("a", "out"), now.text("a", "out"));
        assert!(!call.stderr.contains("changed while"), "{}", call.stderr);
        format!("{} {}", call.step("a")["status"].as_str().unwrap(), call.text("a", "out"))
    }

    fn reasons(&self) -> Value {
        self.engine(&["status"]).step("a")["reasons"].take()
    }
}

#[test]
#[ignore = "needs Python"]
fn own_modules_count_by_content_and_installed_ones_by_version() {
    let project = Project::new("import mine, yaml\nreport(mine.K, yaml.V)");
    project.install("pyyaml", "yaml", 1);
    assert_eq!(project.run(), "ran 1 1");
    project.install("other", "other", 1);
    project.sandbox.write("lab/unused.py", "").write("lab/mine.py", "K = 1");
    assert_eq!(project.run(), "cached 1 1");
    project.install("pyyaml", "yaml", 2);
    project.sandbox.write("lab/mine.py", "K = 2");
    assert_eq!(project.reasons(), json!(["`mine.py`: its content changed", "the package `pyyaml`: 1 -> 2"]));
    assert_eq!(project.run(), "ran 2 2");
}

#[test]
#[ignore = "needs Python"]
fn python_is_watched_however_it_is_started() {
    let child = "import subprocess, sys\nif len(sys.argv) > 1: import mine; report(mine.K)\nelse: subprocess.run([sys.executable, 's.py', 'child'], check=True, env=ENV)";
    let worker = "import multiprocessing\ndef work(): import mine; report(mine.K)\nif __name__ == '__main__':\n  p = multiprocessing.get_context('HOW').Process(target=work); p.start(); p.join()";
    let plain = "import mine; report(mine.K)";
    let ways = [
        (plain.to_owned(), json!("v/bin/python s.py")),
        (plain.to_owned(), json!(["sh", "-c", "cd . && python3 s.py"])),
        (plain.to_owned(), json!("wrapper")),
        (plain.to_owned(), json!("python -I s.py")),
        (plain.to_owned(), json!(["sh", "-c", "PYTHONPATH=. python s.py"])),
        (format!("{plain}; os._exit(0)"), json!("python s.py")),
        (child.replace("=ENV", "=None"), json!("python s.py")),
        (child.replace("=ENV", "={'ENGINE_OUTPUT': os.environ['ENGINE_OUTPUT']}"), json!("python s.py")),
        (worker.replace("HOW", "fork"), json!("python s.py")),
        (worker.replace("HOW", "spawn"), json!("python s.py")),
    ];
    for (code, command) in ways {
        let project = Project::new(&code);
        script(&project.sandbox, "v/bin/wrapper", r#"exec "$(dirname "$0")/python" s.py"#);
        project.command(command.clone());
        // Python takes its bytecode for current if the source has the same length and second.
        for (number, expected) in [(1, "ran 1"), (22, "ran 22"), (1, "cached 1")] {
            project.sandbox.write("lab/mine.py", format!("K = {number}"));
            assert_eq!(project.run(), expected, "{command} {code}");
        }
    }
}

#[test]
#[ignore = "needs Python"]
fn a_colleague_with_the_same_versions_gets_the_result_without_starting_python() {
    for command in ["python s.py", "v/bin/python s.py", "tool"] {
        let shared = Sandbox::new();
        let projects = [(); 3].map(|()| Project::new("import mine, yaml\nreport(mine.K, yaml.V)"));
        let run = |project: &Project, version| {
            let (sandbox, site) = (&project.sandbox, &project.site);
            sandbox
                .write(&format!("{site}/spy.pth"), "import os; open(os.environ['HOME'] + '/started', 'w')");
            // A `#!` cannot hold a space, so pip would write this one through a link too.
            let link = tempfile::tempdir().unwrap();
            std::os::unix::fs::symlink(sandbox.path("v"), link.path().join("v")).unwrap();
            let tool = format!("#!{}/v/bin/python\nexec(open('s.py').read())", link.path().display());
            set_mode(sandbox.write("v/bin/tool", tool), "v/bin/tool", 0o755);
            project.command(command.into());
            project.install("pyyaml", "yaml", version);
            let call = project.engine(&["run", "--remote", shared.path("cache").to_str().unwrap()]);
            (call.statuses(), sandbox.path("started").exists())
        };
        assert_eq!(run(&projects[0], 1), ("a:ran".to_owned(), true));
        projects[0].sandbox.write("lab/mine.py", "K = 2");
        assert_eq!(run(&projects[1], 1), ("a:cached".to_owned(), false), "{command}");
        assert_eq!(run(&projects[2], 2), ("a:ran".to_owned(), true));
    }
}

#[test]
#[ignore = "needs Python"]
fn what_python_reads_lists_and_starts_counts_and_what_it_writes_does_not() {
    let code = r#"
import glob, pathlib, runpy, subprocess, sys, kit
home = pathlib.Path.home()
sys.path.append(str(home / "elsewhere"))
import far
with open(home / "log", "a") as log: log.write("ran")
report(
    pathlib.Path(kit.__file__).with_name("settings").read_text(),
    (home / "table").read_text(),
    len(glob.glob("*.csv", root_dir=home / "tables")),
    runpy.run_path(str(home / "config.py"))["K"],
    far.K,
    subprocess.check_output(["helper"], text=True).strip(),
    max(path.read_text() for path in sorted((home / "many").iterdir())),
)"#;
    let project = Project::new(code);
    let sandbox = project.sandbox.write("lab/kit/__init__.py", "");
    (0..99).for_each(|number| _ = sandbox.write(&format!("many/{number:02}"), "0"));
    let edits: [&dyn Fn(u8); 7] = [
        &|number| _ = sandbox.write("lab/kit/settings", number.to_string()),
        &|number| _ = sandbox.write("table", number.to_string()),
        &|number| _ = sandbox.write(&format!("tables/{number}.csv"), ""),
        &|number| _ = sandbox.write("config.py", format!("K = {number}")),
        &|number| _ = sandbox.write("elsewhere/far.py", format!("K = {number}")),
        &|number| script(sandbox, "v/bin/helper", &format!("echo {number}")),
        &|number| _ = sandbox.write("many/98", number.to_string()),
    ];
    edits.iter().for_each(|edit| edit(1));
    assert_eq!([project.run(), project.run()], ["ran 1 1 1 1 1 1 1", "cached 1 1 1 1 1 1 1"]);
    for (index, edit) in edits.iter().enumerate() {
        edit(2);
        assert_eq!(project.run(), format!("ran{}{}", " 2".repeat(index + 1), " 1".repeat(6 - index)));
    }
}

#[test]
#[ignore = "needs Python"]
fn the_users_own_sitecustomize_runs_and_counts() {
    let project = Project::new("import sitecustomize; report(sitecustomize.K)");
    let step = json!({"type": "shell_step", "shell_command": "python s.py", "env": {"PYTHONPATH": project.sandbox.path("custom")}});
    project.sandbox.pipeline(json!({"a": step}));
    for number in [1, 2] {
        project.sandbox.write("custom/sitecustomize.py", format!("K = {number}"));
        assert_eq!(project.run(), format!("ran {number}"));
    }
}

#[test]
#[ignore = "needs Python"]
fn a_module_that_is_edited_while_the_step_runs_costs_the_result_only_if_it_differs() {
    let wait = "import mine, time\nhome = os.environ['HOME']\ntime.sleep(1)\nopen(home + '/started', 'w')\nwhile not os.path.exists(home + '/go'): time.sleep(0.01)\nreport(mine.K)";
    for (text, expected) in [("K = 1", "cached 1"), ("K = 2", "ran 2")] {
        let project = Project::new(wait);
        project.command(json!("v/bin/python s.py"));
        let running = project.sandbox.start(&[]);
        wait_until("the module is imported", || project.sandbox.path("started").exists());
        project.sandbox.write("lab/mine.py", text).write("go", "");
        assert_eq!(Call::wait(running).succeeds().text("a", "out"), "1");
        assert_eq!(project.run(), expected);
    }
}

/// Python itself is the oracle: after each change, a hit must be what it gives.
#[test]
#[ignore = "needs Python"]
fn no_change_to_the_modules_gives_a_stale_result() {
    let code = "import importlib\nfor name in ['a', 'a.b', 'colorsys']:\n  try: report(name, getattr(importlib.import_module(name), 'K', None))\n  except ImportError: report('no', name)";
    let (project, key) = (Project::new(code), Key::new(1));
    let step = json!({"type": "shell_step", "shell_command": "python s.py", "env": {"PYTHONPATH": project.sandbox.path("first")}});
    project.sandbox.pipeline(json!({"a": step}));
    let folders = ["first", &project.site, "lab"];
    let files = ["a.py", "a/__init__.py", "a/b.py", "a/b/__init__.py", "colorsys.py", "unused.py"];
    let mut hits = 0;
    for turn in 0..60 {
        let draw = |purpose: u64, count: usize| key.below(3 * turn + purpose, count as u64) as usize;
        let file = format!("{}/{}", folders[draw(0, folders.len())], files[draw(1, files.len())]);
        match draw(2, 4) {
            0 | 1 => _ = fs::remove_file(project.sandbox.path(&file)),
            number => _ = project.sandbox.write(&file, format!("K = '{file} {number}'")),
        }
        hits += usize::from(project.run().starts_with("cached"));
    }
    assert!((10..50).contains(&hits), "{hits}");
}

#[test]
#[ignore = "needs Python"]
fn what_python_reaches_indirectly_counts() {
    let cases = [
        ("os.symlink(home + '/d', 'link'); report(open('link/a').read())", "d/a"),
        ("report(subprocess.check_output(['cat', home + '/d/a'], text=True))", "d/a"),
        ("report(subprocess.check_output(f'cat <\"{home}/d/a\"|cat', shell=True, text=True))", "d/a"),
        ("report(os.popen(f\"cat '{home}'/d/*\").read())", "d/b"),
        ("report(os.stat('HOME/d/c').st_size)", "d/c"),
        ("open('HOME/d/c', 'a').write('.'); report(open('HOME/d/a').read())", "d/a"),
        ("report('b' in os.listdir(home + '/d')); open(home + '/d/log', 'w')", "d/b"),
        ("os.chdir(home + '/d'); report(len(os.listdir()))", "d/b"),
        ("report(max(open(f'{home}/f{n}').read() for n in range(70)))", "f69"),
    ];
    for (code, file) in cases {
        let project = Project::new(&format!("import subprocess\nhome = os.environ['HOME']\n{code}"));
        (0..70).for_each(|number| _ = project.sandbox.write(&format!("f{number}"), "1"));
        let script = fs::read_to_string(project.sandbox.path("s.py")).unwrap();
        let script = script.replace("HOME/", project.sandbox.path("").to_str().unwrap());
        project.sandbox.write("s.py", script).write("d/a", "1").write("d/c", "");
        let first = project.run();
        assert_eq!(project.run(), first.replace("ran", "cached"), "{code}");
        project.sandbox.write(file, "2");
        let last = project.run();
        assert!(last.starts_with("ran") && last != first, "{code}");
    }
}

#[test]
#[ignore = "needs Python"]
fn a_link_counts_although_python_resolves_it_first() {
    let project =
        Project::new("import pathlib\nreport((pathlib.Path.home() / 'latest' / 'a').resolve().read_text())");
    let link = project.sandbox.write("v1/a", "1").write("v2/a", "2").path("latest");
    for (target, expected) in [("v1", "ran 1"), ("v2", "ran 2"), ("v1", "cached 1")] {
        _ = fs::remove_file(&link);
        std::os::unix::fs::symlink(target, &link).unwrap();
        assert_eq!(project.run(), expected);
    }
}

#[test]
#[ignore = "needs Python"]
fn what_the_big_readers_open_in_compiled_code_counts() {
    let code = r#"
import sys, numpy, pandas, safetensors.numpy
home = os.environ["HOME"]
if len(sys.argv) == 1:
    tables = [pandas.read_parquet(f"{home}/{name}").x[0] for name in ("t", "shards")]
    report(safetensors.numpy.load_file(home + "/w")["x"][0], *tables)
for name in sys.argv[2:]:
    x = numpy.array([int(sys.argv[1])])
    safetensors.numpy.save_file({"x": x}, name) if name == "w" else pandas.DataFrame({"x": x}).to_parquet(name)
"#;
    let sandbox = Sandbox::new();
    let command = json!([python().get_program().to_str(), "s.py"]);
    sandbox.write("s.py", format!("{REPORT}{code}")).write("shards/0", "");
    sandbox.pipeline(json!({"a": {"type": "shell_step", "shell_command": command}}));
    for (change, expected) in
        [("1 w t shards/0", "1 1 1"), ("2 w", "2 1 1"), ("2 t", "2 2 1"), ("2 shards/0", "2 2 2")]
    {
        let mut writer = python();
        writer.current_dir(sandbox.path("")).arg("s.py").args(change.split(' '));
        assert!(writer.status().unwrap().success());
        assert_eq!(sandbox.run(&[]).succeeds().text("a", "out"), expected);
    }
    assert_eq!(sandbox.run(&[]).statuses(), "a:cached");
}
