use crate::{TRAIN, assert_close, assert_refused, classes, dataloader, fit, floats, scoring};
use engine_data::{
    DatasetWriter, IGNORED, ImageStatistics, InputKind, Loader, Preprocessing, Pretrained, Split, Task,
};
use engine_random::Key;
use ndarray::{Array1, Array3, Array4, Axis};
use serde_json::{Value, json};

const SIDE: usize = 8;
const PIXELS: usize = SIDE * SIDE;

fn labels(count: usize) -> Vec<String> {
    (0..count).map(|label| label.to_string()).collect()
}

/// Each image is its own class.
fn classified(images: Array4<u8>) -> Split {
    let (mut writer, count) = (DatasetWriter::in_memory(), images.len_of(Axis(0)));
    writer.images("image", images.view()).unwrap();
    writer.classes("label", &labels(count.max(2)), Array1::from_iter(0..count as u32).view()).unwrap();
    writer.target(Task::Classification, &["label"]).unwrap();
    writer.finish().unwrap().split("train").unwrap()
}

/// Each mask equals its image, which is made of four blocks.
fn segmented() -> Split {
    let masks =
        Array3::from_shape_fn((20, SIDE, SIDE), |(image, y, x)| (1 + image * 4 + y / 4 * 2 + x / 4) as u8);
    let mut writer = DatasetWriter::in_memory();
    writer.images("image", masks.view().insert_axis(Axis(3))).unwrap();
    writer.masks("mask", &labels(81), masks.view()).unwrap();
    writer.target(Task::Segmentation, &["mask"]).unwrap();
    writer.finish().unwrap().split("train").unwrap()
}

/// Leaves each value as its byte.
fn unscaled(split: &Split, channels: usize) -> Preprocessing {
    let statistics = ImageStatistics { mean: vec![0.0; channels], std: vec![1.0 / 255.0; channels] };
    Preprocessing::fit(split, &Pretrained { image_statistics: Some(statistics), ..Pretrained::default() })
        .unwrap()
}

fn augmented(split: &Split, channels: usize, batch_size: usize, augment: Value) -> Box<dyn Loader> {
    dataloader(json!({"batch_size": batch_size, "augment": augment}))
        .build(split, &unscaled(split, channels), TRAIN)
        .unwrap()
}

fn noise(count: usize) -> Array4<u8> {
    Array4::from_shape_fn((count, SIDE, SIDE, 3), |(image, y, x, channel)| {
        Key::new(image as u64).at(channel as u64).below((y * SIDE + x) as u64, 80 * (channel as u64 + 1))
            as u8
    })
}

#[test]
fn each_channel_gets_mean_zero_and_variance_one() {
    let split = classified(noise(10));
    let values = Array1::from(floats(&*scoring(&split, &fit(&split)).unwrap(), 0, PIXELS * 3));
    let values = values.into_shape_with_order((10 * PIXELS, 3)).unwrap();
    assert_close(&values.mean_axis(Axis(0)).unwrap().to_vec(), &[0.0; 3]);
    assert_close(&values.std_axis(Axis(0), 0.0).to_vec(), &[1.0; 3]);
}

#[test]
fn a_batch_depends_on_neither_its_shards_nor_the_batch_size() {
    let all = json!(["flip", "random_resized_crop", "padded_crop", "color_jitter", {"type": "cutmix", "probability": 0.5}, "mixup"]);
    let split = classified(noise(12));
    let (whole, thirds) = (augmented(&split, 3, 12, all.clone()), augmented(&split, 3, 4, all));
    let expected = floats(&*whole, 1, PIXELS * 3);
    assert_eq!(expected, (3..6).flat_map(|batch| floats(&*thirds, batch, PIXELS * 3)).collect::<Vec<_>>());
    let mut shard = vec![0.0; 5 * PIXELS * 3];
    whole.fill_floats(1, 7..12, 0, &mut shard);
    assert_eq!(shard, expected[7 * PIXELS * 3..]);
    assert_ne!(expected, floats(&*whole, 2, PIXELS * 3));
}

#[test]
fn masks_move_with_their_images_and_padding_is_ignored() {
    let loader = augmented(
        &segmented(),
        1,
        20,
        json!([{"type": "flip", "vertical": true}, {"type": "padded_crop", "padding": 2}, "cutmix"]),
    );
    let masks = classes(&*loader, 0, PIXELS);
    let as_pixels: Vec<f32> =
        masks.iter().map(|&class| if class == IGNORED { 0.0 } else { class as f32 }).collect();
    assert_close(&floats(&*loader, 0, PIXELS), &as_pixels);
    assert!(masks.contains(&IGNORED) && !loader.mixes());

    // Resampling blends pixels where blocks meet, and nowhere else.
    let loader = augmented(&segmented(), 1, 20, json!("random_resized_crop"));
    let pairs = floats(&*loader, 0, PIXELS).into_iter().zip(classes(&*loader, 0, PIXELS));
    let gaps: Vec<f32> = pairs.map(|(pixel, class)| (pixel - class as f32).abs()).collect();
    assert!(
        gaps.iter().all(|&gap| gap <= 1.5) && gaps.iter().filter(|&&gap| gap < 1e-4).count() > gaps.len() / 3
    );
}

#[test]
fn a_mixed_images_weight_is_the_share_of_its_first_example() {
    let split = classified(Array4::from_shape_fn((30, SIDE, SIDE, 1), |(image, ..)| image as u8));
    for name in ["mixup", "cutmix"] {
        let loader = augmented(&split, 1, 30, json!({"type": name, "alpha": 1}));
        let (first, mut second, mut weights) = (classes(&*loader, 0, 1), [0; 30], [0.0; 30]);
        loader.fill_mix(0, 0..30, &mut second, &mut weights);
        let means: Vec<f32> = floats(&*loader, 0, PIXELS)
            .chunks(PIXELS)
            .map(|image| image.iter().sum::<f32>() / PIXELS as f32)
            .collect();
        let expected: Vec<f32> = (0..30)
            .map(|row| weights[row] * first[row] as f32 + (1.0 - weights[row]) * second[row] as f32)
            .collect();
        assert_close(&means, &expected);
        assert!(loader.mixes() && weights.iter().filter(|&&weight| weight < 0.9).count() > 10);
    }
}

#[test]
fn half_resolution_averages_pixels_and_stays_with_the_model_until_another_stage() {
    let split = classified(Array4::from_shape_fn((1, 2, 4, 1), |(_, y, x, _)| (y * 40 + x * 2) as u8));
    let mut preprocessing = unscaled(&split, 3);
    dataloader(json!({"augment": {"type": "resolution", "scale": 0.5}})).adapt(&mut preprocessing);
    assert_eq!(
        preprocessing.signature().inputs[0].kind,
        InputKind::Image { height: 1, width: 2, channels: 3 }
    );
    assert_close(&floats(&*scoring(&split, &preprocessing).unwrap(), 0, 6), &[21., 21., 21., 25., 25., 25.]);
    dataloader(json!({})).adapt(&mut preprocessing);
    assert_eq!(preprocessing, unscaled(&split, 3));
}

#[test]
fn an_augmentation_that_would_corrupt_the_target_is_refused() {
    let split = segmented();
    assert_refused(
        dataloader(json!({"augment": "mixup"})).build(&split, &fit(&split), TRAIN),
        &["cannot blend masks"],
    );
}
