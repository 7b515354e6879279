//! Held-out rows stay out of training, and a score on rows that did not is refused.

use std::collections::BTreeSet;

use engine_data::{Dataset, Seen, SeenRows};

use super::*;
use crate::sandbox::Call;

/// Rows of eight measurements and a label, all noise. Each of `people` has `visits` nearly equal ones.
fn noise(people: std::ops::Range<u64>, visits: u64) -> String {
    let row = |visit: u64, person: u64| {
        let key = Key::new(person);
        let cells = (0..8).map(|at| format!("{:.6},", key.normal(at) + 0.01 * key.at(visit).normal(at)));
        format!(
            "p{person},{},{}{}\n",
            person + 100 * visit,
            cells.collect::<String>(),
            ["no", "yes"][person as usize % 2]
        )
    };
    (0..visits).flat_map(|visit| people.clone().map(move |person| row(visit, person))).collect()
}

fn with_files(files: &[(&str, String)]) -> Sandbox {
    let sandbox = Sandbox::new();
    for (name, rows) in files {
        sandbox.write(name, format!("person,day,a,b,c,d,e,f,g,h,y\n{rows}"));
    }
    sandbox
}

fn read(path: Value, fields: Value) -> Value {
    with(json!({"type": "data::table", "path": path, "target": "y", "drop": ["person", "day"]}), fields)
}

fn remix(fields: Value) -> Value {
    with(json!({"type": "dataset_remix", "input": {"ref": "raw"}}), fields)
}

fn halves() -> Value {
    json!({"splits": {"train": 0.5, "test": 0.5}})
}

/// Trains on `data` and scores its `test` split.
fn score(sandbox: &Sandbox, steps: Value, overrides: &[&str]) -> Call {
    let score = json!({"type": "eval", "model": {"ref": "model"}, "dataset": {"ref": "data"}});
    let arguments: Vec<_> = overrides.iter().flat_map(|change| ["-o", change]).collect();
    sandbox.pipeline(with(json!({"model": train(json!({})), "score": score}), steps)).run(&arguments)
}

/// The different values of a column of `data` in `train` and in `test`.
fn values(call: &Call, column: &str) -> [BTreeSet<String>; 2] {
    let dataset = Dataset::open(&call.result("data")).unwrap();
    ["train", "test"].map(|name| dataset.split(name).unwrap()).map(|split| match split.numbers(column) {
        Ok(numbers) => numbers.iter().map(|number| format!("{number:012.6}")).collect(),
        Err(_) => split.strings(column).unwrap().into_iter().flatten().map(str::to_owned).collect(),
    })
}

#[track_caller]
fn assert_apart(call: Call, column: &str) {
    let [train, test] = values(&call.succeeds(), column);
    assert!(train.len() > 5 && test.len() > 5 && train.is_disjoint(&test), "{train:?}\n{test:?}");
}

#[test]
fn copies_stay_in_one_split_through_every_step() {
    let sandbox = with_files(&[("once.csv", noise(0..40, 1)), ("thrice.csv", noise(0..40, 1).repeat(3))]);
    let (once, thrice) = (read("once.csv".into(), json!({})), read("thrice.csv".into(), json!({})));
    let slices = json!({"new_splits": {"train": "train[:55%]", "test": "train[55%:]"}});
    let other_seed =
        read("once.csv".into(), with(halves(), json!({"seed": 1, "splits": {"train": 0.8, "test": 0.2}})));
    for steps in [
        json!({"data": with(thrice.clone(), halves())}),
        json!({"raw": thrice, "data": remix(slices.clone())}),
        json!({"raw": thrice, "data": remix(with(slices, json!({"shuffle_before": true})))}),
        json!({"raw": once, "data": remix(with(halves(), json!({"new_splits": {"train": "train + train"}})))}),
        json!({"a": with(once, halves()), "b": other_seed,
               "data": {"type": "dataset_combine", "inputs": [{"ref": "a"}, {"ref": "b"}]}}),
    ] {
        assert_apart(score(&sandbox, steps, &[]), "a");
    }
    let independent = with(thrice, with(halves(), json!({"independent_rows": true})));
    let [train, test] = values(&score(&sandbox, json!({"data": independent}), &[]).succeeds(), "a");
    assert!(!train.is_disjoint(&test));
}

