//! The commands, pipelines and links in the documentation.

use std::fs;

use super::*;

/// A fenced block of a page.
struct Block {
    language: String,
    /// The file that the reader is to save it as.
    title: Option<String>,
    text: String,
}

/// The README and the pages that people wrote, each with its text.
fn pages() -> Vec<(std::path::PathBuf, String)> {
    let files = fs::read_dir(repository().join("docs")).unwrap().flatten().map(|entry| entry.path());
    let pages =
        files.chain([repository().join("README.md")]).filter(|path| path.extension() == Some("md".as_ref()));
    pages.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

fn blocks(page: &str) -> impl Iterator<Item = Block> {
    page.split("\n```").skip(1).step_by(2).map(|block| {
        let (head, text) = block.split_once('\n').unwrap();
        let language = head.split(' ').next().unwrap().to_owned();
        Block { language, title: head.split('"').nth(1).map(str::to_owned), text: text.to_owned() }
    })
}

/// `PATH`, after the folders of the engine and of the tests' Python.
#[cfg(unix)]
fn search_path() -> std::ffi::OsString {
    let (python, usual) = (python(), std::env::var_os("PATH").unwrap());
    let programs = [Path::new(env!("CARGO_BIN_EXE_engine")), Path::new(python.get_program())];
    let folders = programs.iter().map(|program| program.with_file_name("")).filter(|folder| folder != "");
    std::env::join_paths(folders.chain(std::env::split_paths(&usual))).unwrap()
}

/// Does what a page says, from top to bottom, and checks that the output that it shows appears.
#[cfg(unix)]
pub(super) fn follow(page: &str) -> Sandbox {
    let (sandbox, mut said) = (Sandbox::new(), String::new());
    std::os::unix::fs::symlink(repository().join("examples"), sandbox.path("examples")).unwrap();
    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    for Block { language, title, text } in blocks(&fs::read_to_string(repository().join(page)).unwrap()) {
        match (language.as_str(), title) {
            (_, Some(title)) => _ = sandbox.write(&title, text),
            ("sh", _) => {
                // Cargo is what runs this test.
                let script = text.replace("cargo run --release --", "engine").replace("cargo test", "true");
                let mut shell = Command::new("sh");
                shell
                    .args(["-ec", &script])
                    .current_dir(sandbox.path(""))
                    .env_clear()
                    .env("HOME", sandbox.path(""));
                let output = shell.env("PATH", search_path()).output().unwrap();
                said = String::from_utf8([output.stderr, output.stdout].concat()).unwrap();
                assert!(output.status.success(), "{page}:\n{text}\n{said}");
            }
            // These are parts of a file, and no output.
            ("json" | "python", _) => {}
            _ => {
                let mut shown = text.lines().flat_map(|line| line.split("..."));
                assert!(shown.all(|piece| words(&said).contains(&words(piece))), "{page}:\n{text}\n{said}");
            }
        }
    }
    sandbox
}

#[cfg(unix)]
#[test]
fn the_readme_can_be_followed() {
    let sandbox = follow("README.md");
    assert!(sandbox.path("report.html").exists());
    assert!(sandbox.run(&[]).succeeds().metrics("score")["accuracy"].as_f64().unwrap() > 0.94);
}

#[cfg(unix)]
#[test]
#[ignore = "needs PyTorch"]
fn the_pytorch_modules_of_the_readme_and_the_guide_train() {
    for (page, pipeline) in [("README.md", "torch.json"), ("docs/pytorch.md", "pipeline.json")] {
        let sandbox = follow(page);
        let call = Call::of(
            sandbox
                .command(&["run", pipeline, "--json"])
                .env_remove("ENGINE_PYTHON")
                .env("PATH", search_path()),
        );
        assert!(call.succeeds().metrics("score")["accuracy"].as_f64().unwrap() > 0.94);
    }
}

#[cfg(unix)]
#[test]
fn the_tutorial_can_be_followed() {
    let sandbox = follow("docs/tutorial.md");
    assert_eq!(fs::read_to_string(sandbox.path("predictions.csv")).unwrap().lines().count(), 1 + 1797);
}

#[cfg(unix)]
#[test]
fn a_pipeline_in_tangos_style_runs() {
    let score = follow("docs/tango.md").engine(&["show", "first/score", "-w", "workspace", "--json"]).json();
    assert!(score["metrics"]["accuracy"].as_f64().unwrap() > 0.9, "{score}");
}

#[test]
fn every_command_has_options_that_exist() {
    let sandbox = Sandbox::new();
    for (path, page) in pages() {
        let scripts =
            blocks(&page).filter(|block| block.language == "sh").map(|block| block.text.replace("\\\n", ""));
        for line in scripts.collect::<Vec<_>>().join("\n").lines() {
            let words = shlex::split(line).unwrap_or_else(|| panic!("{}: {line}", path.display()));
            let from_engine = words.iter().map(String::as_str).skip_while(|word| *word != "engine");
            let call: Vec<_> = from_engine.take_while(|word| !word.starts_with(['|', '>', '&'])).collect();
            if let [_, arguments @ ..] = &call[..] {
                let parsed = sandbox.engine(&[arguments, &["--help"]].concat());
                assert_eq!(parsed.code, Some(0), "{}: {line}\n{}", path.display(), parsed.stderr);
            }
        }
    }
}

/// Checks the steps in `text`, with a step of any kind for each that it refers to and lacks, and no files.
fn check_steps(sandbox: &Sandbox, text: &str) -> Call {
    let named = text.split(r#""ref": ""#).skip(1).map(|rest| rest.split('"').next().unwrap());
    let defines = |name: &str| text.lines().any(|line| line.starts_with(&format!("\"{name}\":")));
    let lacking = std::collections::BTreeSet::from_iter(named.filter(|name| !defines(name)).chain(["probe"]));
    let others =
        lacking.iter().map(|name| format!(r#""{name}": {{"type": "shell_step", "shell_command": "true"}},"#));
    sandbox.write("steps.json", format!("{{\"steps\": {{{}\n{text}\n}}}}", others.collect::<String>()));
    sandbox.engine(&["status", "steps.json", "-s", "probe"])
}

#[test]
fn every_pipeline_and_piece_of_one_is_accepted() {
    let sandbox = Sandbox::new();
    let examples = fs::read_dir(repository().join("examples")).unwrap().flatten().map(|entry| entry.path());
    let examples = examples.filter_map(|path| Some((fs::read_to_string(&path).ok()?, path)));
    let pieces = pages().into_iter().flat_map(|(path, page)| {
        let pieces = blocks(&page).filter(|block| block.language == "json");
        pieces.map(|block| (block.text, path.clone())).collect::<Vec<_>>()
    });
    // Reading a Python step takes Python, so the package's own tests run that page.
    let pieces = pieces.filter(|(_, path)| !path.ends_with("python-steps.md"));
    for (text, path) in pieces.chain(examples) {
        let train = |fields: &str| {
            let usual = [
                ("model", r#"{"type": "mlp", "hidden": []}"#),
                ("optimizer", r#""sgd""#),
                ("dataset", r#"{"ref": "data"}"#),
            ];
            let lacks = |name: &str| !fields.lines().any(|line| line.starts_with(&format!("\"{name}\":")));
            let usual = usual
                .iter()
                .filter(|(name, _)| lacks(name))
                .map(|(name, json)| format!("\"{name}\": {json},"));
            format!(
                "\"it\": {{\"type\": \"train\", {} {}}}",
                usual.collect::<String>(),
                fields.replace('\n', "\n ")
            )
        };
        let calls = if text.contains("\"steps\"") {
            let probe = r#"steps.probe={"type": "print", "input": 0}"#;
            vec![sandbox.write("whole.json", &text).engine(&[
                "status",
                "whole.json",
                "-o",
                probe,
                "-s",
                "probe",
            ])]
        } else if text.starts_with('{') {
            [format!("\"it\": {text}"), train(&format!("\"model\": {text}"))]
                .map(|it| check_steps(&sandbox, &it))
                .into()
        } else {
            [text.clone(), train(&text)].map(|steps| check_steps(&sandbox, &steps)).into()
        };
        let errors: String = calls.iter().map(|call| call.stderr.as_str()).collect();
        assert!(calls.iter().any(|call| call.code == Some(0)), "{}:\n{errors}", path.display());
    }
}

#[test]
fn every_link_leads_somewhere() {
    let anchor = |heading: &str| {
        let letters = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        letters.replace(|letter: char| !letter.is_alphanumeric() && !"-_".contains(letter), "")
    };
    let mut broken = Vec::new();
    for (path, page) in pages() {
        let links = page.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, section) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_section =
                |text: String| text.lines().any(|line| line.starts_with('#') && anchor(line) == section);
            if !target.exists() || !section.is_empty() && !fs::read_to_string(&target).is_ok_and(has_section)
            {
                broken.push(format!("{}: {link}", path.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
