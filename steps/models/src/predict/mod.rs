//! A model's answers for new input, in the order of the input.

mod answers;
mod masks;
mod resident;
mod rows;
mod step;

use std::io::Write;
use std::num::NonZeroUsize;
use std::path::Path;

use engine_core::{Error, Result};
use engine_data::{Dataloader, Dataset, DefaultDataloader, Loader, Purpose, Reading, Split, TargetKind};
use engine_nn::Precision;
use engine_train::backend::Backend;
use engine_train::{Head, Inference};

use self::answers::Answer;
use self::masks::Masks;
pub use self::resident::{Answers, Cell, Predictor};
pub use self::rows::Format;
use self::rows::Rows;
pub(crate) use self::step::Predict;
use crate::ReadyModel;

/// Input that has been read and checked against a model.
pub struct Prediction<'a> {
    model: &'a ReadyModel,
    split: Split,
    loader: Box<dyn Loader>,
    /// Whether the examples came from the files of a folder, and so have names.
    has_files: bool,
    notes: Vec<String>,
}

/// How and where predictions are written.
pub struct Destination<'a> {
    /// The format of the rows.
    pub format: Format,
    /// Gives only this many of the likeliest classes, in place of a probability for each.
    pub top: Option<NonZeroUsize>,
    /// The folder for masks, which only a model that predicts them needs.
    pub masks: Option<&'a Path>,
    /// What the model's products are rounded to.
    pub precision: Precision,
    /// The cores to use.
    pub cores: usize,
    /// The most bytes to plan with.
    pub memory: u64,
}

impl<'a> Prediction<'a> {
    /// Reads a table, a text file, an image, a folder of images or arrays, as the model needs.
    pub fn of_path(model: &'a ReadyModel, path: &Path, reading: &Reading) -> Result<Self> {
        model.head().task.columns(model.head(), None)?;
        let input = Dataset::from_input(path, &model.head().preprocessing, reading)?;
        let prediction = Self::of_split(model, input)?;
        // A lone file's name does not count in a step's ID, so it must not reach the result.
        Ok(Self { has_files: prediction.has_files && path.is_dir(), ..prediction })
    }

    /// Takes the rows of a dataset, whose targets are not looked at.
    pub fn of_split(model: &'a ReadyModel, split: Split) -> Result<Self> {
        let head = model.head();
        let dataloader = DefaultDataloader::with_batch_size(head.inference_batch_size());
        let loader = dataloader.build(&split, &head.preprocessing, Purpose::Predict)?;
        let notes = [split.skipped(), loader.notes().into()].concat();
        Ok(Self { model, has_files: split.files().is_some(), notes, split, loader })
    }

    /// The number of examples.
    pub fn examples(&self) -> usize {
        self.split.len()
    }

    /// The name of each example's file, if they came from a folder.
    pub fn files(&self) -> Option<Vec<&str>> {
        self.split.files().filter(|_| self.has_files)
    }

    /// What the user should know, such as how many categories the model has never seen.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Checks that `to` suits what the model predicts.
    pub fn check(&self, to: &Destination) -> Result<()> {
        let head = self.model.head();
        if matches!(head.signature.target, TargetKind::Pixels { .. }) && to.masks.is_none() {
            return Err(Error::new("this model predicts masks").hint("name a folder for them with --masks"));
        }
        head.task.columns(head, to.top.map(NonZeroUsize::get)).map(drop)
    }

    /// Writes a row for each example to `sink`, and tells `advance` how many each batch had. Without a `gpu`,
    /// the model runs on the CPU.
    pub fn write_on(
        &self,
        gpu: Option<Box<dyn Backend>>,
        to: &Destination,
        sink: &mut dyn Write,
        mut advance: impl FnMut(usize) -> Result<()>,
    ) -> Result<()> {
        self.check(to)?;
        let (head, top) = (self.model.head(), to.top.map(NonZeroUsize::get));
        let target = &head.signature.target;
        let files = self.files();
        let columns =
            [Vec::from_iter(files.is_some().then(|| "file".into())), head.task.columns(head, top)?].concat();
        let masks = match (target, to.masks) {
            (TargetKind::Pixels { labels, height, width }, Some(folder)) => Some(Masks::new(
                folder,
                &self.split,
                files.as_deref(),
                [*height, *width, labels.len()],
                head.preprocessing.mask_style(),
            )?),
            _ => None,
        };

        let convert = |batch: u64, outputs: &mut [f32]| {
            let (first, count) =
                (batch as usize * head.inference_batch_size(), self.loader.shape(batch).rows);
            let (mut rows, each) = (Rows::new(to.format, &columns), outputs.len() / count);
            for (example, outputs) in (first..).zip(outputs.chunks_exact_mut(each)) {
                require_finite(head, outputs, example)?;
                rows.cells = 0;
                files.iter().for_each(|files| rows.text(files[example]));
                let mut answer = Answer { rows: &mut rows, masks: masks.as_ref(), example, outcome: Ok(()) };
                head.task.predict(head, outputs, top, &mut answer);
                answer.outcome?;
                if rows.cells != columns.len() {
                    let (task, cells, columns) = (head.task.type_name(), rows.cells, columns.len());
                    return Err(Error::new(format!(
                        "the task `{task}` wrote {cells} cells for {columns} columns"
                    )));
                }
            }
            Ok((count, rows.bytes))
        };
        sink.write_all(&Rows::new(to.format, &columns).header())?;
        let ReadyModel { network, weights, head } = self.model;
        Inference {
            network,
            head: *head,
            weights,
            precision: to.precision,
            cores: to.cores,
            memory: to.memory,
        }
        .predict_on(gpu, &*self.loader, convert, |converted| {
            let (count, bytes) = converted?;
            sink.write_all(&bytes)?;
            advance(count)
        })?;
        Ok(sink.flush()?)
    }
}

fn require_finite(head: &Head, outputs: &[f32], example: usize) -> Result<()> {
    let is_finite = match head.signature.target {
        TargetKind::Values { .. } => head.unscaled(outputs).all(|output| (output as f32).is_finite()),
        // Without an early exit, this is done in vectors.
        _ => outputs.iter().fold(true, |all, output| all & output.is_finite()),
    };
    if !is_finite {
        let error = Error::new(format!("the model's output for example {} is not finite", example + 1));
        return Err(error.hint("look for a value that is far beyond those it was trained on"));
    }
    Ok(())
}
