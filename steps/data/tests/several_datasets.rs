//! One preprocessing for the datasets of several tasks.

use crate::fit;
use engine_data::{DatasetWriter, Preprocessing, PreprocessingSettings, Pretrained, Split, Task};
use ndarray::{Array1, Array4};

/// Rows of a size, a colour, a text and a class.
fn table(rows: &[(f64, &str, &str, &str)]) -> Split {
    let mut writer = DatasetWriter::in_memory();
    writer.numbers("size", Array1::from_iter(rows.iter().map(|row| row.0)).view()).unwrap();
    writer.categories("colour", rows.iter().map(|row| Some(row.1))).unwrap();
    writer.texts("text", rows.iter().map(|row| Some(row.2))).unwrap();
    writer.categories("kind", rows.iter().map(|row| Some(row.3))).unwrap();
    writer.target(Task::Classification, &["kind"]).unwrap();
    writer.finish().unwrap().split("train").unwrap()
}

fn jointly(own: &[Split], others: &[Split]) -> Preprocessing {
    Preprocessing::fit_jointly(own, others, &Pretrained::default(), &PreprocessingSettings::default())
        .unwrap()
}

#[test]
fn the_fit_on_several_datasets_is_that_on_all_their_rows() {
    let rows = [
        (1.0, "red", "so good", "a"),
        (3.0, "red", "good", "b"),
        (f64::NAN, "blue", "so bad", "b"),
        (5.0, "green", "bad", "c"),
        (7.0, "green", "bad", "c"),
    ];
    let parts = [table(&rows[..2]), table(&rows[2..])];
    let whole = fit(&table(&rows));
    assert_eq!(jointly(&parts, &[]), whole);
    let own_head = jointly(&parts[..1], &parts[1..]).signature();
    assert_eq!(own_head.inputs, whole.signature().inputs);
    assert_eq!(own_head.target.labels(), ["a", "b"]);
}

#[test]
fn images_are_standardised_by_the_pixels_of_all_datasets() {
    let grey = |shades: &[u8]| {
        let mut writer = DatasetWriter::in_memory();
        writer
            .images("image", Array4::from_shape_fn((shades.len(), 2, 2, 1), |at| shades[at.0]).view())
            .unwrap();
        writer.categories("kind", ["a", "b"].into_iter().cycle().take(shades.len()).map(Some)).unwrap();
        writer.target(Task::Classification, &["kind"]).unwrap();
        writer.finish().unwrap().split("train").unwrap()
    };
    let (joint, whole) =
        (jointly(&[grey(&[0, 20])], &[grey(&[200, 210, 250])]), fit(&grey(&[0, 20, 200, 210, 250])));
    let [joint, whole] =
        [joint, whole].map(|fitted| fitted.image_statistics().map(|it| [it.mean[0], it.std[0]]).unwrap());
    crate::assert_close(&joint, &whole);
}
