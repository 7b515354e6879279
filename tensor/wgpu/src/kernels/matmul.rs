//! Matmuls, dense layers and convolutions, as tiles that read their operands where they lie.

use engine_ir::Precision;
use engine_ir::composites::weighted::{Pass, WeightedPass};
use engine_ir::primitives::matmul::Matmul;
use engine_kernels::LANES;
use engine_kernels::convolution::Convolution;

use super::Site;
use super::windows::input_pixels;
use crate::adapters::Matrices;
use crate::kernel::Kernel;

/// About what it takes to keep a large GPU busy. It is the same for all, so that sums have one order.
const ENOUGH_WORKGROUPS: usize = 128;
/// A part of the depth has at least this many terms.
const LEAST_PART: usize = 256;

/// Up to this many rows, as when text is generated, a tile would be nearly empty.
const FEW_ROWS: usize = 4;

/// The height and width of a workgroup's tile, and its threads down and across, from the most efficient on.
const TILES: [([usize; 2], [usize; 2]); 4] =
    [([128, 128], [16, 16]), ([64, 64], [16, 16]), ([128, 32], [16, 8]), ([32, 32], [8, 8])];

/// The sizes of one group's matmul.
#[derive(Clone, Copy)]
struct Shape {
    rows: usize,
    columns: usize,
    depth: usize,
    groups: usize,
}

impl Shape {
    fn tiles(self, [height, width]: [usize; 2]) -> usize {
        self.rows.div_ceil(height) * self.columns.div_ceil(width) * self.groups
    }

    /// Where there are too few tiles, the depth is cut into parts that a second kernel adds in order.
    fn parts(self, tile: [usize; 2]) -> usize {
        let tiles = self.tiles(tile);
        let wanted = if tiles * 2 > ENOUGH_WORKGROUPS { 1 } else { (2 * ENOUGH_WORKGROUPS).div_ceil(tiles) };
        wanted.min(self.depth / LEAST_PART).max(1)
    }

    /// Whether such tiles are mostly full, and keep the GPU busy.
    fn suits(self, tile @ [height, width]: [usize; 2]) -> bool {
        let is_full = self.rows * self.columns * self.groups * 3 >= self.tiles(tile) * height * width * 2;
        is_full && self.tiles(tile) * self.parts(tile) >= ENOUGH_WORKGROUPS
    }
}

/// Defines `rounded`.
pub(super) fn rounding(mut kernel: Kernel, precision: Precision) -> Kernel {
    let format = match precision {
        Precision::F32 | Precision::Int16 => "f32",
        Precision::Bf16 => "bf16",
        Precision::Fp16 => "fp16",
    };
    kernel.code(include_str!("rounding.wgsl"));
    kernel.code(format!("fn rounded(value: f32) -> f32 {{ return to_{format}(value); }}"));
    kernel
}

