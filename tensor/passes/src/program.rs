//! A graph with what is wanted of it.

use std::ops::Range;

use engine_ir::{Graph, Op, Result, Value};
use engine_kernels::LANES;

use crate::Parameters;

/// A part of what training makes small: the sum of some terms, times a scalar.
#[derive(Clone, Copy)]
pub struct Objective {
    /// Values of any shape.
    pub terms: Value,
    /// The scalar.
    pub factor: Value,
}

/// What a back end compiles.
pub struct Program<'a> {
    /// The forward pass.
    pub graph: Graph,
    /// Where its parameters lie.
    pub parameters: &'a Parameters,
    /// What a run gives back.
    pub outputs: Vec<Value>,
    /// What a run gives the gradient of. None for inference.
    pub objectives: Vec<Objective>,
    /// The graph's inputs, which lie one after another in one array.
    pub inputs: Vec<InputSlot>,
}

/// One input of a program.
#[derive(Clone, Debug)]
pub struct InputSlot {
    /// Its name.
    pub name: String,
    /// Its value in the graph.
    pub value: Value,
    /// Its place among all inputs.
    pub range: Range<usize>,
}

impl<'a> Program<'a> {
    /// Fails if the graph has a value that is empty or too large.
    pub fn new(
        graph: Graph,
        parameters: &'a Parameters,
        outputs: &[Value],
        objectives: &[Objective],
    ) -> Result<Self> {
        graph.check()?;
        let mut inputs: Vec<InputSlot> = Vec::new();
        for node in graph.nodes() {
            let Op::Input(input) = &node.op else { continue };
            let (value, start) =
                (node.outputs[0], inputs.last().map_or(0, |last| last.range.end.next_multiple_of(LANES)));
            inputs.push(InputSlot {
                name: input.name.clone(),
                value,
                range: start..start + graph.len(value),
            });
        }
        Ok(Self { graph, parameters, outputs: outputs.to_vec(), objectives: objectives.to_vec(), inputs })
    }

    /// The numbers in all inputs.
    pub fn inputs_len(&self) -> usize {
        self.inputs.last().map_or(0, |last| last.range.end)
    }

    /// Where an input lies among them all.
    pub fn input_range(&self, value: Value) -> Range<usize> {
        self.inputs.iter().find(|input| input.value == value).expect("the value is an input").range.clone()
    }
}
