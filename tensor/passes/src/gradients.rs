//! Adding up the terms of each value's gradient.

use std::collections::BTreeMap;
use std::ops::Range;

use engine_ir::{Graph, Node, Op, Result, Value};

/// A gradient that is zero but for some positions along one axis, as that of a slice is.
#[derive(Clone)]
struct Window {
    /// What is at those positions.
    part: Value,
    /// The shape with the zeros.
    whole: Vec<usize>,
    axis: usize,
    positions: Range<usize>,
}

/// The sums so far.
pub(crate) struct Gradients {
    /// By the index of the value whose gradient each is.
    pub sums: Vec<Option<Value>>,
    windows: BTreeMap<Value, Window>,
}

impl Gradients {
    pub fn new(graph: &Graph) -> Self {
        Self { sums: vec![None; graph.value_count()], windows: BTreeMap::new() }
    }

    /// Notes what is known of the `term` that `node` makes of its `upstream` gradient.
    pub fn note(&mut self, graph: &Graph, node: &Node, [upstream, term]: [Value; 2]) {
        let window = match &node.op {
            Op::Slice(slice) if slice.step == 1 => Some(Window {
                part: upstream,
                whole: graph.shape(term),
                axis: slice.axis,
                positions: slice.start..slice.end,
            }),
            Op::Reshape(_) => self.windows.get(&upstream).cloned(),
            _ => None,
        };
        self.windows.extend(window.map(|window| (term, window)));
    }

    /// Adds `term` to the gradient of the value `of`.
    pub fn add(&mut self, graph: &mut Graph, of: Value, term: Value) -> Result<()> {
        graph.require(graph.lengths(term) == graph.lengths(of), || {
            "these values have no gradient without their padding".into()
        })?;
        let (sum, window) = match self.sums[of.index()] {
            None => (graph.reshape_like(term, of)?, self.windows.get(&term).cloned()),
            Some(sum) => match self.join(graph, [term, sum])? {
                Some(window) => {
                    let Window { part, ref whole, axis, ref positions } = window;
                    let zeros = [positions.start, whole[axis] - positions.end];
                    let padded = if zeros == [0, 0] { part } else { graph.pad(part, axis, zeros)? };
                    (graph.reshape_like(padded, of)?, Some(window))
                }
                None => (graph.reshape_like(term, of).and_then(|term| graph.add(term, sum))?, None),
            },
        };
        self.sums[of.index()] = Some(sum);
        self.windows.extend(window.map(|window| (sum, window)));
        Ok(())
    }

    /// The sum of two neighbouring windows is their parts side by side, which spares adding the zeros.
    fn join(&self, graph: &mut Graph, terms: [Value; 2]) -> Result<Option<Window>> {
        let [Some(one), Some(other)] = terms.map(|term| self.windows.get(&term)) else { return Ok(None) };
        let [first, second] =
            if one.positions.start < other.positions.start { [one, other] } else { [other, one] };
        if (&first.whole, first.axis, first.positions.end)
            != (&second.whole, second.axis, second.positions.start)
        {
            return Ok(None);
        }
        let part = graph.concatenate(&[first.part, second.part], first.axis)?;
        Ok(Some(Window { part, positions: first.positions.start..second.positions.end, ..first.clone() }))
    }
}
