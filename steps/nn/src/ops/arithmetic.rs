//! Constants, and sums and products of arrays.

use crate::{Call, Description, Elementwise, Fusion, Graph, Operation, Result, Value};

struct Constant(Vec<f32>);

impl Operation for Constant {
    fn name(&self) -> &'static str {
        "constant"
    }

    fn describe(&self) -> Option<Description<'_>> {
        Some(if let [value] = self.0[..] { Description::Fill(value) } else { Description::Table })
    }

    fn run(&self, call: Call) {
        match self.0[..] {
            [value] => call.outputs[0].fill(value),
            _ => call.outputs[0].copy_from_slice(&self.0),
        }
    }

    fn treats_examples_apart(&self) -> bool {
        true
    }
}

struct Add;
formula!(Add, 2, |_, [a, b]| a + b);

struct Multiply;
formula!(Multiply, 2, |_, [a, b]| a * b);

struct Scale(f32);
formula!(Scale, 1, |this, [x]| x * this.0);

impl Graph {
    /// An array of one value.
    pub fn constant(&mut self, shape: &[usize], value: f32) -> Value {
        self.apply(Constant(vec![value]), &[], shape)
    }

    /// A vector of fixed values.
    pub fn vector(&mut self, values: &[f32]) -> Value {
        self.apply(Constant(values.to_vec()), &[], &[values.len()])
    }

    /// `a + b`. The shape of `b` may be an end of the shape of `a`, such as `[]`; it then repeats.
    pub fn add(&mut self, a: Value, b: Value) -> Result<Value> {
        self.require_repeats("add", a, b)?;
        let add = Elementwise::new("add", Add).fusing_as(Fusion::Add).with_gradient(|_, graph, node| {
            Ok(vec![Some(node.upstream), Some(graph.sum_repeats(node.upstream, node.inputs[1]))])
        });
        Ok(self.apply_alike(add, &[a, b]))
    }

    /// `a * b`, element by element. `b` may repeat as in [`add`](Self::add).
    pub fn multiply(&mut self, a: Value, b: Value) -> Result<Value> {
        self.require_repeats("multiply", a, b)?;
        let multiply = Elementwise::new("multiply", Multiply).with_gradient(|_, graph, node| {
            let by_second = graph.multiply(node.upstream, node.inputs[0])?;
            let by_first = graph.multiply(node.upstream, node.inputs[1])?;
            Ok(vec![Some(by_first), Some(graph.sum_repeats(by_second, node.inputs[1]))])
        });
        Ok(self.apply_alike(multiply, &[a, b]))
    }

    /// `x * factor`.
    pub fn scale(&mut self, x: Value, factor: f32) -> Value {
        let scale = Elementwise::new("scale", Scale(factor))
            .with_gradient(|this, graph, node| Ok(vec![Some(graph.scale(node.upstream, this.0))]));
        self.apply_alike(scale, &[x])
    }

    fn require_repeats(&self, verb: &str, a: Value, b: Value) -> Result<()> {
        let (a, b) = (self.shape(a), self.shape(b));
        let leading_ones = b.iter().take_while(|&&axis| axis == 1).count();
        self.require(a.ends_with(&b[leading_ones..]), || format!("cannot {verb} the shapes {a:?} and {b:?}"))
    }
}
