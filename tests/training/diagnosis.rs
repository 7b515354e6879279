//! What `eval` stores beside its metrics.

use engine_formats::image::{self, Fit};
use ndarray::Array3;

use super::*;

/// Adds five images of bright squares with their masks, and returns the step that reads them.
pub(super) fn squares(sandbox: &Sandbox) -> Value {
    for example in 0..5 {
        let mask = Array3::from_shape_fn((8, 8, 1), |(row, column, _)| {
            255 * u8::from((example..example + 3).contains(&row) && column < 4)
        });
        for folder in ["images", "masks"] {
            std::fs::create_dir_all(sandbox.path(folder)).unwrap();
            image::write_png(&sandbox.path(&format!("{folder}/{example}.png")), mask.view()).unwrap();
        }
    }
    json!({"type": "data::segmentation", "images": "images", "masks": "masks"})
}

/// The diagnosis and the metrics of a model that was trained a little, and their folder.
fn diagnose(sandbox: &Sandbox, data: Value, model: Value, score: Value) -> (Value, Value, PathBuf) {
    let steps = json!({"data": data, "model": train(model), "score": eval("model", score)});
    let folder = sandbox.pipeline(steps).run(&[]).succeeds().result("score");
    (read_json(folder.join("diagnosis.json")), read_json(folder.join("metrics.json")), folder)
}

#[test]
fn classes_get_the_matrix_that_the_metric_gives() {
    let sandbox = with_table();
    let (diagnosis, metrics, _) = diagnose(&sandbox, table("kind"), json!({}), json!({}));
    assert_eq!(Vec::from_iter(metrics.as_object().unwrap().keys()), ["count", "loss", "accuracy", "f1"]);
    let (_, asked, _) = diagnose(&sandbox, table("kind"), json!({}), json!({"metrics": "confusion_matrix"}));
    assert_eq!(diagnosis, json!({"confusion_matrix": asked["confusion_matrix"]}));
}

#[test]
fn residuals_are_in_the_datas_units_and_give_the_mean_error() {
    let (diagnosis, metrics, _) = diagnose(&with_table(), table("price"), json!({}), json!({}));
    let price = &diagnosis["residuals"][0];
    let (truths, predicted) = (numbers(&price["true"]), numbers(&price["predicted"]));
    assert_eq!((&price["name"], &price["count"], truths.len()), (&json!("price"), &json!(50), 50));
    let error = truths.iter().zip(predicted).map(|(truth, guess)| (truth - guess).abs()).sum::<f64>() / 50.0;
    assert_close("mae", &[error], &[metrics["mae"].as_f64().unwrap()], 1e-2);
}

#[test]
fn the_pictures_of_masks_hold_what_was_scored() {
    let sandbox = Sandbox::new();
    let model = json!({"model": {"type": "unet", "channels": [4]}, "train_steps": 5});
    let (diagnosis, _, folder) = diagnose(&sandbox, squares(&sandbox), model, json!({"split": "train"}));
    let mut counts = [[0; 2]; 2];
    for example in diagnosis["masks"]["examples"].as_array().unwrap() {
        let [image, truth, predicted] = ["image", "true", "predicted"].map(|part| {
            let picture = image::read(&folder.join(example[part].as_str().unwrap()), [8, 8, 1], Fit::Crop);
            picture.unwrap().map(|brightness| usize::from(*brightness > 100))
        });
        assert_eq!(image, truth);
        truth.iter().zip(predicted).for_each(|(truth, guess)| counts[*truth][guess] += 1);
    }
    assert_eq!(json!(counts), diagnosis["confusion_matrix"]["counts"]);
}
