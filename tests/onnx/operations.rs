//! Graphs that no pipeline builds: each primitive, odd inputs, and sizes that cannot be left free.

use std::collections::BTreeMap;

use engine_nn::kernels::Number;
use engine_nn::kernels::map::Formula;
use engine_nn::{
    Activation, Call, Convolution, DType, Elementwise, Graph, GraphError, Init, Interpolation, Key, Linear,
    Mode, Op, Operation, Parameters, Pointwise, Pooling, Reduction, Result, Scalar, Sizes, StoredGraph,
    Value,
};
use engine_onnx::{Contents, Forward, Model};
use serde::Deserialize;

use super::runtime::{Run, TOLERANCE, Tensor, assert_agree, evaluate};
use crate::case::mix;
use crate::sandbox::Sandbox;

const ONE: Sizes = Sizes { batch: 1, length: 1 };

fn forward(build: impl FnOnce(&mut Graph) -> Result<Vec<Value>>) -> Result<Forward> {
    let mut graph = Graph::new(Mode::Evaluation);
    let outputs =
        build(&mut graph)?.into_iter().zip(0..).map(|(value, at)| (format!("y{at}"), value)).collect();
    Ok(Forward { graph, outputs })
}

/// Files with the runs that are to be made of them.
struct Suite {
    sandbox: Sandbox,
    runs: Vec<Run>,
    most_bytes: usize,
}

impl Suite {
    fn new() -> Self {
        Self { sandbox: Sandbox::new(), runs: Vec::new(), most_bytes: Contents::MOST_BYTES }
    }

    /// Exports for any length up to the last of `sizes`, and adds a run for each. `element` fills the inputs, and the
    /// parameters unless it gives `None`.
    fn add(
        &mut self,
        name: &str,
        sizes: &[Sizes],
        build: impl Fn(Sizes) -> Result<Forward>,
        element: impl Fn(&str, usize) -> Option<f64>,
    ) -> Model {
        let model = Model::trace(sizes[sizes.len() - 1].length, &build)
            .unwrap_or_else(|error| panic!("{name}: {error}"));
        let parameters = &Parameters::of([&build(sizes[0]).unwrap().graph]).unwrap();
        let mut weights = parameters.initial(Key::new(1));
        for parameter in parameters.iter() {
            let given: Option<Vec<_>> =
                (0..parameter.count()).map(|at| Some(element(&parameter.name, at)? as f32)).collect();
            given.iter().for_each(|values| parameter.import(&mut weights, values));
        }
        let file = format!("{}.onnx", self.runs.len());
        let contents = Contents { parameters, weights: &weights, metadata: &[], most_bytes: self.most_bytes };
        model.write(&self.sandbox.path(&file), &contents).unwrap();

        for &sizes in sizes {
            let Forward { graph, outputs } = build(sizes).unwrap();
            let (mut inputs, mut given) = (BTreeMap::new(), Vec::new());
            for node in graph.nodes() {
                let Op::Input(input) = &node.op else { continue };
                let tensor =
                    Tensor::new(&graph.shape(node.outputs[0]), |at| element(&input.name, at).unwrap());
                inputs.insert(input.name.clone(), tensor.clone());
                given.push((node.outputs[0], tensor));
            }
            let outputs = Vec::from_iter(outputs.into_iter().map(|(_, value)| value));
            let expected = evaluate(&graph, (parameters, &weights), &given, &outputs);
            self.runs.push(Run {
                name: format!("{name} at {sizes:?}"),
                file: file.clone(),
                inputs,
                expected,
            });
        }
        model
    }

    #[track_caller]
    fn check(&self, tolerance: f32) {
        assert_agree(&self.sandbox, &self.runs, tolerance);
    }
}

fn noise(name: &str, at: usize) -> Option<f64> {
    (name == "x").then(|| 3.0 * f64::from(mix(at)))
}

#[test]
#[ignore = "needs onnxruntime and PyTorch"]
fn each_primitive_on_drawn_shapes() {
    #[derive(Deserialize)]
    struct Drawn {
        name: String,
        graph: StoredGraph,
        tensors: BTreeMap<String, Vec<Scalar>>,
    }
    let mut suite = Suite::new();
    let cases: Vec<Drawn> =
        serde_json::from_str(&suite.sandbox.python("tensor/nn/tests/nn/pytorch_cases.py", &["6"])).unwrap();
    assert!(cases.len() > 600);
    for Drawn { name, graph, tensors } in cases {
        let build = |sizes| {
            let graph = graph.instantiate(sizes).unwrap();
            Ok(Forward { outputs: graph.outputs().clone().into_iter().collect(), graph })
        };
        suite.add(&name, &[ONE], build, |name, at| Some(tensors[name][at].0));
    }
    suite.check(TOLERANCE);
}

