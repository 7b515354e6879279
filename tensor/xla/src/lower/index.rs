//! Operations that take or give positions along an axis.

use engine_backend::{Error, Result};

use crate::hlo::{Element, Tensor, list};

/// Up to here, a product with one-hot rows is the quickest way to add up an embedding's gradient in a fixed order.
const MOST_ONE_HOT_ENTRIES: usize = 1024;

pub fn is_inside(indices: Tensor, len: usize) -> Tensor {
    indices.like(0.0).at_most(indices) & indices.below(indices.like(len as f64))
}

/// Where each of `indices` along `axis` points in a flattened tensor that has these `axes`.
fn flat_places<'m>(indices: Tensor<'m>, axis: usize, axes: &[usize]) -> Result<Tensor<'m>> {
    if engine_ir::count(axes) > i32::MAX as usize {
        return Err(Error::new(format!(
            "it indexes a tensor of shape {axes:?}, which has 2^31 numbers or more"
        )));
    }
    Ok((0..axes.len()).fold(indices.like(0.0), |places, other| {
        let position = if other == axis { indices } else { indices.module.iota(indices.shape(), other) };
        places * indices.like(axes[other] as f64) + position
    }))
}

pub fn gather<'m>(x: Tensor<'m>, axis: usize, indices: Tensor<'m>) -> Result<Tensor<'m>> {
    let axes = x.axes();
    Ok(x.flatten().take(flat_places(indices, axis, &axes)?).masked(is_inside(indices, axes[axis])))
}

/// An embedding.
pub fn rows<'m>(table: Tensor<'m>, ids: Tensor<'m>) -> Tensor<'m> {
    let found = table.take(ids);
    found.masked(is_inside(ids, table.axes()[0]).spread(&found.axes(), 0..ids.axes().len()))
}

pub fn scatter_add<'m>(
    terms: Tensor<'m>,
    axis: usize,
    indices: Tensor<'m>,
    axes: &[usize],
) -> Result<Tensor<'m>> {
    let places = is_inside(indices, axes[axis]).select(flat_places(indices, axis, axes)?, indices.like(-1.0));
    Ok(scatter(terms.flatten(), places.flatten(), engine_ir::count(axes)).reshape(axes))
}

/// The gradient of an embedding whose table has these `axes`.
pub fn add_rows<'m>(upstream: Tensor<'m>, ids: Tensor<'m>, axes: &[usize]) -> Tensor<'m> {
    let (module, entries, tokens) = (ids.module, axes[0], ids.len());
    let (upstream, ids) = (upstream.reshape(&[tokens, axes[1]]), ids.flatten());
    if entries > MOST_ONE_HOT_ENTRIES {
        return scatter(upstream, ids, entries);
    }
    let hits = module.iota(Element::I32.of(&[entries, tokens]), 0).equals(ids).convert(Element::F32);
    let attributes = super::products::dot_attributes(0, [1, 0], "HIGHEST");
    module.op("dot_general", &[hits, upstream], &attributes, Element::F32.of(axes))
}

/// Adds each row of `terms` at its place among `len` rows of zeros. A place outside them drops its row.
fn scatter<'m>(terms: Tensor<'m>, places: Tensor<'m>, len: usize) -> Tensor<'m> {
    let shape = terms.element().of(&[&[len], &terms.axes()[1..]].concat());
    let attributes = format!(
        "scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [{}], inserted_window_dims = [0], \
         scatter_dims_to_operand_dims = [0], index_vector_dim = 1>",
        list(1..shape.axes.len()),
    );
    let operands = [terms.module.zeros(&shape), places, terms];
    terms.module.op_with("scatter", &operands, (&[terms.combiner("add")], &attributes), vec![shape])[0]
}

pub fn cumulative_sum(x: Tensor, axis: usize, reverse: bool) -> Tensor {
    let axes = x.axes();
    let reach = if reverse { [0, axes[axis] - 1] } else { [axes[axis] - 1, 0] };
    let padding = (0..axes.len()).map(|other| format!("{:?}", if other == axis { reach } else { [0; 2] }));
    let attributes = format!(
        "window_dimensions = {}, padding = dense<[{}]> : tensor<{}x2xi64>",
        x.along(axis, axes[axis], 1),
        list(padding),
        axes.len()
    );
    x.module.op_with("reduce_window", &[x, x.like(0.0)], (&[x.combiner("add")], &attributes), vec![x.shape()])
        [0]
}

/// The values and their positions.
pub fn top_k(x: Tensor, axis: usize, k: usize) -> Vec<Tensor> {
    let (module, positions) = (x.module, x.module.iota(Element::I32.of(&x.axes()), axis));
    if k == 1 {
        // The maximum is NaN if any element is.
        let largest = x.reduce_keeping("maximum", axis..axis + 1);
        let candidates = (x.equals(largest) | x.differs(x)).select(positions, positions.like(f64::INFINITY));
        return vec![largest, candidates.reduce_keeping("minimum", axis..axis + 1)];
    }
    let scalars = [x.element(), x.element(), Element::I32, Element::I32].map(|element| element.of(&[]));
    let comes_first = module.region(scalars, |pairs| {
        let (a, b) = (pairs[0], pairs[1]);
        vec![b.below(a) | (a.differs(a) & b.equals(b))]
    });
    let details = (&[comes_first][..], &*format!("dimension = {axis} : i64, is_stable = true"));
    let sorted = module.op_with("sort", &[x, positions], details, vec![x.shape(), positions.shape()]);
    sorted.into_iter().map(|all| all.slice(axis, 0..k)).collect()
}
