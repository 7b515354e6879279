//! Outliers, heavy tails, offsets, many categories and row numbers.

use crate::{assert_close, assert_refused, fit, fit_with, floats, scoring};
use engine_data::{DatasetWriter, InputKind, Preprocessing, Split, Task};
use engine_random::Key;
use ndarray::ArrayView1;
use serde_json::json;

fn normal(seed: u64, rows: u64) -> Vec<f64> {
    (0..rows).map(|row| f64::from(Key::new(seed).normal(row))).collect()
}

/// A regression of the last column on the others.
fn table(columns: &[(&str, &[f64])]) -> Split {
    let mut writer = DatasetWriter::in_memory();
    columns.iter().for_each(|(name, values)| writer.numbers(name, ArrayView1::from(values)).unwrap());
    writer.target(Task::Regression, &[columns[columns.len() - 1].0]).unwrap();
    writer.finish().unwrap().split("train").unwrap()
}

fn targets(split: &Split, preprocessing: &Preprocessing) -> Vec<f32> {
    let mut out = vec![0.0; split.len()];
    scoring(split, preprocessing).unwrap().fill_values(0, 0..split.len(), &mut out);
    out
}

fn width(preprocessing: &Preprocessing) -> usize {
    let InputKind::Features { width } = preprocessing.signature().inputs[0].kind else { panic!() };
    width
}

#[test]
fn a_few_wild_values_of_any_size_leave_the_others_as_they_are_without_them() {
    for seed in 0..40 {
        let key = Key::new(seed);
        let (rows, wild) = (50 + key.below(0, 600), 1 + key.below(1, 4) as usize);
        let (offset, is_sparse) = ([0.0, 50.0, 1.7e9][key.below(2, 3) as usize], key.below(3, 2) == 0);
        let mut values = normal(seed, rows * 2);
        values.iter_mut().for_each(|x| *x = offset + if is_sparse { (*x - 0.5).max(0.0) } else { *x });
        let clean = table(&[("a", &values[wild..]), ("y", &values[wild..])]);
        for (at, value) in values[..wild].iter_mut().enumerate() {
            *value = offset + [1e3, -1e8, 1e300, 9e4][key.below(4 + at as u64, 4) as usize];
        }
        let dirty = table(&[("a", &values), ("y", &values)]);
        let [of_clean, of_dirty] = [&clean, &dirty].map(fit);
        let loader = scoring(&dirty, &of_dirty).unwrap();
        let (inputs, outputs) = (floats(&*loader, 0, 1), targets(&dirty, &of_dirty));
        assert_close(&inputs[wild..], &floats(&*scoring(&clean, &of_clean).unwrap(), 0, 1));
        assert_close(&outputs[wild..], &targets(&clean, &of_clean));
        let bound = 3.001 + inputs[wild..].iter().fold(3.0, |most, x| x.abs().max(most));
        assert!(inputs.iter().all(|x| x.abs() <= bound), "seed {seed}");
        let most = outputs[wild..].iter().fold(0.0, |most, x| x.abs().max(most));
        assert!(outputs.iter().all(|x| x.abs() <= most), "seed {seed}");
        let said = loader.notes();
        assert!(
            said[0].contains(&format!("{wild} in `a`")) && said[1].contains(&format!("{wild} value(s)")),
            "{said:?}"
        );
    }
}

#[test]
fn a_skewed_column_stays_linear_and_a_common_code_does_not_flatten_it() {
    let skewed = Vec::from_iter((0..1000).map(|row| -libm::log((f64::from(row) + 0.5) / 1000.0)));
    let coded = [&skewed[..], &[99_999_999.0; 400]].concat();
    let clean = table(&[("a", &skewed), ("y", &skewed)]);
    let standard = fit_with(&clean, json!({"scaling": "standard"})).unwrap();
    let expected = floats(&*scoring(&clean, &standard).unwrap(), 0, 1);
    assert!(expected.iter().any(|&score| score > 5.0));
    for values in [&skewed, &coded] {
        let split = table(&[("a", values), ("y", &normal(0, values.len() as u64))]);
        assert_close(&floats(&*scoring(&split, &fit(&split)).unwrap(), 0, 1)[..1000], &expected);
    }
}