#[test]
#[ignore = "needs onnxruntime"]
fn what_onnx_leaves_undefined_is_as_in_the_engine() {
    use Pointwise::*;
    let (inf, least, most) = (f64::INFINITY, f64::from(i32::MIN), f64::from(i32::MAX));
    let floats = [2.5, f64::NAN, -2.5, 0.0, inf, -inf, 3e9, -3e9, 2.5];
    let integers = [0.0, 1.0, -1.0, 7.0, -7.0, 2.0, least, most, 9.0];
    let truths = [0.0, 1.0, 1.0, 0.0, 0.0, 1.0, 0.0, 1.0, 1.0];
    let shared = [Equal, Less, LessOrEqual, Cast(DType::I32), Cast(DType::F32), Cast(DType::Bool)];
    let of_numbers = [Negate, Abs, Sign, Add, Subtract, Multiply, Divide, Remainder, Maximum, Minimum];
    let mut suite = Suite::new();
    for (dtype, values, own) in [
        (DType::F32, floats, &of_numbers[..]),
        (DType::I32, integers, &of_numbers),
        (DType::Bool, truths, &[And, Or]),
    ] {
        // `a` and `b` hold each pair of values.
        let element = |name: &str, at: usize| {
            Some(match name {
                "a" => values[at % 9],
                "b" => values[at / 9],
                _ => integers[at % 9],
            })
        };
        let operands = |graph: &mut Graph| ["a", "b"].map(|name| graph.input(name, dtype, &[9, 9]));
        for &function in shared.iter().chain(own) {
            let count = if matches!(function, Negate | Abs | Sign | Cast(_)) { 1 } else { 2 };
            let build = |graph: &mut Graph| {
                let operands = operands(graph);
                graph.push_many(function, &operands[..count])
            };
            suite.add(&format!("{function:?} of {dtype}"), &[ONE], |_| forward(build), element);
        }
        let build = |graph: &mut Graph| {
            let ([a, b], indices) = (operands(graph), graph.input("indices", DType::I32, &[9, 9]));
            let is_less = graph.less(a, b)?;
            let mut outputs = vec![graph.gather(a, 1, indices)?, graph.select(is_less, b, a)?];
            outputs.extend(graph.top_k(a, 1, 9)?);
            for x in [a, b] {
                outputs
                    .extend([graph.reduce(x, Reduction::Max, &[1])?, graph.reduce(x, Reduction::Min, &[1])?]);
            }
            match dtype {
                DType::F32 => {
                    outputs.extend([graph.scatter_add(b, 1, indices, 3)?, graph.rows_of(b, indices)?])
                }
                DType::I32 => outputs.extend([graph.sum(b, &[1])?, graph.cumulative_sum(b, 1)?]),
                DType::Bool => {}
            }
            Ok(outputs)
        };
        suite.add(&format!("indices into {dtype}"), &[ONE], |_| forward(build), element);
    }
    suite.check(0.0);
}

struct Blend;

impl Formula<2> for Blend {
    fn at<N: Number>(&self, [x, gain]: [N; 2]) -> N {
        x.if_below(gain, (x * 40.0).sigmoid(), -x.abs().sqrt().mul_add(gain, x))
    }
}

fn layers(graph: &mut Graph, batch: usize) -> Result<Vec<Value>> {
    use Activation::*;
    let x = graph.input("x", DType::F32, &[batch, 7, 6, 4]);
    let layer =
        Convolution { kernel: [3, 2], stride: [2, 1], padding: [1, 0], ..Convolution::new(6, 1).groups(2) };
    let (pooling, gain) =
        (Pooling { size: 3, stride: 2, padding: 1 }, graph.parameter("gain", &[24], Init::Normal(1.0))?);
    let y = graph.convolution("down", x, layer)?;
    let mut outputs = Vec::from(
        [Relu, LeakyRelu, Gelu, GeluTanh, Silu, Sigmoid, Tanh, Relu6, Hardsigmoid, Hardswish]
            .map(|it| graph.activate(y, it)),
    );
    outputs.extend([
        x,
        graph.transposed_convolution("up", x, layer)?,
        graph.max_pool(x, pooling)?,
        graph.average_pool(x, pooling)?,
        graph.global_average_pool(x)?,
        graph.resize(x, [10, 5], Interpolation::Nearest)?,
        graph.resize(x, [5, 13], Interpolation::Bilinear)?,
        graph.group_norm("groups", x, 2, 1e-3)?,
        graph.layer_norm("rows", x, 0.1, true)?,
        graph.rms_norm("squares", x, 0.1)?,
        graph.batch_norm("vector", gain)?,
        graph.linear_over_image("flat", x, Linear::new(3))?,
        graph.log_softmax(x)?,
        graph.apply_alike(Elementwise::new("blend", Blend), &[x, gain]),
    ]);
    Ok(outputs)
}

