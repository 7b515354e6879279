//! `engine init` writes a pipeline that runs as it stands.

use std::fs;

use engine_train::nn::Key;
use ndarray::Array3;

use super::*;

fn init(sandbox: &Sandbox, arguments: &[&str]) -> Call {
    sandbox.engine(&[&["init"], arguments].concat())
}

/// The score of the pipeline that `engine init ARGUMENTS` writes.
fn score(sandbox: &Sandbox, arguments: &[&str]) -> Value {
    init(sandbox, arguments).succeeds();
    sandbox.engine(&["run", "--json"]).succeeds().metrics("score")
}

fn pipeline(sandbox: &Sandbox) -> String {
    fs::read_to_string(sandbox.path("pipeline.json")).unwrap()
}

/// A sandbox with `table.csv`, whose rows follow from two random numbers each.
fn with_table(header: &str, rows: u64, row: impl Fn(u64, f32, f32) -> String) -> Sandbox {
    let lines =
        (0..rows).map(|index| row(index, Key::new(index).normal(0), Key::new(index).normal(1)) + "\n");
    let sandbox = Sandbox::new();
    sandbox.write("table.csv", format!("{header}\n{}", lines.collect::<String>()));
    sandbox
}

#[track_caller]
fn assert_above(metrics: &Value, name: &str, least: f64) {
    assert!(metrics[name].as_f64().is_some_and(|value| value > least), "{name} in {metrics}");
}

#[test]
fn without_data_it_writes_the_digits_example() {
    let sandbox = Sandbox::new();
    assert_above(&score(&sandbox, &[]), "accuracy", 0.95);
    let [written, example] = [sandbox.path("digits.csv"), repository().join("examples/data/digits.csv")];
    assert!(
        fs::read(written).unwrap() == fs::read(example).unwrap() && pipeline(&sandbox).contains("CC BY 4.0")
    );
}

#[test]
fn the_task_follows_from_the_target() {
    let stars = |a: f32| (a * 1.5 + 3.5).clamp(1.0, 5.0) as u8;
    let row = |_, a: f32, b: f32| format!("{a},{b},{},{},{}", stars(a), a > b, (100.0 * b) as i32 / 20 * 20);
    for (arguments, metric) in [
        (&["--target", "Stars"][..], "accuracy"),
        (&["--target", "stars", "--task", "regression"], "r2"),
        (&["--target", "tens"], "r2"),
        (&["--target", "a", "--target", "b"], "r2"),
        (&[], "accuracy"),
    ] {
        let sandbox = with_table("a,b,stars,label,tens", 200, row);
        assert_above(&score(&sandbox, &[&["table.csv"], arguments].concat()), metric, 0.8);
    }
}

#[test]
fn sentences_are_read_as_words_with_or_without_other_columns() {
    let sentence =
        |index, a: f32| format!("on day {index} the film was {}", if a > 0.0 { "good" } else { "bad" });
    let alone = with_table("id,review,mood", 200, |index, a, _| {
        format!("{index},{},{}", sentence(index, a), a > 0.0)
    });
    let beside =
        with_table("b,review,mood", 200, |index, a, b| format!("{b},{},{}", sentence(index, a), a > 0.0));
    for sandbox in [alone, beside] {
        let metrics = score(&sandbox, &["table.csv", "--target", "mood"]);
        assert_above(&metrics, "accuracy", 0.95);
        assert!(metrics["loss"].as_f64().unwrap() < 0.2, "barely trained weights were kept: {metrics}");
    }
}

