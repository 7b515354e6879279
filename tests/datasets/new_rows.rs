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
