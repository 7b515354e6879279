use super::{fit, open, run, strings, write_image};
use crate::sandbox::Sandbox;
use engine_data::{Dataset, Reading};
use serde_json::{Value, json};

#[test]
fn class_folders_are_read_with_or_without_split_folders_and_stray_files_are_ignored() {
    let sandbox = Sandbox::new();
    for name in ["train/cat/1.png", "train/dog/deep/2.PNG", "val/dog/3.png"] {
        write_image(&sandbox, &format!("pets/{name}"), [4, 6, 1], &[50]);
    }
    sandbox
        .write("pets/.DS_Store", "x")
        .write("pets/train/cat/._1.png", "x")
        .write("pets/train/cat/Thumbs.db", "x");
    let dataset = open(run(&sandbox, "data::images", json!({"path": "pets"})));
    assert_eq!(strings(&dataset.split("train").unwrap(), "label"), "cat dog");
    assert_eq!(dataset.split("val").unwrap().pixels("image").unwrap().shape(), [1, 4, 6, 1]);

    // A class may be called `train`, and one colour image makes all of them RGB.
    write_image(&sandbox, "vehicles/train/1.png", [4, 6, 1], &[50]);
    write_image(&sandbox, "vehicles/car/2.png", [9, 5, 3], &[1, 2, 3]);
    let dataset = open(run(&sandbox, "data::images", json!({"path": "vehicles", "size": [1, 2]})));
    let split = dataset.split("train").unwrap();
    assert_eq!(strings(&split, "file"), "car/2.png train/1.png");
    assert_eq!(
        split.pixels("image").unwrap().as_slice().unwrap(),
        [1, 2, 3, 1, 2, 3, 50, 50, 50, 50, 50, 50]
    );

    let input = Dataset::from_input(&sandbox.path("vehicles"), &fit(&dataset), &Reading::default()).unwrap();
    assert_eq!(input.pixels("image").unwrap(), split.pixels("image").unwrap());
    assert_eq!(input.numbers("height").unwrap().to_vec(), [9.0, 4.0]);
}

#[test]
fn a_corrupt_or_misplaced_image_is_named() {
    let sandbox = Sandbox::new();
    write_image(&sandbox, "pets/cat/1.png", [4, 4, 1], &[0]);
    run(sandbox.write("pets/dog/2.jpg", "<html>"), "data::images", json!({"path": "pets"}))
        .fails(1, &["2.jpg", "not a JPEG"]);
    run(&sandbox, "data::images", json!({"path": "pets/cat"})).fails(1, &["1.png is in no class's folder"]);
    run(&sandbox, "data::images", json!({"path": "pets", "size": 0})).fails(2, &["from 1 to"]);
}

/// The labels and classes of one mask of four pixels, or the error.
fn segment(channels: usize, pixels: &[u8], mut fields: Value) -> String {
    let sandbox = Sandbox::new();
    write_image(&sandbox, "images/a.png", [2, 2, 3], &[9]);
    write_image(&sandbox, "masks/a_mask.png", [2, 2, channels], pixels);
    (fields["images"], fields["masks"]) = ("images".into(), "masks".into());
    let call = run(&sandbox, "data::segmentation", fields);
    if call.code != Some(0) {
        return call.stderr;
    }
    let dataset = open(call);
    let mask = dataset.split("train").unwrap().pixels("mask").unwrap();
    format!("{} {:?}", fit(&dataset).signature().target.labels().join(","), mask.as_slice().unwrap())
}

#[test]
fn masks_are_indices_colours_or_thresholded() {
    assert_eq!(segment(1, &[0, 255, 255, 0], json!({})), "0,255 [0, 1, 1, 0]");
    assert_eq!(segment(1, &[1, 3, 255, 1], json!({})), "1,3 [0, 1, 255, 0]");
    assert_eq!(
        segment(1, &[0, 127, 128, 255], json!({"threshold": 128})),
        "background,foreground [0, 0, 1, 1]"
    );
    assert_eq!(
        segment(1, &[2, 0, 9, 0], json!({"labels": ["x", "b", "a"], "ignore": 9})),
        "x,b,a [2, 0, 255, 0]"
    );
    let (red_and_black, colors) =
        ([255, 0, 0, 0, 0, 0], json!({"colors": {"road": [0, 0, 0], "car": [255, 0, 0]}}));
    assert_eq!(segment(3, &red_and_black, json!({})), "0,#ff0000 [1, 0, 1, 0]");
    assert_eq!(segment(3, &red_and_black, colors.clone()), "car,road [0, 1, 0, 1]");
    assert_eq!(
        segment(1, &[255, 0, 0, 255], json!({"size": [1, 4], "threshold": 1})),
        "background,foreground [0, 0, 1, 1]"
    );
    assert!(segment(3, &[0, 0, 255], colors).contains("a_mask.png: the pixel value #0000ff"));
    assert!(segment(1, &[0, 255], json!({"labels": ["no", "yes"]})).contains("the pixel value 255"));
}

