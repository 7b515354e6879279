//! The pointwise nodes that a matmul or a norm can apply to its output before storing it.

use engine_ir::composites::weighted::{Pass, WeightedPass};
use engine_ir::{Activation, GradientKernel, Graph, Node, Op, Pointwise, Result, Value, View};
use engine_passes::Schedule;

/// An [`engine_kernels::Epilogue`] whose operands are named by `T`.
pub(crate) struct Epilogue<T> {
    pub bias: Option<T>,
    pub addend: Option<T>,
    pub relu: bool,
    pub gate: Option<T>,
}

impl Epilogue<Value> {
    pub const NONE: Self = Self { bias: None, addend: None, relu: false, gate: None };

    /// The epilogue that does for `head` what `followers` do, if there is one. Each reads the output of the one before.
    pub fn of<'a>(
        schedule: &Schedule,
        head: &Node,
        followers: impl IntoIterator<Item = &'a Node>,
    ) -> Option<Self> {
        let (graph, mut epilogue) = (&schedule.graph, Self::NONE);
        let (bias_width, mut last) = (bias_width(graph, head)?, head.outputs[0]);
        for node in followers {
            let position = node
                .inputs
                .iter()
                .position(|&input| schedule.buffer_of(input) == schedule.buffer_of(last))?;
            let (other, output) =
                (node.inputs[(position + 1) % node.inputs.len()], graph.type_of(node.outputs[0]));
            let linear_so_far = !epilogue.relu && epilogue.gate.is_none();
            match node.op {
                Op::Pointwise(Pointwise::Add) if linear_so_far && epilogue.addend.is_none() => {
                    let view = View::broadcast(&graph.type_of(other).stored_shape(), &output.stored_shape());
                    let is_row = matches!(view.axes[..], [_] | [(_, 0), (_, 1)])
                        && Some(graph.len(other)) == bias_width;
                    let is_bias = is_row && epilogue.bias.is_none() && graph.lengths(other).is_none();
                    *(if is_bias {
                        &mut epilogue.bias
                    } else {
                        view.is_dense().then_some(&mut epilogue.addend)?
                    }) = Some(other);
                }
                Op::Pointwise(Pointwise::Activation(Activation::Relu)) if linear_so_far => {
                    epilogue.relu = true
                }
                Op::Pointwise(Pointwise::ActivationGradient(Activation::Relu))
                    if position == 0 && epilogue.gate.is_none() =>
                {
                    epilogue.gate = Some(other);
                }
                _ => return None,
            }
            last = node.outputs[0];
        }
        Some(epilogue)
    }

    pub fn try_map<T>(self, map: impl Fn(Value) -> Result<T>) -> Result<Epilogue<T>> {
        let [bias, addend, gate] =
            [self.bias, self.addend, self.gate].map(|value| value.map(&map).transpose());
        Ok(Epilogue { bias: bias?, addend: addend?, relu: self.relu, gate: gate? })
    }
}

/// Is there if a node's kernel takes an epilogue, with the width of the bias that it can add, if any.
fn bias_width(graph: &Graph, node: &Node) -> Option<Option<usize>> {
    let width = Some(graph.width(node.outputs[0]));
    match (&node.op, WeightedPass::of(&node.op, &graph.types_of(&node.inputs))) {
        (_, Some(WeightedPass { is_dense: true, pass, .. })) => Some(width.filter(|_| pass == Pass::Forward)),
        (_, Some(WeightedPass { pass, .. })) => (pass != Pass::WeightGradient).then_some(width),
        (Op::LayerNorm(_), _) => Some(width),
        (Op::Standardise(_), _) => Some(None),
        (Op::Gradient(gradient), _) => {
            matches!(gradient.kernel, GradientKernel::LayerNormInput(_)).then_some(None)
        }
        _ => None,
    }
}
