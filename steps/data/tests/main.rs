//! From datasets written in code to batches.

mod images;
mod several_datasets;
mod tables;
mod text;
mod wild_columns;

use engine_core::{Part, Registry, Result};
use engine_data::{Dataloader, Loader, Preprocessing, Pretrained, Purpose, Split};
use serde_json::Value;

const TRAIN: Purpose = Purpose::Train { seed: 7 };

fn fit(split: &Split) -> Preprocessing {
    Preprocessing::fit(split, &Pretrained::default()).unwrap()
}

fn fit_with(split: &Split, settings: Value) -> Result<Preprocessing> {
    let settings = serde_json::from_value(settings).unwrap();
    Preprocessing::fit_jointly(std::slice::from_ref(split), &[], &Pretrained::default(), &settings)
}

fn dataloader(config: Value) -> Part<dyn Dataloader> {
    let mut registry = Registry::default();
    engine_data::register(&mut registry);
    registry.parse(&config).unwrap()
}

/// A loader whose one batch is the whole split, in order.
fn scoring(split: &Split, preprocessing: &Preprocessing) -> Result<Box<dyn Loader>> {
    dataloader(serde_json::json!({"batch_size": 100_000})).build(split, preprocessing, Purpose::Score)
}

/// A batch's first input, which has `size` values in each example.
fn floats(loader: &dyn Loader, batch: u64, size: usize) -> Vec<f32> {
    let rows = loader.shape(batch).rows;
    let mut out = vec![f32::NAN; rows * size];
    loader.fill_floats(batch, 0..rows, 0, &mut out);
    out
}

fn classes(loader: &dyn Loader, batch: u64, size: usize) -> Vec<u32> {
    let rows = loader.shape(batch).rows;
    let mut out = vec![12345; rows * size];
    loader.fill_classes(batch, 0..rows, &mut out);
    out
}

#[track_caller]
fn assert_close(found: &[f32], expected: &[f32]) {
    assert!(
        found.len() == expected.len() && found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-4),
        "{found:?}\n{expected:?}"
    );
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, words: &[&str]) {
    let message = result.err().expect("it was accepted").to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{words:?} are not all in: {message}");
}
