//! Tables for `predict`, as people save them.

use crate::sandbox::{Call, Sandbox};
use serde_json::json;

/// A sandbox with a model of a weight, a share, a day and a flag.
fn trained() -> Sandbox {
    let sandbox = Sandbox::new();
    let row = |at: usize| {
        format!(
            "{at}.5 kg,{}%,2024-0{}-1{},{},{}\n",
            at * 7,
            at % 9 + 1,
            at % 4,
            ["True", "False"][at % 2],
            at < 4
        )
    };
    sandbox.write("train.csv", "weight,share,day,flag,y\n".to_owned() + &String::from_iter((0..12).map(row)));
    let model = json!({"type": "train", "dataset": {"ref": "data"}, "model": {"type": "mlp", "hidden": [4]}, "optimizer": "adamw"});
    let data = json!({"type": "data::table", "path": "train.csv", "target": "y"});
    sandbox.pipeline(json!({"data": data, "model": model})).run(&[]).succeeds();
    sandbox
}

fn predict(sandbox: &Sandbox, text: &str, arguments: &[&str]) -> Call {
    sandbox.write("new.csv", text).engine(&[&["predict", "model", "new.csv"], arguments].concat())
}

#[test]
fn variants_give_the_same_answer_and_doubts_are_settled_with_read() {
    let sandbox = trained();
    let clean =
        predict(&sandbox, "weight,share,day,flag\n2.5 kg,40%,2024-02-01,True\n", &[]).succeeds().stdout;
    let saved = "\u{feff}New rows\r\n\r\nFlag;DAY;Share;Weight;\r\nTRUE; 01.02.2024 ;40 %;2,5;\r\n;;;;\r\n";
    assert_eq!(predict(&sandbox, saved, &[]).succeeds().stdout, clean);
    for (row, words, setting) in [
        ("2.5,40%,01/02/2024,True", "set `day_first`", "day_first=true"),
        ("2.5,40,2024-02-01,True", "not a percentage", r#"units={"share": ""}"#),
        ("2.5 kilo,40%,2024-02-01,True", "not a number in `kg`", r#"units={"weight": "kilo"}"#),
    ] {
        let text = format!("weight,share,day,flag\n{row}\n");
        predict(&sandbox, &text, &[]).fails(2, &["line 2", words, "--read"]);
        assert_eq!(predict(&sandbox, &text, &["--read", setting]).succeeds().stdout, clean);
    }
}

#[test]
fn other_units_than_in_training_are_refused_everywhere() {
    let sandbox = Sandbox::new();
    sandbox.write("bare.csv", "x,y\n0.4,a\n0.2,b\n").write("percent.csv", "x,y\n40%,a\n20%,b\n");
    let table = |path| json!({"type": "data::table", "path": path, "target": "y"});
    let model = json!({"type": "train", "dataset": {"ref": "bare"}, "model": {"type": "mlp", "hidden": [4]}, "optimizer": "adamw"});
    let mut steps = json!({"bare": table("bare.csv"), "percent": table("percent.csv"), "model": model});
    sandbox.pipeline(steps.clone()).run(&[]).succeeds();
    predict(&sandbox, "x\n40%\n", &[]).fails(2, &["line 2", "not a bare number", "--read"]);
    assert_eq!(
        predict(&sandbox, "x\n40%\n", &["--read", r#"units={"x": "%"}"#]).succeeds().stdout,
        predict(&sandbox, "x\n40\n", &[]).succeeds().stdout
    );
    for step in [
        json!({"type": "eval", "model": {"ref": "model"}, "dataset": {"ref": "percent"}, "split": "train"}),
        json!({"type": "dataset_combine", "inputs": [{"ref": "bare"}, {"ref": "percent"}]}),
    ] {
        steps["last"] = step;
        sandbox.pipeline(steps.clone()).run(&[]).fails(1, &["`x` is in `%` here, and in bare numbers"]);
    }
}

#[test]
fn a_target_in_another_unit_is_refused_unless_it_gets_a_new_head() {
    let sandbox = Sandbox::new();
    let mut steps = json!({});
    for (name, unit) in [("bare", ""), ("dollars", "$"), ("euros", "€")] {
        sandbox.write(&format!("{name}.csv"), format!("x,y\n1,{unit}1.5\n2,{unit}2\n3,{unit}4\n"));
        steps[name] = json!({"type": "data::table", "path": format!("{name}.csv"), "target": "y"});
    }
    let train = |data| json!({"type": "train", "dataset": {"ref": data}, "model": {"type": "mlp", "hidden": [4]}, "optimizer": "adamw"});
    let eval = |model, data| json!({"type": "eval", "model": {"ref": model}, "dataset": {"ref": data}, "split": "train"});
    (steps["model"], steps["tuned"], steps["last"]) =
        (train("dollars"), train("euros"), eval("tuned", "euros"));
    steps["tuned"]["init"] = json!({"ref": "model"});
    sandbox.pipeline(steps.clone()).run(&[]).succeeds();
    let all = json!([{"ref": "bare"}, {"ref": "dollars"}, {"ref": "euros"}]);
    for step in [eval("model", "euros"), json!({"type": "dataset_combine", "inputs": all})] {
        steps["last"] = step;
        sandbox.pipeline(steps.clone()).run(&[]).fails(1, &["`y` is in `€` here, and in `$`"]);
    }
}

#[test]
fn new_input_does_not_inherit_the_training_tables_encoding() {
    let sandbox = Sandbox::new();
    sandbox.write("train.csv", b"1,B\xe2le,a\n2,Aix,b\n");
    let data = json!({"type": "data::table", "path": "train.csv", "columns": ["x", "town", "y"], "target": "y", "encoding": "latin1"});
    let model = json!({"type": "train", "dataset": {"ref": "data"}, "model": {"type": "mlp", "hidden": [4]}, "optimizer": "adamw"});
    sandbox.pipeline(json!({"data": data, "model": model})).run(&[]).succeeds();
    sandbox.engine(&["predict", "model", "train.csv"]).fails(2, &["line 1", "`encoding`", "--read"]);
    let named = sandbox.engine(&["predict", "model", "train.csv", "--read", "encoding=latin1"]).succeeds();
    assert_eq!(predict(&sandbox, "1,Bâle,a\n2,Aix,b\n", &[]).succeeds().stdout, named.stdout);
}

#[test]
fn new_input_that_does_not_show_its_decimal_mark_follows_the_training_table() {
    let sandbox = Sandbox::new();
    sandbox.write("train.csv", "x;z;y\n1,5;1;a\n2.000,5;2;b\n");
    let data = json!({"type": "data::table", "path": "train.csv", "target": "y"});
    let model = json!({"type": "train", "dataset": {"ref": "data"}, "model": {"type": "mlp", "hidden": [32]}, "optimizer": "adamw"});
    sandbox.pipeline(json!({"data": data, "model": model})).run(&[]).succeeds();
    let answer = |text| predict(&sandbox, text, &[]).succeeds().stdout;
    let (thousand, fraction) = (answer("x,z\n1234,1\n"), answer("x,z\n1.234,1.0\n"));
    assert_ne!(thousand, fraction);
    assert_eq!([answer("x\tz\n1.234\t1\n"), answer("x\tz\n1.234\t1.0\n")], [thousand, fraction]);
    for text in ["x,z\n1.234,1\n", "x,z\n\"1,234\",1\n"] {
        predict(&sandbox, text, &[]).fails(2, &["line 2", "set `decimal`", "--read"]);
    }
}

#[test]
fn each_row_gets_a_prediction_though_it_is_empty() {
    let sandbox = Sandbox::new();
    sandbox.write("train.csv", format!("text,y\n{}", "great film,a\nawful film,b\n".repeat(4)));
    let data = json!({"type": "data::table", "path": "train.csv", "target": "y", "text": "text"});
    let layers = json!([{"type": "embedding", "from": "text", "width": 4}, "mean", "linear"]);
    let model = json!({"type": "train", "dataset": {"ref": "data"}, "model": {"type": "graph", "layers": layers}, "optimizer": "adamw"});
    sandbox.pipeline(json!({"data": data, "model": model})).run(&[]).succeeds();
    let expected = predict(&sandbox, "id,text\n1,great film\n2,\n3,awful film\n", &[]).succeeds().stdout;
    assert_eq!(expected.lines().count(), 4);
    for text in [
        "text\r\ngreat film\r\n\"\"\r\nawful film\r\n",
        "text\ngreat film\n\nawful film\n\n",
        "text,note\ngreat film,\n,\nawful film,\n,\n",
        "{\"text\": \"great film\"}\n{}\n{\"text\": \"awful film\"}\n",
    ] {
        assert_eq!(predict(&sandbox, text, &[]).succeeds().stdout, expected, "{text:?}");
    }
}

#[test]
fn merged_spellings_are_one_category_in_training_and_in_new_input() {
    let sandbox = Sandbox::new();
    sandbox.write("train.csv", "sex,y\nMale,a\nmale,a\nFemale,b\nfemale.,b\n");
    let data = json!({"type": "data::table", "path": "train.csv", "target": "y", "merge_spellings": "Sex"});
    let model = json!({"type": "train", "dataset": {"ref": "data"}, "model": {"type": "mlp", "hidden": [32]}, "optimizer": "adamw"});
    let call = sandbox.pipeline(json!({"data": data, "model": model})).run(&[]);
    assert!(!call.stderr.contains("look alike"));
    assert_eq!(super::strings(&super::open(call).split("train").unwrap(), "sex"), "male male female female");
    let spelled = predict(&sandbox, "sex\nMALE.\nＦemale\n", &[]).succeeds();
    assert_eq!(spelled.stdout, predict(&sandbox, "sex\nmale\nfemale\n", &[]).succeeds().stdout);
    assert!(!spelled.stderr.contains("unseen"), "{spelled:?}");
}

#[test]
fn shards_are_predicted_in_the_order_of_their_numbers() {
    let (sandbox, header) = (trained(), "weight,share,day,flag\n");
    let rows = Vec::from_iter((0..12).map(|at| format!("{at} kg,40%,2024-02-01,True\n")));
    for (at, row) in rows.iter().enumerate() {
        sandbox.write(&format!("new/part-{at}.csv"), format!("{header}{row}"));
    }
    let whole = predict(&sandbox, &format!("{header}{}", rows.concat()), &[]).succeeds().stdout;
    assert_eq!(sandbox.engine(&["predict", "model", "new"]).succeeds().stdout, whole);
    sandbox.write("new/test.csv", header).engine(&["predict", "model", "new"]).fails(2, &["`part`, `test`"]);
}
