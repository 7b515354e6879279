//! Operations that have regions: reductions and loops.

use std::ops::Range;

use engine_backend::Result;

use super::{Element, Module, Tensor, integers, list};

impl<'m> Tensor<'m> {
    /// A region that applies the binary operation `name` to two scalars of its type.
    pub fn combiner(self, name: &str) -> String {
        self.module.region(vec![self.element().of(&[]); 2], |pair| vec![pair[0].binary(name, pair[1])])
    }

    /// Combines the elements along `axes` by the binary operation `name`, and drops those axes.
    pub fn reduce(self, name: &str, axes: impl IntoIterator<Item = usize>) -> Self {
        let axes = Vec::from_iter(axes);
        let neutral = match name {
            "maximum" if self.element() != Element::Bool => f64::NEG_INFINITY,
            "minimum" => f64::INFINITY,
            _ => 0.0,
        };
        let kept = self.axes().into_iter().enumerate().filter(|(axis, _)| !axes.contains(axis));
        let shape = self.element().of(&Vec::from_iter(kept.map(|(_, len)| len)));
        let details = (&[self.combiner(name)][..], &*format!("dimensions = {}", integers(&axes)));
        self.module.op_with("reduce", &[self, self.like(neutral)], details, vec![shape])[0]
    }

    /// The same, with a length of 1 for each of those axes.
    pub fn reduce_keeping(self, name: &str, axes: Range<usize>) -> Self {
        let mut kept = self.axes();
        kept[axes.clone()].fill(1);
        self.reduce(name, axes).reshape(&kept)
    }

    pub fn sum_of_squares(self) -> Self {
        const ROWS: usize = 32;
        if self.len() < 1 << 16 || !self.len().is_multiple_of(ROWS) {
            return (self * self).flatten().reduce("add", [0]);
        }
        // A long sum takes stages in any case. Left to itself, the CPU plugin would store all of the squares.
        let rows = self.reshape(&[ROWS, self.len() / ROWS]);
        (rows * rows).reduce("add", [0]).materialised().reduce("add", [0])
    }

    /// Its sum over all of the program's replicas.
    pub fn all_reduce(self, replicas: usize) -> Self {
        if replicas == 1 {
            return self;
        }
        let groups = format!("replica_groups = dense<[[{}]]> : tensor<1x{replicas}xi64>", list(0..replicas));
        self.module.op_with("all_reduce", &[self], (&[self.combiner("add")], &groups), vec![self.shape()])[0]
    }
}

impl Module {
    /// Calls `body` with each index below `count` and what the last turn returned, or at first `carried`.
    pub fn repeat<'m>(
        &'m self,
        count: Tensor<'m>,
        carried: &[Tensor<'m>],
        body: impl FnOnce(Tensor<'m>, &[Tensor<'m>]) -> Result<Vec<Tensor<'m>>>,
    ) -> Result<Vec<Tensor<'m>>> {
        let start = [&[count.like(0.0)], carried].concat();
        let shapes = Vec::from_iter(start.iter().map(|tensor| tensor.shape()));
        let mut outcome = Ok(());
        let regions = [
            self.region(shapes.clone(), |now| vec![now[0].below(count)]),
            self.region(shapes.clone(), |now| {
                let next = body(now[0], &now[1..]).map_err(|error| outcome = Err(error)).unwrap_or_default();
                [vec![now[0] + now[0].like(1.0)], next].concat()
            }),
        ];
        outcome.map(|()| self.op_with("while", &start, (&regions, ""), shapes).split_off(1))
    }
}
