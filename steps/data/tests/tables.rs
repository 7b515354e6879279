use crate::{TRAIN, assert_close, assert_refused, classes, dataloader, fit, floats, scoring};
use engine_data::{Dataset, DatasetWriter, InputKind, Preprocessing, Purpose, Split, TargetKind, Task};
use ndarray::{Array1, array};
use serde_json::json;

/// Rows of a size, a colour and a class, where an empty string has no value.
fn table(rows: &[(f64, &str, &str)]) -> DatasetWriter {
    let mut writer = DatasetWriter::in_memory();
    writer.numbers("size", Array1::from_iter(rows.iter().map(|row| row.0)).view()).unwrap();
    writer
        .categories("colour", rows.iter().map(|row| Some(row.1).filter(|colour| !colour.is_empty())))
        .unwrap();
    writer.categories("kind", rows.iter().map(|row| Some(row.2))).unwrap();
    writer.target(Task::Classification, &["kind"]).unwrap();
    writer
}

fn train(writer: DatasetWriter) -> Split {
    writer.finish().unwrap().split("train").unwrap()
}

const ROWS: [(f64, &str, &str); 4] =
    [(1.0, "red", "10"), (2.0, "blue", "9"), (f64::NAN, "", "9"), (6.0, "red", "10")];

#[test]
fn columns_are_standardised_encoded_and_flagged_as_scikit_learn_does() {
    let split = train(table(&ROWS));
    let preprocessing = fit(&split);
    assert_eq!(
        preprocessing.signature().target,
        TargetKind::Classes { labels: vec!["9".into(), "10".into()] }
    );
    let loader = scoring(&split, &preprocessing).unwrap();
    // StandardScaler gives -0.92582, -0.46291 and 1.38873. Then: size missing, blue, red, colour missing.
    let expected = [
        [-0.92582, 0., 0., 1., 0.],
        [-0.46291, 0., 1., 0., 0.],
        [0., 1., 0., 0., 1.],
        [1.38873, 0., 0., 1., 0.],
    ];
    assert_close(&floats(&*loader, 0, 5), expected.as_flattened());
    assert_eq!(classes(&*loader, 0, 1), [1, 0, 0, 1]);
}

#[test]
fn rows_outside_the_train_split_leave_no_trace() {
    let mut writer = table(&[&[(1e6, "green", "3")], &ROWS[..]].concat());
    writer.split("train", 1..5);
    assert_eq!(fit(&train(writer)), fit(&train(table(&ROWS))));
}

#[test]
fn another_dataset_gets_the_models_columns_and_labels() {
    let fitted = fit(&train(table(&ROWS)));
    let preprocessing = Preprocessing::load(serde_json::to_value(&fitted).unwrap(), ".".as_ref()).unwrap();
    assert_eq!(preprocessing, fitted);

    let mut writer = DatasetWriter::in_memory();
    writer.categories("Kind", [Some("10"), Some("10")]).unwrap();
    writer.categories("COLOUR", [Some("Red"), Some("green")]).unwrap();
    writer.numbers("Size", array![3.0, 3.0].view()).unwrap();
    let loader = scoring(&train(writer), &preprocessing).unwrap();
    assert_close(&floats(&*loader, 0, 5), &[0., 0., 0., 1., 0., 0., 0., 0., 0., 0.]);
    assert_eq!(classes(&*loader, 0, 1), [1, 1]);
    assert!(
        matches!(loader.notes(), [note] if note.contains("1 row(s)") && note.contains("`green`")),
        "{:?}",
        loader.notes()
    );

    assert_refused(
        scoring(&train(table(&[(1.0, "red", "11")])), &preprocessing),
        &["`kind`", "`11`", "no such class"],
    );
    let mut writer = DatasetWriter::in_memory();
    writer.categories("size", [Some("large")]).unwrap();
    assert_refused(scoring(&train(writer), &preprocessing), &["`size` holds categories", "numbers"]);
}

