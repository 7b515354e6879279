use super::{fit, open, run};
use crate::sandbox::{Call, Sandbox};
use engine_data::{Dataloader, Dataset, DefaultDataloader, IGNORED, InputKind, Purpose, Reading, TargetKind};
use serde_json::json;

/// An array of `f32` or `i64`.
struct Tensor(&'static str, Vec<usize>, Vec<u8>);

fn floats(shape: &[usize], values: &[f32]) -> Tensor {
    Tensor("F32", shape.into(), values.iter().flat_map(|value| value.to_le_bytes()).collect())
}

fn integers(shape: &[usize], values: &[i64]) -> Tensor {
    Tensor("I64", shape.into(), values.iter().flat_map(|value| value.to_le_bytes()).collect())
}

fn safetensors(x: Tensor, y: Tensor) -> Vec<u8> {
    let entry = |tensor: &Tensor, start: usize| json!({"dtype": tensor.0, "shape": tensor.1, "data_offsets": [start, start + tensor.2.len()]});
    let header = json!({"x": entry(&x, 0), "y": entry(&y, x.2.len())}).to_string();
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &x.2, &y.2].concat()
}

fn arrays(sandbox: &Sandbox, x: Tensor, y: Tensor) -> Call {
    run(sandbox.write("a.safetensors", safetensors(x, y)), "data::arrays", json!({"path": "a.safetensors"}))
}

#[test]
fn floats_are_regression_and_nothing_is_scaled() {
    let sandbox = Sandbox::new();
    let dataset = open(arrays(&sandbox, floats(&[2, 2], &[1., 2., 30., 40.]), floats(&[2], &[500., 600.])));
    let (split, preprocessing) = (dataset.split("train").unwrap(), fit(&dataset));
    let loader = DefaultDataloader::default().build(&split, &preprocessing, Purpose::Score).unwrap();
    let (mut x, mut y) = ([0.0; 4], [0.0; 2]);
    loader.fill_floats(0, 0..2, 0, &mut x);
    loader.fill_values(0, 0..2, &mut y);
    assert_eq!((x, y), ([1., 2., 30., 40.], [500., 600.]));
    let input =
        Dataset::from_input(&sandbox.path("a.safetensors"), &preprocessing, &Reading::default()).unwrap();
    assert_eq!(input.arrays("x").unwrap(), split.arrays("x").unwrap());
}

#[test]
fn integers_are_classes_and_pytorchs_images_get_their_channels_last() {
    let sandbox = Sandbox::new();
    let image = || floats(&[2, 2, 1, 3], &[1., 2., 3., 4., 5., 6., 0., 0., 0., 0., 0., 0.]);
    let dataset = open(arrays(&sandbox, image(), integers(&[2], &[2, 0])));
    assert_eq!(
        fit(&dataset).signature().inputs[0].kind,
        InputKind::Image { height: 1, width: 3, channels: 2 }
    );
    assert_eq!(
        dataset.split("train").unwrap().arrays("x").unwrap().as_slice().unwrap()[..6],
        [1., 4., 2., 5., 3., 6.]
    );
    assert_eq!(fit(&dataset).signature().target.labels(), ["0", "1", "2"]);
    assert_eq!(
        fit(&open(arrays(&sandbox, image(), integers(&[2, 1], &[1, -1])))).signature().target.labels(),
        ["-1", "1"]
    );
    let masks = open(arrays(&sandbox, image(), integers(&[2, 1, 3], &[0, 1, -1, 1, 1, 0])));
    assert_eq!(masks.split("train").unwrap().pixels("y").unwrap().as_slice().unwrap(), [0, 1, 255, 1, 1, 0]);
}

#[test]
fn integers_of_one_shape_are_tokens() {
    let sandbox = Sandbox::new();
    let dataset = open(arrays(&sandbox, integers(&[1, 3], &[4, 0, 2]), integers(&[1, 3], &[0, -100, 6])));
    assert_eq!(fit(&dataset).signature().target, TargetKind::NextToken { vocabulary: 7 });
    let loader = DefaultDataloader::default()
        .build(&dataset.split("train").unwrap(), &fit(&dataset), Purpose::Score)
        .unwrap();
    let mut targets = [0; 3];
    loader.fill_classes(0, 0..1, &mut targets);
    assert_eq!(targets, [0, IGNORED, 6]);
}

#[test]
fn bad_arrays_are_named() {
    let sandbox = Sandbox::new();
    arrays(&sandbox, floats(&[2], &[1., 2.]), integers(&[1], &[0]))
        .fails(1, &["a.safetensors", "[2] and [1]"]);
    arrays(&sandbox, floats(&[2], &[1., f32::NAN]), integers(&[2], &[0, 1])).fails(1, &["`x[1]` holds NaN"]);
    arrays(&sandbox, floats(&[1], &[1.]), integers(&[1, 2], &[0, 1])).fails(1, &["`multi_label`"]);
    run(sandbox.write("a.npz", "text"), "data::arrays", json!({"path": "a.npz"}))
        .fails(1, &["a.npz", "not an .npz file"]);
}

#[cfg(unix)]
#[test]
fn what_a_shell_step_writes_is_a_dataset() {
    let sandbox = Sandbox::new();
    sandbox.write("a.safetensors", safetensors(floats(&[2], &[1., 2.]), integers(&[2], &[0, 1])));
    let script = r#"cd "$ENGINE_OUTPUT"; for split in train test; do cp "$ENGINE_INPUT_A" $split.safetensors; printf 'x,y\n1,a\n' > $split.csv; done"#;
    sandbox.pipeline(json!({
        "made": {"type": "shell_step", "shell_command": ["sh", "-c", script], "inputs": {"A": "a.safetensors"}},
        "data": {"type": "data::table", "path": {"ref": "made"}, "target": "y"},
    }));
    let call = sandbox.run(&[]).succeeds();
    assert_eq!(Dataset::open(&call.result("made")).unwrap().split("test").unwrap().len(), 2);
    assert_eq!(Vec::from_iter(open(call).split_names()), ["test", "train"]);
}
