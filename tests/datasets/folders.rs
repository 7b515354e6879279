//! Class folders as public datasets have them, and their bad files.

use super::{fit, open, run, strings, write_image};
use crate::sandbox::{Call, Sandbox};
use engine_data::{Dataset, Reading};
use serde_json::json;

/// A sandbox with these images, which all differ.
fn with_images(names: &[impl AsRef<str>]) -> Sandbox {
    let sandbox = Sandbox::new();
    for (index, name) in names.iter().enumerate() {
        write_image(&sandbox, name.as_ref(), [2, 2, 1], &[0, index as u8 + 1]);
    }
    sandbox
}

/// Each split with its labels.
fn contents(dataset: &Dataset) -> String {
    let split = |name| format!("{name}: {}", strings(&dataset.split(name).unwrap(), "label"));
    Vec::from_iter(dataset.split_names().map(split)).join(", ")
}

#[test]
fn splits_are_told_by_their_words_and_images_without_a_class_are_left_out() {
    for (folders, expected, note) in [
        ("train/a train/b test", "train: a b", "test, as its images have no class"),
        ("train/a train/b val/b test/unknown", "train: a b, val: b", "test, as its images have no class"),
        ("train/a train/b train/unlabeled", "train: a b", "unlabeled, as its images have no class"),
        ("a b .", "train: a b", "1 file(s) in no class's folder"),
        ("training_set/a training_set/b test_set/a", "test: a, train: a b", ""),
        (
            "seg_train/seg_train/a seg_train/seg_train/b seg_test/seg_test/b seg_pred",
            "test: b, train: a b",
            "seg_pred",
        ),
        ("bus car plane test_tube train", "train: bus car plane test_tube train", ""),
    ] {
        let sandbox =
            with_images(&Vec::from_iter(folders.split(' ').map(|folder| format!("data/{folder}/1.png"))));
        let call = run(&sandbox, "data::images", json!({"path": "data"})).fails(0, &[note]);
        assert_eq!(contents(&open(call)), expected);
    }
    let sandbox = with_images(&["data/train/cat.0.png", "data/test1/0.png"]);
    run(&sandbox, "data::images", json!({"path": "data"})).fails(1, &["is in no class's folder"]);
}

#[test]
fn every_unreadable_file_is_named_at_once_and_skipped_on_request() {
    let sandbox = with_images(&["pets/cat/1.png", "pets/cat/2.png", "pets/dog/3.png", "pets/dog/4.png"]);
    let whole = std::fs::read(sandbox.path("pets/cat/2.png")).unwrap();
    sandbox.write("pets/cat/2.png", &whole[..whole.len() - 24]);
    sandbox.write("pets/cat/empty.jpg", "").write("pets/dog/page.jpg", "<html>");
    let bad = ["2.png", "empty.jpg", "page.jpg"];
    run(&sandbox, "data::images", json!({"path": "pets"})).fails(1, &bad).fails(1, &["`skip_unreadable`"]);
    let dataset =
        open(run(&sandbox, "data::images", json!({"path": "pets", "skip_unreadable": true})).fails(0, &bad));
    let train = dataset.split("train").unwrap();
    assert_eq!(strings(&train, "file"), "cat/1.png dog/3.png dog/4.png");
    assert_eq!(train.pixels("image").unwrap().as_slice().unwrap(), [0, 1, 0, 1, 0, 3, 0, 3, 0, 4, 0, 4]);

    let new = |reading: &Reading| Dataset::from_input(&sandbox.path("pets"), &fit(&dataset), reading);
    let error = new(&Reading::default()).unwrap_err().to_string();
    assert!(bad.iter().all(|name| error.contains(name)), "{error}");
}

#[test]
fn a_size_is_planned_against_the_memory_and_no_file_is_skipped_for_it() {
    let sandbox = with_images(&["pets/cat/1.png", "pets/dog/2.png"]);
    let within = |memory: &str, size: usize| {
        sandbox.pipeline(
            json!({"data": {"type": "data::images", "path": "pets", "size": size, "skip_unreadable": true}}),
        );
        Call::of(sandbox.command(&["run", "--json", "--force", "data"]).env("ENGINE_MEMORY", memory))
    };
    within("200MB", 16_000).fails(1, &["of memory", "2.png at 16000x16000", "a smaller `size`"]);
    assert_eq!(within("300KB", 400).succeeds().digest("data"), within("1GB", 400).succeeds().digest("data"));
}

#[test]
fn each_text_file_is_an_example_in_training_and_in_new_input() {
    let sandbox = Sandbox::new();
    for (name, text) in [
        ("train/neg/1.txt", "dull\r\nand long\r\n"),
        ("train/pos/20481", "\u{feff}fine"),
        ("train/unsup/3.txt", "who knows"),
        ("train/urls.txt", "not a review"),
        ("test/pos/4.txt", ""),
        ("README", "about"),
    ] {
        sandbox.write(&format!("reviews/{name}"), text);
    }
    let texts = |fields| run(&sandbox, "data::text_folders", fields);
    let dataset = open(texts(json!({"path": "reviews"})));
    assert_eq!(contents(&dataset), "test: pos, train: neg pos");
    assert_eq!(strings(&dataset.split("train").unwrap(), "text"), "dull\nand long fine");
    let input =
        Dataset::from_input(&sandbox.path("reviews/train/neg"), &fit(&dataset), &Reading::default()).unwrap();
    assert_eq!((strings(&input, "text"), input.files()), ("dull\nand long".into(), Some(vec!["1.txt"])));
    let chosen = open(texts(json!({"path": "reviews/train", "classes": ["pos", "unsup"]})));
    assert_eq!(contents(&chosen), "train: pos unsup");

    sandbox.write("reviews/test/pos/4.txt", b"caf\xe9").write("reviews/test/neg/5.txt", b"na\xefve");
    texts(json!({"path": "reviews"})).fails(1, &["4.txt", "5.txt", "`encoding`"]);
    let dataset = open(texts(json!({"path": "reviews", "encoding": "latin1"})));
    assert_eq!(strings(&dataset.split("test").unwrap(), "text"), "naïve café");
}

#[test]
#[cfg(unix)]
fn a_broken_link_is_a_file_that_cannot_be_read() {
    let sandbox = with_images(&["pets/cat/1.png", "pets/dog/2.png"]);
    run(&sandbox, "data::images", json!({"path": "pets"})).succeeds();
    std::os::unix::fs::symlink("gone.png", sandbox.path("pets/cat/link.png")).unwrap();
    run(&sandbox, "data::images", json!({"path": "pets"})).fails(1, &["link.png", "`skip_unreadable`"]);
    run(&sandbox, "data::images", json!({"path": "pets", "skip_unreadable": true})).fails(0, &["link.png"]);
    run(&sandbox, "shell_step", json!({"shell_command": "true", "inputs": {"pets": "pets"}}))
        .fails(1, &["link.png"]);
}

#[test]
fn a_dot_does_not_hide_a_text_and_other_files_are_counted() {
    let sandbox = Sandbox::new();
    for name in ["a/2024.01.03", "a/x.text", "b/0001.4c8ca070", "b/talk.mp3"] {
        sandbox.write(&format!("news/{name}"), name);
    }
    let call =
        run(&sandbox, "data::text_folders", json!({"path": "news"})).fails(0, &["1 file(s)", "talk.mp3"]);
    assert_eq!(contents(&open(call)), "train: a a b");
}
