//! The `predict` step and `engine predict`.

use serde_json::{Value, json};

use super::fixtures::{images, lines, masks, prose, reviews, small, steps, train, with, write_image};
use crate::sandbox::Sandbox;

fn mlp() -> Value {
    json!({"type": "mlp", "hidden": [8]})
}

/// Trains on a table in which `kind` tells the colour's `label`, and `price` is ten times `size`.
fn train_on_table(sandbox: &Sandbox, fields: Value) -> Value {
    let row = |index: usize| {
        let (kind, label) = [("red", "=warm"), ("blue", "\"cold, \"\"icy\"\"\"")][index % 2];
        format!("{kind},{},{label},{}.5,{}\n", index % 7, 10 * (index % 7), ["a;b", "b"][index % 2])
    };
    sandbox.write(
        "train.csv",
        "kind,size,label,price,tags\n".to_owned() + &(0..70).map(row).collect::<String>(),
    );
    let dropped: Vec<_> =
        ["label", "price", "tags"].into_iter().filter(|column| fields["target"] != *column).collect();
    let data = with(json!({"type": "data::table", "path": "train.csv", "drop": dropped}), fields);
    let steps = steps(&data, mlp(), json!({"train_steps": 300}));
    sandbox.pipeline(steps.clone()).run(&[]).succeeds();
    steps
}

fn predict(sandbox: &Sandbox, arguments: &[&str]) -> Vec<Value> {
    lines(&sandbox.engine(&[&["predict", "model", "--jsonl"], arguments].concat()).succeeds().stdout)
}

