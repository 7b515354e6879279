//! Records, and all that is made from them, say what really happened.

use serde_json::{Value, json};

use super::trainer;
use crate::sandbox::{Call, Sandbox};
use crate::scripts::{scored, sh};
use crate::training::{table, train, with_table};

fn card(sandbox: &Sandbox, model: &str) -> String {
    let _ = std::fs::remove_dir_all(sandbox.path("out"));
    sandbox.engine(&["export", model, "out"]).succeeds();
    std::fs::read_to_string(sandbox.path("out/README.md")).unwrap()
}

#[test]
fn a_commit_is_said_to_be_dirty_if_it_is_not_all_that_ran() {
    let sandbox = trainer();
    let git = |arguments: &[&str]| {
        let identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"];
        Call::of(sandbox.program("git", &identity).args(arguments)).succeeds().stdout
    };
    let recorded = |pipeline: &str| {
        sandbox.engine(&["run", pipeline]).succeeds();
        let info = sandbox.engine(&["info", "--json"]).json();
        (info["git_commit"].as_str().map(|hash| format!("{hash}\n")), info["git_dirty"] == true)
    };
    git(&["init"]);
    assert_eq!(recorded("pipeline.json"), (None, false));
    sandbox.write(".gitignore", "ignored.json\n");
    git(&["add", "pipeline.json", ".gitignore"]);
    git(&["commit", "-m", "without the table"]);
    assert!(recorded("pipeline.json").1);
    git(&["add", "table.csv"]);
    git(&["commit", "-m", "whole"]);
    for copy in ["untracked.json", "ignored.json"] {
        std::fs::copy(sandbox.path("pipeline.json"), sandbox.path(copy)).unwrap();
        assert!(recorded(copy).1, "{copy}");
    }
    assert_eq!(recorded("pipeline.json"), (Some(git(&["rev-parse", "HEAD"])), false));
    assert!(!card(&sandbox, "model").contains("uncommitted"));
    sandbox.run(&["-o", "steps.model.seed=1"]).succeeds();
    assert!(card(&sandbox, "model").contains("The command line gave further settings."));

    sandbox.pipeline(json!({"data": table("kind"), "model": train(json!({"train_steps": 11}))}));
    assert!(recorded("pipeline.json").1);
    assert!(card(&sandbox, "model").contains("with uncommitted changes"));
    assert!(sandbox.engine(&["info"]).stdout.contains("with uncommitted changes"));
}

fn search() -> Sandbox {
    let sandbox = with_table();
    let rate = json!({"ref": "best", "key": "optimizer.learning_rate"});
    let eval = |model, split| json!({"type": "eval", "model": {"ref": model}, "dataset": {"ref": "data"}, "split": split});
    sandbox.pipeline(json!({
        "data": table("kind"),
        "model": train(json!({"train_steps": 30, "optimizer": "adamw", "sweep": {"optimizer.learning_rate": [1e-6, 0.0123, 1e-5]}})),
        "trial": eval("model", "validation"),
        "best": {"type": "select_best", "from": {"ref": "trial"}, "metric": "loss", "keep": {"ref": "model"}},
        "score": eval("best", "test"),
        "final": train(json!({"train_steps": 2, "seed": 7, "optimizer": {"type": "adamw", "learning_rate": rate}})),
    }));
    sandbox
}

#[test]
fn a_value_from_a_reference_is_recorded_as_it_was_used() {
    let sandbox = search();
    for status in ["ran", "cached"] {
        assert_eq!(sandbox.run(&[]).succeeds().step("final")["status"], status);
        let shown = sandbox.engine(&["show", "final", "--json"]).json();
        assert_eq!(shown["config"]["optimizer"]["learning_rate"], 0.0123);
    }
    assert!(sandbox.engine(&["show", "final"]).stdout.contains("0.0123, from `best`"));
    let card = card(&sandbox, "final");
    let configs: Value =
        serde_json::from_str(card.split("```json").nth(1).unwrap().split("```").next().unwrap()).unwrap();
    assert_eq!(configs["steps"]["final"]["optimizer"]["learning_rate"], 0.0123);
    let rows = sandbox.engine(&["compare", "final", "model", "--json"]).succeeds().json();
    assert_eq!(rows["rows"][0]["settings"]["optimizer.learning_rate"], 0.0123);
    let changed = sandbox.engine(&["status", "-o", "steps.final.seed=8", "--json"]).succeeds();
    assert_eq!(changed.step("final")["reasons"], json!(["seed: 7 -> 8"]));
}

