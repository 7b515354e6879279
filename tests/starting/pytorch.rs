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
fn a_pytorch_script_is_a_cached_step() {
    let sandbox = docs::follow("docs/python.md");
    let rows =
        sandbox.engine(&["compare", "fit", "--sort", "accuracy", "--json"]).succeeds().json()["rows"].take();
    assert!(
        rows[0]["status"] != rows[1]["status"] && rows[1]["metrics"]["accuracy"].as_f64() > Some(0.93),
        "{rows}"
    );
}
