//! The weights as other libraries want them.

use engine_core::Result;
use engine_data::BatchShape;
use engine_nn::composites::linear::WeightAxes;
use engine_nn::{Layout, Lora, Mode, Op, Parameters, Pointwise};
use engine_train::{Network, Pass, TrainedModel, weights};
use ndarray::{ArrayView2, ArrayViewMut2};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::parts::Adapters;

/// A classifier's tensor with a row for each token, in each family.
const TOKEN_TABLES: [&str; 3] =
    ["transformer.wte.weight", "model.embed_tokens.weight", "bert.embeddings.word_embeddings.weight"];

/// Each tensor's shape and values, by name.
pub struct Tensors(pub weights::Tensors);

impl Tensors {
    pub fn of(model: &TrainedModel) -> Self {
        Self(weights::tensors(&model.network, &model.weights))
    }

    pub fn count(&self) -> usize {
        self.0.values().map(|(_, values)| values.len()).sum()
    }

    /// Adds the scaled product of each adapter's matrices to its layer's weight, and removes them.
    pub fn merge_adapters(&mut self, adapters: &Lora, parameters: &Parameters) {
        let scale = adapters.alpha / adapters.rank as f32;
        for weight in parameters.iter() {
            let Some(layer) = weight.name.strip_suffix(".weight") else { continue };
            let [Some(down), Some(up)] =
                Adapters::MATRICES.map(|end| self.0.remove(&format!("{layer}{end}")))
            else {
                continue;
            };
            let [down, up] = [&down, &up].map(|(shape, values)| {
                ArrayView2::from_shape([shape[0], shape[1]], values).expect("a matrix")
            });
            let (shape, values) = self.0.get_mut(&weight.name).expect("each parameter is a tensor");
            let merged = ArrayViewMut2::from_shape([shape[0], shape[1]], values).expect("a matrix");
            // Row by row in the order of the file, so that the sums are the same on every CPU.
            let (left, right) =
                if weight.layout == Layout::TransposedMatrix { (down.t(), up.t()) } else { (up, down) };
            add_product(merged, scale, left, right.as_standard_layout().view());
        }
    }

    /// Makes the head give a regression's own units, and `scaling` do nothing. False if it has no bias for that.
    pub fn absorb_scaling(&mut self, network: &Network, scaling: &mut Value) -> Result<bool> {
        #[derive(Deserialize)]
        struct Column {
            mean: f64,
            std: f64,
        }
        let Some([weight, bias]) = last_layer(network)? else { return Ok(false) };
        let columns = Vec::<Column>::deserialize(&*scaling)?;
        for (name, shift) in [(weight, 0.0), (bias, 1.0)] {
            let (_, values) = self.0.get_mut(&name).expect("each parameter is a tensor");
            let width = values.len() / columns.len();
            for (row, Column { mean, std }) in values.chunks_mut(width).zip(&columns) {
                row.iter_mut().for_each(|value| *value = (f64::from(*value) * std + shift * mean) as f32);
            }
        }
        *scaling = vec![json!({"mean": 0.0, "std": 1.0}); columns.len()].into();
        Ok(true)
    }

    /// Adds vectors of zeros with these names and lengths.
    pub fn add_zeros(&mut self, vectors: &[(String, usize)]) {
        self.0.extend(vectors.iter().map(|(name, len)| (name.clone(), (vec![*len], vec![0.0; *len]))));
    }

    /// Makes room for one more token, with zeros, and returns the number of new values.
    pub fn add_embedding(&mut self) -> usize {
        let tables = self.0.iter_mut().filter(|(name, _)| TOKEN_TABLES.contains(&name.as_str()));
        let grow = |(_, (shape, values)): (_, &mut (Vec<usize>, Vec<f32>))| {
            shape[0] += 1;
            values.resize(shape[0] * shape[1], 0.0);
            shape[1]
        };
        tables.map(grow).sum()
    }
}

/// The names of the weight and the bias, if the model ends in a dense layer that has both.
fn last_layer(network: &Network) -> Result<Option<[String; 2]>> {
    let shape = BatchShape { rows: 2, length: network.heads[0].max_length() };
    let Pass { graph, outputs, .. } = network.forward(0, shape, Mode::Evaluation)?;
    let maker = |mut value| loop {
        match graph.nodes().iter().find(|node| node.outputs.contains(&value))? {
            node if node.op.is_alias() => value = node.inputs[0],
            node => break Some(node),
        }
    };
    let name = |value| if let Op::Parameter(it) = &maker(value)?.op { Some(it.name.clone()) } else { None };
    let find = || {
        let sum = maker(outputs).filter(|node| matches!(node.op, Op::Pointwise(Pointwise::Add)))?;
        let is_dense =
            |op: &Op| matches!(op, Op::Linear(linear) if linear.weight == WeightAxes::OutputsInputs);
        Some([name(maker(sum.inputs[0]).filter(|node| is_dense(&node.op))?.inputs[1])?, name(sum.inputs[1])?])
    };
    Ok(find())
}

fn add_product(mut sum: ArrayViewMut2<f32>, scale: f32, left: ArrayView2<f32>, right: ArrayView2<f32>) {
    for (mut row, factors) in sum.rows_mut().into_iter().zip(left.rows()) {
        factors.iter().zip(right.rows()).for_each(|(factor, other)| row.scaled_add(scale * factor, &other));
    }
}
