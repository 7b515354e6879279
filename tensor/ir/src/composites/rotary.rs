//! Rotary position embeddings, in the layout of Hugging Face's Llama: halves, not neighbours, are paired.

use serde::{Deserialize, Serialize};

use super::tokens::TOKENS;
use crate::op::{Inferred, operands};
use crate::{Backward, DType, Definition, Gradients, Graph, Result, Type, Value};

/// The angles of a run's tokens, to be shared by all layers: a row of cosines and then sines for each.
#[derive(Clone, Copy, Debug)]
pub struct Rotary(Value);

/// `[x, angles]`. The angles get no gradient.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rotate {
    backwards: bool,
}

impl Rotate {
    /// What the sines are multiplied by.
    pub fn direction(self) -> f32 {
        if self.backwards { -1.0 } else { 1.0 }
    }
}

impl Definition for Rotate {
    fn name(&self) -> &'static str {
        "rotate"
    }

    fn infer(&self, inputs: &[&Type]) -> Inferred {
        let [x, angles] = operands(inputs)?;
        let (shape @ [_, tokens, width], given @ [rows, head]) =
            (x.axes(TOKENS)?, angles.axes("[tokens, head width]")?);
        let fits = tokens == rows && head % 2 == 0 && width.is_multiple_of(head);
        require!(fits, "angles of shape {given:?} do not fit an input of shape {shape:?}");
        Ok(vec![x.clone()])
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        Ok(vec![Some(graph.push(Self { backwards: !self.backwards }, &[node.upstream, node.inputs[1]])?)])
    }

    fn decompose(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Option<Vec<Value>>> {
        let (shape @ [examples, tokens, width], half) =
            (graph.token_axes(inputs[0])?, graph.width(inputs[1]) / 2);
        let x = graph.reshape(inputs[0], &[examples, tokens, width / (2 * half), 2, half])?;
        let angles =
            graph.stop_gradient(inputs[1]).and_then(|angles| graph.reshape(angles, &[tokens, 1, 2, half]))?;
        let (cosines, sines) = (graph.slice(angles, 2, 0..1)?, graph.slice(angles, 2, 1..2)?);
        let signs = graph.vector(&[-self.direction(), self.direction()]);
        let sines = graph.unsqueeze(signs, 1).and_then(|signs| graph.multiply(sines, signs))?;
        let (own, partners) = (graph.multiply(x, cosines)?, graph.flip(x, 3)?);
        let y = graph.multiply(partners, sines).and_then(|turned| graph.add(own, turned))?;
        Ok(Some(vec![graph.reshape(y, &shape)?]))
    }
}

impl Graph {
    /// The angles for `tokens` tokens, with a frequency for each pair of a head's numbers. Positions count
    /// from the integer `start`, or from zero.
    pub fn rotary(&mut self, frequencies: &[f32], tokens: usize, start: Option<Value>) -> Rotary {
        let frequencies = self.vector(frequencies);
        let built = self.positions(tokens, start).and_then(|positions| {
            let positions =
                self.cast(positions, DType::F32).and_then(|positions| self.unsqueeze(positions, 1))?;
            let angles = self.multiply(positions, frequencies)?;
            let halves = [self.cos(angles)?, self.sin(angles)?];
            self.concatenate(&halves, 1)
        });
        Rotary(self.or_later(built, frequencies))
    }

    /// Rotates each head of `x`, of shape `[examples, tokens, heads * head width]`.
    pub fn rotate(&mut self, x: Value, rotary: Rotary) -> Result<Value> {
        self.push(Rotate::default(), &[x, rotary.0])
    }
}
