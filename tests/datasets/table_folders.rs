//! Tables as public datasets lay them out: in shards, without some labels, and beside their images.

use super::{numbers, open, run, strings, write_image};
use crate::sandbox::{Call, Sandbox};
use serde_json::{Value, json};

fn read(sandbox: &Sandbox, mut fields: Value) -> Call {
    fields["path"] = fields.get("path").cloned().unwrap_or("d".into());
    run(sandbox, "data::table", fields)
}

/// A folder `d` in which each table has one row, whose `x` is its place among `files`.
fn folder(files: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    for (x, name) in files.split(' ').enumerate() {
        let text = if name.contains(".json") { format!("{{\"x\": {x}}}\n") } else { format!("x\n{x}\n") };
        sandbox.write(&format!("d/{name}"), text);
    }
    sandbox
}

#[test]
fn shards_are_joined_and_other_files_stay_splits() {
    for (files, expected) in [
        ("train-00000-of-00002.csv train-00001-of-00002.csv test-00000-of-00001.csv", "test[2] train[0, 1]"),
        (
            "README.md data/train-00000-of-00001-9f3a.csv data/validation_matched-00000-of-00001.csv",
            "train[1] validation_matched[2]",
        ),
        (
            "c4-train.00000-of-00002.json c4-train.00001-of-00002.json c4-test.00000-of-00001.json info.json",
            "test[2] train[0, 1]",
        ),
        (
            "part-00000-ab-c000.csv part-00001-ab-c000.csv _SUCCESS .part.crc _temporary/0/part-0.csv",
            "train[0, 1]",
        ),
        ("part.10.csv part.2.csv part.1.csv", "train[2, 1, 0]"),
        ("default/train/0000.csv default/train/0001.csv default/Test/0000.csv", "test[2] train[0, 1]"),
        ("train.csv/part-0.csv train.csv/part-1.csv test.csv", "test[2] train[0, 1]"),
        ("split=train/a.csv split=train/b.csv split=dev/a.csv", "dev[2] train[0, 1]"),
        ("train.csv test.csv train/signal.csv old/train.csv", "test[1] train[0]"),
        ("2023.csv 2024.csv fold_0.csv fold_1.csv", "2023[0] 2024[1] fold_0[2] fold_1[3]"),
        ("run_1_train.csv run_1_test.csv", "run_1_test[1] run_1_train[0]"),
    ] {
        let dataset = open(read(&folder(files), json!({})));
        let rows = |split| Vec::from_iter(numbers(&dataset, split, "x").into_iter().map(|x| x as u8));
        let found = Vec::from_iter(dataset.split_names().map(|split| format!("{split}{:?}", rows(split))));
        assert_eq!((found.join(" ").as_str(), dataset.column_names().count()), (expected, 1), "{files}");
    }
}

#[test]
fn a_layout_that_would_repeat_mix_or_lose_rows_is_named() {
    for (files, path, code, words) in [
        ("train-0-of-1.csv train-0-of-2.csv train-1-of-2.csv", json!("d"), 1, "two copies"),
        ("part-0.csv part-0.jsonl part-1.csv", json!("d"), 1, "two copies"),
        ("train.csv train-0-of-1.csv", json!("d"), 1, "two files for the split `train`"),
        ("cola/train.csv sst2/train.csv", json!("d"), 1, "several folders: `cola`, `sst2`"),
        ("sample.csv year=1/p.csv year=2/p.csv", json!("d"), 1, "may each be the table"),
        ("labels.csv data/train-0-of-1.csv", json!("d"), 1, "may each be the table"),
        ("part-0.csv _delta_log/0.json", json!("d"), 1, "Delta"),
        ("train.csv test.csv", json!({"train": "d"}), 1, "different splits"),
        ("train-0-of-3.csv train-2-of-3.csv", json!("d"), 0, "only 2 of its 3 shards"),
    ] {
        read(&folder(files), json!({"path": path})).fails(code, &[words]);
    }
}

#[test]
fn a_partition_is_a_column_and_may_be_the_target() {
    let sandbox = folder("y=a%2Fb/n=1/0.csv y=a%2Fb/n=2/0.csv y=c/n=__HIVE_DEFAULT_PARTITION__/0.csv");
    let dataset = open(read(sandbox.write("d/y=c/n=3/empty.csv", ""), json!({"target": "y"})));
    assert_eq!(strings(&dataset.split("train").unwrap(), "y"), "a/b a/b c");
    assert_eq!(format!("{:?}", numbers(&dataset, "train", "n")), "[1.0, 2.0, NaN]");
}

