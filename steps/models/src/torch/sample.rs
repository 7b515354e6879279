//! Checking a new trace against PyTorch's own output for one batch.

use std::sync::OnceLock;

use engine_aten::{LoweringError, Tensor};
use engine_core::{Context, Error, Result};
use engine_formats::safetensors::Reader;
use engine_nn::kernels::Team;
use engine_nn::{DType, Graph, Key, Mode, Op, Parameters, Program, Scalar, Shard, Sizes, Value};
use engine_train::backend::{ArrayRef, Backend, Executable, Position, Run, Work};
use engine_train::{device, weights};

use super::module::{Feed, MAIN, Module, take};
use super::step::Places;

/// Of the largest output. It is far above rounding errors, and a wrong operation is far above it.
const TOLERANCE: f32 = 0.01;

/// Builds both of its graphs for the tracer's sample, and runs that for evaluation.
pub(super) fn reproduce(context: &Context, module: &Module, places: &Places) -> Result<()> {
    let sample = Reader::open(&context.scratch()?.join("sample.safetensors"))?;
    let build = |mode| build(module, &sample, mode, places);
    let ((graph, output), _) = (build(Mode::Evaluation)?, build(Mode::Training)?);
    if graph.nodes().iter().any(|node| matches!(node.op, Op::Random(_))) {
        return Ok(());
    }
    let parameters = Parameters::of([&graph])?;
    let mut host = weights::read(&context.output().join(Module::WEIGHTS), &parameters)?;
    for parameter in parameters.iter() {
        let name = format!("weight {}", parameter.name);
        if sample.shape(&name).is_some() {
            parameter.import(&mut host, &sample.floats(&name)?.into_raw_vec_and_offset().0);
        }
    }
    let host = &host;
    let (program, mut cpu) =
        (Program::new(graph, &parameters, &[output], &[])?, device::cpu(1, context.cores())?);
    let mut inputs = vec![0.0; program.inputs_len()];
    for slot in &program.inputs {
        let (dtype, numbers) = (program.graph.dtype(slot.value), sample.doubles(&slot.name)?);
        inputs[slot.range.clone()]
            .iter_mut()
            .zip(numbers)
            .for_each(|(to, it)| *to = Scalar(it).stored(dtype));
    }
    let (work, handle) = (
        Once { executable: cpu.compile(&program)?, inputs, output: OnceLock::new() },
        cpu.upload(host, None)?,
    );
    let ticket = cpu.evaluate(ArrayRef { host, handle }, &work)?;
    cpu.collect(ticket, &work)?;

    let (found, wanted) = (work.output.into_inner().unwrap_or_default(), sample.floats("output")?);
    let largest = wanted.iter().filter(|it| it.is_finite()).fold(0.0f32, |largest, it| largest.max(it.abs()));
    let agrees = |(a, b): &(f32, &f32)| !b.is_finite() || (a - **b).abs() <= TOLERANCE * largest + 1e-6;
    let Some((ours, theirs)) = found.into_iter().zip(&wanted).find(|pair| !agrees(pair)) else {
        return Ok(());
    };
    let error =
        Error::new(format!("on a made-up batch the engine computes {ours} where PyTorch computes {theirs}"));
    Err(error.hint(
        "the engine has integers of 32 bits and no `float64`; if the module needs neither, this is a bug",
    ))
}

fn build(module: &Module, sample: &Reader, mode: Mode, places: &Places) -> Result<(Graph, Value)> {
    let (mut graph, sizes) = (Graph::new(mode), sample.doubles("sizes")?);
    let sizes = Sizes { batch: sizes[0] as usize, length: sizes[1] as usize };
    let mut feed = Feed { tensors: Default::default(), sizes, texts: (Vec::new(), sizes.length) };
    for stored in sample.names() {
        let Some(name) = stored.strip_prefix("input ") else { continue };
        let dtype = if sample.element(&stored)?.is_float() { DType::F32 } else { DType::I32 };
        let value = graph.input(&stored, dtype, sample.shape(&stored).unwrap_or_default());
        feed.tensors.insert(name.into(), Tensor::new(&graph, value));
    }
    let located = |LoweringError(error, site)| match site.and_then(|site| places.of(site)) {
        Some(place) => Error::from(error).context(place).hint("write it in terms of other operations"),
        None => error.into(),
    };
    let output = take(&mut module.apply(&mut graph, feed).map_err(located)?, MAIN)?.to_value(&mut graph)?;
    Ok((graph, output))
}

struct Once {
    executable: Executable,
    inputs: Vec<f32>,
    output: OnceLock<Vec<f32>>,
}

impl Work for Once {
    fn shards(&self) -> usize {
        1
    }

    fn run(&self, _: Position) -> Option<Run> {
        Some(Run { executable: self.executable, shard: Shard::whole(Key::new(0)) })
    }

    fn fill(&self, _: Position, inputs: &mut [f32], _: &Team, _: bool) {
        inputs.copy_from_slice(&self.inputs);
    }

    fn take(&self, _: Position, outputs: &[&[f32]]) {
        self.output.get_or_init(|| outputs[0].to_vec());
    }
}