#[test]
fn a_few_small_values_do_not_make_outliers_of_a_common_large_one() {
    let tiers = [&[0.0; 300][..], &[1.0; 4], &[100.0; 196]].concat();
    let split = table(&[("a", &tiers), ("y", &normal(0, 500))]);
    let scores = floats(&*scoring(&split, &fit(&split)).unwrap(), 0, 1);
    assert!((scores[499] - 1.245).abs() < 0.01, "{}", scores[499]);
}

#[test]
fn a_column_with_one_value_is_left_out() {
    let split = table(&[("a", &[0.5, 1.5, 2.0]), ("b", &[f64::NAN, 1.0, f64::NAN]), ("y", &[0.0, 1.0, 2.0])]);
    assert_eq!(width(&fit(&split)), 1);
}

#[test]
fn new_values_far_out_are_bounded_in_order_and_counted_unless_scaling_is_standard() {
    let train = table(&[("a", &[-1.0, 1.0]), ("y", &[0.0, 1.0])]);
    let new = table(&[("a", &[2.0, 4.0, 10.0, 100.0, -1e6, 1e308]), ("y", &[0.0; 6])]);
    let loader = scoring(&new, &fit(&train)).unwrap();
    assert_close(&floats(&*loader, 0, 1), &[2.0, 3.67621, 4.73975, 5.62979, -5.99633, 6.0]);
    assert!(loader.notes()[0].contains("and are clipped: 5 in `a` (-1 to 1)"), "{:?}", loader.notes());
    assert!(loader.notes()[0].contains("`preprocessing.scaling`"));
    let standard = fit_with(&train, json!({"scaling": "standard"})).unwrap();
    assert_eq!(floats(&*scoring(&new, &standard).unwrap(), 0, 1)[..5], [2.0, 4.0, 10.0, 100.0, -1e6]);
}

#[test]
fn a_heavy_tail_and_a_distant_group_of_targets_are_learned_as_they_are() {
    let x = normal(1, 3000);
    let tail = Vec::from_iter(x.iter().map(|x| libm::exp(5.0 + 2.0 * x)));
    let group = Vec::from_iter(x.iter().map(|&x| if x > 1.7 { 300.0 + x } else { x }));
    let segment = Vec::from_iter(x.iter().map(|&x| if x > 2.2 { 500.0 + x } else { x }));
    for y in [tail, group, segment] {
        let split = table(&[("a", &x), ("y", &y)]);
        let preprocessing = fit(&split);
        let scaled = targets(&split, &preprocessing);
        assert!(preprocessing.unscaled(&scaled).zip(&y).all(|(back, y)| (back - y).abs() < 1e-3 + 1e-6 * y));
        let lowest = preprocessing.unscaled(&[-5.0]).next().unwrap();
        assert_eq!(lowest < 0.0, y.iter().any(|&y| y < 0.0));
    }
}

#[test]
fn far_inputs_are_kept_if_the_target_is_in_proportion_to_them() {
    let usual = normal(0, 1000);
    let x = Vec::from_iter(
        usual.iter().zip(0..).map(|(&x, row)| if row % 25 == 0 { 100.0 * f64::from(row) } else { x }),
    );
    for (y, is_clipped) in [(&x, false), (&usual, true)] {
        let split = table(&[("a", &x), ("y", y)]);
        assert_eq!(scoring(&split, &fit(&split)).unwrap().notes().concat().contains("clipped"), is_clipped);
    }
}

#[test]
fn a_targets_logarithm_is_standardised_and_undone() {
    let with = |y: &[f64], transform: &str| {
        let split = table(&[("a", &[0.5, 1.5]), ("y", y)]);
        fit_with(&split, json!({"target_transform": transform}))
            .map(|fitted| (targets(&split, &fitted), fitted))
    };
    for (y, transform, middle) in [([1.0, 1e4], "log", 100.0), ([0.0, 99.0], "log1p", 9.0)] {
        let (scaled, fitted) = with(&y, transform).unwrap();
        assert_eq!(scaled, [-1.0, 1.0]);
        assert!((fitted.unscaled(&[0.0]).next().unwrap() - middle).abs() < 1e-9);
    }
    assert_refused(with(&[0.0, 1.0], "log"), &["`y` has the value 0", "no logarithm"]);
}