#[test]
fn short_texts_are_read_as_words_if_there_is_nothing_else_and_else_are_named() {
    let title = |index, a: f32| format!("{} film {index}", if a > 0.0 { "good" } else { "bad" });
    let alone = with_table("title,label", 200, |index, a, _| format!("{},{}", title(index, a), a > 0.0));
    assert_above(&score(&alone, &["table.csv"]), "accuracy", 0.95);
    let beside =
        with_table("b,title,label", 200, |index, a, b| format!("{b},{},{}", title(index, a), a > 0.0));
    assert!(init(&beside, &["table.csv"]).succeeds().stdout.contains(r#"takes ["title"] for names"#));
    beside.engine(&["status"]).succeeds();
}

#[test]
fn odd_names_stay_text_and_the_path_is_relative_to_the_pipeline() {
    let sandbox = with_table("a,\"say \"\"y\"\" */ // \\\"", 30, |_, a, b| format!("{a},{b}"));
    let call =
        init(&sandbox, &["table.csv", "-t", "say \"y\" */ // \\", "--to", "sub/first.json"]).succeeds();
    assert!(call.stdout.contains("engine run \"sub/first.json\""), "{call:?}");
    assert_eq!(sandbox.engine(&["run", "sub/first.json", "--json"]).succeeds().metrics("score")["count"], 6);
}

#[test]
fn an_ambiguous_file_names_the_field_that_settles_it() {
    let sandbox = with_table("a;y", 20, |index, _, _| format!("1,{};{}", 100 + index, index % 2));
    init(&sandbox, &["table.csv", "-t", "y"]).fails(2, &["`decimal`", "--read"]);
    init(&sandbox, &["table.csv", "-t", "y", "--read", "decimel=,"]).fails(2, &["did you mean `decimal`"]);
    assert_eq!(score(&sandbox, &["table.csv", "-t", "y", "--read", "decimal=,"])["count"], 4);
}

#[test]
fn columns_that_stand_in_the_way_can_be_dropped_or_typed() {
    let row = |index, a: f32, _| {
        format!(
            "{a},{},2024-01-{},{}",
            if index == 9 { "lots".into() } else { u64::to_string(&index) },
            10 + index % 9,
            a > 0.0
        )
    };
    for choice in ["drop=Size", r#"types={"size": "category"}"#] {
        let sandbox = with_table("a,size,day,label", 40, row);
        init(&sandbox, &["table.csv"]).fails(2, &["line 11", "lots", "--read"]);
        assert_eq!(score(&sandbox, &["table.csv", "--read", choice])["count"], 8);
        assert!(pipeline(&sandbox).contains(r#"add "time": "day""#));
    }
}

#[test]
fn what_cannot_be_trained_on_is_refused_and_nothing_is_replaced() {
    let sandbox = with_table("a,same,price", 20, |_, a, b| format!("{a},1,{b}"));
    sandbox.write("few.csv", "a,y\n1,2\n2,3\n").write("short.txt", "words").write("folder/data.bin", "");
    for (arguments, words) in [
        (&["table.csv"][..], "--target with one of `a`, `same`, `price`"),
        (&["table.csv", "-t", "prize"], "did you mean `price`"),
        (&["table.csv", "-t", "same"], "the same in every row"),
        (&["few.csv", "-t", "y"], "too few"),
        (&["short.txt"], "too few"),
        (&["folder"], "name a table's file"),
        (&["folder", "-t", "y"], "is a folder"),
        (&["absent.csv"], "cannot read `absent.csv`"),
    ] {
        init(&sandbox, arguments).fails(2, &[words]);
    }
    init(sandbox.write("digits.csv", "mine"), &[]).fails(1, &["digits.csv"]);
    assert!(!sandbox.path("pipeline.json").exists());
    init(sandbox.write("pipeline.json", "mine"), &["table.csv", "-t", "price"])
        .fails(2, &["already there", "--to"]);
    assert!(pipeline(&sandbox) == "mine" && fs::read(sandbox.path("digits.csv")).unwrap() == b"mine");
}

/// Writes a grey image of 8 by 8.
fn draw(sandbox: &Sandbox, name: &str, pixel: impl Fn(usize, usize) -> usize) {
    let pixels = Array3::from_shape_fn([8, 8, 1], |(y, x, _)| pixel(y, x) as u8);
    engine_formats::image::write_png(&sandbox.write(name, "").path(name), pixels.view()).unwrap();
}

#[test]
fn a_folder_of_classes_keeps_its_own_splits() {
    let sandbox = Sandbox::new();
    for (split, index) in (0..20).map(|index| (if index < 16 { "train" } else { "val" }, index)) {
        draw(&sandbox, &format!("pictures/{split}/rows/{index}.png"), |y, _| y % 2 * 200 + index);
        draw(&sandbox, &format!("pictures/{split}/columns/{index}.png"), |_, x| x % 2 * 200 + index);
    }
    let metrics = score(&sandbox, &["pictures"]);
    assert!(metrics["accuracy"] == 1.0 && metrics["count"] == 8, "{metrics}");

    // On so few images F1 is at its best after one epoch.
    draw(&sandbox, "pictures/test/rows/0.png", |y, _| y % 2 * 200);
    init(&sandbox, &["pictures", "--to", "three.json"]).succeeds();
    let three = fs::read_to_string(sandbox.path("three.json")).unwrap();
    assert!(three.contains("validation_split") && !three.contains("f1"), "{three}");
}

#[test]
fn images_and_masks_are_not_two_classes() {
    let sandbox = Sandbox::new();
    for (folder, index) in (0..20).map(|index| (["images", "masks"][index % 2], index / 2)) {
        let blurred = |y: usize, x: usize| if y > index % 4 + 1 { 255 - x - 8 * y } else { x + 8 * y };
        draw(&sandbox, &format!("cells/{folder}/{index}.png"), blurred);
    }
    assert_above(&score(&sandbox, &["cells"]), "mean_iou", 0.8);
}

#[test]
fn a_text_is_continued() {
    let sandbox = Sandbox::new();
    init(sandbox.write("story.txt", "\"Once\" upon a time there was a line.\n".repeat(100)), &["story.txt"])
        .succeeds();
    let call = sandbox.run(&["-o", r#"{"steps.model.train_steps": 2, "steps.sample.tokens": 5}"#]).succeeds();
    assert!(
        call.text("sample", "generated.txt").starts_with("\"Once\"") && call.metrics("score")["tokens"] != 0
    );
}

#[test]
#[ignore = "needs ../shared"]
fn real_tables_get_a_sensible_score_with_no_edit() {
    for (file, target, metric, least) in [
        ("penguins.csv", "species", "accuracy", 0.95),
        ("titanic.csv", "Survived", "accuracy", 0.77),
        ("housing.csv", "median_house_value", "r2", 0.77),
        ("winequality-red.csv", "quality", "accuracy", 0.55),
    ] {
        let (sandbox, path) = (Sandbox::new(), repository().join("../shared/data/tables").join(file));
        init(&sandbox, &[path.to_str().unwrap(), "--target", target]).succeeds();
        // From one split to the next, the accuracy on titanic's 130 test rows has a deviation of 0.03.
        let scores = [0, 1, 2, 3, 4].map(|seed| {
            let call = sandbox.run(&["-o", &format!("steps.data.seed={seed}")]).succeeds();
            call.metrics("score")[metric].as_f64().unwrap()
        });
        assert!(scores.iter().sum::<f64>() / 5.0 > least, "{file}: {scores:?}");
    }
}
