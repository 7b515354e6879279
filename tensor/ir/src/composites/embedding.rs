//! Embeddings.

use engine_kernels::embedding::Table;
use serde::{Deserialize, Serialize};

use crate::op::{Inferred, operands};
use crate::{
    Backward, DType, Definition, GradientKernel, Gradients, Graph, Init, Layout, Matrix, Result, Type, Value,
};

/// `[table, ids]`. Its kernels also read a table that a dense layer keeps as panels.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Embedding;

impl Embedding {
    /// A table of this type, as kernels see it.
    pub fn table(table: &Type) -> Table {
        Table { entries: table.shape[0], width: table.shape[1], panels: table.layout != Layout::Dense }
    }
}

impl Definition for Embedding {
    fn name(&self) -> &'static str {
        "embedding"
    }

    fn infer(&self, inputs: &[&Type]) -> Inferred {
        let [table, ids] = operands(inputs)?;
        let [_, width] = table.axes("[entries, width]")?;
        Ok(vec![Type::floats(&[&ids.require(DType::I32)?.shape[..], &[width]].concat())])
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        node.each(|_| {
            graph.gradient(GradientKernel::Embedding, &[node.upstream, node.inputs[1]], node.inputs[0])
        })
    }

    fn decompose(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Option<Vec<Value>>> {
        let ids = graph.reshape(inputs[1], &[graph.len(inputs[1]), 1])?;
        let rows = graph.gather(inputs[0], 0, ids)?;
        Ok(Some(vec![graph.reshape(rows, &[graph.shape(inputs[1]), vec![graph.width(rows)]].concat())?]))
    }
}

impl Graph {
    /// Each ID's row of the parameter `name.weight`, of shape `[entries, width]`, as one more axis.
    pub fn embedding(&mut self, name: &str, ids: Value, shape: [usize; 2], init: Init) -> Result<Value> {
        self.scope(name, |graph| {
            let table = graph.parameter("weight", &shape, init)?;
            graph.rows_of(table, ids)
        })
    }

    /// Each ID's row of any two-dimensional value, as one more axis. An ID past the end gives zeros.
    pub fn rows_of(&mut self, table: Value, ids: Value) -> Result<Value> {
        self.push(Embedding, &[table, ids])
    }

    /// Each ID's row of a matrix that [`project`](Self::project) uses too, for tied embeddings.
    pub fn rows_of_matrix(&mut self, matrix: Matrix, ids: Value) -> Value {
        let built = self.rows_of(matrix.0, ids);
        self.or_later(built, ids)
    }
}
