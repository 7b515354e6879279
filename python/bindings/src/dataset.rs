//! The columns of a dataset's splits, as arrays.

use std::path::PathBuf;

use engine_data::{Dataset, Values};
use numpy::IntoPyArray;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use crate::OrRaise;

#[pyclass(frozen)]
pub(crate) struct Split(engine_data::Split);

#[pyfunction]
pub(crate) fn open_dataset(py: Python, folder: PathBuf) -> PyResult<Vec<(String, Split)>> {
    let dataset = py.detach(|| Dataset::open(&folder)).or_raise()?;
    dataset.split_names().map(|name| Ok((name.to_owned(), Split(dataset.split(name).or_raise()?)))).collect()
}

#[pymethods]
impl Split {
    fn __len__(&self) -> usize {
        self.0.len()
    }

    /// All of them, the inputs and the targets.
    fn names(&self) -> (Vec<&str>, Vec<&str>, Vec<&str>) {
        let dataset = self.0.dataset();
        (dataset.column_names().collect(), dataset.input_names().collect(), self.0.target_names().collect())
    }

    /// Its kind, its values, and the names of its categories.
    fn column<'py>(
        &self,
        py: Python<'py>,
        name: &str,
    ) -> PyResult<(&'static str, Bound<'py, PyAny>, Vec<&str>)> {
        let (kind, values, names) = match py.detach(|| self.0.values(name)).or_raise()? {
            Values::Numbers(values) => ("numbers", values.into_pyarray(py).into_any(), Vec::new()),
            Values::Dates(values) => ("dates", values.into_pyarray(py).into_any(), Vec::new()),
            Values::Categories(codes, names) => ("categories", codes.into_pyarray(py).into_any(), names),
            Values::Texts(texts) => ("texts", texts.into_bound_py_any(py)?, Vec::new()),
            Values::Images(pixels) => ("images", pixels.into_pyarray(py).into_any(), Vec::new()),
            Values::Masks(pixels) => ("masks", pixels.into_pyarray(py).into_any(), Vec::new()),
            Values::Arrays(values) => ("numbers", values.into_pyarray(py).into_any(), Vec::new()),
            Values::Tokens(ids) => ("tokens", ids.into_pyarray(py).into_any(), Vec::new()),
        };
        Ok((kind, values, names))
    }
}
