//! Kernels in which a thread finds one number of the output.

use engine_ir::View;
use engine_ir::primitives::random::Random;
use engine_ir::primitives::rearrange::Pad;
use engine_kernels::embedding::Table;
use engine_kernels::resample::Mixture;

use super::{Site, for_each};
use crate::kernel::{Kernel, Operand, Place};

impl Site<'_> {
    /// Adds a kernel whose `body` emits the number at `index`, for each below `len`.
    pub fn elements(&mut self, mut kernel: Kernel, len: usize, body: &str) {
        (self.epilogue)(&mut kernel);
        self.plain_elements(kernel, len, body);
    }

    /// The same for a kernel that emits nothing.
    pub(super) fn plain_elements(&mut self, mut kernel: Kernel, len: usize, body: &str) {
        let workgroups = for_each(&mut kernel, len, body);
        self.kernels.push((kernel, workgroups));
    }

    /// Padding stays in place on a GPU, where shapes are fixed when a plan is compiled. As its gradient is
    /// zeroed too, it changes no result.
    pub(super) fn clear_padding(&mut self, tokens: usize) {
        let (mut kernel, len) = (self.kernel(&["input", "lengths"]), self.outputs[0].len);
        kernel.size("tokens", tokens).constants([("WIDTH", len / (self.inputs[1].len * tokens))]);
        let body = "let row = index / WIDTH;
            emit(index, select(0f, input(index), row % tokens() < max(lengths_bits(row / tokens()), 1u)));";
        self.elements(kernel, len, body);
    }

    pub(super) fn concatenate(&mut self, rows: usize) {
        let (mut kernel, len) = (self.typed_kernel(&[]), self.outputs[0].len);
        let mut body = "let row = index / width(); var at = index % width(); var value: Element;".to_owned();
        kernel.size("width", len / rows);
        for (part, input) in self.inputs.iter().enumerate() {
            kernel
                .read_as(&format!("part{part}"), *input, self.output.dtype)
                .size(&format!("width{part}"), input.len / rows);
            // Once its part is passed, `at` has wrapped around and is in no other.
            body += &format!(
                "if at < width{part}() {{ value = part{part}(row * width{part}() + at); }} at -= width{part}();"
            );
        }
        self.elements(kernel, len, &(body + "emit(index, value);"));
    }

    pub(super) fn view(&mut self, view: &View) {
        let mut kernel = self.typed_kernel(&["input"]);
        kernel.view("source", view);
        self.elements(kernel, self.outputs[0].len, "emit(index, input(source(index)));");
    }

    pub(super) fn pad(&mut self, &Pad { axis, before, interior, value, .. }: &Pad) {
        let ([_, len, inner], dtype) = (self.types[0].along(axis), self.output.dtype);
        let mut kernel = self.typed_kernel(&["input"]);
        kernel.read_as("padding", Operand { len: 1, place: Place::Uniform(value.stored(dtype)) }, dtype);
        kernel
            .size("len", len)
            .size("inner", inner)
            .size("padded", self.output.shape[axis])
            .size("before", before);
        kernel.constants([("STEP", interior + 1)]);
        // A position before the first wraps around.
        let body = "let shifted = index / inner() % padded() - before();
            var value = padding(0u);
            if shifted % STEP == 0u && shifted <= (len() - 1u) * STEP {
                value = input((index / inner() / padded() * len() + shifted / STEP) * inner() + index % inner());
            }
            emit(index, value);";
        self.elements(kernel, self.outputs[0].len, body);
    }

    pub(super) fn random(&mut self, Random { stream, shape }: &Random) {
        let (mut kernel, len) = (self.kernel(&[]), self.outputs[0].len);
        kernel.integers("seeds", self.inputs[self.inputs.len() - 1]).size("width", len / stream.rows(shape));
        let body = "let at = index / width() * 2u;
            emit(index, f32(hash(vec2u(seeds(at), seeds(at + 1u)), index % width()) >> 8u) * 0x1p-24f);";
        self.elements(kernel, len, body);
    }

    pub(super) fn resample(&mut self, mixture: &Mixture, axis: usize) {
        let [_, positions, inner] = self.types[0].along(axis);
        let ends = mixture.iter().scan(0, |end, terms| {
            *end += terms.len() as u32;
            Some(*end)
        });
        let starts = self.table([0].into_iter().chain(ends));
        let terms =
            mixture.iter().flatten().flat_map(|&(position, weight)| [position as u32, weight.to_bits()]);
        let terms = self.table(terms.chain([0]));
        let mut kernel = self.kernel(&["input"]);
        kernel.integers("starts", starts).integers("terms", terms).size("inner", inner);
        kernel.size("sources", positions).size("targets", mixture.len());
        let body = "let line = index / inner();
            let position = line % targets();
            let first = line / targets() * sources() * inner() + index % inner();
            var sum = 0f;
            for (var term = starts(position); term < starts(position + 1u); term++) {
                sum = fma(input(first + terms(term * 2u) * inner()), float(terms(term * 2u + 1u)), sum);
            }
            emit(index, sum);";
        self.elements(kernel, self.outputs[0].len, body);
    }

    pub(super) fn rotate(&mut self, [width, half]: [usize; 2], direction: f32) {
        let mut kernel = self.kernel(&["input", "angles"]);
        kernel.constants([("WIDTH", width), ("HALF", half)]).number("DIRECTION", direction);
        kernel.size("tokens", self.inputs[1].len / (2 * half));
        let body = "let angle = index / WIDTH % tokens() * 2u * HALF + index % HALF;
            let is_second = index / HALF % 2u == 1u;
            let partner = input(select(index + HALF, index - HALF, is_second));
            let sine = angles(angle + HALF) * select(-DIRECTION, DIRECTION, is_second);
            emit(index, input(index) * angles(angle) + partner * sine);";
        self.elements(kernel, self.outputs[0].len, body);
    }

    pub(super) fn look_up(&mut self, table: Table) {
        let body = "let id = ids_bits(index / WIDTH);
            emit(index, select(0f, table(in_table(min(id, entries() - 1u), index % WIDTH)), id < entries()));";
        self.elements(laid_out(self.kernel(&["table", "ids"]), table), self.outputs[0].len, body);
    }

    pub(super) fn scatter(&mut self, table: Table) {
        let (mut kernel, slabs) = (laid_out(self.kernel(&["upstream"]), table), table.width.div_ceil(256));
        kernel
            .integers("ids", self.inputs[1])
            .size("tokens", self.inputs[1].len)
            .constants([("SLABS", slabs)]);
        (self.epilogue)(kernel.code(include_str!("scatter.wgsl")));
        self.kernels.push((kernel, self.outputs[0].len / table.width * slabs));
    }
}

/// Defines `in_table(id, column)`.
fn laid_out(mut kernel: Kernel, table: Table) -> Kernel {
    let place = if table.panels { "in_panels(WIDTH, column, id)" } else { "id * WIDTH + column" };
    kernel.constants([("WIDTH", table.width)]).size("entries", table.entries);
    kernel.code(format!("fn in_table(id: u32, column: u32) -> u32 {{ return {place}; }}"));
    kernel
}