#[test]
#[ignore = "needs onnxruntime"]
fn layers_and_formulas_with_the_weights_in_the_file_or_beside_it() {
    let (mut suite, sizes) = (Suite::new(), [1, 4].map(|batch| Sizes { batch, ..ONE }));
    for most_bytes in [Contents::MOST_BYTES, 1000] {
        suite.most_bytes = most_bytes;
        suite.add("layers", &sizes, |sizes| forward(|graph| layers(graph, sizes.batch)), noise);
    }
    assert_eq!(["0.onnx.data", "2.onnx.data"].map(|file| suite.sandbox.path(file).exists()), [false, true]);
    suite.check(TOLERANCE);
}

#[test]
#[ignore = "needs onnxruntime"]
fn a_size_is_fixed_only_if_the_model_needs_that() {
    type Build = fn(&mut Graph, Value, Sizes) -> Result<Value>;
    fn unrolled(graph: &mut Graph, x: Value, axis: usize) -> Result<Value> {
        (0..graph.shape(x)[axis]).try_fold(graph.scalar(0.0), |state, at| {
            let sum = graph.slice(x, axis, at..at + 1).and_then(|row| graph.add(row, state))?;
            Ok(graph.activate(sum, Activation::Tanh))
        })
    }
    let squares: Build = |graph, x, Sizes { batch, length }| {
        let pairs = graph.matmul_transposed(x, x).and_then(|pairs| graph.mean(pairs, &[0]))?;
        graph.reshape(pairs, &[length * length]).and_then(|flat| graph.pad(flat, 0, [0, batch]))
    };
    let cases: [(Build, &str); 4] = [
        (squares, "x: float32 [batch, length, 3]"),
        (|graph, x, _| unrolled(graph, x, 1), "x: float32 [batch, 100, 3]"),
        (|graph, x, _| unrolled(graph, x, 0), "x: float32 [1, length, 3]"),
        (|graph, x, sizes| Ok(graph.scale(x, sizes.length.min(80) as f32)), "x: float32 [batch, 100, 3]"),
    ];
    let mut suite = Suite::new();
    for (build, input) in cases {
        let (has_fixed_batch, has_fixed_length) = (!input.contains("batch"), !input.contains("length"));
        let sizes = [(1, 1), (5, 7), (2, 100)].map(|(batch, length)| Sizes {
            batch: if has_fixed_batch { 1 } else { batch },
            length: if has_fixed_length { 100 } else { length },
        });
        let build = |sizes: Sizes| {
            forward(|graph| {
                let x = graph.input("x", DType::F32, &[sizes.batch, sizes.length, 3]);
                Ok(vec![build(graph, x, sizes)?])
            })
        };
        let model = suite.add(input, &sizes, build, noise);
        assert_eq!(model.inputs[0].to_string(), input);
        assert_eq!(
            (model.has_fixed_batch, model.fixed_length),
            (has_fixed_batch, has_fixed_length.then_some(100))
        );
    }
    suite.check(TOLERANCE);
}

#[test]
fn rust_code_without_a_formula_is_refused_by_name_and_layer() {
    struct Opaque;
    impl Operation for Opaque {
        fn name(&self) -> &'static str {
            "opaque"
        }
        fn run(&self, _: Call) {}
    }
    let build = |Sizes { batch, .. }| {
        forward(|graph| {
            let x = graph.input("x", DType::F32, &[batch, 3]);
            graph.scope("block", |graph| Ok(vec![graph.apply_alike(Opaque, &[x])]))
        })
    };
    let error = Model::trace::<GraphError>(0, build).err().unwrap().to_string();
    assert!(error.starts_with("in layer `block`: `opaque` cannot be written as ONNX"), "{error}");
}