#[test]
fn rows_get_labels_with_probabilities_in_input_order() {
    let sandbox = Sandbox::new();
    let mut steps = train_on_table(&sandbox, json!({"target": "label"}));
    let kinds: Vec<_> = (0..1000).map(|index| if index % 7 < 3 { "red" } else { "blue" }).collect();
    let rows: String = kinds.iter().map(|kind| format!("3,x,{kind}\n")).collect();
    sandbox.write("new.csv", format!("Size,other,kind\n{rows}1,x,green\n"));

    let call = sandbox.engine(&["predict", "model", "new.csv"]).fails(0, &["green", "kind"]);
    let (header, first) = (call.stdout.lines().next().unwrap(), call.stdout.lines().nth(1).unwrap());
    assert_eq!(header, r#"label,probability,probability_=warm,"probability_cold, ""icy""""#);
    assert!(first.starts_with("'=warm,0.9"), "{first}");
    let predictions = predict(&sandbox, &["new.csv"]);
    assert_eq!(predictions.len(), 1001);
    for (row, kind) in predictions.iter().zip(kinds) {
        assert_eq!(row["label"] == "=warm", kind == "red");
        let [warm, cold] =
            ["probability_=warm", "probability_cold, \"icy\""].map(|name| row[name].as_f64().unwrap());
        assert!((warm + cold - 1.0).abs() < 1e-6 && row["probability"] == warm.max(cold));
    }
    assert_eq!(
        sandbox.engine(&["predict", "model", "new.csv", "--json"]).json()["predictions"],
        json!(predictions)
    );
    let ranked = &predict(&sandbox, &["new.csv", "--top", "5"])[0];
    assert!(ranked.as_object().unwrap().keys().eq(["label", "probability", "label_2", "probability_2"]));

    steps["new"] = json!({"type": "predict", "model": {"ref": "model"}, "input": "new.csv"});
    steps["old"] = json!({"type": "predict", "model": {"ref": "model"}, "dataset": {"ref": "data"}, "split": "train", "format": "jsonl"});
    let run = sandbox.pipeline(steps).run(&[]).succeeds();
    assert_eq!(run.text("new", "predictions.csv"), call.stdout);
    assert_eq!(lines(&run.text("old", "predictions.jsonl")).len(), 70);
}

#[test]
fn numbers_are_in_the_units_of_the_data_and_labels_may_be_several() {
    let sandbox = Sandbox::new();
    sandbox.write("new.jsonl", "{\"kind\": \"red\", \"size\": 2}\n{\"kind\": \"blue\", \"size\": 5}\n");
    train_on_table(&sandbox, json!({"target": "price"}));
    sandbox.engine(&["predict", "model", "new.jsonl", "-o", "out.jsonl"]).succeeds();
    let rows = lines(&std::fs::read_to_string(sandbox.path("out.jsonl")).unwrap());
    assert_eq!(
        rows.iter().map(|row| (row["price"].as_f64().unwrap() / 10.0).round()).collect::<Vec<_>>(),
        [2.0, 5.0]
    );

    train_on_table(&sandbox, json!({"target": "tags", "label_separator": ";"}));
    let rows = predict(&sandbox, &["new.jsonl"]);
    assert_eq!([&rows[0]["labels"], &rows[1]["labels"]], [&json!(["a", "b"]), &json!(["b"])]);
}

#[test]
fn images_and_lines_of_text_are_read_as_in_training() {
    let sandbox = Sandbox::new();
    train(
        &sandbox,
        &images(&sandbox, 16),
        json!({"type": "cnn", "channels": [4]}),
        json!({"train_steps": 30}),
    )
    .succeeds();
    write_image(&sandbox, "new/b.png", [30, 20, 1], |_| 40);
    write_image(&sandbox, "new/a/c.png", [5, 5, 3], |_| 210);
    sandbox.write("new/.DS_Store", "");
    let found: Vec<_> =
        predict(&sandbox, &["new"]).iter().map(|row| format!("{} {}", row["file"], row["label"])).collect();
    assert_eq!(found, [r#""a/c.png" "light""#, r#""b.png" "dark""#]);
    assert!(predict(&sandbox, &["new/b.png"])[0].get("file").is_none());
    sandbox
        .write("new/broken.png", "no image")
        .engine(&["predict", "model", "new"])
        .fails(2, &["broken.png"]);

    train(&sandbox, &reviews(&sandbox), small("bert", json!({})), json!({"train_steps": 60})).succeeds();
    sandbox.write("new.txt", "a very bad film\r\nA good film\r\n");
    assert_eq!(
        predict(&sandbox, &["new.txt"]).iter().map(|row| &row["label"]).collect::<Vec<_>>(),
        ["sad", "glad"]
    );
}

#[test]
fn masks_have_the_size_of_their_images() {
    let sandbox = Sandbox::new();
    train(
        &sandbox,
        &masks(&sandbox, 12),
        json!({"type": "unet", "channels": [8]}),
        json!({"train_steps": 80}),
    )
    .succeeds();
    write_image(&sandbox, "new/wide.png", [16, 32, 1], |[_, column, _]| if column < 12 { 203 } else { 3 });
    let rows = predict(&sandbox, &["new", "--masks", "found"]);
    assert_eq!((&rows[0]["mask"], &rows[0]["share_255"]), (&json!("wide.png"), &json!(0.375)));
    let mask = engine_formats::image::Mask::read(&sandbox.path("found/wide.png")).unwrap();
    assert_eq!(mask.size, [16, 32]);
    assert!((0..16 * 32).all(|at| (mask.pixel(at / 32, at % 32).level() > 0) == (at % 32 < 12)));

    sandbox.engine(&["predict", "model", "new"]).fails(2, &["--masks"]);
    sandbox.engine(&["predict", "model", "new", "--masks", "new"]).fails(2, &["`new` is not empty"]);
}

#[test]
fn wrong_calls_are_refused_and_lose_nothing() {
    let sandbox = Sandbox::new();
    let mut steps = train_on_table(&sandbox, json!({"target": "price"}));
    sandbox
        .write("new.csv", "kind,size\nred,1\n")
        .write("short.csv", "kind,sise\nred,1\n")
        .write("out.csv", "earlier");
    for (arguments, words) in [
        (&["model", "short.csv", "-o", "out.csv"][..], "`size`"),
        (&["model", "new.csv", "--top", "1", "-o", "out.csv"], "chooses a class"),
        (&["model", "out.csv", "-o", "out.csv"], "would replace the input"),
        (&["model", "none.csv"], "cannot read `none.csv`"),
        (&["model", "new.csv", "--head", "x"], "only one head"),
        (&["modle", "new.csv"], "did you mean `model`"),
        (&["data", "new.csv"], "not a trained model"),
    ] {
        sandbox.engine(&[&["predict"], arguments].concat()).fails(2, &[words]);
    }
    assert_eq!(std::fs::read_to_string(sandbox.path("out.csv")).unwrap(), "earlier");
    steps["new"] = json!({"type": "predict", "model": {"ref": "model"}});
    sandbox.pipeline(steps).run(&[]).fails(2, &["`input` or `dataset`"]);

    train(&sandbox, &prose(&sandbox), small("gpt", json!({})), json!({})).succeeds();
    sandbox.engine(&["predict", "model", "prose.txt"]).fails(2, &["`generate`"]);
}

#[cfg(unix)]
#[test]
fn an_output_file_is_replaced_whole_and_keeps_its_link_and_mode() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    use std::{fs, io};

    let sandbox = Sandbox::new();
    let mut steps = train_on_table(&sandbox, json!({"target": "price"}));
    steps["model"]["preprocessing"] = json!({"scaling": "standard"});
    sandbox.pipeline(steps).run(&[]).succeeds();
    sandbox.write("new.csv", "kind,size\nred,1\n").write("far.csv", "kind,size\nred,1e300\n");
    let (file, link) = (sandbox.path("kept/out"), sandbox.path("link"));
    symlink(&file, &link).unwrap();
    for command in [&["predict", "model", "new.csv"][..], &["report"]] {
        let earlier = "<title>engine report</title>";
        sandbox.write("kept/out", earlier);
        fs::set_permissions(&file, PermissionsExt::from_mode(0o600)).unwrap();
        let reader = fs::File::open(&file).unwrap();
        sandbox.engine(&[command, &["-o", "link"]].concat()).succeeds();
        assert_eq!(io::read_to_string(reader).unwrap(), earlier);
        assert!(link.is_symlink() && fs::read_to_string(&file).unwrap() != earlier);
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
    let piped = sandbox.engine(&["predict", "model", "new.csv", "-o", "/dev/stdout"]).succeeds().stdout;
    assert!(piped.starts_with(&sandbox.engine(&["predict", "model", "new.csv"]).succeeds().stdout));

    let before = fs::read(&file).unwrap();
    sandbox.engine(&["predict", "model", "far.csv", "-o", "link"]).fails(1, &["`link`", "not finite"]);
    assert!(fs::read(&file).unwrap() == before && fs::read_dir(sandbox.path("kept")).unwrap().count() == 1);
}