#[test]
fn names_and_row_numbers_do_not_reach_the_model() {
    let names: Vec<String> = (0..1000).map(|row| format!("person {row}")).collect();
    let mut writer = table(
        &names
            .iter()
            .zip(["a", "b"].iter().cycle())
            .map(|(name, kind)| (1.0, name.as_str(), *kind))
            .collect::<Vec<_>>(),
    );
    writer.numbers("PassengerId", Array1::range(0.0, 1000.0, 1.0).view()).unwrap();
    writer
        .categories(
            "town",
            names.iter().enumerate().map(|(row, name)| Some(if row < 500 { "Oslo" } else { name })),
        )
        .unwrap();
    let preprocessing = fit(&train(writer));
    // The size, Oslo, and all rare towns together.
    assert_eq!(preprocessing.signature().inputs[0].kind, InputKind::Features { width: 3 });
    let said = preprocessing.describe();
    assert!(said.len() == 3 && said[2].contains("the 500 rarest of its 501 categories"), "{said:?}");
}

fn regression(rows: usize) -> Split {
    let values = Array1::range(0.0, rows as f64, 1.0);
    let mut writer = DatasetWriter::in_memory();
    writer.numbers("x", values.view()).unwrap();
    writer.numbers("y", (values * 3.0 + 1000.0).view()).unwrap();
    writer.target(Task::Regression, &["y"]).unwrap();
    train(writer)
}

#[test]
fn shuffled_targets_stay_with_their_inputs_and_unscale_to_their_units() {
    let split = regression(50);
    let preprocessing = fit(&split);
    let loader = dataloader(json!({"batch_size": 16})).build(&split, &preprocessing, TRAIN).unwrap();
    let mut seen = Vec::new();
    for batch in 4..8 {
        let mut targets = vec![0.0; loader.shape(batch).rows];
        loader.fill_values(batch, 0..targets.len(), &mut targets);
        assert_close(&targets, &floats(&*loader, batch, 1));
        preprocessing.unscale(&mut targets);
        seen.extend(targets.iter().map(|target| target.round() as u32));
    }
    assert!(!seen.is_sorted());
    seen.sort_unstable();
    assert_eq!(seen, Vec::from_iter((1000..1150).step_by(3)));
}

#[test]
fn drop_last_drops_only_in_training() {
    let (split, config) = (regression(50), dataloader(json!({"batch_size": 16, "drop_last": true})));
    let examples = |purpose| config.build(&split, &fit(&split), purpose).unwrap().examples();
    assert_eq!((examples(TRAIN), examples(Purpose::Score)), (Some(48), Some(50)));
    assert_refused(config.build(&regression(5), &fit(&split), TRAIN), &["`drop_last`"]);
}

#[test]
fn the_fit_is_the_same_on_any_number_of_threads() {
    let split = regression(100_003);
    let on = |threads| {
        rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(|| fit(&split))
    };
    assert_eq!(on(1), on(3));
}

#[test]
fn a_stored_dataset_opens_whole_or_not_at_all() {
    let folder = tempfile::tempdir().unwrap();
    let mut writer = DatasetWriter::create(folder.path()).unwrap();
    writer.numbers("x", Array1::range(0.0, 100.0, 1.0).view()).unwrap();
    assert_refused(writer.numbers("y", array![1.0].view()), &["`y` has 1 rows"]);
    writer.split("odd", (1..100).step_by(2));
    drop(writer.finish().unwrap());
    assert_eq!(Dataset::open(folder.path()).unwrap().split("odd").unwrap().numbers("x").unwrap()[49], 99.0);
    assert_refused(Dataset::open(folder.path()).unwrap().split("od"), &["did you mean `odd`"]);
    std::fs::write(folder.path().join("columns.bin"), [0; 64]).unwrap();
    assert_refused(Dataset::open(folder.path()), &["column `x`"]);
}
