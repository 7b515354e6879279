//! Kernels in which each channel of an image keeps to itself: pooling and depthwise convolution.

use engine_ir::composites::weighted::{Pass, WeightedPass};
use engine_kernels::Window;
use engine_kernels::convolution::Convolution;

use super::Site;
use super::matmul::rounding;
use crate::kernel::Kernel;

impl Site<'_> {
    /// A kernel that reads the inputs by these names, and knows a window.
    pub(super) fn windowed(&self, inputs: &[&str], window: Window) -> Kernel {
        let mut kernel = self.kernel(inputs);
        let names = ["INPUT", "OUTPUT", "KERNEL", "STRIDE", "PADDING"];
        let pairs = [window.input, window.output(), window.kernel, window.stride, window.padding];
        for (name, [y, x]) in names.into_iter().zip(pairs) {
            kernel.constants([(&format!("{name}_Y"), y), (&format!("{name}_X"), x)]);
        }
        kernel.code(include_str!("window.wgsl"));
        kernel
    }

    /// Adds a kernel that runs `step` for each `tap` at which `tie` finds a pixel, whose number is at `other`.
    fn over_taps(
        &mut self,
        mut kernel: Kernel,
        channels: usize,
        tie: &str,
        [before, step, after]: [&str; 3],
    ) {
        kernel.constants([("CHANNELS", channels)]);
        let body = format!(
            "{before}
            for (var tap = 0u; tap < TAPS; tap++) {{
                let pixel = {tie}(index / CHANNELS, tap);
                if pixel != NO_PIXEL {{ let other = pixel * CHANNELS + index % CHANNELS; {step} }}
            }}
            {after}"
        );
        self.elements(kernel, self.outputs[0].len, &body);
    }

    pub(super) fn max_pool(&mut self, window: Window) {
        let mut kernel = self.windowed(&["input"], window);
        kernel.write("put_winner", self.outputs[1]);
        let parts = [
            "var largest = LOWEST; var winner = 0u;",
            "let value = input(other); if is_below(largest, value) || is_nan(value) {
                largest = value;
                winner = tap;
            }",
            "emit(index, largest); put_winner(index, f32(winner));",
        ];
        self.over_taps(kernel, self.inputs[0].len / input_pixels(window), "source_of", parts);
    }

    pub(super) fn unpool(&mut self, window: Window) {
        let kernel = self.windowed(&["upstream", "winners"], window);
        let parts = [
            "var sum = 0f;",
            "if winners(other) == f32(tap) { sum += upstream(other); }",
            "emit(index, sum);",
        ];
        self.over_taps(kernel, self.outputs[0].len / input_pixels(window), "reader_of", parts);
    }

    pub(super) fn depthwise(&mut self, WeightedPass { pass, sizes, precision, .. }: WeightedPass) {
        let Convolution { window, inputs, .. } = sizes;
        let mut kernel = rounding(self.windowed(&["first", "second"], window), precision);
        let tie = match pass {
            Pass::Forward => "source_of",
            Pass::InputGradient => "reader_of",
            Pass::WeightGradient => {
                kernel.constants([("CHANNELS", inputs)]);
                let terms = "let channel = column / (TAPS * 16u) * 16u + column % 16u;
                    let pixel = source_of(row, column / 16u % TAPS);
                    if pixel == NO_PIXEL || channel >= CHANNELS { return vec2f(); }
                    return vec2f(rounded(first(pixel * CHANNELS + channel)) * rounded(second(row * CHANNELS + channel)));";
                return self.emit_columns(self.inputs[1].len / inputs, (kernel, terms));
            }
        };
        let step =
            "sum = fma(rounded(first(other)), rounded(second(in_panels(TAPS, tap, index % CHANNELS))), sum);";
        self.over_taps(kernel, inputs, tie, ["var sum = 0f;", step, "emit(index, sum);"]);
    }
}

pub(super) fn input_pixels(window: Window) -> usize {
    window.examples * window.input[0] * window.input[1]
}