#[test]
fn a_value_that_never_came_is_recorded_as_its_reference() {
    let sandbox = with_table();
    let model = train(json!({"train_steps": {"ref": "plan", "key": "updates"}}));
    sandbox.pipeline(json!({"data": table("kind"), "plan": sh("exit 3", json!({})), "model": model}));
    sandbox.run(&[]).fails(1, &[]);
    assert_eq!(
        sandbox.engine(&["show", "model", "--json"]).json()["config"]["train_steps"]["key"],
        "updates"
    );
    assert!(sandbox.engine(&["show", "model"]).stdout.contains("not known, from `plan`"));
    sandbox.engine(&["predict", "model", "table.csv"]).fails(2, &["it needs `plan`, which failed: "]);
}

#[test]
fn show_and_the_card_name_the_winner_and_the_split_that_chose_it() {
    let sandbox = search();
    sandbox.run(&[]).succeeds();
    let shown = sandbox.engine(&["show", "best"]).stdout;
    let winner =
        "`model[optimizer.learning_rate=0.0123]`, by the loss of `trial[optimizer.learning_rate=0.0123]`";
    assert!(shown.contains(winner), "{shown}");
    let card = card(&sandbox, "best");
    for words in [
        "The winner of a sweep: model&#91;optimizer.learning_rate=0.0123&#93;",
        "| trial on the validation split, which chose the winner | loss |",
        "| score on the test split | loss |",
    ] {
        assert!(card.contains(words), "no {words:?} in:\n{card}");
    }
    assert!(!card.contains("| training |"));
    sandbox.engine(&["export", "./out", "again"]).succeeds();
}

#[test]
fn a_winner_over_folds_is_all_of_its_folds() {
    let sandbox = Sandbox::new();
    let trial = scored(json!({"sweep": {"params.loss": [2.0, 1.0], "params.fold": [0, 1]}}));
    let best = json!({"type": "select_best", "from": {"ref": "trial"}, "metric": "loss"});
    sandbox.pipeline(json!({"trial": trial, "best": best})).run(&[]).succeeds();
    let winner = &sandbox.engine(&["show", "best", "--json"]).json()["winner"];
    assert_eq!(
        winner["scored"],
        json!(["trial[params.fold=0,params.loss=1]", "trial[params.fold=1,params.loss=1]"])
    );
}

#[test]
fn a_dry_run_fails_if_a_step_would() {
    let sandbox = with_table();
    let score = json!({"type": "eval", "model": {"ref": "model"}, "dataset": {"ref": "data"}});
    sandbox
        .pipeline(json!({"data": table("kind"), "model": train(json!({"train_steps": 3})), "score": score}));
    sandbox.run(&["-s", "data"]).succeeds();
    sandbox.run(&["--dry-run"]).succeeds();
    let foreseen = sandbox.run(&["--dry-run", "-o", "steps.model.metrics=rmse"]).fails(1, &[]);
    assert_eq!(foreseen.statuses(), "data:cached model:failed score:skipped");
    assert_eq!(sandbox.run(&["-o", "steps.model.metrics=rmse"]).statuses(), foreseen.statuses());
}

#[test]
fn using_a_model_that_diverged_says_so() {
    let sandbox = trainer();
    let wild = ["-o", r#"steps.model.optimizer={"type": "sgd", "learning_rate": 1e30}"#];
    let error = sandbox.run(&wild).fails(1, &[]).step("model")["error"].as_str().unwrap().to_owned();
    for call in [&["predict", "model", "table.csv"], &["export", "model", "out"]] {
        sandbox.engine(call).fails(2, &["`model` has no result: it failed: ", &error]);
    }
    sandbox.run(&[&wild[..], &["--dry-run"]].concat()).fails(1, &[]);
}

#[test]
fn numbers_in_messages_are_short() {
    let sandbox = with_table();
    sandbox.pipeline(json!({"data": table("kind"), "model": train(json!({}))}));
    for (setting, shown) in [
        ("model.clip_grad_norm=-1e300", "-1e300"),
        ("model.clip_grad_norm=1e-300", "1e-300"),
        ("model.model.dropout=1e30", "1e30"),
    ] {
        let call = sandbox.run(&["-o", &format!("steps.{setting}")]);
        assert!(call.stderr.contains(&format!("not {shown}")), "{}", call.stderr);
    }
}
