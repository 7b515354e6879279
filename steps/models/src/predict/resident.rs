//! A model that stays in memory, and answers into memory.

use std::collections::HashMap;
use std::sync::Mutex;

use engine_core::{Result, machine};
use engine_data::{Loader, Matrix};
use engine_nn::Precision;
use engine_train::task::Cells;
use engine_train::{Head, Inference, Session};

use super::{Prediction, require_finite};
use crate::ReadyModel;

type Shared<'a> = Mutex<Session<'a>>;

self_cell::self_cell!(
    struct Resident {
        owner: ReadyModel,
        #[not_covariant]
        dependent: Shared,
    }
);

/// It answers a few rows in microseconds, and many on all cores. Any thread may call it.
pub struct Predictor {
    resident: Resident,
    precision: Precision,
    /// The position of each label.
    labels: HashMap<String, u32>,
}

/// Which list of [`Answers`] a column is in.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Cell {
    Number,
    Exact,
    Text,
    Mask,
}

/// The cells that `engine predict` would write. Each list has one row after another.
#[derive(Default)]
pub struct Answers {
    /// The kind of each column.
    pub cells: Vec<Cell>,
    /// The numbers.
    pub numbers: Vec<f32>,
    /// Those with all the digits of an `f64`.
    pub exact: Vec<f64>,
    /// Each text's position among the model's labels, and after those among `others`.
    pub texts: Vec<u32>,
    /// The texts that are no label.
    pub others: Vec<String>,
    /// The class of each pixel.
    pub masks: Vec<u8>,
}

struct Writer<'a> {
    answers: Answers,
    labels: &'a HashMap<String, u32>,
    is_first_row: bool,
}

impl Writer<'_> {
    fn next(&mut self, cell: Cell) -> &mut Answers {
        if self.is_first_row {
            self.answers.cells.push(cell);
        }
        &mut self.answers
    }
}

impl Cells for Writer<'_> {
    fn number(&mut self, value: f32) {
        self.next(Cell::Number).numbers.push(value);
    }

    fn exact_number(&mut self, value: f64) {
        self.next(Cell::Exact).exact.push(value);
    }

    fn text(&mut self, text: &str) {
        let position = self.labels.get(text).copied().unwrap_or_else(|| {
            self.answers.others.push(text.to_owned());
            (self.labels.len() + self.answers.others.len() - 1) as u32
        });
        self.next(Cell::Text).texts.push(position);
    }

    fn list(&mut self, items: &[&str]) {
        self.text(&items.join(";"));
    }

    fn mask(&mut self, classes: &[usize]) {
        self.next(Cell::Mask).masks.extend(classes.iter().map(|&class| class as u8));
    }
}

fn inference(model: &ReadyModel, precision: Precision, cores: usize, memory: u64) -> Inference<'_> {
    Inference { network: &model.network, head: model.head, weights: &model.weights, precision, cores, memory }
}

impl Predictor {
    /// It is an error for a model that has no predictions, such as a language model.
    pub fn new(model: ReadyModel, precision: Precision) -> Result<Self> {
        let head = model.head();
        head.task.columns(head, None)?;
        let labels = head.signature.target.labels().iter().cloned().zip(0..).collect();
        let resident = Resident::try_new(model, |model| {
            Session::new(inference(model, precision, machine::cores(), u64::MAX)).map(Mutex::new)
        })?;
        Ok(Self { resident, labels, precision })
    }

    /// The model.
    pub fn model(&self) -> &ReadyModel {
        self.resident.borrow_owner()
    }

    /// For rows of `width` numbers. `go_on` is asked between batches, and its error ends the work.
    pub fn of_matrix<T: Copy + Into<f64> + Sync>(
        &self,
        (values, width): (&[T], usize),
        top: Option<usize>,
        go_on: impl FnMut() -> Result<()>,
    ) -> Result<Answers> {
        let head = self.model().head();
        self.of_loader(
            &Matrix::new(&head.preprocessing, values, width, head.inference_batch_size())?,
            top,
            go_on,
        )
    }

    /// For any other input.
    pub fn of(
        &self,
        input: &Prediction,
        top: Option<usize>,
        go_on: impl FnMut() -> Result<()>,
    ) -> Result<Answers> {
        self.of_loader(&*input.loader, top, go_on)
    }

    fn of_loader(
        &self,
        loader: &dyn Loader,
        top: Option<usize>,
        mut go_on: impl FnMut() -> Result<()>,
    ) -> Result<Answers> {
        let head = self.model().head();
        top.map(|_| head.task.columns(head, top)).transpose()?;
        let convert = |batch: u64, outputs: &mut [f32]| {
            self.write(head, (batch, loader.shape(batch).rows), outputs, top)
        };
        // A session that another thread has, or that a panic has left half done, is passed over.
        let in_session =
            |_: &_, session: &Shared| Some(session.try_lock().ok()?.predict(loader, |it| convert(0, it)));
        match loader.batches_per_epoch() {
            Some(0) => return Ok(Answers::default()),
            Some(1) if let Some(answers) = self.resident.with_dependent(in_session) => return answers?,
            _ => {}
        }
        let mut all = Answers::default();
        inference(self.model(), self.precision, machine::cores(), machine::available_memory()).predict(
            loader,
            convert,
            |answers| {
                let Answers { cells, numbers, exact, texts, others, masks } = answers?;
                if all.cells.is_empty() {
                    all.numbers.reserve(numbers.len() * loader.batches_per_epoch().unwrap_or(0) as usize);
                }
                let (labels, earlier) = (self.labels.len() as u32, all.others.len() as u32);
                all.texts.extend(texts.iter().map(|&text| if text < labels { text } else { text + earlier }));
                all.cells = cells;
                all.numbers.extend(numbers);
                all.exact.extend(exact);
                all.others.extend(others);
                all.masks.extend(masks);
                go_on()
            },
        )?;
        Ok(all)
    }

    fn write(
        &self,
        head: &Head,
        (batch, rows): (u64, usize),
        outputs: &mut [f32],
        top: Option<usize>,
    ) -> Result<Answers> {
        let mut writer = Writer { answers: Answers::default(), labels: &self.labels, is_first_row: true };
        let first = batch as usize * head.inference_batch_size();
        for (example, outputs) in (first..).zip(outputs.chunks_exact_mut(outputs.len() / rows)) {
            require_finite(head, outputs, example)?;
            head.task.predict(head, outputs, top, &mut writer);
            writer.is_first_row = false;
        }
        Ok(writer.answers)
    }
}
