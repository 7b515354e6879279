//! The kernels of the cross-entropy, alone or with the layer before it.

use std::sync::LazyLock;

use engine_ir::CrossEntropy;
use engine_ir::composites::output_loss::OutputLoss;
use engine_ir::composites::weighted::WeightedPass;
use engine_kernels::cross_entropy::{self, Targets};
use engine_kernels::dense::Dense;
use engine_kernels::output_loss::{self, Operands};

use super::{Kernel, plain};

/// They wait until the kernel first runs, so that a graph that is too large can be refused.
fn class_weights(
    loss: &CrossEntropy,
    classes: usize,
) -> LazyLock<Vec<f32>, impl FnOnce() -> Vec<f32> + use<>> {
    let loss = loss.clone();
    LazyLock::new(move || loss.weights(classes))
}

pub(super) fn cross_entropy(loss: &CrossEntropy, classes: usize) -> Kernel {
    let (smoothing, weights) = (loss.smoothing, class_weights(loss, classes));
    plain(move |mut call| {
        let ([logits, labels], [losses, slopes]) = call.operands();
        let targets = Targets { labels: bytemuck::cast_slice(labels), smoothing, class_weights: &weights };
        cross_entropy::cross_entropy(call.team, logits, targets, losses, slopes);
    })
}

pub(super) fn output_loss(op: &OutputLoss, WeightedPass { sizes, .. }: WeightedPass) -> Kernel {
    let layer = Dense {
        rows: sizes.window.examples,
        inputs: sizes.inputs,
        outputs: sizes.outputs,
        factors: sizes.factors,
    };
    let (smoothing, class_weights, learns) =
        (op.loss.smoothing, class_weights(&op.loss, layer.outputs), op.learns.clone());
    plain(move |call| {
        let (&[input, weights, ref bias @ .., labels, factor], [losses, logits, gradients @ ..]) =
            (call.inputs, call.outputs)
        else {
            unreachable!("its node was checked")
        };
        let mut gradients = gradients.iter_mut().map(|gradient| &mut **gradient);
        let gradients =
            [0, 1, 2].map(|operand| (learns.get(operand) == Some(&true)).then(|| gradients.next()).flatten());
        let targets =
            Targets { labels: bytemuck::cast_slice(labels), smoothing, class_weights: &class_weights };
        let operands = Operands { input, weights, bias: bias.first().copied(), targets, upstream: factor[0] };
        output_loss::output_loss(call.team, layer, operands, [losses, logits], gradients);
    })
}
