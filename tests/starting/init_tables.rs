//! `engine init` on tables as public datasets have them.

use engine_train::nn::Key;
use ndarray::Array3;

use super::*;

/// The pipeline that `engine init ARGUMENTS` writes.
#[track_caller]
fn written(sandbox: &Sandbox, arguments: &[&str]) -> String {
    _ = std::fs::remove_file(sandbox.path("pipeline.json"));
    sandbox.engine(&[&["init"], arguments].concat()).succeeds();
    std::fs::read_to_string(sandbox.path("pipeline.json")).unwrap()
}

#[track_caller]
fn assert_has(pipeline: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| pipeline.contains(part)), "{parts:?} are not all in {pipeline}");
}

fn table(header: &str, rows: std::ops::Range<u64>, row: impl Fn(u64) -> String) -> String {
    format!("{header}\n{}", String::from_iter(rows.map(|at| row(at) + "\n")))
}

fn coin(at: u64) -> usize {
    Key::new(at).below(0, 2) as usize
}

fn accuracy(call: &Call) -> f64 {
    call.metrics("score")["accuracy"].as_f64().unwrap()
}

#[test]
fn a_benchmark_is_scored_on_validation_and_its_unlabelled_test_is_predicted() {
    let sandbox = Sandbox::new();
    for (file, rows) in [
        ("train-00000-of-00002", 0..60),
        ("train-00001-of-00002", 60..120),
        ("validation-00000-of-00001", 120..140),
        ("test-00000-of-00001", 140..150),
    ] {
        let row = |at| {
            let label = if at < 140 { coin(at) as i8 } else { -1 };
            format!("on day {at} the film was {},{label},{}", ["bad", "good"][coin(at)], at % 120)
        };
        sandbox.write(&format!("d/data/{file}.csv"), table("sentence,label,idx", rows, row));
    }
    assert_has(&written(sandbox.write("d/README.md", "Reviews"), &["d"]), &[r#""test" has no labels"#]);
    let call = sandbox.run(&[]).succeeds();
    assert!(accuracy(&call) > 0.9 && call.metrics("score")["count"] == 20);
    assert_eq!(call.metrics("predictions")["count"], 10);
}

#[test]
fn a_competition_keeps_its_test_file_for_predictions_and_other_tables_are_left_out() {
    let (sandbox, x) = (Sandbox::new(), |at| Key::new(at).normal(0));
    sandbox.write("d/Train_7x.csv", table("x,y", 0..50, |at| format!("{},{}", x(at), x(at) > 0.0)));
    sandbox
        .write("d/test.csv", table("x", 50..57, |at| x(at).to_string()))
        .write("d/sample.csv", "y\ntrue\n");
    assert_has(&written(&sandbox, &["d", "-t", "y"]), &[r#"not used: ["sample"]"#]);
    let call = sandbox.run(&[]).succeeds();
    assert!(call.metrics("score")["count"] == 10 && call.metrics("predictions")["count"] == 7);
    sandbox.write("years/2023.csv", "x,y\n").write("years/2024.csv", "x,y\n");
    sandbox.engine(&["init", "years", "--to", "other.json"]).fails(2, &["which table", "`2023`, `2024`"]);
}

#[test]
fn a_table_of_labels_finds_its_images() {
    let sandbox = Sandbox::new();
    for at in 0..48 {
        let pixels =
            Array3::from_shape_fn([16, 16, 1], |(y, x, _)| ([y, x][coin(at)] % 2 * 200) as u8 + at as u8);
        let name = format!("d/images/{}.png", 100 + at);
        engine_formats::image::write_png(&sandbox.write(&name, "").path(&name), pixels.view()).unwrap();
    }
    let labels = |header, row: fn(u64) -> String| {
        table(header, 0..48, |at| format!("{},{}", row(100 + at), ["a", "b"][coin(at)]))
    };
    let found = [r#": "d/images"}"#, "augment", "validation_split"];
    sandbox.write("d/metadata.csv", labels("file_name,label", |id| format!("images/{id}.png")));
    assert_has(&written(&sandbox, &["d"]), &found);
    sandbox.write("d/lists/up.csv", labels("file_name,label", |id| format!("{id}.png")));
    assert_has(&written(&sandbox, &["d/lists/up.csv"]), &found);
    sandbox.write("d/ids.csv", labels("id,age,label", |id| format!("{id},{}", id % 7)));
    assert_has(&written(&sandbox, &["d/ids.csv"]), &[&found[..], &["encoder", "features"]].concat());
    assert!(accuracy(&sandbox.run(&["-o", "steps.model.train_epochs=15"]).succeeds()) > 0.8);

    sandbox.engine(&["init", "d", "--to", "b.json"]).fails(2, &["which table"]);
    sandbox.write("d/lost.csv", labels("file_name,label", |id| format!("{id}.jpg")));
    sandbox
        .engine(&["init", "d/lost.csv", "--to", "b.json"])
        .fails(2, &["where are they", "--read 'images="]);
}

#[test]
fn a_chat_file_is_not_supported_and_documents_are_running_text() {
    let sandbox = Sandbox::new();
    let lines = |line: fn(u64) -> Value| String::from_iter((0..300).map(|at| format!("{}\n", line(at))));
    sandbox.write("chat.jsonl", lines(|at| json!({"messages": [{"role": "user", "content": at}]})));
    sandbox.write(
        "pairs.jsonl",
        lines(|at| json!({"prompt": format!("Is it {at}?"), "completion": format!("It is {at}.")})),
    );
    for arguments in [
        &["chat.jsonl"][..],
        &["chat.jsonl", "-t", "messages"],
        &["pairs.jsonl"],
        &["pairs.jsonl", "-t", "completion"],
    ] {
        sandbox.engine(&[&["init"], arguments].concat()).fails(2, &["chat files are not supported yet"]);
    }
    sandbox.write("plain.jsonl", lines(|at| json!({"text": format!("This is document {at}.")})));
    assert_has(&written(&sandbox, &["plain.jsonl"]), &["data::text", r#""prompt": "This""#]);
}

#[test]
fn scripts_without_spaces_are_text_and_counters_are_no_features() {
    let review = |at| {
        let filler =
            (1..15).map(|place| char::from_u32(0x4e00 + Key::new(at).below(place, 30) as u32).unwrap());
        format!("{},{}{}。,{}", at + 1, String::from_iter(filler), ["差", "好"][coin(at)], coin(at))
    };
    let sandbox = Sandbox::new();
    let pipeline = written(sandbox.write("t.csv", table("S.No,review,label", 0..200, review)), &["t.csv"]);
    assert!(pipeline.contains(r#""text": ["review"]"#) && !pipeline.contains("features"), "{pipeline}");
    assert!(accuracy(&sandbox.run(&[]).succeeds()) > 0.9);
    sandbox.write("t.csv", table("No,label", 0..200, |at| format!("{at},{}", at / 100)));
    sandbox.engine(&["init", "t.csv", "--to", "b.json"]).fails(2, &["no column to learn from"]);
}

#[test]
fn many_numbered_classes_are_never_taken_for_a_quantity() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "t.csv",
        table("x,label,y,age", 0..300, |at| format!("{at}.5,{0},{0},{1}", at % 77, 18 + at % 60)),
    );
    assert_has(&written(&sandbox, &["t.csv"]), &[r#""task": "classification""#]);
    assert_has(&written(&sandbox, &["t.csv", "-t", "age"]), &[r#""task": "regression""#]);
    sandbox.engine(&["init", "t.csv", "-t", "y", "--to", "b.json"]).fails(2, &["77 whole numbers", "--task"]);
}

#[test]
fn spellings_of_an_input_are_merged_and_those_of_the_target_are_asked_about() {
    let sandbox = Sandbox::new();
    let row = |at: u64| {
        format!("{},{},{}", ["Male", "male", "female"][at as usize % 3], ["mW", "MW"][coin(at)], coin(at))
    };
    sandbox.write("t.csv", table("sex,unit,label", 0..30, row));
    assert_has(&written(&sandbox, &["t.csv"]), &[r#""merge_spellings": ["sex"]"#]);
    sandbox
        .engine(&["init", "t.csv", "-t", "sex", "--to", "b.json"])
        .fails(2, &["look like one class", "--read"]);
    written(&sandbox, &["t.csv", "-t", "sex", "--read", r#"relabel={"Male": "male"}"#]);
    sandbox.run(&[]).succeeds();
}

#[test]
fn a_repeated_identifier_is_said_to_be_read_as_a_quantity() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "t.csv",
        table("store_id,rooms,label", 0..90, |at| format!("{},{},{}", at % 9, at % 7, coin(at))),
    );
    assert_has(&written(&sandbox, &["t.csv"]), &[r#"["store_id"]"#, "quantities"]);
    assert!(
        !written(&sandbox, &["t.csv", "--read", r#"types={"store_id":"category"}"#]).contains("quantities")
    );
}

#[test]
fn embedded_images_get_advice_that_can_be_followed() {
    let sandbox = Sandbox::new();
    sandbox.write("t.parquet", include_bytes!("../../formats/tests/fixtures/embedded.parquet"));
    let call = sandbox.engine(&["init", "t.parquet"]);
    assert!(
        call.stderr.contains("a folder for each class") && !call.stderr.contains("--read"),
        "{}",
        call.stderr
    );
}

#[test]
fn the_hints_for_new_images_lead_to_their_folder() {
    let sandbox = Sandbox::new();
    for at in 0..24 {
        let name = format!("d/{}/p{at}.png", if at < 20 { "train" } else { "test" });
        let image = Array3::from_elem([8, 8, 1], at as u8);
        engine_formats::image::write_png(&sandbox.write(&name, "").path(&name), image.view()).unwrap();
    }
    sandbox.write("d/train.csv", table("photo,label", 0..20, |at| format!("p{at}.png,{}", at % 2)));
    sandbox.write("d/test.csv", table("photo", 20..24, |at| format!("p{at}.png")));
    written(&sandbox, &["d"]);
    sandbox.run(&[]).succeeds();
    for input in ["d", "d/test.csv"] {
        assert!(sandbox.engine(&["predict", "model", input]).stderr.contains("a folder of images alone"));
    }
    sandbox.engine(&["predict", "model", "d/test"]).succeeds();
}
