//! One run of one shard: `(donated states or sums, weights, tables, words) -> (states or sums, outputs)`.

use engine_backend::Result;

use super::{Feed, borrowed, donated, joined, place, shapes_of, words};
use crate::hlo::{Module, Tensor};

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// It may overwrite states.
    Evaluate,
    /// It adds its gradient to the sums so far.
    Accumulate,
    /// The same, and the largest magnitude in each probed node's output follows the outputs.
    Probe,
}

pub fn write<'m>(module: &'m Module, feed: &Feed, purpose: Purpose) -> Result<Vec<Tensor<'m>>> {
    let (program, read) = (&feed.program, feed.program.read());
    let carried = match purpose {
        Purpose::Evaluate => donated(module, &program.state_shapes()),
        _ => donated(module, &shapes_of(&program.parameters, &program.updated)),
    };
    let mut weights = vec![None; program.parameters.len()];
    place(&mut weights, read, &borrowed(module, &shapes_of(&program.parameters, read)));
    let tables = borrowed(module, &feed.tables());
    let mut sources = feed.decode(module.argument(words(&[feed.words()])), &tables, &weights);
    sources.states.extend(carried.iter().filter(|_| purpose == Purpose::Evaluate));
    let mut computed = program.lower(&sources)?;

    if purpose == Purpose::Probe {
        let outputs = program.probed().filter_map(|node| computed.values[node.outputs[0].index()]);
        computed.outputs.extend(outputs.map(|output| output.unary("abs").flatten().reduce("maximum", [0])));
    }
    let mut results = match purpose {
        Purpose::Evaluate => computed.states,
        _ => carried.iter().zip(computed.gradients).map(|(&sum, term)| sum + term).collect(),
    };
    results.push(joined(&computed.outputs));
    Ok(results)
}
