//! Models of columns as they really come.

use super::*;

fn csv(header: &str, rows: u64, row: impl Fn(u64, [f64; 2]) -> String) -> Sandbox {
    let line = |at| row(at, [0, 1].map(|column| Key::new(at).normal(column).into())) + "\n";
    let sandbox = Sandbox::new();
    sandbox.write("t.csv", format!("{header}\n{}", (0..rows).map(line).collect::<String>()));
    sandbox
}

fn data(changes: Value) -> Value {
    let splits = json!({"train": 0.75, "test": 0.25});
    with(json!({"type": "data::table", "path": "t.csv", "target": "y", "splits": splits}), changes)
}

/// The metrics on `test` of a model with some `changes`.
fn score(sandbox: &Sandbox, data: Value, changes: Value) -> Value {
    let model = train(with(json!({"train_epochs": 10}), changes));
    sandbox.pipeline(json!({"data": data, "model": model, "score": eval("model", json!({}))}));
    sandbox.run(&[]).succeeds().metrics("score")
}

fn predictions(sandbox: &Sandbox, input: &str) -> Vec<f64> {
    let printed = sandbox.engine(&["predict", "model", input]).succeeds().stdout;
    printed.lines().skip(1).map(|line| line.parse().unwrap()).collect()
}

/// A file of `x` and `y`, each of a type of eight bytes and of this many rows.
fn write_arrays(sandbox: &Sandbox, dtype: &str, rows: usize, [x, y]: [Vec<[u8; 8]>; 2]) {
    let entry = |values: &[[u8; 8]], start: usize| json!({"dtype": dtype, "shape": [rows, values.len() / rows], "data_offsets": [start, start + 8 * values.len()]});
    let header = json!({"x": entry(&x, 0), "y": entry(&y, 8 * x.len())}).to_string();
    let length = (header.len() as u64).to_le_bytes();
    sandbox.write("a.safetensors", [&length, header.as_bytes(), x.as_flattened(), y.as_flattened()].concat());
}

#[test]
fn a_large_offset_costs_no_digits_in_tables_or_arrays() {
    let [x, y] = [(3e12, 1.0), (1.7e9, 20.0)].map(|(offset, slope)| {
        Vec::from_iter((0..300).map(|at| offset + slope * f64::from(Key::new(at).normal(0))))
    });
    let sandbox = csv("x,y", 300, |at, _| format!("{},{}", x[at as usize], y[at as usize]));
    write_arrays(
        &sandbox,
        "F64",
        300,
        [&x, &y].map(|values| values.iter().map(|v| v.to_le_bytes()).collect()),
    );
    for (kind, path) in [("data::table", "t.csv"), ("data::arrays", "a.safetensors")] {
        let data = json!({"type": kind, "path": path});
        let data = if kind == "data::table" { with(data, json!({"target": "y"})) } else { data };
        sandbox.pipeline(json!({
            "data": data,
            "model": train(json!({"train_epochs": 40, "train_metrics": "mae"})),
            "score": eval("model", json!({"split": "train"})),
        }));
        let call = sandbox.run(&[]).succeeds();
        let predicted = predictions(&sandbox, path);
        let errors = || predicted.iter().zip(&y).map(|(predicted, y)| predicted - y);
        let mean = y.iter().sum::<f64>() / 300.0;
        let spread: f64 = y.iter().map(|y| (y - mean) * (y - mean)).sum();
        let mae = errors().map(f64::abs).sum::<f64>() / 300.0;
        let r2 = 1.0 - errors().map(|error| error * error).sum::<f64>() / spread;
        assert!(mae > 0.0 && mae < 2.0, "{kind}: {mae}");
        let metrics = call.metrics("score");
        assert_close(kind, &numbers(&json!([metrics["mae"], metrics["r2"]])), &[mae, r2], 1e-9);
        assert!(column(&call.result("model"), "mae").last().is_some_and(|mae| (1e-3..3.0).contains(mae)));
        let residuals = &read_json(call.result("score").join("diagnosis.json"))["residuals"][0];
        assert_close(kind, &numbers(&residuals["true"]), &y, 1e-6);
        assert_close(kind, &numbers(&residuals["predicted"]), &predicted, 1e-6);
    }
}

#[test]
fn slips_in_an_input_and_the_target_spoil_neither_the_model_nor_its_predictions() {
    let sandbox = csv("a,y", 400, |at, [a, _]| match at % 200 {
        0 => format!("99999999,{}", 200.0 + 20.0 * a),
        1 => format!("{a},99999999"),
        _ => format!("{a},{}", 200.0 + 20.0 * a),
    });
    score(&sandbox, data(json!({})), json!({"train_epochs": 40, "lr_scheduler": "cosine"}));
    sandbox.write("new.csv", "a\n-1\n1\n99999\n");
    let predicted = predictions(&sandbox, "new.csv");
    assert_close("usual", &predicted[..2], &[180.0, 220.0], 4.0);
    assert_close("wild", &predicted[2..], &[250.0], 100.0);
    sandbox.engine(&["predict", "model", "new.csv"]).fails(0, &["far outside", "1 in `a`"]);
}