impl Site<'_> {
    pub(super) fn convolution(&mut self, WeightedPass { pass, sizes, precision, .. }: WeightedPass) {
        if pass == Pass::Forward && is_dense(sizes) && input_pixels(sizes.window) <= FEW_ROWS {
            return self.thin_matmul(sizes, precision);
        }
        let (kernel, shape) = self.operands(pass, sizes);
        self.tiles(kernel, shape, precision);
    }

    pub(super) fn matmul(&mut self, op: Matmul) {
        let ([groups, rows, depth, columns], mut kernel) =
            (op.sizes(&self.types), self.kernel(&["first", "second"]));
        let left = if op.transposed[0] {
            "(batch * depth() + k) * rows() + row"
        } else {
            "(batch * rows() + row) * depth() + k"
        };
        let right = if op.transposed[1] {
            "(batch * COLUMNS + column) * depth() + k"
        } else {
            "(batch * depth() + k) * COLUMNS + column"
        };
        kernel
            .constants([("GROUPS", groups), ("COLUMNS", columns), ("STORED_COLUMNS", columns)])
            .define("LEFT_ALONG_DEPTH", !op.transposed[0])
            .define("RIGHT_ALONG_DEPTH", op.transposed[1])
            .code(format!(
                "fn left(row: u32, k: u32) -> f32 {{ return first({left}); }}
                fn right(k: u32, column: u32) -> f32 {{ return second({right}); }}
                fn place(row: u32, column: u32) -> u32 {{ return (batch * rows() + row) * COLUMNS + column; }}"
            ));
        self.tiles(kernel, Shape { rows, columns, depth, groups }, op.precision);
    }

    /// Completes a kernel that has `left(row, k)`, `right(k, column)` and the `place(row, column)` of each result.
    fn tiles(&mut self, kernel: Kernel, shape: Shape, precision: Precision) {
        let mut kernel = rounding(kernel, precision);
        kernel.size("rows", shape.rows).size("depth", shape.depth);
        let is_half = precision == Precision::Fp16 && self.abilities.has_f16;
        if is_half {
            kernel.enable("f16");
        }
        let tile = match self.abilities.matrices.filter(|_| is_half && shape.rows.min(shape.columns) > 32) {
            Some(matrices) => {
                let side = if shape.suits([128; 2]) { 128 } else { 64 };
                on_matrices(&mut kernel, matrices, side);
                [side; 2]
            }
            None => {
                let (tile, [down, across]) =
                    TILES.into_iter().find(|(tile, _)| shape.suits(*tile)).unwrap_or(TILES[3]);
                kernel.code(if is_half { "alias Factor = f16;" } else { "alias Factor = f32;" });
                kernel.constants([("DOWN", down), ("ACROSS", across)]).code(include_str!("matmul.wgsl"));
                tile
            }
        };
        let part_len = shape.depth.div_ceil(shape.parts(tile)).next_multiple_of(32);
        let (parts, len) = (shape.depth.div_ceil(part_len), self.outputs[0].len);
        kernel.constants([("HEIGHT", tile[0]), ("WIDTH", tile[1])]).size("part_len", part_len);
        kernel.code(include_str!("tile.wgsl"));
        let workgroups = shape.tiles(tile) * parts;
        if parts == 1 {
            (self.epilogue)(kernel.code("fn deliver(part: u32, index: u32, sum: f32) { emit(index, sum); }"));
            return self.kernels.push((kernel, workgroups));
        }

        let partial = self.scratch(parts * len);
        kernel.write("put_partial", partial).size("outputs", len);
        kernel.code(
            "fn deliver(part: u32, index: u32, sum: f32) { put_partial(part * outputs() + index, sum); }",
        );
        self.kernels.push((kernel, workgroups));
        let mut kernel = self.kernel(&[]);
        kernel.read("partials", partial).size("parts", parts);
        let body = "var sum = 0f;
            for (var part = 0u; part < parts(); part++) { sum += partials(part * elements() + index); }
            emit(index, sum);";
        self.elements(kernel, len, body);
    }

    /// Each result is a column of products to add up.
    fn thin_matmul(&mut self, Convolution { inputs, outputs, .. }: Convolution, precision: Precision) {
        let mut kernel = rounding(self.kernel(&["input", "weight"]), precision);
        kernel.constants([("INPUTS", inputs), ("OUTPUTS", outputs)]);
        let terms = "let factor = rounded(input(column / OUTPUTS * INPUTS + row));
            return vec2f(factor * rounded(weight(in_panels(INPUTS, row, column % OUTPUTS))));";
        self.emit_columns(inputs, (kernel, terms));
    }

    /// The start of a convolution's kernel.
    fn operands(&self, pass: Pass, sizes: Convolution) -> (Kernel, Shape) {
        let Convolution { window, inputs, outputs, groups, .. } = sizes;
        let (pixels, taps) = (window.examples * window.output().iter().product::<usize>(), window.taps());
        let ([rows, columns, depth], [left, right, place]) = match pass {
            Pass::Forward => (
                [pixels, outputs / groups, taps * inputs / groups],
                [
                    "input_index(row, k)",
                    "weight_index(k, column)",
                    "row * OUTPUTS + batch * GROUP_OUTPUTS + column",
                ],
            ),
            Pass::InputGradient => (
                [input_pixels(window), inputs / groups, taps * outputs / groups],
                [
                    "upstream_index(row, k)",
                    "weight_index(k / GROUP_OUTPUTS * GROUP_INPUTS + column, k % GROUP_OUTPUTS)",
                    "row * INPUTS + batch * GROUP_INPUTS + column",
                ],
            ),
            Pass::WeightGradient => (
                [taps * inputs / groups, outputs / groups, pixels],
                [
                    "input_index(k, row)",
                    "k * OUTPUTS + batch * GROUP_OUTPUTS + column",
                    "weight_index(row, column)",
                ],
            ),
        };
        let is_weight = pass == Pass::WeightGradient;
        let stored = if is_weight { columns.next_multiple_of(LANES) } else { columns };
        let mut kernel = self.windowed(&["first", "second"], window);
        kernel
            .constants([("INPUTS", inputs), ("OUTPUTS", outputs), ("GROUPS", groups)])
            .constants([("COLUMNS", columns), ("STORED_COLUMNS", stored)])
            .define("DENSE", is_dense(sizes))
            .define("LEFT_ALONG_DEPTH", !is_weight)
            .define("RIGHT_ALONG_DEPTH", pass == Pass::InputGradient)
            .code(include_str!("operands.wgsl"))
            .code(format!(
                "fn left(row: u32, k: u32) -> f32 {{ return first_or_zero({left}); }}
                fn right(k: u32, column: u32) -> f32 {{ return second({right}); }}
                fn place(row: u32, column: u32) -> u32 {{ return {place}; }}"
            ));
        (kernel, Shape { rows, columns: stored, depth, groups })
    }
}

