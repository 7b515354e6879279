use super::{numbers, open, strings};
use crate::sandbox::{Call, Sandbox};
use serde_json::{Value, json};

/// Runs `step` as `data`, after the tables `a` and `b`.
fn after_tables(sandbox: &Sandbox, step: Value) -> Call {
    sandbox
        .write("train.csv", "x,y\n1,p\n2,q\n3,p\n4,q\n")
        .write("test.csv", "x,y\n5,q\n")
        .write("b.csv", "Y,X,z\nr,6,0\np,7,0\n");
    sandbox.pipeline(json!({
        "a": {"type": "data::table", "path": {"train": "train.csv", "test": "test.csv"}, "target": "y"},
        "b": {"type": "data::table", "path": "b.csv", "target": "y", "drop": "z"},
        "data": step,
    }));
    sandbox.run(&[])
}

fn remix(sandbox: &Sandbox, mut fields: Value) -> Call {
    (fields["type"], fields["input"]) = ("dataset_remix".into(), json!({"ref": "a"}));
    after_tables(sandbox, fields)
}

#[test]
fn a_remix_slices_and_joins_splits() {
    let sandbox = Sandbox::new();
    let dataset =
        open(remix(&sandbox, json!({"new_splits": {"train": "test + train[:50%]", "dev": "train[-2:]"}})));
    assert_eq!(
        ["train", "dev", "test"].map(|split| numbers(&dataset, split, "x")),
        [&[5., 1., 2.][..], &[3., 4.], &[5.]]
    );
    remix(&sandbox, json!({"new_splits": {"all": "train + tets"}})).fails(2, &["did you mean `test`"]);
    remix(&sandbox, json!({"new_splits": {"all": "train[3]"}})).fails(2, &["cannot read `train[3]`"]);
    remix(&sandbox, json!({"new_splits": {"none": "train[9:]"}})).fails(1, &["`none` would be empty"]);
}

#[test]
fn held_out_rows_stay_in_train_only_if_that_is_said() {
    let sandbox = Sandbox::new();
    remix(&sandbox, json!({"new_splits": {"validation": "train[50%:]"}})).fails(2, &["also stay in `train`"]);
    remix(&sandbox, json!({"new_splits": {"validation": "train[50%:]", "train": "train"}})).succeeds();
    remix(&sandbox, json!({"new_splits": {"small": "train[:2]"}})).succeeds();
}

#[test]
fn folds_of_a_remix_hold_each_row_out_once() {
    let sandbox = Sandbox::new();
    let folds = [0, 1].map(|fold| open(remix(&sandbox, json!({"folds": 2, "fold": fold}))));
    assert_eq!(numbers(&folds[0], "validation", "x"), numbers(&folds[1], "train", "x"));
    assert!(["p q", "q p"].contains(&strings(&folds[0].split("validation").unwrap(), "y").as_str()));
}

#[test]
fn folds_of_a_remix_follow_the_tables_time() {
    let sandbox = Sandbox::new();
    remix(&sandbox, json!({"folds": 3, "fold": 1})).succeeds();
    let dataset = open(sandbox.run(&["-o", "steps.a.time=x"]));
    assert_eq!(["train", "validation"].map(|split| numbers(&dataset, split, "x")), [&[1., 2.][..], &[3.]]);
}

#[test]
fn combined_datasets_are_joined_by_column_name() {
    let sandbox = Sandbox::new();
    let dataset = open(after_tables(
        &sandbox,
        json!({"type": "dataset_combine", "inputs": [{"ref": "a"}, {"ref": "b"}]}),
    ));
    assert_eq!(numbers(&dataset, "train", "x"), [1., 2., 3., 4., 6., 7.]);
    assert_eq!(strings(&dataset.split("train").unwrap(), "y"), "p q p q r p");
    assert_eq!(numbers(&dataset, "test", "x"), [5.]);
    sandbox.run(&["-o", "steps.b.drop=[]"]).fails(1, &["only one of the datasets has the column `z`"]);
}

#[test]
fn folds_of_a_remix_keep_groups_whatever_their_type() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "a.csv",
        "x,g,y\n".to_owned() + &String::from_iter((0..40).map(|x| format!("{x},{},{}\n", x / 20, x % 2))),
    );
    sandbox.pipeline(json!({
        "a": {"type": "data::table", "path": "a.csv", "target": "y", "group": "g", "types": {"g": "number"}},
        "data": {"type": "dataset_remix", "input": {"ref": "a"}, "folds": 2, "fold": 0},
    }));
    let held_out = numbers(&open(sandbox.run(&[])), "validation", "x");
    assert!(held_out.len() == 20 && held_out[19] - held_out[0] == 19.0, "{held_out:?}");
}
