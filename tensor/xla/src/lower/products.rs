//! Matmuls and convolutions. Their operands are converted to the precision's own type.

use engine_ir::Precision;
use engine_ir::composites::weighted::{Pass, WeightedPass};
use engine_ir::primitives::matmul::Matmul;

use super::Target;
use crate::hlo::{Element, Tensor, integers, list};

fn operand_type(precision: Precision) -> Element {
    match precision {
        Precision::F32 | Precision::Int16 => Element::F32,
        Precision::Bf16 => Element::Bf16,
        Precision::Fp16 => Element::F16,
    }
}

fn precision_attribute(word: &str) -> String {
    format!("precision_config = [#stablehlo<precision {word}>, #stablehlo<precision {word}>]")
}

/// For a product with this many leading axes in common, which sums over one axis of each operand.
pub fn dot_attributes(batch: usize, [left, right]: [usize; 2], precision: &str) -> String {
    let batch = list(0..batch);
    format!(
        "dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = [{batch}], rhs_batching_dimensions = \
         [{batch}], lhs_contracting_dimensions = [{left}], rhs_contracting_dimensions = [{right}]>, {}",
        precision_attribute(precision)
    )
}

impl Target {
    fn precision(self, element: Element) -> &'static str {
        if element == Element::F32 { self.f32_precision } else { "DEFAULT" }
    }

    pub(super) fn matmul<'m>(self, matmul: Matmul, operands: [Tensor<'m>; 2], axes: &[usize]) -> Tensor<'m> {
        let (element, batch, [left, right]) =
            (operand_type(matmul.precision), axes.len() - 2, matmul.transposed);
        let depths = [batch + usize::from(!left), batch + usize::from(right)];
        let attributes = dot_attributes(batch, depths, self.precision(element));
        // As on the CPU, only `fp16` rounds the result too.
        let result = if element == Element::F16 { element } else { Element::F32 };
        let operands = operands.map(|operand| operand.convert(element));
        operands[0].module.op("dot_general", &operands, &attributes, result.of(axes)).convert(Element::F32)
    }

    /// Each pass is one convolution, in the form that XLA hands to cuDNN as that pass.
    pub(super) fn convolution<'m>(
        self,
        pass: WeightedPass,
        operands: [Tensor<'m>; 2],
        axes: &[usize],
    ) -> Tensor<'m> {
        let (element, sizes, window) = (operand_type(pass.precision), pass.sizes, pass.sizes.window);
        let ([images, mut filter], groups) = (operands.map(|operand| operand.convert(element)), sizes.groups);
        let padding = [0, 1].map(|axis| {
            let [input, kernel, stride, padding, output] =
                [window.input, window.kernel, window.stride, window.padding, window.output()]
                    .map(|it| it[axis] as i64);
            // The rows or columns at the end that no window reaches.
            let unreached = input + 2 * padding - kernel - (output - 1) * stride;
            match pass.pass {
                Pass::Forward => [padding; 2],
                Pass::InputGradient => [kernel - 1 - padding, kernel - 1 - padding + unreached],
                Pass::WeightGradient => [padding, padding - unreached],
            }
        });
        let (layouts, strided, [batch_groups, feature_groups]) = match pass.pass {
            Pass::Forward => ("[b, 0, 1, f]x[o, i, 0, 1]->[b, 0, 1, f]", "window_strides", [1, groups]),
            Pass::InputGradient => {
                let (each, [height, width]) = (sizes.outputs / groups, window.kernel);
                filter = filter
                    .reshape(&[groups, each, sizes.inputs / groups, height, width])
                    .transpose(&[1, 0, 2, 3, 4]);
                filter = filter.reshape(&[each, sizes.inputs, height, width]).reverse(&[2, 3]);
                ("[b, 0, 1, f]x[i, o, 0, 1]->[b, 0, 1, f]", "lhs_dilation", [1, groups])
            }
            Pass::WeightGradient => ("[f, 0, 1, b]x[i, 0, 1, o]->[f, b, 0, 1]", "rhs_dilation", [groups, 1]),
        };
        let attributes = format!(
            "dimension_numbers = #stablehlo.conv<{layouts}>, {strided} = {}, padding = dense<{padding:?}> : \
             tensor<2x2xi64>, batch_group_count = {batch_groups} : i64, feature_group_count = {feature_groups} : i64, {}",
            integers(window.stride),
            precision_attribute(self.precision(element)),
        );
        images
            .module
            .op("convolution", &[images, filter], &attributes, element.of(axes))
            .convert(Element::F32)
    }
}