#[test]
fn rows_that_share_a_few_categories_are_not_copies() {
    let rows = (0..4000)
        .map(|row| row % 200)
        .map(|shop| format!("s{shop},c{},{}\n", shop % 40, ["no", "yes"][shop % 3 / 2]));
    let sandbox = Sandbox::new();
    sandbox.write("shops.csv", "shop,city,y\n".to_owned() + &rows.collect::<String>());
    let table = json!({"type": "data::table", "path": "shops.csv", "target": "y", "splits": {"train": 0.8, "test": 0.2}});
    let [train, test] = values(&score(&sandbox, json!({"data": table}), &[]).succeeds(), "shop");
    assert!(train.len() == 200 && test.len() > 180);

    // The very same rows are still told by their place in the file.
    let joined = json!({"raw": table, "data": remix(json!({"new_splits": {"train": "train + test"}}))});
    score(&sandbox, joined, &[]).fails(1, &["trained on 800 of the 800 rows of `test`"]);
}

#[test]
fn repeated_inputs_with_different_targets_are_observations() {
    let sale = |row: u64| {
        let (shop, is_usual) = (Key::new(row % 200), Key::new(row).uniform(9) < 0.85);
        let sold = ["no", "yes"][usize::from(shop.bits(2).is_multiple_of(2) == is_usual)];
        format!("s{},{:.4},{:.4},{sold}\n", row % 200, shop.normal(0), shop.normal(1))
    };
    let sandbox = Sandbox::new();
    for (name, rows) in [("a.csv", 0..3000), ("b.csv", 3000..3600)] {
        sandbox.write(name, "shop,latitude,longitude,y\n".to_owned() + &rows.map(sale).collect::<String>());
    }
    let table = json!({"type": "data::table", "path": "a.csv", "target": "y"});
    for fields in [halves(), json!({"path": {"train": "a.csv", "test": "b.csv"}})] {
        let call = score(&sandbox, json!({"data": with(table.clone(), fields)}), &[]).succeeds();
        assert!(values(&call, "shop").iter().all(|shops| shops.len() > 195));
    }
}

#[test]
fn copies_are_found_under_new_numbers_and_among_whole_numbers() {
    let row = |row: u64| {
        let [a, b, c, d] = [0, 1, 2, 3].map(|at| Key::new(row % 100).below(at, 100_000));
        format!("{row},{a},{b},{c},{d},{}\n", ["no", "yes"][a as usize % 2])
    };
    let sandbox = Sandbox::new();
    sandbox.write("t.csv", "id,a,b,c,d,y\n".to_owned() + &(0..300).map(row).collect::<String>());
    let table = with(json!({"type": "data::table", "path": "t.csv", "target": "y"}), halves());
    assert_apart(score(&sandbox, json!({"data": table}), &[]), "a");
}

#[test]
fn copies_are_found_although_another_column_differs() {
    let sentence = |key: Key| format!("The guest of room {} left this comment", key.bits(0));
    let measurements = |key: Key| [0, 1, 2].map(|at| format!("{:.4}", key.normal(at))).join(",");
    for (header, cells, text) in
        [("a", &sentence as &dyn Fn(Key) -> String, json!("a")), ("a,b,c", &measurements, json!([]))]
    {
        let row = |row: u64| {
            let (day, likes) = (1 + row % 23, Key::new(row).below(7, 50));
            format!(
                "{},2024-01-{day:02},{likes},{}\n",
                cells(Key::new(row % 100)),
                ["no", "yes"][row as usize % 2]
            )
        };
        let sandbox = Sandbox::new();
        for (name, rows) in [("all.csv", 0..400), ("once.csv", 0..100), ("again.csv", 100..150)] {
            sandbox.write(name, format!("{header},loaded,likes,y\n{}", String::from_iter(rows.map(row))));
        }
        let table = json!({"type": "data::table", "path": "all.csv", "target": "y", "text": text});
        assert_apart(sandbox.pipeline(json!({"data": with(table.clone(), halves())})).run(&[]), "a");
        let files = with(table, json!({"path": {"train": "once.csv", "test": "again.csv"}}));
        let layers = json!([{"type": "linear", "from": "features"}]);
        let words = json!([{"type": "embedding", "from": "a", "width": 4}, {"type": "mean", "name": "words"},
                           {"type": "concat", "from": ["features", "words"]}, "linear"]);
        let model = json!({"type": "graph", "layers": if header == "a" { words } else { layers }});
        score(&sandbox, json!({"data": files, "model": train(json!({"model": model}))}), &[])
            .fails(1, &["trained on 50 of the 50 rows"]);
    }
}

