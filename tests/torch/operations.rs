//! ATen's operations, against the samples that PyTorch tests its own with.

use std::path::Path;

use engine_aten::Trace;
use engine_formats::safetensors::Reader;
use engine_nn::{DType, Graph, Mode, Objective, Op, Sizes};

use crate::case::{Case, solo};
use crate::sandbox::Sandbox;

/// Those whose lowering has the most cases. They are also tried on integers and truths.
const USUAL: &str = "nn.functional.conv1d nn.functional.conv2d nn.functional.conv3d nn.functional.conv_transpose1d \
    nn.functional.conv_transpose2d nn.functional.conv_transpose3d nn.functional.max_pool1d nn.functional.max_pool2d \
    nn.functional.max_pool3d nn.functional.avg_pool1d nn.functional.avg_pool2d nn.functional.avg_pool3d \
    nn.functional.adaptive_avg_pool2d nn.functional.adaptive_max_pool2d nn.functional.interpolate.nearest \
    nn.functional.interpolate.nearest-exact nn.functional.interpolate.linear nn.functional.interpolate.bilinear \
    nn.functional.interpolate.bicubic nn.functional.interpolate.trilinear nn.functional.interpolate.area \
    _upsample_bilinear2d_aa nn.functional.pad.constant nn.functional.pad.reflect nn.functional.pad.circular \
    nn.functional.batch_norm nn.functional.instance_norm nn.functional.group_norm nn.functional.layer_norm \
    nn.functional.rms_norm nn.functional.scaled_dot_product_attention nn.functional.embedding \
    nn.functional.cross_entropy nn.functional.grid_sample __getitem__ index_put gather scatter scatter_add \
    scatter_reduce.amax scatter_reduce.mean slice_scatter topk sort matmul einsum add mul pow div.floor_rounding \
    div.trunc_rounding fmod remainder bitwise_xor eq clamp where sum cumsum prod std linalg.vector_norm reshape cat \
    repeat diagonal unfold cummax searchsorted bucketize native_layer_norm _batch_norm_with_update \
    index_fill native_group_norm \
    nn.functional.hardswish nn.functional.hardsigmoid nn.functional.relu6 nn.functional.max_unpool1d torch.ops.aten._safe_softmax.default";

/// Why a case differs from PyTorch, or `Err` if the engine says that it cannot compute it.
fn difference(folder: &Path) -> Result<Option<String>, String> {
    let file = Reader::open(&folder.join("tensors.safetensors")).unwrap();
    let trace = Trace::read(&std::fs::read(folder.join("graph.json")).unwrap(), |name| {
        Ok(file.doubles(name).unwrap())
    })?;
    let mut graph = Graph::new(Mode::Training);
    let lowered = trace.lower(&mut graph, &Default::default(), Sizes { batch: 1, length: 1 });
    let outputs = match lowered.map_err(|error| error.0.problem) {
        Err(problem) if !problem.ends_with("is not supported") => return Ok(Some(problem)),
        lowered => lowered?,
    };
    if graph.nodes().iter().any(|node| matches!(node.op, Op::Random(_) | Op::Dropout(_))) {
        return Err("it draws other random numbers".into());
    }
    let values = Vec::from_iter(outputs.values().map(|output| output.to_value(&mut graph).unwrap()));
    let objective = Objective { terms: outputs["objective"].elements(), factor: graph.scalar(1.0) };
    let mut case = Case { graph, inputs: Vec::new() }.prepare(&[]);
    (case.outputs, case.objectives) = (values.clone(), vec![objective]);
    for parameter in case.parameters.iter() {
        parameter.import(&mut case.weights, file.floats(&parameter.name).unwrap().as_slice().unwrap());
    }
    let outcome = match case.outcome(&mut solo(), &case.weights, false) {
        Ok(outcome) => outcome,
        Err(error) => return Ok(Some(error.to_string())),
    };

    let outputs = outputs.keys().zip(values).zip(outcome.outputs).map(|((name, value), mut numbers)| {
        if case.graph.dtype(value) == DType::I32 {
            numbers.iter_mut().for_each(|it| *it = it.to_bits().cast_signed() as f32);
        }
        (format!("output {name}"), numbers)
    });
    let gradients =
        case.parameters.iter().map(|it| (format!("gradient {}", it.name), it.export(&outcome.gradient)));
    Ok(outputs.chain(gradients).find_map(|(name, found)| {
        let wanted = file.floats(&name).ok().filter(|all| all.iter().all(|it| it.is_finite()))?;
        let scale = wanted.iter().fold(1.0f32, |largest, it| largest.max(it.abs()));
        let agrees = |(_, (a, b)): &(usize, (&f32, &f32))| (**a - **b).abs() <= 1e-4 * scale;
        let (at, (ours, theirs)) = found.iter().zip(&wanted).enumerate().find(|pair| !agrees(pair))?;
        Some(format!("{name}[{at}] of {:?} is {ours}, not {theirs}", wanted.shape()))
    }))
}

/// Returns the number of cases that agree, and the others that were refused.
fn check(samples: &str, names: &[&str]) -> (usize, Vec<String>) {
    let sandbox = Sandbox::new();
    sandbox.write("supported.txt", Vec::from_iter(engine_aten::operations()).join(" "));
    let printed = sandbox.python("tests/torch/opinfo.py", &[&[samples], names].concat());
    let (mut agreeing, mut refused, mut wrong) =
        (0, Vec::from_iter(printed.lines().map(String::from)), Vec::new());
    for folder in std::fs::read_dir(sandbox.path("cases")).unwrap().map(|entry| entry.unwrap().path()) {
        let name = folder.file_name().unwrap().display();
        match std::panic::catch_unwind(|| difference(&folder)).unwrap_or(Ok(Some("it panics".into()))) {
            Ok(None) => agreeing += 1,
            Ok(Some(difference)) => wrong.push(format!("{name}: {difference}")),
            Err(refusal) => refused.push(format!("{name}: {refusal}")),
        }
    }
    refused.sort();
    wrong.sort();
    println!("{agreeing} agree, and these are refused:\n{}", refused.join("\n"));
    assert!(wrong.is_empty(), "{} differ:\n{}", wrong.len(), wrong.join("\n"));
    (agreeing, refused)
}

#[test]
#[ignore = "needs PyTorch"]
fn the_usual_operations_agree_with_pytorch() {
    let names = Vec::from_iter(USUAL.split(' '));
    let (agreeing, refused) = check("16", &names);
    assert!(agreeing > names.len() && !refused.iter().any(|line| line.contains("float32")), "{refused:?}");
}

mod long {
    #[test]
    #[ignore = "needs PyTorch, and takes long"]
    fn no_operation_of_pytorch_gives_a_wrong_result() {
        assert!(super::check("10", &[]).0 > 400);
    }
}
