//! Scaled dot-product attention.

use engine_ir::{Attention, DType, Qkv, Reduction, Result};

use super::Lowering::One;
use super::Table;
use super::layers::{matmul, softmax};
use super::random::dropout;
use super::reduce::reduce;
use crate::Tensor;
use crate::call::Call;
use crate::formula::map;
use crate::tensor::shaped;

pub(super) const OPS: Table = &[("scaled_dot_product_attention", One(attention))];

/// The kernel's order of PyTorch's `[examples, heads, tokens, width]`.
const BY_TOKEN: [usize; 4] = [0, 2, 1, 3];

/// The tracer has replaced a mask that is causal by `is_causal`, and one that hides padding by `lengths`.
fn attention(call: &mut Call) -> Result<Tensor> {
    let [mut query, key, value] = [call.tensor("query")?, call.tensor("key")?, call.tensor("value")?];
    call.graph
        .require([&query, &key, &value].iter().all(|it| it.rank() > 1), || "attention needs tokens".into())?;
    let usual = 1.0 / (query.shape[query.rank() - 1] as f64).sqrt();
    let (scale, rate) = (call.number_or("scale", usual)?, call.number("dropout_p")?);
    let fits = match (&query.shape[..], &key.shape[..]) {
        (&[examples, heads, tokens, width], &[_, key_heads, ..]) => {
            key.shape == [examples, key_heads, tokens, width]
                && value.shape == key.shape
                && heads % key_heads == 0
        }
        _ => false,
    };
    if !fits || call.has("attn_mask") || rate >= 1.0 || rate > 0.0 && !call.graph.training() {
        let query = map(call.graph, [&query], |[x]| x.scale(scale))?;
        return by_parts(call, [query, key, value], rate);
    }
    if (scale / usual - 1.0).abs() > 1e-7 {
        query = map(call.graph, [&query], |[x]| x.scale(scale / usual))?;
    }
    let lengths = call.optional("lengths").map(|it| it.to_value(call.graph)).transpose()?;
    let (key_heads, causal) = (key.shape[1], call.flag("is_causal"));
    let settings =
        Attention { key_heads, causal, lengths, dropout: rate as f32, ..Attention::new(query.shape[1]) };
    let mixed = arrays(call, [&query, &key, &value]).and_then(|qkv| call.graph.attention(qkv, settings))?;
    Ok(Tensor::lying(mixed, &BY_TOKEN.map(|axis| query.shape[axis]), &BY_TOKEN))
}

/// As one array if they are the columns of one, so that neither they nor their gradients are copied.
fn arrays(call: &mut Call, all: [&Tensor; 3]) -> Result<Qkv> {
    let (examples, tokens) = (all[0].shape[0], all[0].shape[2]);
    let origins = all.map(|it| {
        call.origins.columns.get(&it.value).filter(|_| it.lies_in(&BY_TOKEN) && it.held() == it.shape)
    });
    if let [Some((whole, queries, width)), Some(keys), Some(values)] = origins
        && [keys, values].iter().all(|(other, _, own)| (other, own) == (whole, width))
        && [queries.start, queries.end, keys.1.end, values.1.end] == [0, keys.1.start, values.1.start, *width]
        && call.graph.len(*whole) == examples * tokens * width
    {
        return shaped(call.graph, *whole, &[examples, tokens, *width]).map(Qkv::Joined);
    }
    let [queries, keys, values] = all.map(|it| {
        let dense = it.dense(call.graph, &BY_TOKEN)?;
        shaped(call.graph, dense.value, &[examples, tokens, it.shape[1] * it.shape[3]])
    });
    Ok(Qkv::Apart([queries?, keys?, values?]))
}

/// For any mask, bias and lengths. A query that sees no key gives zeros.
fn by_parts(call: &mut Call, [query, key, value]: [Tensor; 3], rate: f64) -> Result<Tensor> {
    let [key, value] = [share_heads(call, key, &query)?, share_heads(call, value, &query)?];
    let mut scores = matmul(call, &query, &key.moved(key.rank() - 1, key.rank() - 2))?;
    let last = scores.rank() - 1;
    let [queries, keys] = [last - 1, last].map(|axis| {
        let positions = call.graph.iota(scores.shape[axis]);
        call.wrap(positions).with_rank(last + 1).moved(last, axis)
    });
    let mut masks = Vec::from_iter(call.optional("attn_mask"));
    if call.flag("is_causal") {
        masks.push(map(call.graph, [&keys, &queries], |[key, query]| key.at_most(query))?);
    }
    if let Some(lengths) = call.optional("lengths") {
        masks.push(map(call.graph, [&keys, &lengths.with_rank(4).moved(3, 0)], |[key, length]| {
            key.below(length)
        })?);
    }
    let mut bias = Tensor::full(call.graph, DType::F32, &vec![1; last + 1], 0.0);
    for mask in &masks {
        bias = map(call.graph, [mask, &bias], |[mask, bias]| {
            if mask.dtype() == DType::Bool { bias.unless(!mask, f64::NEG_INFINITY) } else { bias + mask }
        })?;
    }
    let peaks = map(call.graph, [&bias], |[bias]| bias.detach())
        .and_then(|it| reduce(call.graph, &it, Reduction::Max, &[last]))?;
    let is_blind = map(call.graph, [&peaks], |[peak]| peak.equals(f64::NEG_INFINITY))?;
    if !masks.is_empty() {
        scores = map(call.graph, [&scores, &bias, &is_blind], |[score, bias, is_blind]| {
            score + bias.unless(is_blind, 0.0)
        })?;
    }
    let weights = softmax(call.graph, &scores, last).and_then(|weights| dropout(call, &weights, rate))?;
    let mixed = matmul(call, &weights, &value)?;
    if masks.is_empty() {
        Ok(mixed)
    } else {
        map(call.graph, [&mixed, &is_blind], |[x, is_blind]| x.unless(is_blind, 0.0))
    }
}

/// Repeats each head of the keys or values for the query heads that share it.
fn share_heads(call: &mut Call, x: Tensor, query: &Tensor) -> Result<Tensor> {
    let (Some(axis), Some(theirs)) = (x.rank().checked_sub(3), query.rank().checked_sub(3)) else {
        return Ok(x);
    };
    if !call.flag("enable_gqa") {
        return Ok(x);
    }
    let (apart, mut shape) = (x.with_rank(x.rank() + 1).moved(0, axis + 1), x.shape.clone());
    let mut repeated = apart.shape.clone();
    (repeated[axis + 1], shape[axis]) = (query.shape[theirs] / x.shape[axis], query.shape[theirs]);
    apart.expand(call.graph, &repeated)?.reshape(call.graph, &shape)
}