#[test]
fn preprocessing_that_was_stored_without_a_range_clips_nothing() {
    let stored = json!({
        "inputs": [{"type": "features", "columns": [
            {"column": "a", "type": "number", "mean": 1.0, "std": 2.0, "flag_missing": false},
        ]}],
        "target": {"type": "numbers", "columns": ["y"], "scaling": [{"mean": 1.0, "std": 4.0}]},
        "tokenizer": null, "has_pretrained_tokenizer": false, "ignored": [], "reading": null,
    });
    let (stored, new) =
        (Preprocessing::load(stored, ".".as_ref()).unwrap(), table(&[("a", &[201.0]), ("y", &[4001.0])]));
    assert_eq!(floats(&*scoring(&new, &stored).unwrap(), 0, 1), [100.0]);
    assert_eq!(targets(&new, &stored), [1000.0]);
    assert_eq!(stored.unscaled(&[-1.0]).next(), Some(-3.0));
    assert!(!stored.predicts_f64());
}

fn of_categories(names: &[Option<String>]) -> Split {
    let mut writer = DatasetWriter::in_memory();
    writer.categories("shop", names.iter().map(Option::as_deref)).unwrap();
    writer.numbers("y", ArrayView1::from(&normal(0, names.len() as u64))).unwrap();
    writer.target(Task::Regression, &["y"]).unwrap();
    writer.finish().unwrap().split("train").unwrap()
}

#[test]
fn thousands_of_categories_get_an_input_each_and_a_limit_is_said() {
    let split = of_categories(&Vec::from_iter((0..6000).map(|row| Some(format!("s{:04}", row % 2000)))));
    let all = fit(&split);
    assert_eq!((width(&all), all.describe().len()), (2000, 0));
    let mut row = vec![9.0; 2000];
    scoring(&split, &all).unwrap().fill_floats(0, 3234..3235, 0, &mut row);
    assert!(row.iter().enumerate().all(|(at, &input)| input == f32::from(at == 1234)));

    let some = fit_with(&split, json!({"max_categories": 500})).unwrap();
    assert_eq!(width(&some), 501);
    let said = &some.describe()[0];
    assert!(
        said.contains("1500 rarest") && said.contains("4500 row(s)") && said.contains("max_categories"),
        "{said}"
    );
}

#[test]
fn a_mostly_empty_column_of_unique_values_keeps_its_missing_flag() {
    let split = of_categories(&Vec::from_iter((0..100).map(|row| (row % 4 == 0).then(|| format!("C{row}")))));
    assert_eq!(floats(&*scoring(&split, &fit(&split)).unwrap(), 0, 2)[..4], [1.0, 0.0, 0.0, 1.0]);
}

#[test]
fn a_counter_is_left_out_unless_it_is_kept_or_the_axis_of_a_curve() {
    let (steps, noise) = (Vec::from_iter((0..300).map(f64::from)), normal(0, 300));
    let curve = Vec::from_iter(steps.iter().zip(&noise).map(|(x, noise)| libm::sin(x / 20.0) + 0.1 * noise));
    let mut sorted = normal(1, 300);
    sorted.sort_by(f64::total_cmp);
    let with = |name: &str, y: &[f64]| table(&[(name, &steps), ("noise", &normal(2, 300)), ("y", y)]);
    assert_eq!(width(&fit(&with("Lfd", &sorted))), 1);
    assert_eq!(width(&fit(&with("Lfd", &noise))), 1);
    assert_eq!(width(&fit(&with("row_id", &curve))), 1);
    assert_eq!(width(&fit(&with("position", &curve))), 2);
    assert_eq!(width(&fit(&table(&[("position", &steps), ("y", &sorted)]))), 1);
    assert_eq!(width(&fit_with(&with("Lfd", &sorted), json!({"keep": "lfd"})).unwrap()), 2);
    assert_refused(fit_with(&with("Lfd", &sorted), json!({"keep": "noice"})), &["keep", "`noise`"]);
}
