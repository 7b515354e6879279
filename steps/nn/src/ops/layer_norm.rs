//! Layer norm and RMS norm.

use engine_kernels::layer_norm::{LayerNorm, Saved, gain_gradient};

use crate::{Backward, Call, Description, Fusion, Gradients, Graph, Init, Operation, Result, Rows, Value};

struct Normalise {
    norm: LayerNorm,
    width: usize,
}

impl Operation for Normalise {
    fn name(&self) -> &'static str {
        "layer norm"
    }

    fn describe(&self) -> Option<Description<'_>> {
        Some(Description::LayerNorm(self.norm))
    }

    fn run(&self, mut call: Call) {
        let (inputs, outputs) = call.operands();
        self.norm.forward(call.team, inputs, outputs, call.epilogue);
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        let saved = [node.upstream, node.inputs[0], node.outputs[1], node.inputs[1]];
        let by_gain = graph.apply(Gradient::OfGain, &saved, &[self.width]);
        Ok(vec![Some(graph.apply_alike(Gradient::OfInput(self.norm), &saved)), Some(by_gain)])
    }

    fn fusion(&self) -> Fusion {
        Fusion::Host { bias_width: Some(self.width) }
    }

    fn rows(&self) -> Rows {
        Rows::Kept
    }

    fn treats_examples_apart(&self) -> bool {
        true
    }
}

enum Gradient {
    OfInput(LayerNorm),
    OfGain,
}

impl Operation for Gradient {
    fn name(&self) -> &'static str {
        "layer norm gradient"
    }

    fn describe(&self) -> Option<Description<'_>> {
        Some(match self {
            Self::OfInput(norm) => Description::LayerNormInputGradient(*norm),
            Self::OfGain => Description::LayerNormGainGradient,
        })
    }

    fn run(&self, mut call: Call) {
        let ([upstream, input, moments, gain], [gradient]) = call.operands();
        let saved = Saved { upstream, input, moments: moments.as_chunks().0, gain };
        match self {
            Self::OfInput(norm) => norm.input_gradient(call.team, saved, gradient, call.epilogue),
            Self::OfGain => gain_gradient(call.team, saved, gradient),
        }
    }

    fn fusion(&self) -> Fusion {
        if matches!(self, Self::OfInput(_)) { Fusion::Host { bias_width: None } } else { Fusion::None }
    }

    fn rows(&self) -> Rows {
        if matches!(self, Self::OfGain) { Rows::Consumed } else { Rows::Kept }
    }
}

impl Graph {
    /// Standardises the last axis, with the parameters `name.weight` and, if `bias`, `name.bias`.
    pub fn layer_norm(&mut self, name: &str, x: Value, epsilon: f32, bias: bool) -> Result<Value> {
        self.scope(name, |graph| {
            let y = graph.normalise_rows(x, LayerNorm { centred: true, epsilon })?;
            if bias { graph.add_bias(y, Init::Constant(0.0)) } else { Ok(y) }
        })
    }

    /// Divides the last axis by its root mean square, with the parameter `name.weight`.
    pub fn rms_norm(&mut self, name: &str, x: Value, epsilon: f32) -> Result<Value> {
        self.scope(name, |graph| graph.normalise_rows(x, LayerNorm { centred: false, epsilon }))
    }

    fn normalise_rows(&mut self, x: Value, norm: LayerNorm) -> Result<Value> {
        let width = self.width(x);
        let gain = self.parameter("weight", &[width], Init::Constant(1.0))?;
        Ok(self.apply_many(
            Normalise { norm, width },
            &[x, gain],
            [&self.shape(x), &[self.len(x) / width, 2]],
        )[0])
    }
}
