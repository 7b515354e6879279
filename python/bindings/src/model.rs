//! A loaded model. It computes with the GIL released, and takes that only to look for Ctrl-C.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use engine_api::address;
use engine_core::{Error, Result, ResultExt};
use engine_data::{Dataset, InputKind, Reading, TargetKind};
use engine_models::ReadyModel;
use engine_models::predict::{Answers, Cell, Prediction, Predictor};
use engine_python::preparation::Preparation;
use numpy::{Element, IntoPyArray, PyArray1, PyReadonlyArray2, PyUntypedArrayMethods};
use pyo3::prelude::*;
use serde_json::json;

use crate::OrRaise;
use crate::workspace::Workspace;

const LOOK_EVERY: Duration = Duration::from_millis(100);

type Array<'py, T> = Bound<'py, PyArray1<T>>;
/// The fields of [`Answers`], with a letter for each kind of cell, and then the notes and the files of the input.
type Found<'py> =
    (String, Array<'py, f32>, Array<'py, f64>, Array<'py, u32>, Vec<String>, Array<'py, u8>, About);
type About = (Vec<String>, Vec<String>);
type GoOn<'a> = &'a mut dyn FnMut() -> Result<()>;

#[pyclass(frozen)]
pub(crate) struct Model {
    predictor: Predictor,
    preparation: Option<Preparation>,
}

#[derive(FromPyObject)]
enum Numbers<'py> {
    Single(PyReadonlyArray2<'py, f32>),
    Double(PyReadonlyArray2<'py, f64>),
}

#[pymethods]
impl Model {
    #[new]
    fn new(
        py: Python,
        workspace: &Workspace,
        address: &str,
        head: Option<&str>,
        trust_code: bool,
        precision: &str,
    ) -> PyResult<Self> {
        let open = || -> Result<_> {
            let precision = engine_core::config::parse(&precision.into()).at("precision")?;
            let (folder, is_result) = address::model_or_checkpoint(&workspace.0, address)?;
            let trust = |it: Preparation| it.require_trust(is_result || trust_code, "pass `trust_code=True`");
            let preparation = Preparation::of(&folder).map(trust).transpose()?;
            Ok(Self {
                predictor: Predictor::new(
                    ReadyModel::open(&folder, head, &workspace.0.registry)?,
                    precision,
                )?,
                preparation,
            })
        };
        py.detach(open).or_raise()
    }

    /// What it takes and gives, as JSON.
    fn describe(&self) -> String {
        let head = self.predictor.model().head();
        let (preprocessing, target) = (&head.preprocessing, &head.signature.target);
        let mask =
            if let TargetKind::Pixels { height, width, .. } = target { Some([height, width]) } else { None };
        let takes_image =
            matches!(&head.signature.inputs[..], [input] if matches!(input.kind, InputKind::Image { .. }));
        json!({
            "labels": target.labels(), "width": preprocessing.matrix_width(), "columns": preprocessing.number_columns(),
            "targets": preprocessing.target_columns(), "mask": mask, "is_multi_label": matches!(target, TargetKind::MultiLabel { .. }),
            "takes_photos": takes_image && preprocessing.image_statistics().is_some(),
            "has_columns": head.signature.inputs.iter().any(|input| matches!(input.kind, InputKind::Features { .. })),
"preparation": self.preparation.as_ref().map(Preparation::folder),
        })
        .to_string()
    }

    fn columns(&self, top: Option<usize>) -> PyResult<Vec<String>> {
        let head = self.predictor.model().head();
        head.task.columns(head, top).or_raise()
    }

    fn of_matrix<'py>(
        &self,
        py: Python<'py>,
        rows: Numbers<'py>,
        top: Option<usize>,
    ) -> PyResult<Found<'py>> {
        match rows {
            Numbers::Single(rows) => self.of_numbers(py, rows, top),
            Numbers::Double(rows) => self.of_numbers(py, rows, top),
        }
    }

    fn of_texts<'py>(&self, py: Python<'py>, texts: Vec<String>, top: Option<usize>) -> PyResult<Found<'py>> {
        self.of_input(py, top, |model| {
            Prediction::of_split(model, Dataset::from_texts(&texts, &model.head().preprocessing)?)
        })
    }

    fn of_path<'py>(&self, py: Python<'py>, path: PathBuf, top: Option<usize>) -> PyResult<Found<'py>> {
        self.of_input(py, top, |model| Prediction::of_path(model, &path, &Reading::default()))
    }
}

impl Model {
    fn of_numbers<'py, T: Element + Copy + Into<f64> + Sync>(
        &self,
        py: Python<'py>,
        rows: PyReadonlyArray2<T>,
        top: Option<usize>,
    ) -> PyResult<Found<'py>> {
        let values = rows.as_slice().ok().filter(|_| rows.is_c_contiguous());
        let matrix =
            (values.ok_or_else(|| Error::new("the rows are not contiguous")).or_raise()?, rows.shape()[1]);
        detached(py, |go_on| Ok((self.predictor.of_matrix(matrix, top, go_on)?, About::default())))
    }

    fn of_input<'py>(
        &self,
        py: Python<'py>,
        top: Option<usize>,
        read: impl FnOnce(&ReadyModel) -> Result<Prediction<'_>> + Send,
    ) -> PyResult<Found<'py>> {
        detached(py, |go_on| {
            let input = read(self.predictor.model())?;
            let files = input.files().into_iter().flatten().map(str::to_owned).collect();
            Ok((self.predictor.of(&input, top, go_on)?, (input.notes().to_vec(), files)))
        })
    }
}

fn detached<'py>(
    py: Python<'py>,
    work: impl FnOnce(GoOn) -> Result<(Answers, About)> + Send,
) -> PyResult<Found<'py>> {
    let (mut looked, mut signal) = (Instant::now(), Ok(()));
    let mut go_on = || {
        if looked.elapsed() > LOOK_EVERY {
            (signal, looked) = (Python::attach(|py| py.check_signals()), Instant::now());
        }
        if signal.is_ok() { Ok(()) } else { Err(Error::interrupted()) }
    };
    let found = py.detach(|| work(&mut go_on));
    let (Answers { cells, numbers, exact, texts, others, masks }, about) =
        signal.and_then(|()| found.or_raise())?;
    let letter = |cell: &Cell| match cell {
        Cell::Number => 'n',
        Cell::Exact => 'e',
        Cell::Text => 't',
        Cell::Mask => 'm',
    };
    let cells = cells.iter().map(letter).collect();
    Ok((
        cells,
        numbers.into_pyarray(py),
        exact.into_pyarray(py),
        texts.into_pyarray(py),
        others,
        masks.into_pyarray(py),
        about,
    ))
}
