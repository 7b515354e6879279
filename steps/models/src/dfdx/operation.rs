//! A module's forward and backward passes as operations.

use std::marker::PhantomData;
use std::sync::Arc;

use ::dfdx::nn::{BuildModule, Module, ModuleMut};
use ::dfdx::shapes::{HasShape, Shape};
use ::dfdx::tensor::{Cpu, Tensor, TensorFromVec, Trace, ZerosTensor};
use ::dfdx::tensor_ops::{Backward as _, SumTo};
use engine_nn::{Backward, Call, Gradients, Graph, Init, Operation, Result, Role, Type, Value};

use super::Dfdx;
use super::tensors::{Entry, assemble, list};

#[derive(Clone, Copy, PartialEq)]
enum Pass {
    Evaluation,
    /// Also gives the shard's term of each statistic.
    Training,
    /// Repeats the forward pass, as a plan has no place for a tape.
    Backward,
}

/// Its inputs are the examples, the module's tensors and, going backward, the upstream gradient.
struct Run<D: Dfdx> {
    pass: Pass,
    shape: <D::Input as Shape>::Concrete,
    module: PhantomData<fn() -> D>,
}

/// Declares the module's tensors as parameters, and applies it to `x`.
pub fn apply<D: Dfdx>(graph: &mut Graph, x: Value) -> Result<Value> {
    let device = Cpu::default();
    let (module, shape) = (D::Module::build(&device), input_shape::<D::Input>(graph, x)?);
    let output = module
        .try_forward(device.zeros_like(&shape))
        .map_err(|error| graph.error(format!("dfdx failed: {error:?}")))?;
    let mut inputs = vec![x];
    let mut outputs = vec![Type::floats(&Vec::from_iter(output.shape().concrete()))];

    let mut statistics = Vec::new();
    for Entry { name, shape, is_learned, values } in list(&module, None) {
        // The module has already averaged its statistics over time.
        let role = if is_learned { Role::Learned } else { Role::Statistic { momentum: 1.0 } };
        let value = graph.declare(&name, &shape, init_like(&values), role)?;
        inputs.push(value);
        statistics.extend((!is_learned).then_some(value));
    }
    let pass = if graph.training() { Pass::Training } else { Pass::Evaluation };
    statistics.retain(|_| pass == Pass::Training);
    outputs.extend(graph.types_of(&statistics).into_iter().cloned());
    let outputs = graph.apply_many(
        Run::<D> { pass, shape: shape.concrete(), module: PhantomData },
        &inputs,
        outputs,
    )?;
    statistics
        .into_iter()
        .zip(&outputs[1..])
        .try_for_each(|(statistic, &term)| graph.observe(statistic, term))?;
    Ok(outputs[0])
}

fn input_shape<S: Shape>(graph: &Graph, x: Value) -> Result<S> {
    let given = graph.shape(x);
    let axes = if S::NUM_DIMS == 2 { vec![given[0], graph.len(x) / given[0]] } else { given };
    let mut concrete = S::Concrete::default();
    axes.iter().take(S::NUM_DIMS).enumerate().for_each(|(axis, &length)| concrete[axis] = length);
    S::from_concrete(&concrete).filter(|_| axes.len() == S::NUM_DIMS).ok_or_else(|| {
        let wanted = std::any::type_name::<S>().replace("dfdx::shapes::shape::", "");
        graph.error(format!("the module takes the shape {wanted}, and the data has {axes:?}"))
    })
}

/// The engine draws the first weights itself, from the step's seed, as widely as dfdx does.
fn init_like(values: &[f32]) -> Init {
    if values.iter().all(|&value| value == values[0]) {
        return Init::Constant(values[0]);
    }
    Init::Uniform((3.0 * values.iter().map(|value| value * value).sum::<f32>() / values.len() as f32).sqrt())
}

impl<D: Dfdx> Operation for Run<D> {
    fn name(&self) -> &'static str {
        if self.pass == Pass::Backward { "dfdx gradient" } else { "dfdx" }
    }

    fn run(&self, call: Call) {
        // Seeded by the shard, so that both passes drop the same numbers, on whichever replica.
        let device = Cpu::seed_from_u64(call.shard.key.bits(call.shard.first_example as u64));
        let mut module: D::Module = assemble(&device, &call.inputs[1..]);
        let shape = D::Input::from_concrete(&self.shape).expect("checked when the graph was built");
        let x: Tensor<D::Input, f32, Cpu> = device.tensor_from_vec(call.inputs[0].to_vec(), shape);
        if self.pass == Pass::Evaluation {
            return call.outputs[0].copy_from_slice(&module.forward(x).as_vec());
        }
        let y = module.forward_mut(x.leaky_trace());
        if self.pass == Pass::Training {
            call.outputs[0].copy_from_slice(&y.as_vec());
            let statistics = list(&module, None).into_iter().filter(|entry| !entry.is_learned);
            for (terms, statistic) in call.outputs[1..].iter_mut().zip(statistics) {
                terms
                    .iter_mut()
                    .zip(statistic.values)
                    .for_each(|(term, value)| *term = value * call.shard.share);
            }
            return;
        }
        let upstream = device.tensor_from_vec(call.inputs[call.inputs.len() - 1].to_vec(), *y.shape());
        let mut gradients = (y * upstream).sum::<(), _>().backward();
        for (output, gradient) in call.outputs.iter_mut().zip(list(&module, Some(&mut gradients))) {
            output.copy_from_slice(&gradient.values);
        }
    }

    fn in_evaluation(&self) -> Option<Arc<dyn Operation>> {
        Some(Arc::new(Self { pass: Pass::Evaluation, ..*self }))
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        let types = graph.types_of(&node.inputs[1..]).into_iter().cloned().collect();
        let backward = Self { pass: Pass::Backward, ..*self };
        let gradients = graph.apply_many(backward, &[node.inputs, &[node.upstream]].concat(), types)?;
        Ok([None].into_iter().chain(gradients.into_iter().map(Some)).collect())
    }
}