#[test]
fn a_shops_figures_do_not_make_copies_of_its_days_even_if_the_target_rarely_varies() {
    let sale = |row: u64| {
        let [a, b, c] = [0, 1, 2].map(|at| Key::new(row % 500).normal(at));
        let is_closed = Key::new(row).uniform(9) < 0.01;
        format!("{a:.4},{b:.4},{c:.4},2024-01-0{},{}\n", 1 + row / 500, ["no", "yes"][usize::from(is_closed)])
    };
    let sandbox = Sandbox::new();
    for (name, rows) in [("a.csv", 0..1500), ("b.csv", 1500..2000)] {
        sandbox
            .write(name, "latitude,longitude,area,day,y\n".to_owned() + &rows.map(sale).collect::<String>());
    }
    let table = json!({"type": "data::table", "path": {"train": "a.csv", "test": "b.csv"}, "target": "y"});
    assert_eq!(
        score(&sandbox, json!({"data": table}), &[]).succeeds().metrics("score")["seen_rows"],
        Value::Null
    );
}

#[test]
fn scoring_accepts_the_splits_that_were_made_of_common_phrases() {
    let row = |row: u64| {
        let phrase = if row < 200 { row % 20 } else { row };
        format!(
            "The guest of room {phrase} left this comment,{},{}\n",
            row % 37,
            ["no", "yes"][row as usize % 2]
        )
    };
    let sandbox = Sandbox::new();
    sandbox.write("t.csv", "review,likes,y\n".to_owned() + &(0..500).map(row).collect::<String>());
    let table =
        with(json!({"type": "data::table", "path": "t.csv", "target": "y", "text": "review"}), halves());
    let dataset = Dataset::open(&sandbox.pipeline(json!({"data": table})).run(&[]).result("data")).unwrap();
    let mut seen = Seen::default();
    seen.add(&dataset.split("train").unwrap()).unwrap();
    assert_eq!(seen.hold_out(dataset.split("test").unwrap(), SeenRows::Score).unwrap().seen, 0);
}

#[test]
fn rows_that_were_saved_as_f32_are_recognised() {
    let narrow = |cell: &str| cell.parse::<f32>().map_or(cell.into(), |number| f64::from(number).to_string());
    let rows = noise(0..40, 1);
    let narrowed = Vec::from_iter(rows.split(',').map(narrow)).join(",");
    let sandbox = with_files(&[("a.csv", rows), ("b.csv", narrowed)]);
    let data = read(json!({"train": "a.csv", "test": "b.csv"}), json!({}));
    score(&sandbox, json!({"data": data}), &[]).fails(1, &["trained on 40 of the 40 rows"]);
}

#[test]
fn groups_and_times_are_compared_with_a_table_that_does_not_declare_them() {
    let numbered = noise(0..40, 1).replace('p', "");
    let sandbox = with_files(&[("b.csv", numbered.replace("0.", "1.")), ("a.csv", numbered)]);
    for (fields, column, refusal) in [
        (json!({"group": "person"}), "person", "the `person` of 40 of the 40 rows"),
        (json!({"time": "day"}), "day", "a later `day` than that of 39 of the 40 rows"),
    ] {
        let model = train(json!({"dataset": {"ref": "a"}}));
        let steps = json!({"a": read("a.csv".into(), fields), "model": model,
                           "data": read(json!({"test": "b.csv"}), json!({"drop": []}))});
        score(&sandbox, steps.clone(), &[]).fails(1, &[refusal]);
        score(&sandbox, steps, &[&format!("steps.data.drop={column}")]).fails(0, &["cannot be compared"]);
    }
}

#[test]
fn validation_on_the_test_split_is_remarked_on() {
    let steps = json!({"data": table("kind"), "model": train(json!({"validation_split": "test"}))});
    score(&with_table(), steps, &[]).fails(0, &["`test` is used for validation"]);
}

#[test]
fn a_stock_phrase_does_not_swamp_a_held_out_split() {
    let row = |row: usize| match row % 5 {
        0 => "The guest did not leave a comment,no\n".to_owned(),
        _ => format!("The guest of room {row} left this comment,{}\n", ["no", "yes"][row % 2]),
    };
    let sandbox = Sandbox::new();
    sandbox.write("t.csv", "review,y\n".to_owned() + &(0..500).map(row).collect::<String>());
    let table = json!({"type": "data::table", "path": "t.csv", "target": "y", "text": "review",
                       "splits": {"train": 0.6, "test": 0.4}});
    for seed in 0..6 {
        let call = sandbox.pipeline(json!({"data": with(table.clone(), json!({"seed": seed}))})).run(&[]);
        assert_eq!(values(&call.succeeds(), "review").map(|texts| texts.len()), [201, 200]);
    }
}

