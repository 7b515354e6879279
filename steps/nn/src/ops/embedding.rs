//! Embeddings.

use engine_kernels::embedding::Table;

use crate::{Backward, Call, Description, Gradients, Graph, Init, Matrix, Operation, Result, Value};

struct LookUp(Table);

impl Operation for LookUp {
    fn name(&self) -> &'static str {
        "embedding"
    }

    fn describe(&self) -> Option<Description<'_>> {
        Some(Description::LookUp(self.0))
    }

    fn run(&self, mut call: Call) {
        let ([table, ids], [output]) = call.operands();
        self.0.look_up(call.team, table, bytemuck::cast_slice(ids), output);
    }

    fn gradient(&self, graph: &mut Graph, node: &Backward) -> Result<Gradients> {
        Ok(vec![Some(graph.apply(
            Scatter(self.0),
            &[node.upstream, node.inputs[1]],
            &graph.shape(node.inputs[0]),
        ))])
    }
}

struct Scatter(Table);

impl Operation for Scatter {
    fn name(&self) -> &'static str {
        "embedding gradient"
    }

    fn describe(&self) -> Option<Description<'_>> {
        Some(Description::Scatter(self.0))
    }

    fn run(&self, mut call: Call) {
        let ([upstream, ids], [gradient]) = call.operands();
        self.0.gradient(call.team, upstream, bytemuck::cast_slice(ids), gradient);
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
        let [entries, width] = self.axes(table, "[entries, width]")?;
        Ok(self.look_up(table, Table { entries, width, panels: false }, ids))
    }

    /// Each ID's row of a matrix that [`project`](Self::project) uses too, for tied embeddings.
    pub fn rows_of_matrix(&mut self, matrix: Matrix, ids: Value) -> Value {
        self.look_up(matrix.value, Table { entries: matrix.outputs, width: matrix.inputs, panels: true }, ids)
    }

    fn look_up(&mut self, value: Value, table: Table, ids: Value) -> Value {
        self.apply(LookUp(table), &[value, ids], &[self.shape(ids), vec![table.width]].concat())
    }
}