#[test]
fn a_logarithm_is_fitted_only_for_a_regression() {
    let sandbox =
        csv("a,y", 400, |_, [a, _]| format!("{a},{}", [1e-3, 1.0, 1e3][(a + 1.5).clamp(0.0, 2.0) as usize]));
    let settings = json!({"preprocessing": {"target_transform": "log"}});
    score(&sandbox, data(json!({})), settings.clone());
    sandbox.write("new.csv", "a\n-1.2\n");
    assert!((1e-5..0.05).contains(&predictions(&sandbox, "new.csv")[0]));
    sandbox.pipeline(json!({"data": data(json!({"task": "classification"})), "model": train(settings)}));
    sandbox.run(&[]).fails(1, &["only a regression", "target_transform"]);
}

fn bag_of_words() -> Value {
    json!({"model": {"type": "graph", "layers": [{"type": "embedding", "width": 4}, "mean", "linear"]}})
}

#[test]
fn text_without_spaces_and_the_end_of_a_long_text_are_read() {
    for (filler, verdicts, length) in
        [("的是了我不", ["好", "差"], 9), ("านมกคร", ["อร่อย", "แย่"], 9), ("abcde", [" good", " bad"], 300)]
    {
        let letters =
            Vec::from_iter(filler.chars().map(|c| if c.is_ascii() { format!(" {c}") } else { c.into() }));
        let sandbox = csv("text,y", 120, |at, _| {
            let start: String =
                (0..length).map(|place| letters[Key::new(at).below(place, 5) as usize].as_str()).collect();
            format!("{start}{},{}", verdicts[at as usize % 2].repeat(1 + length as usize / 10), at % 2)
        });
        let model = with(bag_of_words(), json!({"train_epochs": 20}));
        assert_eq!(score(&sandbox, data(json!({"text": "text"})), model)["accuracy"], 1.0, "{filler}");
    }
}

#[test]
fn a_models_own_context_limits_a_column_of_text() {
    let sandbox = csv("text,y", 8, |at, _| format!("{},{}", "so ".repeat(300 + at as usize), at % 2));
    let bert = json!({"type": "bert", "width": 4, "layers": 1, "heads": 1, "context": 16});
    let with_limit = |limit: Value| {
        let model = train(json!({"model": bert, "preprocessing": {"max_length": limit}}));
        sandbox.pipeline(json!({"data": data(json!({"text": "text"})), "model": model})).run(&[])
    };
    with_limit(json!("auto")).fails(0, &["limit of 16 tokens"]);
    with_limit(json!(17)).fails(1, &["max_length", "takes 16 tokens"]);
}

#[test]
fn each_task_learns_from_its_own_words() {
    let sandbox = Sandbox::new();
    let mut steps = json!({"model": train(with(bag_of_words(), json!({"dataset": {"p": {"ref": "p"}, "q": {"ref": "q"}}, "train_epochs": 20})))});
    for name in ["p", "q"] {
        let rows = (0..80).map(|at| format!("{name}{} n{at},{}\n", at % 2, at % 2));
        sandbox.write(name, "text,y\n".to_owned() + &rows.collect::<String>());
        steps[name] = data(json!({"path": name, "text": "text"}));
        steps[format!("score_{name}")] = eval("model", json!({"dataset": {"ref": name}, "head": name}));
    }
    let call = sandbox.pipeline(steps).run(&[]).succeeds();
    assert_eq!([&call.metrics("score_p")["accuracy"], &call.metrics("score_q")["accuracy"]], [1.0, 1.0]);
}

#[test]
fn attention_is_causal_by_default_only_if_the_target_is_the_next_token() {
    let sandbox = Sandbox::new();
    // Each row ends in padding, and its last target is a token that no input has.
    let token = |row: u64, at: u64| if at < 4 { 1 + Key::new(row).below(at, 5) as i64 } else { 0 };
    let next = |row, at: u64| [token(row, at + 1), 6, -100][usize::from(at >= 3) + usize::from(at > 3)];
    let tag = |row, at: u64| token(row, at + 1) % 2;
    for (target, is_causal) in [(&next as &dyn Fn(u64, u64) -> i64, true), (&tag, false)] {
        let all =
            |of: &dyn Fn(u64, u64) -> i64| (0..32 * 8).map(|at| of(at / 8, at % 8).to_le_bytes()).collect();
        write_arrays(&sandbox, "I64", 32, [all(&token), all(target)]);
        let model = |causal: Value| {
            let layers = json!([{"type": "embedding", "width": 4}, {"type": "attention", "heads": 1, "causal": causal}, "linear"]);
            train(json!({"model": {"type": "graph", "layers": layers}, "train_steps": 2}))
        };
        sandbox.pipeline(json!({
            "data": {"type": "data::arrays", "path": "a.safetensors"},
            "default": model(json!("auto")), "right": model(json!(is_causal)), "wrong": model(json!(!is_causal)),
        }));
        let call = sandbox.run(&[]).succeeds();
        let [default, right, wrong] = ["default", "right", "wrong"].map(|step| tensors(&call.result(step)));
        assert!(default == right && default != wrong, "causal: {is_causal}");
    }
}