/// Whether each pixel of the output comes from all of the same pixel of the input.
fn is_dense(Convolution { window, groups, .. }: Convolution) -> bool {
    groups == 1 && window.taps() == 1 && window.stride == [1; 2] && window.padding == [0; 2]
}

/// Adds the code for square tiles of this side. Each fragment needs a variable to stay in registers.
fn on_matrices(kernel: &mut Kernel, Matrices { side, lanes }: Matrices, tile: usize) {
    let (down, across, kind) = (tile / 4 / side, tile / 2 / side, format!("coop_mat{side}x{side}"));
    let each =
        |count: usize, statement: &dyn Fn(usize) -> String| String::from_iter((0..count).map(statement));
    let declare = each(down * across, &|sum| format!("var sum{sum}: {kind}<f32, C>;\n"));
    let multiply = [
        each(down, &|y| {
            format!(
                "let a{y} = coopLoadT<{kind}<f16, A>>(&lefts[(top + {y}u * SIDE) * LEFT_LINE + k], LEFT_LINE);\n"
            )
        }),
        each(across, &|x| {
            format!(
                "let b{x} = coopLoadT<{kind}<f16, B>>(&rights[k * RIGHT_LINE + near + {x}u * SIDE], RIGHT_LINE);\n"
            )
        }),
        each(down * across, &|sum| {
            format!("sum{sum} = coopMultiplyAdd(a{}, b{}, sum{sum});\n", sum / across, sum % across)
        }),
    ];
    let shift = each(down * across - 1, &|sum| format!("sum{sum} = sum{};\n", sum + 1));
    let code = [("DECLARE", declare), ("MULTIPLY", multiply.concat()), ("SHIFT", shift)]
        .iter()
        .fold(include_str!("matrix_instructions.wgsl").to_owned(), |code, (mark, statements)| {
            code.replace(&format!("// {mark}\n"), statements)
        });
    kernel.enable("wgpu_cooperative_matrix").with_subgroups();
    kernel.constants([("THREADS", 8 * lanes), ("SIDE", side)]).code(code);
}
