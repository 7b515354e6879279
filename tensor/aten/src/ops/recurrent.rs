//! Recurrent layers, unrolled over the batch's length. The tracer keeps them whole, so the length stays free.

use engine_ir::{DType, Graph, Result};

use super::Lowering::Many;
use super::Table;
use super::layers::linear;
use super::random::dropout;
use crate::Tensor;
use crate::call::Call;
use crate::formula::map;

pub(super) const OPS: Table = &[("recurrent", Many(recurrent))];

/// One layer in one direction.
struct Cell<'a> {
    kind: &'a str,
    /// For the input, for the hidden state, and any that projects the output.
    weights: Vec<Tensor>,
    biases: [Option<Tensor>; 2],
}

/// Gives the last layer's outputs, and each kind of final state for all layers.
fn recurrent(call: &mut Call) -> Result<Vec<Option<Tensor>>> {
    let [states, weights] = [call.tensors("states")?, call.tensors("weights")?]
        .map(|all| Vec::from_iter(all.into_iter().flatten()));
    let (layers, directions) = (call.number("layers")? as usize, 1 + usize::from(call.flag("bidirectional")));
    let (kind, biases) = (call.text("kind").unwrap_or_default(), 2 * usize::from(call.flag("has_biases")));
    let each = weights.len().checked_div(layers * directions).unwrap_or(0);
    let is_sound = each >= 2 + biases
        && states.len() == 1 + usize::from(kind == "lstm")
        && states.iter().all(|it| it.rank() == 3);
    call.graph.require(is_sound, || format!("these are not the weights and states of `{kind}`"))?;

    let time = usize::from(call.flag("batch_first"));
    let (mut x, mut finals) = (call.input_of_rank(3)?.moved(time, 0), vec![Vec::new(); states.len()]);
    let mut are_real = Vec::new();
    if let Some(lengths) = call.optional("lengths") {
        let lengths = lengths.cast(call.graph, DType::F32)?.reshape(call.graph, &[1, x.shape[1], 1])?;
        for time in 0..x.shape[0] {
            let time = call.graph.scalar(time as f32);
            are_real.push(call.graph.less(time, lengths.elements()).map(|it| lengths.with(it))?);
        }
    }
    for layer in 0..layers {
        if layer > 0 && call.flag("train") {
            x = dropout(call, &x, call.number("dropout")?)?;
        }
        let mut outputs = Vec::new();
        for number in layer * directions..(layer + 1) * directions {
            let own = &weights[number * each..][..each];
            let biases = [2, 3].map(|at| own.get(at).filter(|_| biases > 0).cloned());
            let cell = Cell {
                kind,
                weights: [&own[..2], &own[2 + biases.iter().flatten().count()..]].concat(),
                biases,
            };
            let first = states
                .iter()
                .map(|it| it.slice(call.graph, 0, number..number + 1, 1))
                .collect::<Result<_>>()?;
            let (all, last) = cell.run(call, &x, &are_real, first, number % directions == 1)?;
            outputs.push(all);
            finals.iter_mut().zip(last).for_each(|(finals, state)| finals.push(state));
        }
        x = Tensor::concatenate(call.graph, &outputs, 2)?;
    }
    let finals = finals.iter().map(|layers| Tensor::concatenate(call.graph, layers, 0).map(Some));
    [Ok(Some(x.moved(0, time)))].into_iter().chain(finals).collect()
}

/// Cuts by halves. The gradient of each of many slices of one value would be as large as all of it.
fn split(graph: &mut Graph, x: &Tensor, axis: usize, parts: usize) -> Result<Vec<Tensor>> {
    if parts == 1 {
        return Ok(vec![x.clone()]);
    }
    let (len, first) = (x.shape[axis], parts / 2);
    let halves = [
        x.slice(graph, axis, 0..len / parts * first, 1)?,
        x.slice(graph, axis, len / parts * first..len, 1)?,
    ];
    Ok([split(graph, &halves[0], axis, first)?, split(graph, &halves[1], axis, parts - first)?].concat())
}

impl Cell<'_> {
    /// The output at each time of `x`, and the last states. In a packed sequence, padding leaves the states as they are.
    fn run(
        &self,
        call: &mut Call,
        x: &Tensor,
        are_real: &[Tensor],
        mut states: Vec<Tensor>,
        goes_back: bool,
    ) -> Result<(Tensor, Vec<Tensor>)> {
        let x = x.dense(call.graph, &[0, 1, 2])?;
        let inputs = linear(call, &x, &self.weights[0], self.biases[0].clone())?;
        let mut steps = split(call.graph, &inputs, 0, x.shape[0])?;
        for time in (0..steps.len()).map(|time| if goes_back { x.shape[0] - 1 - time } else { time }) {
            let next = self.step(call, &steps[time], &states)?;
            for (state, next) in states.iter_mut().zip(next) {
                *state = match are_real.get(time) {
                    Some(is_real) => map(call.graph, [is_real, &next, state], |[is_real, new, old]| {
                        old.unless(is_real, new)
                    })?,
                    None => next,
                };
            }
            steps[time] = states[0].clone();
        }
        Ok((Tensor::concatenate(call.graph, &steps, 0)?, states))
    }

    fn step(&self, call: &mut Call, input: &Tensor, states: &[Tensor]) -> Result<Vec<Tensor>> {
        let memory = linear(call, &states[0], &self.weights[1], self.biases[1].clone())?;
        let graph = &mut *call.graph;
        let sum = |graph: &mut Graph| map(graph, [input, &memory], |[a, b]| a + b);
        match self.kind {
            "lstm" => {
                let gates = sum(graph).and_then(|sum| split(graph, &sum, 2, 4))?;
                let cell = map(
                    graph,
                    [&gates[0], &gates[1], &gates[2], &states[1]],
                    |[enter, forget, new, old]| forget.sigmoid() * old + enter.sigmoid() * new.tanh(),
                )?;
                let hidden = map(graph, [&gates[3], &cell], |[leave, cell]| leave.sigmoid() * cell.tanh())?;
                let hidden = self
                    .weights
                    .get(2)
                    .map_or(Ok(hidden.clone()), |weight| linear(call, &hidden, weight, None))?;
                Ok(vec![hidden, cell])
            }
            "gru" => {
                let [x, h] = [split(graph, input, 2, 3)?, split(graph, &memory, 2, 3)?];
                let operands = [&x[0], &h[0], &x[1], &h[1], &x[2], &h[2], &states[0]];
                let hidden =
                    map(graph, operands, |[x_reset, h_reset, x_keep, h_keep, x_new, h_new, old]| {
                        let new = (x_new + (x_reset + h_reset).sigmoid() * h_new).tanh();
                        new + (x_keep + h_keep).sigmoid() * (old - new)
                    })?;
                Ok(vec![hidden])
            }
            kind => {
                let activation = if kind == "rnn_relu" {
                    engine_ir::Activation::Relu
                } else {
                    engine_ir::Activation::Tanh
                };
                sum(graph).map(|sum| vec![sum.with(graph.activate(sum.value, activation))])
            }
        }
    }
}