#[test]
fn groups_stay_in_one_split_through_every_step() {
    let sandbox = with_files(&[("a.csv", noise(0..40, 3)), ("b.csv", noise(9..49, 2))]);
    let grouped = |path: Value, fields| read(path, with(json!({"group": "person"}), fields));
    let slices = json!({"new_splits": {"train": "train[:61]", "test": "train[61:]"}, "shuffle_before": true});
    assert_apart(
        score(&sandbox, json!({"raw": grouped("a.csv".into(), json!({})), "data": remix(slices)}), &[]),
        "person",
    );
    let combined = json!({"a": grouped("a.csv".into(), halves()), "b": grouped("b.csv".into(), halves()),
                          "data": {"type": "dataset_combine", "inputs": [{"ref": "a"}, {"ref": "b"}]}});
    assert_apart(score(&sandbox, combined, &[]), "person");

    sandbox.write("b.csv", format!("person,day,a,b,c,d,e,f,g,h,y\n{}", noise(30..50, 1).replace("0.", "1.")));
    let files = json!({"data": grouped(json!({"train": "a.csv", "test": "b.csv"}), json!({}))});
    score(&sandbox, files.clone(), &[]).fails(1, &["10 of the 20 rows of `test`", "seen_rows"]);
    let skipped = score(&sandbox, files.clone(), &["steps.score.seen_rows=skip"]).succeeds().metrics("score");
    assert_eq!((&skipped["count"], &skipped["seen_rows"]), (&json!(10), &Value::Null));
    let scored = score(&sandbox, files, &["steps.score.seen_rows=score"]).succeeds().metrics("score");
    assert_eq!((&scored["count"], &scored["seen_rows"]), (&json!(20), &json!(10)));
}

#[test]
fn the_future_stays_out_of_train_through_every_step() {
    let sandbox =
        with_files(&[("early.csv", noise(0..30, 1)), ("late.csv", noise(30..60, 1) + &noise(60..61, 2))]);
    let timed = |path: Value, fields| read(path, with(json!({"time": "day"}), fields));
    let combine = json!({"type": "dataset_combine", "inputs": [{"ref": "late"}, {"ref": "early"}]});
    let inputs = |fields: Value| json!({"early": timed("early.csv".into(), fields.clone()), "late": timed("late.csv".into(), fields)});
    let slices = remix(json!({"new_splits": {"train": "train[:50%]", "test": "train[50%:]"}}));
    for steps in [
        with(inputs(halves()), json!({"data": combine})),
        with(inputs(json!({})), json!({"raw": combine, "data": slices})),
    ] {
        let [train, test] = values(&score(&sandbox, steps, &[]).succeeds(), "day");
        assert!(train.len() == 31 && train.last() < test.first(), "{train:?}\n{test:?}");
    }
    let backwards = json!({"data": timed(json!({"train": "late.csv", "test": "early.csv"}), json!({}))});
    score(&sandbox, backwards, &[]).fails(1, &["a later `day` than that of 30 of the 30 rows"]);
    let shuffled = json!({"raw": timed("early.csv".into(), json!({})), "data": with(slices, json!({"shuffle_before": true}))});
    score(&sandbox, shuffled, &[]).fails(1, &["remove `shuffle_before`"]);
    let other_series = json!({"data": timed("early.csv".into(), halves()), "late": timed("late.csv".into(), json!({})),
                              "model": train(json!({"dataset": {"ref": "late"}}))});
    score(&sandbox, other_series, &[]).fails(0, &["if they are one series"]);
}

#[test]
fn a_model_remembers_its_rows_across_datasets_and_stages() {
    let sandbox = with_files(&[("all.csv", noise(0..60, 1)), ("other.csv", noise(60..90, 1))]);
    let (data, all) = (read("all.csv".into(), halves()), read("all.csv".into(), json!({})));
    let first = train(json!({"dataset": {"ref": "all"}, "callbacks": {"type": "snapshots", "every": 1}}));
    let steps =
        json!({"data": data, "all": all, "first": first, "other": read("other.csv".into(), json!({}))});
    for model in [
        train(json!({"dataset": {"ref": "all"}})),
        train(json!({"dataset": {"ref": "other"}, "init": {"ref": "first"}})),
        json!({"type": "average_snapshots", "model": {"ref": "first"}}),
    ] {
        let steps = with(steps.clone(), json!({"model": model}));
        score(&sandbox, steps.clone(), &[]).fails(1, &["trained on 30 of the 30 rows of `test`"]);
        score(&sandbox, steps, &["steps.score.split=train"]).succeeds();
    }
    let validated = train(json!({"init": {"ref": "first"}, "validation_split": "test"}));
    score(&sandbox, with(steps, json!({"model": validated})), &[])
        .fails(1, &["validation_split", "too good"]);
}

