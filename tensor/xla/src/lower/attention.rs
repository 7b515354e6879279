//! cuDNN's fused attention, through the custom calls that XLA has for it. Scores never reach memory.

use engine_ir::Type;
use engine_ir::composites::attention::AttentionOp;
use serde_json::{Value, json};

use crate::hlo::{Element, Shape, Tensor, list};

/// cuDNN's dropout would have other masks than the CPU's. Shorter texts gain nothing.
pub fn suits(layer: &AttentionOp, inputs: &[&Type]) -> bool {
    let sizes = layer.sizes(inputs).0;
    let fits = sizes.head_width.is_multiple_of(8) && sizes.head_width <= 128;
    fits && sizes.tokens >= 64
        && sizes.tokens.is_multiple_of(2)
        && !layer.is_cached
        && layer.dropout.is_none()
}

/// The operands of a layer, or of its gradient.
pub struct Fused<'a, 'm> {
    layer: &'a AttentionOp,
    /// Queries, keys and values, each `[examples, tokens, heads, head width]`.
    parts: [Tensor<'m>; 3],
    lengths: Option<Tensor<'m>>,
    /// The node's further inputs.
    saved: &'a [Tensor<'m>],
}

impl<'a, 'm> Fused<'a, 'm> {
    pub fn new(layer: &'a AttentionOp, types: &[&Type], inputs: &'a [Tensor<'m>], half: Element) -> Self {
        let (sizes, columns) = layer.sizes(types);
        let parts = [0, 1, 2].map(|at| {
            let (columns, heads) = (columns[at], if at == 0 { sizes.heads } else { sizes.key_heads });
            let part =
                inputs[columns.array].slice(2, columns.first..columns.first + heads * sizes.head_width);
            part.convert(half).reshape(&[sizes.examples, sizes.tokens, heads, sizes.head_width])
        });
        let (lengths, saved) = inputs[layer.arrays()..].split_at(layer.is_padded.into());
        let real = |it: &Tensor<'m>| {
            it.binary("maximum", it.like(1.0)).binary("minimum", it.like(sizes.tokens as f64))
        };
        Self { layer, parts, lengths: lengths.first().map(real), saved }
    }

    /// The mixed values, and the statistics of the softmax in cuDNN's order.
    pub fn forward(&self) -> Vec<Tensor<'m>> {
        let products = json!({
            "bmm1_dot_dimension_numbers": product([3, 3], [0, 2]),
            "bmm2_dot_dimension_numbers": product([3, 1], [0, 1]),
        });
        let mixed = by_head(self.parts[0]);
        let statistics = Element::F32.of(&mixed.axes[..3]);
        let results = self.call("", &[], products, vec![mixed, statistics]);
        vec![self.by_token(results[0]), results[1]]
    }

    /// The gradient of each array.
    pub fn backward(&self) -> Vec<Tensor<'m>> {
        let products = json!({
            "bmm1_grad_gemm1_dot_dimension_numbers": product([2, 1], [0, 1]),
            "bmm1_grad_gemm2_dot_dimension_numbers": product([3, 1], [0, 1]),
            "bmm2_grad_gemm1_dot_dimension_numbers": product([2, 1], [0, 1]),
            "bmm2_grad_gemm2_dot_dimension_numbers": product([3, 3], [0, 2]),
        });
        let like_queries = |x: Tensor<'m>| x.convert(self.parts[0].element()).reshape(&self.parts[0].axes());
        let saved = [self.saved[2], like_queries(self.saved[0]), like_queries(self.saved[1])];
        let results = self.call("Backward", &saved, products, self.parts.map(by_head).to_vec());
        let gradients = Vec::from_iter(results[..3].iter().map(|&gradient| self.by_token(gradient)));
        if self.layer.is_joined { vec![Tensor::concatenate(&gradients, 2)] } else { gradients }
    }

    /// A result as the graph has it, with zeros for the padding.
    fn by_token(&self, result: Tensor<'m>) -> Tensor<'m> {
        let axes = result.axes();
        let axes = [axes[0], axes[2], axes[1] * axes[3]];
        let x = result.transpose(&[0, 2, 1, 3]).reshape(&axes).convert(Element::F32);
        let is_real =
            |lengths: Tensor<'m>| x.module.iota(Element::I32.of(&axes), 1).below(lengths.spread(&axes, [0]));
        self.lengths.map_or(x, |lengths| x.masked(is_real(lengths)))
    }

    fn call(
        &self,
        pass: &str,
        saved: &[Tensor<'m>],
        mut config: Value,
        mut results: Vec<Shape>,
    ) -> Vec<Tensor<'m>> {
        let (queries, axes) = (self.parts[0], self.parts[0].axes());
        config["algorithm"] =
            json!({"math_type": "TENSOR_OP_MATH", "is_cudnn_frontend": true, "workspace_size": 0});
        config["fmha_scale"] = (1.0 / (axes[3] as f64).sqrt()).into();
        config["intermediate_tensor_shape"] = json!({
            "element_type": queries.element().to_string().to_uppercase(),
            "dimensions": [axes[0], axes[2], axes[1], axes[1]],
            "layout": {"minor_to_major": [3, 2, 1, 0]},
            "is_dynamic_dimension": [false, false, false, false],
        });
        config["is_flash_attention"] = true.into();
        config["max_seg_per_batch"] = 1.into();
        config["mask_type"] = match (self.layer.is_padded, self.layer.causal) {
            (false, false) => "NO_MASK",
            (false, true) => "CAUSAL",
            (true, false) => "PADDING",
            (true, true) => "PADDING_CAUSAL",
        }
        .into();
        let operands = [&self.parts[..], saved, self.lengths.as_slice(), self.lengths.as_slice()].concat();
        // The compiler gives this workspace its size.
        results.push(Element::U8.of(&[0]));
        let layout = |order: Vec<usize>| format!("dense<{order:?}> : tensor<{}xindex>", order.len());
        let row_major = |rank: usize| Vec::from_iter((0..rank).rev());
        // Results are indexed by head first, and lie by token first.
        let of_result = |rank: usize| if rank == 4 { vec![3, 1, 2, 0] } else { row_major(rank) };
        let attributes = format!(
            "call_target_name = \"__cudnn$fmhaSoftmax{pass}\", api_version = 2 : i32, backend_config = {:?}, \
             operand_layouts = [{}], result_layouts = [{}]",
            json!({"cudnn_fmha_backend_config": config}).to_string(),
            list(operands.iter().map(|operand| layout(row_major(operand.axes().len())))),
            list(results.iter().map(|result| layout(of_result(result.axes.len())))),
        );
        queries.module.op_with("custom_call", &operands, (&[], &attributes), results)
    }
}

fn by_head(part: Tensor) -> Shape {
    let mut shape = part.shape();
    shape.axes.swap(1, 2);
    shape
}

/// A product of each example and head, whose right operand lies by token.
fn product([left, right]: [usize; 2], left_batch: [usize; 2]) -> Value {
    json!({
        "lhs_contracting_dimensions": [left],
        "rhs_contracting_dimensions": [right],
        "lhs_batch_dimensions": left_batch,
        "rhs_batch_dimensions": [0, 2],
    })
}
