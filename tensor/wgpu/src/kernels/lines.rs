//! Kernels that work along the middle axis of `[outer, len, inner]`.

use engine_ir::primitives::index::TopK;
use engine_ir::primitives::reduce::{CumulativeSum, Reduce};
use engine_ir::{DType, Reduction};

use super::Site;
use crate::kernel::Kernel;

impl Site<'_> {
    /// A kernel with `at(line, position, len)`, the place of an element in a tensor whose lines have that length, and
    /// `is_above(a, b)`, for which NaN is above all.
    fn along(&self, inputs: &[&str], [_, len, inner]: [usize; 3]) -> Kernel {
        let mut kernel = self.typed_kernel(inputs);
        let above = if self.output.dtype == DType::I32 {
            "a > b"
        } else {
            "is_below(b, a) || (is_nan(a) && !is_nan(b))"
        };
        kernel.size("len", len).size("inner", inner).code(format!(
            "fn at(line: u32, position: u32, count: u32) -> u32 {{
                return (line / inner() * count + position) * inner() + line % inner();
            }}
            fn is_above(a: Element, b: Element) -> bool {{ return {above}; }}"
        ));
        kernel
    }

    pub(super) fn reduce(&mut self, Reduce { reduction, axes }: &Reduce) {
        let sizes @ [_, _, inner] = self.types[0].around(axes.clone());
        let step = match (reduction, self.output.dtype) {
            (Reduction::Sum, DType::F32) => {
                return if inner == 1 { self.row_sums() } else { self.column_sums(sizes) };
            }
            (Reduction::Sum, _) => "result + next",
            (Reduction::Max, _) => "select(result, next, is_above(next, result))",
            (Reduction::Min, DType::I32) => "min(result, next)",
            (Reduction::Min, _) => "select(result, next, is_above(-next, -result))",
        };
        let body = format!(
            "var result = input(at(index, 0u, len()));
            for (var position = 1u; position < len(); position++) {{
                let next = input(at(index, position, len()));
                result = {step};
            }}
            emit(index, result);"
        );
        self.elements(self.along(&["input"], sizes), self.outputs[0].len, &body);
    }

    pub(super) fn cumulative_sum(&mut self, &CumulativeSum { axis, reverse }: &CumulativeSum) {
        let sizes @ [outer, _, inner] = self.types[0].along(axis);
        let body = format!(
            "var sum = Element();
            for (var count = 0u; count < len(); count++) {{
                let place = at(index, select(count, len() - 1u - count, {reverse}), len());
                sum += input(place);
                emit(place, sum);
            }}"
        );
        self.elements(self.along(&["input"], sizes), outer * inner, &body);
    }

    /// Adds a kernel whose `body` knows the `line` and the `position` of each element of the output.
    fn by_position(&mut self, axis: usize, body: &str) {
        let mut kernel = self.along(&["input", "indices"], self.types[0].along(axis));
        kernel.size("positions", self.output.shape[axis]);
        let start = "let line = index / inner() / positions() * inner() + index % inner();
            let position = index / inner() % positions();";
        self.elements(kernel, self.outputs[0].len, &[start, body].concat());
    }

    pub(super) fn gather(&mut self, axis: usize) {
        let body = "let source = indices_bits(index);
            emit(index, select(Element(), input(at(line, min(source, len() - 1u), len())), source < len()));";
        self.by_position(axis, body);
    }

    /// Each sum looks through all terms of its line, which keeps their order and needs no atomics.
    pub(super) fn scatter_add(&mut self, axis: usize) {
        let body = "var sum = Element();
            for (var term = 0u; term < len(); term++) {
                let place = at(line, term, len());
                if indices_bits(place) == position { sum += input(place); }
            }
            emit(index, sum);";
        self.by_position(axis, body);
    }

    /// A thread finds the best of what comes after its last find, `k` times.
    pub(super) fn top_k(&mut self, &TopK { axis, k }: &TopK) {
        let sizes @ [outer, _, inner] = self.types[0].along(axis);
        let mut kernel = self.along(&["input"], sizes);
        kernel.size("count", k).write_as("put_index", self.outputs[1], DType::I32);
        let body = "var last = Element();
            var last_position = 0u;
            for (var rank = 0u; rank < count(); rank++) {
                var best = Element();
                var found = len();
                for (var position = 0u; position < len(); position++) {
                    let value = input(at(index, position, len()));
                    let is_later = rank == 0u || is_above(last, value) || (!is_above(value, last) && position > last_position);
                    if is_later && (found == len() || is_above(value, best)) { best = value; found = position; }
                }
                emit(at(index, rank, count()), best);
                put_index(at(index, rank, count()), i32(found));
                last = best;
                last_position = found;
            }";
        self.elements(kernel, outer * inner, body);
    }
}
