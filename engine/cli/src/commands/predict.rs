use std::io::{BufWriter, ErrorKind, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use engine_core::{Engine, Error, Ranks, Result, ResultExt};
use engine_models::ReadyModel;
use engine_models::predict::{Destination, Format, Prediction};
use engine_nn::Precision;
use engine_python::preparation::Preparation;
use engine_train::accelerators::Request;
use engine_train::device::Device;
use serde_json::{Value, json};

use crate::failure::{Failure, Outcome};
use crate::output::Output;
use crate::{address, output_file};

/// Print a model's answers for new rows, images or text
#[derive(clap::Args)]
pub(crate) struct Predict {
    /// RUN/STEP, a STEP of the latest run, a model's folder, or hf://ORG/NAME
    model: String,
    /// A table, a text file with an example on each line, an image, a folder of images, or arrays
    input: PathBuf,
    /// Write to this file, as JSON Lines if it ends in .jsonl and else as CSV
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Write JSON Lines
    #[arg(long)]
    jsonl: bool,
    /// Give only the N likeliest classes, in place of a probability for each
    #[arg(long, value_name = "N")]
    top: Option<NonZeroUsize>,
    /// The folder for the images of predicted masks
    #[arg(long, value_name = "FOLDER")]
    masks: Option<PathBuf>,
    /// The head to use, if the model has several
    #[arg(long)]
    head: Option<String>,
    /// Multiply in 16-bit integers, which is faster and has about 12 significant bits
    #[arg(long, conflicts_with_all = ["gpu", "xla"])]
    int16: bool,
    /// Run the model on a GPU
    #[arg(long)]
    gpu: bool,
    /// Run the model through the installed XLA plugin
    #[arg(long, conflicts_with = "gpu")]
    xla: bool,
    /// Say how the input is written, with a field of `data::table` such as day_first=true
    #[arg(long, value_name = "FIELD=VALUE", value_parser = super::init::parse_field)]
    read: Vec<(String, Value)>,
    /// Run the Python code with which a model from outside the workspace prepares its rows
    #[arg(long)]
    trust_code: bool,
}

impl Predict {
    pub fn execute(self, engine: &Engine, output: Output) -> Outcome {
        self.protect_input()?;
        let (folder, is_result) = address::model_or_checkpoint(engine, &self.model)?;
        let model = ReadyModel::open(&folder, self.head.as_deref(), &engine.registry)?;
        let reading = engine_core::config::parse(&self.read.iter().cloned().collect())?;
        let prediction = match Preparation::of(&folder) {
            Some(preparation) => {
                let preparation =
                    preparation.require_trust(is_result || self.trust_code, "add --trust-code")?;
                let scratch = tempfile::tempdir().map_err(Failure::of_work)?;
                Prediction::of_path(
                    &model,
                    &preparation.apply(scratch.path(), model.head(), &self.input)?,
                    &reading,
                )?
            }
            None => Prediction::of_path(&model, &self.input, &reading)?,
        };
        prediction.notes().iter().for_each(|note| engine.console.line(note));

        let is_jsonl =
            self.output.as_ref().map_or(output.json, |path| engine_core::extension(path) == "jsonl");
        let destination = Destination {
            format: if self.jsonl || is_jsonl { Format::Jsonl } else { Format::Csv },
            top: self.top,
            precision: if self.int16 { Precision::Int16 } else { Precision::F32 },
            masks: self.masks.as_deref(),
            cores: engine_core::machine::cores(),
            memory: engine_core::machine::available_memory(),
        };
        prediction.check(&destination)?;
        let device = if self.gpu {
            Device::Gpu
        } else if self.xla {
            Device::Xla
        } else {
            Device::Cpu
        };
        let request = Request { count: 1, cores: 1, workspace: &engine.workspace, ranks: &Ranks::default() };
        let found = device.accelerators(|text| engine.console.line(text))?;
        let gpu = found.map(|found| found.open(request, || Ok(()))).transpose()?.map(|(backend, _)| backend);
        let write = |sink: &mut dyn Write| {
            let progress = self
                .output
                .as_ref()
                .map(|_| engine.console.progress("predict", prediction.examples() as u64, "examples"));
            prediction.write_on(gpu, &destination, &mut BufWriter::new(sink), |count| {
                progress.iter().for_each(|progress| progress.advance(count as u64));
                Ok(())
            })
        };

        if let Some(path) = &self.output {
            output_file::replace(path, write).map_err(Failure::of_work)?;
            let (count, path) = (prediction.examples(), path.display());
            output.print(
                || json!({"count": count, "path": path.to_string()}),
                || format!("wrote {count} predictions to {path}"),
            );
        } else if output.json {
            let mut lines = Vec::new();
            write(&mut lines).map_err(Failure::of_work)?;
            let rows: Result<Vec<Value>, _> =
                serde_json::Deserializer::from_slice(&lines).into_iter().collect();
            output.print_json(&json!({"predictions": rows.map_err(Failure::of_work)?}));
        } else {
            write(&mut Stdout).map_err(Failure::of_work)?;
        }
        Ok(ExitCode::SUCCESS)
    }

    /// Masks are named after their images, and so would replace them.
    fn protect_input(&self) -> Result<()> {
        let input = self.input.canonicalize().context(format!("cannot read `{}`", self.input.display()))?;
        if self.output.as_ref().is_some_and(|path| path.canonicalize().is_ok_and(|path| path == input)) {
            return Err(Error::new("the output would replace the input"));
        }
        match &self.masks {
            Some(folder) if folder.read_dir().is_ok_and(|mut entries| entries.next().is_some()) => {
                Err(Error::new(format!("`{}` is not empty", folder.display()))
                    .hint("name a new folder for the masks"))
            }
            _ => Ok(()),
        }
    }
}

/// Standard output, on which a closed pipe ends the program quietly.
struct Stdout;

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        match std::io::stdout().write_all(bytes) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => std::process::exit(0),
            written => written.map(|()| bytes.len()),
        }
    }

    fn flush(&mut self) -> std::io::Result<()> {
        std::io::stdout().flush()
    }
}
