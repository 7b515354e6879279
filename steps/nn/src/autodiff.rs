//! Reverse-mode differentiation: the backward pass as more nodes of the same graph.

use crate::{Backward, Graph, Result, Value};

impl Graph {
    /// Appends the backward pass for the sum of `objective`, and returns each slot's gradient.
    /// Only what depends on a trained parameter gets one.
    pub(crate) fn differentiate(&mut self, objective: Value) -> Result<Vec<Option<Value>>> {
        let (mut gradients, forward) = (vec![None; self.slots.len()], self.nodes.clone());
        if self.slots[objective.slot].trained {
            gradients[objective.slot] = Some(self.constant(&self.shape(objective), 1.0));
        }
        for node in forward.iter().rev() {
            let Some(upstream) = gradients[node.outputs[0].slot] else { continue };
            let upstream = self.viewed_as(upstream, node.outputs[0]);
            self.layer.clone_from(&node.layer);
            let terms = node
                .operation
                .gradient(self, &Backward { inputs: &node.inputs, outputs: &node.outputs, upstream })?;
            for (&input, term) in node.inputs.iter().zip(terms) {
                let Some(term) = term.filter(|_| self.slots[input.slot].trained) else { continue };
                self.accumulate(&mut gradients, input, term)?;
            }
        }
        for (statistic, contribution) in self.observations.clone() {
            self.accumulate(&mut gradients, statistic, contribution)?;
        }
        self.layer.clear();
        Ok(gradients)
    }

    fn accumulate(&mut self, gradients: &mut [Option<Value>], of: Value, term: Value) -> Result<()> {
        let term = self.viewed_as(term, of);
        gradients[of.slot] = Some(match gradients[of.slot] {
            Some(sum) => self.add(term, self.viewed_as(sum, of))?,
            None => term,
        });
        Ok(())
    }
}
