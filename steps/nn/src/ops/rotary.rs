//! Rotary position embeddings, in the layout of Hugging Face's Llama: halves, not neighbours, are paired.

use engine_kernels::rotary::rotate;

use crate::{Backward, Call, Description, Gradients, Graph, Operation, Result, Value};

/// The angles of a run's tokens, to be shared by all layers.
#[derive(Clone, Copy, Debug)]
pub struct Rotary {
    angles: Value,
    half: usize,
}

/// A row of cosines and then sines per token, from the position in the input, if any, on.
struct Angles(Vec<f32>);

impl Operation for Angles {
    fn name(&self) -> &'static str {
        "rotary angles"
    }

    fn describe(&self) -> Option<Description<'_>> {
        Some(Description::Table)
    }

    fn run(&self, mut call: Call) {
        let (([], [angles]), half) = (call.operands(), self.0.len());
        let start = call.inputs.first().map_or(0, |start| start[0].to_bits() as usize);
        call.team.split(angles.len() / (2 * half), angles.len() * 256, [angles], |tokens, [angles]| {
            for (token, row) in tokens.zip(angles.chunks_exact_mut(2 * half)) {
                for (index, frequency) in self.0.iter().enumerate() {
                    (row[half + index], row[index]) = libm::sincosf((start + token) as f32 * frequency);
                }
            }
        });
    }
}

#[derive(Clone, Copy)]
struct Rotate {
    width: usize,
    half: usize,
    direction: f32,
}

impl Operation for Rotate {
    fn name(&self) -> &'static str {
        "rotate"
    }

    fn describe(&self) -> Option<Description<'_>> {
        Some(Description::Rotate { width: self.width, half: self.half, direction: self.direction })
    }

    fn run(&self, mut call: Call) {
        let (inputs, [output]) = call.operands();
        rotate(call.team, inputs, [self.width, self.half], self.direction, output);
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        Ok(vec![Some(
            graph.apply_alike(Self { direction: -self.direction, ..*self }, &[node.upstream, node.inputs[1]]),
        )])
    }
}

impl Graph {
    /// The angles for `tokens` tokens, with a frequency for each pair of a head's numbers. Positions count
    /// from the integer `start`, or from zero.
    pub fn rotary(&mut self, frequencies: &[f32], tokens: usize, start: Option<Value>) -> Rotary {
        let half = frequencies.len();
        Rotary {
            angles: self.apply(Angles(frequencies.to_vec()), start.as_slice(), &[tokens, 2 * half]),
            half,
        }
    }

    /// Rotates each head of `x`, of shape `[examples, tokens, heads * head width]`.
    pub fn rotate(&mut self, x: Value, Rotary { angles, half }: Rotary) -> Result<Value> {
        let ([_, tokens, width], given) = (self.token_axes(x)?, self.shape(angles));
        self.require(tokens == given[0] && width.is_multiple_of(2 * half), || {
            format!("angles of shape {given:?} do not fit an input of shape {:?}", self.shape(x))
        })?;
        Ok(self.apply_alike(Rotate { width, half, direction: 1.0 }, &[x, angles]))
    }
}
