//! How much is said, in what colours, and to a reader who may have left.

use super::*;

fn with_training() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("table.csv", "a,y\n1,no\n2,yes\n3,no\n4,yes\n").pipeline(json!({
        "data": {"type": "data::table", "path": "table.csv", "target": "y"},
        "model": {
            "type": "train", "dataset": {"ref": "data"}, "model": {"type": "mlp", "hidden": [2]},
            "optimizer": "sgd", "train_steps": 20,
        },
    }));
    sandbox
}

#[test]
fn quiet_keeps_results_and_errors_and_verbose_adds_the_log() {
    let sandbox = with_training();
    let quiet = sandbox.engine(&["run", "-q"]).succeeds();
    assert!(quiet.stderr.is_empty() && quiet.stdout.contains("updates=20"), "{quiet:?}");
    sandbox.engine(&["run", "-q", "-o", "steps.data.target=z"]).fails(1, &["unknown column `z`"]);

    let usual = sandbox.engine(&["run", "--force", "model"]).succeeds().stderr;
    let verbose = sandbox.engine(&["-v", "run", "--force", "model"]).succeeds().stderr;
    let log = sandbox.engine(&["logs", "model"]).succeeds().stdout;
    assert!(
        log.lines().all(|line| verbose.matches(&format!("model: {line}\n")).count() == 1),
        "{log}{verbose}"
    );
    assert!(log.contains("loss") && !usual.contains(log.lines().last().unwrap()), "{log}{usual}");
}

#[test]
fn no_color_wins_over_a_request_for_colours() {
    let sandbox = Sandbox::new();
    for arguments in [&["run"][..], &["run", "--wrong"], &["--help"]] {
        let has_colours = |no_color| {
            let call =
                Call::of(sandbox.command(arguments).env("CLICOLOR_FORCE", "1").env("NO_COLOR", no_color));
            (call.stdout + &call.stderr).contains('\x1b')
        };
        assert!(has_colours("") && !has_colours("1"), "{arguments:?}");
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    let sandbox = with_training();
    let commands = "run -v, runs, show model, compare --csv, logs model, predict model table.csv, \
                    info --json, schema, help train, --help, completions bash";
    for command in commands.split(", ") {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = sandbox.command(&command.split(' ').collect::<Vec<_>>());
        Call::of(command.stdout(writer.try_clone().unwrap()).stderr(writer)).succeeds();
    }
}

#[cfg(target_os = "linux")]
#[test]
fn output_that_a_full_disk_loses_is_an_error() {
    for arguments in [&["runs"][..], &["runs", "--json"]] {
        let full = std::fs::File::create("/dev/full").unwrap();
        Call::of(Sandbox::new().command(arguments).stdout(full)).fails(1, &["cannot write the output"]);
    }
}

#[test]
fn run_points_to_init() {
    Sandbox::new().engine(&["run"]).fails(2, &["no `pipeline.json`", "engine init"]);
    with_training().engine(&["run", "table.csv"]).fails(2, &["engine init table.csv --target"]);
}

#[cfg(unix)]
#[test]
fn bash_completes_commands_options_and_types() {
    let sandbox = Sandbox::new();
    let script = sandbox.engine(&["completions", "bash"]).succeeds().stdout;
    for (line, expected) in
        [("engine sch", "schema"), ("engine run --dry", "--dry-run"), ("engine help unet", "unet")]
    {
        let ask = format!(
            "COMP_WORDS=({line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); \
             _engine engine ${{COMP_WORDS[COMP_CWORD]}} ${{COMP_WORDS[COMP_CWORD - 1]}}; echo ${{COMPREPLY[@]}}"
        );
        let path = sandbox.write("ask.sh", format!("{script}\n{ask}")).path("ask.sh");
        assert_eq!(
            String::from_utf8(Command::new("bash").arg(path).output().unwrap().stdout).unwrap().trim(),
            expected
        );
    }
}
