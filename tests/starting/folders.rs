//! `engine init` on the folders that public datasets come in.

use std::fs;

use engine_train::nn::Key;
use ndarray::Array3;

use super::*;

/// Writes 12 files for each of the `names`, with a number in place of `#`. One that starts with `=` is a mask.
fn with_files(names: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    for (name, kind) in names.split(' ').zip(0..) {
        (0..12).for_each(|number| draw(&sandbox, name, kind, number, 16));
    }
    sandbox
}

fn draw(sandbox: &Sandbox, name: &str, seed: u64, number: u64, side: usize) {
    let path = format!("data/{}", name.trim_start_matches('=').replace('#', &number.to_string()));
    let pixels = Array3::from_shape_fn([side, side, 1], |(y, x, _)| match name.starts_with('=') {
        true => u8::from(y as u64 > number),
        false => Key::new(seed).at(number).below((y * side + x) as u64, 256) as u8,
    });
    engine_formats::image::write_png(&sandbox.write(&path, "").path(&path), pixels.view()).unwrap();
}

fn init(sandbox: &Sandbox, arguments: &[&str]) -> Call {
    _ = fs::remove_file(sandbox.path("pipeline.json"));
    sandbox.engine(&[&["init", "data"], arguments].concat())
}

/// The pipeline that `init` writes, and its run for one epoch.
#[track_caller]
fn start(sandbox: &Sandbox, arguments: &[&str]) -> (String, Call) {
    init(sandbox, arguments).succeeds();
    let call = sandbox.run(&["-o", "steps.model.train_epochs=1"]).succeeds();
    (fs::read_to_string(sandbox.path("pipeline.json")).unwrap(), call)
}

#[test]
fn masks_are_found_wherever_they_lie() {
    for (names, scored) in [
        ("train/images/#.jpg =train/masks/#.png val/images/#.jpg =val/masks/#.png", 12),
        ("train/#.png =trainannot/#.png val/#.png =valannot/#.png", 12),
        ("VOC/JPEGImages/#.jpg VOC/JPEGImages/x#.jpg =VOC/SegmentationClass/#.png", 2),
        ("tiles/#_sat.jpg =tiles/#_mask.png", 2),
        ("case#/image.png =case#/label.png", 2),
    ] {
        let sandbox = with_files(names);
        let (pipeline, call) = start(&sandbox, &[]);
        assert!(pipeline.contains("unet") && call.metrics("score")["count"] == scored, "{pipeline}");
    }
}

#[test]
fn what_could_be_another_task_is_a_question() {
    for (names, question, answer, step) in [
        (
            "input/#.png =output/#.png",
            "--task segmentation",
            ["--task", "segmentation"],
            "data::segmentation",
        ),
        ("photo/#.png =sketch/#.png", "--task classification", ["--task", "classification"], "data::images"),
        ("images_1/a#.png images_2/b#.png", "classes?", ["--task", "classification"], "data::images"),
        (
            "img/#.png =SegClass/#.png =SegObject/#.png",
            "`SegObject`",
            ["--read", "masks=SegClass"],
            "data/SegClass",
        ),
        ("img/#.png =gt/#_ids.png =gt/#_color.png", "--read", ["--read", "mask_names=*_ids"], "*_ids"),
    ] {
        let sandbox = with_files(names);
        init(&sandbox, &[]).fails(2, &[question]);
        assert!(start(&sandbox, &answer).0.contains(step), "{names}");
    }
    let shifted = with_files("images/frame_#.png =masks/mask_#.png");
    fs::rename(shifted.path("data/masks/mask_0.png"), shifted.path("data/masks/mask_12.png")).unwrap();
    init(&shifted, &[]).fails(2, &["frame_0.png has no mask", "numbered alike"]);

    let sandbox = with_files("with_mask/#.png without_mask/#.png");
    assert!(start(&sandbox, &[]).0.contains("data::images"));
    (0..12).for_each(|number| draw(&sandbox, "without_mask/#.png", 0, number, 16));
    init(&sandbox, &[]).fails(2, &["the same pictures", "--task classification"]);
    init(&with_files("train/cat.#.png test1/#.png"), &[]).fails(2, &["cat.0.png is in no class's folder"]);
}

#[test]
fn an_unlabelled_test_folder_is_predicted_and_bad_files_are_left_out() {
    let sandbox = with_files("train/a/#.png train/b/#.png test/#.png");
    sandbox.write("data/train/a/empty.png", "").write("data/test/page.png", "<html>");
    let (pipeline, call) = start(&sandbox, &[]);
    assert!(pipeline.contains("empty.png") && call.stderr.contains("page.png"), "{pipeline}{call:?}");
    assert_eq!(call.text("predictions", "predictions.csv").lines().count(), 1 + 12);
}

#[test]
fn photos_with_their_own_test_folder_get_validation_and_augmentation() {
    let sandbox =
        with_files("Training/a/#.png Training/a/x#.png Training/b/#.png Training/b/x#.png Testing/a/#.png");
    let (pipeline, call) = start(&sandbox, &[]);
    assert!(pipeline.contains("padded_crop") && call.metrics("model")["val_loss"].is_number(), "{pipeline}");
    assert_eq!(call.metrics("score")["count"], 12);

    draw(&sandbox, "Training/a/#.png", 0, 0, 80);
    init(&sandbox, &[]).succeeds();
    let pipeline = fs::read_to_string(sandbox.path("pipeline.json")).unwrap();
    assert!(["resnet18", "random_resized_crop", "validation_split"].iter().all(|it| pipeline.contains(it)));
}

#[test]
fn texts_in_class_folders_are_classified() {
    let sandbox = Sandbox::new();
    let write = |folder: &str, number: usize| {
        let (class, word) = [("neg", "awful"), ("pos", "great")][number % 2];
        sandbox.write(
            &format!("{folder}/{class}/{number}.txt"),
            format!("the film on day {number} was {word}\n").repeat(20),
        );
    };
    (0..8).for_each(|number| write("data/train", number));
    init(&sandbox, &[]).fails(2, &["--task classification", "--task next-token"]);
    assert!(init(&sandbox, &["--task", "next-token"]).succeeds().stdout.contains("continue a text"));

    (8..90).for_each(|number| write(if number < 80 { "data/train" } else { "data/test" }, number));
    init(&sandbox, &[]).succeeds();
    let score = sandbox.run(&[]).succeeds().metrics("score");
    assert!(score["accuracy"] == 1.0 && score["count"] == 10, "{score}");
    (100..102).for_each(|number| write("new", number));
    let rows = sandbox.engine(&["predict", "model", "new"]).succeeds().stdout;
    assert!(rows.starts_with("file,label,") && rows.contains("\npos/101.txt,pos,"), "{rows}");
}