#[test]
fn blurred_unpaired_and_misfitting_masks_are_named() {
    let sandbox = Sandbox::new();
    let segmentation = || run(&sandbox, "data::segmentation", json!({"images": "images", "masks": "masks"}));
    write_image(&sandbox, "images/a.png", [8, 8, 1], &[9]);
    write_image(&sandbox, "masks/a.png", [8, 8, 1], &Vec::from_iter(0..64));
    segmentation().fails(1, &["over 32 different values", "`threshold`"]);
    write_image(&sandbox, "images/b.png", [8, 8, 1], &[9]);
    segmentation().fails(1, &["without a mask", "b.png"]);
    write_image(&sandbox, "masks/b.png", [4, 8, 1], &[9]);
    segmentation().fails(1, &["b.png", "8x4", "8x8"]);
}

fn idx(shape: &[u32], bytes: &[u8]) -> Vec<u8> {
    let sizes = shape.iter().flat_map(|size| size.to_be_bytes());
    [0, 0, 8, shape.len() as u8].into_iter().chain(sizes).chain(bytes.iter().copied()).collect()
}

#[test]
fn a_folder_in_mnists_layout_gives_train_and_test() {
    let sandbox = Sandbox::new();
    sandbox.write("m/train-images-idx3-ubyte", idx(&[4, 1, 2], &[1, 2, 3, 4, 5, 6, 7, 8]));
    sandbox.write("m/train-labels-idx1-ubyte", idx(&[4], &[2, 0, 2, 0]));
    sandbox.write("m/t10k-images.idx3-ubyte", idx(&[1, 1, 2], &[9, 10]));
    run(&sandbox, "data::idx", json!({"path": "m"})).fails(1, &["t10k-labels"]);
    run(sandbox.write("m/t10k-labels.idx1-ubyte", idx(&[2], &[1, 1])), "data::idx", json!({"path": "m"}))
        .fails(1, &["t10k-labels", "expected 1"]);

    sandbox.write("m/t10k-labels.idx1-ubyte", idx(&[1], &[1]));
    let dataset =
        open(run(&sandbox, "data::idx", json!({"path": "m", "splits": {"train": 0.5, "validation": 0.5}})));
    assert_eq!(Vec::from_iter(dataset.split_names()), ["test", "train", "validation"]);
    assert_eq!(dataset.split("test").unwrap().pixels("image").unwrap().as_slice().unwrap(), [9, 10]);
    assert_eq!(fit(&dataset).signature().target.labels(), ["0", "1", "2"]);
}

#[test]
fn masks_may_lie_beside_their_images_and_must_agree_on_the_foreground() {
    let sandbox = Sandbox::new();
    let segmentation = |fields| {
        let mut fields: serde_json::Value = fields;
        (fields["images"], fields["masks"]) = ("both".into(), "both".into());
        run(&sandbox, "data::segmentation", fields)
    };
    for (name, foreground) in [("a", 1), ("b", 255)] {
        write_image(&sandbox, &format!("both/{name}.png"), [1, 2, 1], &[40, 90]);
        write_image(&sandbox, &format!("both/{name}_mask.png"), [1, 2, 1], &[0, foreground]);
    }
    segmentation(json!({})).fails(1, &["none has both"]);
    segmentation(json!({"threshold": 1})).fails(0, &["train 2"]);
    write_image(&sandbox, "both/b_mask.png", [1, 2, 1], &[0, 1]);
    segmentation(json!({"threshold": 128})).fails(1, &["one side of 128"]);
}