#[test]
fn a_few_repeats_across_given_splits_are_scored_and_counted() {
    let sandbox = with_files(&[("train.csv", noise(0..50, 1)), ("test.csv", noise(49..200, 1))]);
    let data = json!({"data": read(json!({"train": "train.csv", "test": "test.csv"}), json!({}))});
    let call = score(&sandbox, data, &[]).fails(0, &["trained on 1 of the 151 rows"]);
    assert_eq!(call.metrics("score")["seen_rows"], 1);
}

#[test]
fn held_out_text_shapes_no_vocabulary_and_must_be_new() {
    let words = |range: std::ops::Range<u64>| {
        String::from_iter(range.map(|word| format!("{} ", Key::new(word).bits(0))))
    };
    let sandbox = Sandbox::new();
    sandbox.write("train.txt", words(0..1600)).write("test.txt", words(1600..1800));
    let steps = json!({
        "data": {"type": "data::text", "path": {"train": "train.txt", "test": "test.txt"}, "context": 8},
        "model": train(json!({"model": {"type": "gpt", "width": 8, "layers": 1, "heads": 1}, "train_steps": 2})),
    });
    let before = score(&sandbox, steps.clone(), &[]).succeeds();
    sandbox.write("test.txt", words(1600..1800) + "#");
    let after = score(&sandbox, steps.clone(), &[]).succeeds();
    assert_eq!(before.digest("model"), after.digest("model"));
    assert_eq!(after.metrics("score")["tokens"], before.metrics("score")["tokens"].as_u64().unwrap() + 1);
    sandbox.write("test.txt", words(1003..1600));
    score(&sandbox, steps, &[]).fails(1, &["trained on the text of `test`"]);
}

#[test]
fn a_label_that_training_lacks_counts_as_a_mistake() {
    let rare = noise(900..901, 1).replace("no", "maybe");
    let sandbox = with_files(&[("train.csv", noise(0..40, 1)), ("test.csv", noise(40..49, 1) + &rare)]);
    sandbox.write("all.csv", format!("person,day,a,b,c,d,e,f,g,h,y\n{}{rare}", noise(0..19, 1)));
    let files = read(json!({"train": "train.csv", "test": "test.csv"}), json!({}));
    for data in [files, read("all.csv".into(), with(halves(), json!({"time": "day"})))] {
        let changes =
            ["steps.model.train_epochs=30", r#"steps.score.metrics={"type": "recall", "per_class": true}"#];
        let metrics = score(&sandbox, json!({"data": data}), &changes)
            .fails(0, &["no row of `maybe`"])
            .metrics("score");
        assert_eq!((&metrics["count"], &metrics["recall_per_class"]["maybe"]), (&json!(10), &json!(0.0)));
    }
    let misspelt = noise(40..80, 1) + &noise(80..90, 1).replace("yes", "sure");
    sandbox.write("test.csv", format!("person,day,a,b,c,d,e,f,g,h,y\n{misspelt}"));
    let files = read(json!({"train": "train.csv", "test": "test.csv"}), json!({}));
    score(&sandbox, json!({"data": files}), &[]).fails(1, &["sure", "`relabel`"]);
}

#[test]
fn a_winner_is_chosen_on_the_test_split_only_if_that_is_written() {
    let sandbox = with_table();
    let steps = json!({
        "data": table("kind"),
        "model": train(json!({"sweep": {"seed": [1, 2]}})),
        "best": {"type": "select_best", "from": {"ref": "score"}, "metric": "accuracy"},
    });
    score(&sandbox, steps.clone(), &[]).fails(2, &["scores the test split", "validation"]);
    score(&sandbox, steps, &["steps.score.split=test"]).succeeds();
    // The two spellings are one step.
    let alone = score(&sandbox, json!({"data": table("kind"), "model": train(json!({"seed": 1}))}), &[]);
    assert_eq!(alone.succeeds().step("score")["status"], "cached");
}
