//! Kernels that need sums along each row.

use engine_ir::composites::layer_norm::LayerNorm;

use super::Site;
use crate::kernel::Kernel;

const THREADS: usize = 256;

impl Site<'_> {
    /// Adds a kernel that defines `along(row)`, for the rows of the first input.
    fn rows(&mut self, mut kernel: Kernel, width: usize) {
        let (rows, lanes) = (self.inputs[0].len / width, width.div_ceil(4).next_power_of_two().min(THREADS));
        kernel.constants([("THREADS", THREADS), ("LANES", lanes)]).size("rows", rows).size("width", width);
        (self.epilogue)(kernel.code(include_str!("across.wgsl")).code(include_str!("rows.wgsl")));
        self.kernels.push((kernel, rows.div_ceil(THREADS / lanes)));
    }

    pub(super) fn row_sums(&mut self) {
        let mut kernel = self.kernel(&["matrix"]);
        kernel.code(
            "fn along(row: Row) {
                var sum = 0f;
                for (var column = row.first; column < row.end; column += LANES) { sum += matrix(row.start + column); }
                sum = sum_across(row.thread, sum);
                if row.leads { emit(row.index, sum); }
            }",
        );
        self.rows(kernel, self.inputs[0].len / self.outputs[0].len);
    }

    pub(super) fn softmax(&mut self, width: usize) {
        let mut kernel = self.kernel(&["logits"]);
        kernel.code(include_str!("softmax.wgsl")).code(
            "fn along(row: Row) {
                let found = peak_and_total(row);
                for (var column = row.first; column < row.end; column += LANES) {
                    emit(row.start + column, exponential(logits(row.start + column) - found.x) / found.y);
                }
            }",
        );
        self.rows(kernel, width);
    }

    pub(super) fn cross_entropy(&mut self, smoothing: f32, class_weights: &[f32]) {
        let (mut kernel, spread) = (self.kernel(&["logits"]), smoothing / class_weights.len() as f32);
        let mass: f64 = class_weights.iter().map(|&weight| f64::from(weight)).sum();
        kernel
            .integers("labels", self.inputs[1])
            .read("class_weights", self.table(class_weights.iter().map(|weight| weight.to_bits())))
            .write("put_loss", self.outputs[0]);
        kernel
            .number("SMOOTHING", smoothing)
            .number("SPREAD", spread)
            .number("SPREAD_MASS", spread * mass as f32);
        kernel.code(include_str!("softmax.wgsl")).code(include_str!("cross_entropy.wgsl"));
        self.rows(kernel, class_weights.len());
    }

    pub(super) fn layer_norm(&mut self, norm: LayerNorm) {
        let mut kernel = self.kernel(&["input", "gain"]);
        kernel
            .write("put_moment", self.outputs[1])
            .define("CENTRED", norm.centred)
            .number("EPSILON", norm.epsilon);
        kernel.code(include_str!("layer_norm.wgsl"));
        self.rows(kernel, self.inputs[1].len);
    }

    pub(super) fn layer_norm_gradient(&mut self, norm: LayerNorm) {
        let mut kernel = self.kernel(&["upstream", "input", "moments", "gain"]);
        kernel.define("CENTRED", norm.centred).code(include_str!("layer_norm_gradient.wgsl"));
        self.rows(kernel, self.inputs[3].len);
    }
}
