//! The examples in `examples/python`.

use super::*;

#[test]
#[ignore = "needs Python with PyTorch, and ../shared"]
fn pytorch_loads_a_model_and_gives_the_engines_answers() {
    // It has numbers, categories, rare categories and missing values.
    let (sandbox, table) = (Sandbox::new(), repository().join("../shared/data/tables/titanic.csv"));
    let table = table.to_str().unwrap();
    sandbox.engine(&["init", table, "--target", "Survived"]).succeeds();
    let model = sandbox.run(&[]).succeeds().result("model");
    let theirs =
        Call::of(python().arg(repository().join("examples/python/load_model.py")).arg(model).arg(table));
    let ours = sandbox.engine(&["predict", "model", table]).succeeds().stdout;
    let labels: Vec<&str> = ours.lines().skip(1).map(|line| &line[..1]).collect();
    assert!(labels.contains(&"0") && labels.contains(&"1"));
    assert_eq!(theirs.succeeds().stdout.lines().collect::<Vec<_>>(), labels);
}

#[test]
#[ignore = "needs Python with PyTorch"]
fn pytorch_gives_a_regressions_numbers_through_all_its_preprocessing() {
    let rows = (0..300).map(|row| {
        let [a, b] = [0, 1].map(|column| f64::from(engine_train::nn::Key::new(row).normal(column)));
        let reading = if row % 100 == 7 { "99999999".into() } else { format!("{:.3}", a * a * a) };
        let (day, shop) =
            (format!("2024-{:02}-{:02}", 1 + row % 12, 1 + row % 28), row % 70 + row / 290 * row);
        let cabin = if row % 9 == 0 { format!("C{row}") } else { String::new() };
        format!(
            "{row},{reading},{day},s{shop},{cabin},{:.3},{:.3}\n",
            1.7e9 + 20.0 * a,
            (a + b).max(0.0) * 50.0
        )
    });
    let sandbox = Sandbox::new();
    sandbox.write("t.csv", "No,reading,day,shop,cabin,time,sales\n".to_owned() + &rows.collect::<String>());
    for transform in ["none", "log1p"] {
        sandbox.pipeline(serde_json::json!({
            "data": {"type": "data::table", "path": "t.csv", "target": ["time", "sales"]},
            "model": crate::training::train(serde_json::json!({"preprocessing": {"target_transform": transform}})),
        }));
        let model = sandbox.run(&[]).succeeds().result("model");
        let theirs = sandbox.python("examples/python/load_model.py", &[model.to_str().unwrap(), "t.csv"]);
        let ours = sandbox.engine(&["predict", "model", "t.csv"]).succeeds().stdout;
        let [ours, theirs] = [ours.strip_prefix("time,sales\n").unwrap(), &theirs].map(|rows| {
            Vec::from_iter(rows.lines().flat_map(|row| row.split(',')).map(|x| x.parse::<f64>().unwrap()))
        });
        assert_eq!((ours.len(), theirs.len()), (600, 600));
        ours.iter()
            .zip(theirs)
            .for_each(|(ours, theirs)| assert!((ours - theirs).abs() < 1e-2, "{ours} {theirs}"));
    }
}

#[test]
#[ignore = "needs Python with PyTorch"]
fn a_pytorch_script_is_a_cached_step() {
    let sandbox = docs::follow("docs/scripts.md");
    let rows =
        sandbox.engine(&["compare", "fit", "--sort", "accuracy", "--json"]).succeeds().json()["rows"].take();
    assert!(
        rows[0]["status"] != rows[1]["status"] && rows[1]["metrics"]["accuracy"].as_f64() > Some(0.93),
        "{rows}"
    );
}