#[test]
fn a_split_without_labels_can_be_predicted_and_not_scored() {
    for (labels, mut data) in [
        (["0", "1"], json!({})),
        (["no", "yes"], json!({"task": "classification"})),
        (["0.5", "4.5"], json!({"task": "regression"})),
        (["a", "a;b"], json!({"label_separator": ";"})),
    ] {
        for test in ["x,y\n1,-1\n2,-1\n3,-1\n", "x,y\n1,\n2,\n3,\n", "x\n1\n2\n3\n"] {
            let sandbox = Sandbox::new();
            sandbox
                .write("d/train.csv", format!("x,y\n1.5,{}\n2.5,{}\n", labels[0], labels[1]))
                .write("d/test.csv", test);
            (data["type"], data["path"], data["target"]) = ("data::table".into(), "d".into(), "y".into());
            let model = json!({"type": "train", "dataset": {"ref": "data"}, "model": {"type": "mlp", "hidden": [4]}, "optimizer": "adamw"});
            let on_test = |step| json!({"type": step, "model": {"ref": "model"}, "dataset": {"ref": "data"}});
            let mut steps = json!({"data": data, "model": model, "answers": on_test("predict")});
            let call = sandbox.pipeline(steps.clone()).run(&[]).fails(0, &["`test` has no labels"]);
            let answers = call.text("answers", "predictions.csv");
            assert!(answers.lines().count() == 4 && !answers.contains("probability_-1"), "{answers}");
            steps["answers"] = on_test("eval");
            sandbox.pipeline(steps).run(&[]).fails(1, &["`test` has no labels", "`predict`"]);
        }
    }
}

#[test]
fn minus_one_is_a_label_if_training_has_it() {
    let sandbox = Sandbox::new();
    sandbox.write("d/train.csv", "x,y\n1,-1\n2,1\n").write("d/test.csv", "x,y\n3,-1\n");
    assert_eq!(strings(&open(read(&sandbox, json!({"target": "y"}))).split("test").unwrap(), "y"), "-1");
}

#[test]
fn cells_find_their_images_by_the_end_of_their_path() {
    let sandbox = Sandbox::new();
    for (name, grey) in [("train/1.png", 1), ("train/cats/v1.2.png", 2), ("test/1.png", 3), ("test/9.png", 4)]
    {
        write_image(&sandbox, &format!("pictures/{name}"), [1, 1, 1], &[grey]);
    }
    let call = |train: &str, test: &str, skips: bool| {
        sandbox.write("d/train.csv", format!("id\n{train}\n")).write("d/test.csv", format!("id\n{test}\n"));
        read(&sandbox, json!({"images": {"id": "pictures"}, "skip_unreadable": skips}))
    };
    let greys = |call| {
        let dataset = open(call);
        ["train", "test"]
            .map(|split| Vec::from_iter(dataset.split(split).unwrap().pixels("id").unwrap()))
            .concat()
    };
    for (train, test) in [
        ("1\nv1.2", "1"),
        ("1.png\ncats/v1.2.png", "test/1"),
        ("C:\\old\\train\\1.png\nC:\\old\\train\\cats\\v1.2", "C:\\old\\test\\1.png"),
    ] {
        assert_eq!(greys(call(train, test, false)), [1, 2, 3], "{train}");
    }
    call("a/1\na/v1.2\n./", "a/1", false).fails(1, &[]);
    call("1\n9\n8", "1", false).fails(1, &["2 files", "`skip_unreadable`"]);
    assert_eq!(greys(call("9\n1", "9", true)), [1, 4]);
    write_image(&sandbox, "pictures/train/masks/v1.2.png", [1, 1, 1], &[0]);
    call("v1.2", "1", false).fails(1, &["row 1", "may be", "masks"]);
}

#[test]
fn running_text_is_the_column_text_of_json_lines_and_never_their_syntax() {
    let sandbox = Sandbox::new();
    let text =
        |name: &str, content: &str| run(sandbox.write(name, content), "data::text", json!({"path": name}));
    for name in ["a.jsonl", "a.txt"] {
        let dataset = open(text(name, "{\"id\": 1, \"text\": \"One\\ntwo.\"}\n{\"text\": \"Three.\"}\n"));
        assert_eq!(strings(&dataset.split("train").unwrap(), "text"), "One\ntwo.\n\nThree.\n\n");
    }
    text("b.jsonl", r#"{"messages": [{"role": "user", "content": "Hi"}]}"#).fails(1, &["not supported yet"]);
    text("c.jsonl", r#"{"body": "Hi"}"#).fails(1, &["`body`", "a column `text`"]);
    let prose = "{\"a\": 1}\nis an object.\n";
    assert_eq!(strings(&open(text("d.txt", prose)).split("train").unwrap(), "text"), prose);
}
