use super::Dataset;
use super::schema::{Cells, Lists, Span, Storage};
use bytemuck::Pod;
use engine_core::Result;
use engine_random::Key;
use ndarray::{Array1, ArrayD, IxDyn};
use std::sync::Arc;

/// Some rows of a dataset, in order. Clones are cheap.
#[derive(Clone, Debug)]
pub struct Split {
    dataset: Dataset,
    name: Arc<str>,
    rows: Arc<[u32]>,
    /// A limit on the windows of a split of documents, and the seed that picks them.
    pub(crate) window_sample: Option<(usize, u64)>,
}

impl Split {
    pub(crate) fn new(dataset: Dataset, name: &str, rows: Arc<[u32]>) -> Self {
        Self { dataset, name: name.into(), rows, window_sample: None }
    }

    /// The dataset that the rows are in.
    pub fn dataset(&self) -> &Dataset {
        &self.dataset
    }

    /// The split's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The number of rows. In a text dataset a row is a whole document.
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// At most `count` examples, picked by `seed` and kept in order.
    pub fn sample(&self, count: usize, seed: u64) -> Self {
        if self.dataset.is_running_text() {
            return Self { window_sample: Some((count, seed)), ..self.clone() };
        }
        Self { rows: Self::pick(&self.rows, count, seed).into(), ..self.clone() }
    }

    pub(crate) fn pick<T: Copy>(items: &[T], count: usize, seed: u64) -> Vec<T> {
        let (key, mut picked) = (Key::new(seed).named("sample"), Vec::new());
        for (index, &item) in items.iter().enumerate() {
            if key.below(index as u64, (items.len() - index) as u64) < (count - picked.len()) as u64 {
                picked.push(item);
            }
        }
        picked
    }

    /// A column of numbers, or of dates as seconds since 1970. A missing value is NaN.
    pub fn numbers(&self, column: &str) -> Result<Array1<f64>> {
        let column = self.dataset.column(column)?;
        match column.storage {
            Storage::Number { cells } | Storage::Date { cells } => Ok(self.cells(cells).collect()),
            _ => Err(column.mismatch("numbers")),
        }
    }

    /// A column of categories, texts or documents.
    pub fn strings(&self, column: &str) -> Result<Vec<Option<&str>>> {
        let column = self.dataset.column(column)?;
        match &column.storage {
            Storage::Category { cells, names: strings, .. } | Storage::Text { cells, texts: strings } => {
                Ok(self
                    .cells(*cells)
                    .map(|cell| (!cell.is_nan()).then(|| self.dataset.string(strings, cell as usize)))
                    .collect())
            }
            Storage::Document { texts, .. } => {
                Ok(self.rows.iter().map(|&row| Some(self.dataset.string(texts, row as usize))).collect())
            }
            _ => Err(column.mismatch("categories or texts")),
        }
    }

    /// A copy of a column of images (rows x height x width x channels) or masks (rows x height x width).
    pub fn pixels(&self, column: &str) -> Result<ArrayD<u8>> {
        let column = self.dataset.column(column)?;
        match &column.storage {
            Storage::Image { shape, pixels } => self.gather(pixels, shape),
            Storage::Mask { shape, pixels, .. } => self.gather(pixels, shape),
            _ => Err(column.mismatch("images or masks")),
        }
    }

    /// A copy of a column of arrays.
    pub fn arrays(&self, column: &str) -> Result<ArrayD<f32>> {
        let column = self.dataset.column(column)?;
        match &column.storage {
            Storage::Array { shape, values, .. } => self.gather(values, shape),
            Storage::Doubles { shape, values } => Ok(self.gather::<f64>(values, shape)?.mapv(|x| x as f32)),
            _ => Err(column.mismatch("arrays")),
        }
    }

    /// One example of a column of arrays, in whichever precision it is stored.
    #[inline]
    pub(crate) fn array_row(&self, storage: &Storage, example: usize) -> impl Iterator<Item = f64> + use<'_> {
        let width = storage.array_width().unwrap_or(0);
        let (floats, doubles): (&[f32], &[f64]) = match storage {
            Storage::Array { values, .. } => (self.example(values, width, example), &[]),
            Storage::Doubles { values, .. } => (&[], self.example(values, width, example)),
            _ => (&[], &[]),
        };
        floats.iter().map(|&x| f64::from(x)).chain(doubles.iter().copied())
    }

    pub(super) fn gather<T: Pod>(&self, span: &Span, shape: &[usize]) -> Result<ArrayD<T>> {
        let mut values = Vec::new();
        (0..self.len())
            .for_each(|example| values.extend(self.example::<T>(span, shape.iter().product(), example)));
        Ok(ArrayD::from_shape_vec(IxDyn(&[&[self.len()], shape].concat()), values)?)
    }

    /// Each example's row in the dataset.
    pub(crate) fn rows(&self) -> &[u32] {
        &self.rows
    }

    pub(crate) fn cells(&self, cells: Cells) -> impl Iterator<Item = f64> {
        let cell = self.dataset.cell_reader();
        self.rows.iter().map(move |&row| cell(cells, row))
    }

    /// How many rows have each of a column's categories.
    pub(crate) fn category_counts(&self, cells: Cells, names: &Lists) -> Vec<usize> {
        let mut counts = vec![0; self.dataset.list_count(names)];
        for cell in self.cells(cells).filter(|cell| !cell.is_nan()) {
            if let Some(count) = counts.get_mut(cell as usize) {
                *count += 1;
            }
        }
        counts
    }

    /// One example of a column that has `size` items in each row.
    #[inline]
    pub(crate) fn example<T: Pod>(&self, span: &Span, size: usize, example: usize) -> &[T] {
        &self.dataset.slice(span)[self.rows[example] as usize * size..][..size]
    }
}
