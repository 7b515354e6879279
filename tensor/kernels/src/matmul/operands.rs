//! The matrices of a product, as views of flat memory.

use super::Axis;
use crate::LANES;

/// The left factor. It is read a number at a time, so any layout will do.
#[derive(Clone, Copy)]
pub struct Left<'a> {
    /// The numbers.
    pub data: &'a [f32],
    /// Where each row starts.
    pub rows: Axis,
    /// Where each term lies from the start of its row.
    pub depth: Axis,
}

impl<'a> Left<'a> {
    /// A matrix whose rows start `stride` apart.
    pub fn rows(data: &'a [f32], [rows, depth]: [usize; 2], stride: usize) -> Self {
        Self { data, rows: Axis::new(rows, stride), depth: Axis::new(depth, 1) }
    }

    /// Its transpose.
    pub fn transposed(self) -> Self {
        Self { data: self.data, rows: self.depth, depth: self.rows }
    }
}

/// The right factor. It is read a vector of columns at a time.
#[derive(Clone, Copy)]
pub struct Right<'a> {
    pub(super) data: &'a [f32],
    pub(super) depth: usize,
    pub(super) columns: usize,
    pub(super) layout: Layout,
}

#[derive(Clone, Copy)]
pub(super) enum Layout {
    Panels { panel_stride: usize },
    Rows { stride: usize },
    Columns { stride: usize, depth: Axis },
}

/// The length of a `depth` by `columns` matrix stored as panels.
pub fn panels_len(depth: usize, columns: usize) -> usize {
    depth * columns.next_multiple_of(LANES)
}

/// Where an element of a matrix with `depth` rows lies when that is stored as panels.
pub fn panel_offset(depth: usize, row: usize, column: usize) -> usize {
    (column / LANES * depth + row) * LANES + column % LANES
}

impl<'a> Right<'a> {
    /// A matrix stored as panels: strips of 16 columns, each row by row, the last padded with zeros.
    /// Products read this layout as it stands, so weights are kept in it.
    pub fn panels(data: &'a [f32], [depth, columns]: [usize; 2]) -> Self {
        Self::rows_of_panels(data, depth, [depth, columns])
    }

    /// The first `depth` rows of a matrix of `all_rows` that is stored as panels.
    pub(crate) fn rows_of_panels(data: &'a [f32], all_rows: usize, [depth, columns]: [usize; 2]) -> Self {
        Self { data, depth, columns, layout: Layout::Panels { panel_stride: all_rows * LANES } }
    }

    /// The transpose of a matrix of this size that is stored as panels.
    pub fn transposed_panels(data: &'a [f32], [rows, columns]: [usize; 2]) -> Self {
        Self::transposed_rows_of_panels(data, rows, [rows, columns])
    }

    /// The transpose of the first `rows` rows of a matrix of `all_rows` that is stored as panels.
    pub(crate) fn transposed_rows_of_panels(
        data: &'a [f32],
        all_rows: usize,
        [rows, columns]: [usize; 2],
    ) -> Self {
        let depth =
            Axis::new(LANES, 1).repeated(columns.div_ceil(LANES), all_rows * LANES).truncated(columns);
        Self { data, depth: columns, columns: rows, layout: Layout::Columns { stride: LANES, depth } }
    }

    /// A matrix whose rows start `stride` apart.
    pub fn rows(data: &'a [f32], [depth, columns]: [usize; 2], stride: usize) -> Self {
        Self { data, depth, columns, layout: Layout::Rows { stride } }
    }

    /// A matrix whose columns start `stride` apart.
    pub fn columns(data: &'a [f32], [depth, columns]: [usize; 2], stride: usize) -> Self {
        Self { data, depth, columns, layout: Layout::Columns { stride, depth: Axis::new(depth, 1) } }
    }

    /// Its transpose.
    pub(super) fn transposed(self) -> Left<'a> {
        let (rows, depth) = match self.layout {
            Layout::Panels { panel_stride } => {
                let columns = Axis::new(LANES, 1).repeated(self.columns.div_ceil(LANES), panel_stride);
                (columns.truncated(self.columns), Axis::new(self.depth, LANES))
            }
            Layout::Rows { stride } => (Axis::new(self.columns, 1), Axis::new(self.depth, stride)),
            Layout::Columns { stride, depth } => (Axis::new(self.columns, stride), depth),
        };
        Left { data: self.data, rows, depth }
    }
}

/// Where a product goes.
pub struct Output<'a> {
    pub(super) data: &'a mut [f32],
    pub(super) rows: Option<Axis>,
    pub(super) accumulate: bool,
}

impl<'a> Output<'a> {
    /// Rows that start at the positions of `rows`.
    pub fn rows(data: &'a mut [f32], rows: Axis) -> Self {
        Self { data, rows: Some(rows), accumulate: false }
    }

    /// Panels, as [`Right::panels`] reads them. The padding is written too.
    pub fn panels(data: &'a mut [f32]) -> Self {
        Self { data, rows: None, accumulate: false }
    }

    /// Adds to what is there instead of replacing it, if `accumulate`.
    pub fn accumulating(self, accumulate: bool) -> Self {
        Self { accumulate, ..self }
    }
}
